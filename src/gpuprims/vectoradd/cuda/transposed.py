"""Launches transposed.cu."""

from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.case import Launch, ceil_div
from gpuprims.vectoradd.case import Sum
from gpuprims.vectoradd.cuda.terms import declines_rank, prepare_sum
from gpuprims.vectoradd.layout import crossing_dimension, is_crossed
from gpuprims.vectoradd.policy import Transposed


def declines(case: Sum, policy: Transposed, gpu: Gpu) -> str | None:
    if crossing_dimension(case.dimensions, policy.least_size) is None:
        return "no term is transposed against the output"
    return declines_rank(case)


def prepare(case: Sum, policy: Transposed, gpu: Gpu) -> Launch:
    batch = list(case.dimensions)
    across = batch.pop(crossing_dimension(batch, policy.least_size) or 1)
    along = batch.pop(0)
    dimensions = [along, across, *batch]
    counts = [ceil_div(along.size, policy.side), ceil_div(across.size, policy.side), *(d.size for d in batch)]
    crossed = list(map(is_crossed, along.strides, across.strides))
    return prepare_sum(__file__, case, gpu, dimensions, counts, crossed, kThreads=policy.threads, kSide=policy.side)
