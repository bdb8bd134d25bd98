"""Launches edges.cu."""

from gpuprims.bincount.edges import EvenEdges
from gpuprims.bincount.policy import RowSlices
from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.compiler.structs import Struct
from gpuprims.runtime.cuda import entry_point, with_scratch
from gpuprims.runtime.problem import Launch
from gpuprims.runtime.symbolic import sym_min


def declines(problem: EvenEdges, policy: RowSlices, gpu: Gpu) -> str | None:
    return None


def prepare(problem: EvenEdges, policy: RowSlices, gpu: Gpu) -> Launch:
    items, edge_dtype = problem.inputs[0], problem.outputs[0].dtype
    count, dtype = (items.numel, items.dtype) if items else (0, edge_dtype)
    wanted = count * dtype.itemsize // policy.min_block_bytes + 1
    blocks = sym_min(wanted, policy.blocks_per_sm * gpu.multiprocessors) if items else 0
    shape = Struct(rows=1, items=count, bins=problem.bins, row_blocks=blocks)
    run = entry_point(
        __file__, gpu, shape, Value=dtype, Edge=edge_dtype, kThreads=policy.threads, kVectors=policy.vectors
    )
    return with_scratch(run)
