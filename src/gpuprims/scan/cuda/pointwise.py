"""Launches pointwise.cu."""

from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.cuda import entry_point
from gpuprims.runtime.problem import Launch, at_least_float32
from gpuprims.scan.pointwise import Pointwise
from gpuprims.scan.policy import Flat


def declines(problem: Pointwise, policy: Flat, gpu: Gpu) -> str | None:
    return None


def prepare(problem: Pointwise, policy: Flat, gpu: Gpu) -> Launch:
    (output,) = problem.outputs
    return entry_point(
        __file__,
        gpu,
        output.numel,
        problem.shift,
        In=problem.dtype,
        Out=output.dtype,
        Wide=at_least_float32(problem.dtype),
        Formula=problem.formula.cuda,
        kHasThird=problem.inputs[2] is not None,
        kThreads=policy.threads,
        kItems=policy.thread_bytes // problem.dtype.itemsize,
    )
