"""Launches transposed.cu."""

from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.problem import Launch, ceil_div
from gpuprims.vectoradd.cuda.terms import declines_rank, prepare_sum
from gpuprims.vectoradd.layout import at_least_two, is_transposed, transposed_dimension
from gpuprims.vectoradd.policy import Transposed
from gpuprims.vectoradd.problem import Sum


def declines(problem: Sum, policy: Transposed, gpu: Gpu) -> str | None:
    if transposed_dimension(problem.dimensions, policy.min_size) is None:
        return "no term is transposed against the output"
    return declines_rank(problem)


def prepare(problem: Sum, policy: Transposed, gpu: Gpu) -> Launch:
    batch = at_least_two(problem.dimensions)
    across = batch.pop(transposed_dimension(batch, policy.min_size) or 1)
    along = batch.pop(0)
    dimensions = [along, across, *batch]
    extents = [ceil_div(along.size, policy.side), ceil_div(across.size, policy.side), *(d.size for d in batch)]
    modes = list(map(is_transposed, along.strides, across.strides))
    return prepare_sum(
        __file__, problem, gpu, dimensions, extents, modes, min_rank=2, kThreads=policy.threads, kSide=policy.side
    )
