"""Launches strided.cu."""

import math

from gpuprims.runtime.architecture import VECTOR_BYTES, Gpu
from gpuprims.runtime.problem import Launch
from gpuprims.vectoradd.cuda.terms import declines_rank, prepare_sum
from gpuprims.vectoradd.policy import Strided
from gpuprims.vectoradd.problem import Sum

# A tensor's access mode.
FLAT = 0  # its offsets equal the flat index
VECTOR_ROWS = 1  # each vector of the output is a contiguous vector of this tensor too
GATHER = 2  # any other strides


def declines(problem: Sum, policy: Strided, gpu: Gpu) -> str | None:
    return declines_rank(problem)


def prepare(problem: Sum, policy: Strided, gpu: Gpu) -> Launch:
    width = VECTOR_BYTES // problem.outputs[0].dtype.itemsize
    sizes = [dimension.size for dimension in problem.dimensions]
    flat_strides = tuple(math.prod(sizes[:dim]) for dim in range(len(sizes)))

    def mode(strides: tuple[int, ...]) -> int:
        if strides == flat_strides:
            return FLAT
        has_vectors = strides[0] == 1 and all(step % width == 0 for step in (sizes[0], *strides[1:]))
        return VECTOR_ROWS if has_vectors else GATHER

    modes = [mode(strides) for strides in zip(*(dimension.strides for dimension in problem.dimensions), strict=True)]
    return prepare_sum(
        __file__,
        problem,
        gpu,
        problem.dimensions,
        sizes,
        modes,
        min_rank=1,
        kThreads=policy.threads,
        kVectors=policy.vectors,
        kFlat=FLAT,
        kVectorRows=VECTOR_ROWS,
        kGather=GATHER,
    )
