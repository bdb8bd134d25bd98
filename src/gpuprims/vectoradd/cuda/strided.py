"""Launches strided.cu."""

import math

from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.case import Launch
from gpuprims.runtime.cuda import VECTOR_BYTES
from gpuprims.vectoradd.case import Sum
from gpuprims.vectoradd.cuda.terms import declines_rank, prepare_sum
from gpuprims.vectoradd.policy import Strided

FLAT, ROWS, GATHER = range(3)  # as in strided.cu


def declines(case: Sum, policy: Strided, gpu: Gpu) -> str | None:
    return declines_rank(case)


def prepare(case: Sum, policy: Strided, gpu: Gpu) -> Launch:
    width = VECTOR_BYTES // case.outputs[0].dtype.itemsize
    sizes = [dimension.size for dimension in case.dimensions]
    flat_strides = tuple(math.prod(sizes[:dim]) for dim in range(len(sizes)))

    def mode(strides: tuple[int, ...]) -> int:
        if strides == flat_strides:
            return FLAT
        return ROWS if strides[0] == 1 and all(step % width == 0 for step in (sizes[0], *strides[1:])) else GATHER

    modes = [mode(strides) for strides in zip(*(dimension.strides for dimension in case.dimensions), strict=True)]
    return prepare_sum(
        __file__, case, gpu, case.dimensions, sizes, modes, kThreads=policy.threads, kVectors=policy.vectors
    )
