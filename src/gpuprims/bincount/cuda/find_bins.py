"""Launches find_bins.cu."""

from gpuprims.bincount.policy import Block
from gpuprims.bincount.problem import Binning
from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.cuda import entry_point
from gpuprims.runtime.problem import Launch


def declines(problem: Binning, policy: Block, gpu: Gpu) -> str | None:
    return None


def prepare(problem: Binning, policy: Block, gpu: Gpu) -> Launch:
    sizes = (problem.outputs[0].numel, problem.bins)
    return entry_point(__file__, gpu, *sizes, Value=problem.dtype, Edge=problem.edge_dtype, kThreads=policy.threads)
