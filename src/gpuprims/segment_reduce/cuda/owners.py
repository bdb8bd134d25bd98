"""Launches owners.cu."""

from typing import NamedTuple

from gpuprims.runtime.architecture import WARP_SIZE, Gpu
from gpuprims.runtime.compiler.structs import Struct
from gpuprims.runtime.cuda import divisor, entry_point, specialize
from gpuprims.runtime.problem import Launch, ceil_div, powers_of_two_up_to
from gpuprims.runtime.symbolic import pin, sym_max, sym_min
from gpuprims.segment_reduce.cuda.params import (
    config_parameters,
    config_variant,
    item_struct,
    max_width,
    shape_struct,
    vector_width,
    weighting,
)
from gpuprims.segment_reduce.policy import Owners
from gpuprims.segment_reduce.problem import Reduction, Softmax, reduction_of

MAX_LENGTH = 2**15  # whose list fills two thirds of the smallest shared memory
MAX_LANES = WARP_SIZE


def _max_owned(policy: Owners) -> int:
    return policy.threads // 2


class _Shares(NamedTuple):
    """What a block owns."""

    segments: int
    lanes: int
    strips: int

    @staticmethod
    def of(problem: Reduction, policy: Owners, gpu: Gpu, width: int) -> "_Shares":
        vectors = sym_max(problem.outer * problem.inner // width, 1)
        count, blocks = sym_max(problem.segments.count, 1), policy.blocks_per_sm * gpu.multiprocessors
        # Narrow strips share out a long segment. With many segments wider ones do, and fewer blocks read the indices.
        narrow = ceil_div(vectors, min(policy.strip_bytes // (width * problem.dtype.itemsize), MAX_LANES))
        strips = sym_max(sym_min(narrow, blocks // ceil_div(count, _max_owned(policy))), ceil_div(vectors, MAX_LANES))
        segments = sym_min(ceil_div(count, sym_max(blocks // strips, 1)), _max_owned(policy))
        return _Shares(segments, ceil_div(vectors, strips), strips)


def declines(problem: Reduction | Softmax, policy: Owners, gpu: Gpu) -> str | None:
    problem = reduction_of(problem)
    if problem.length > (limit := min(policy.max_length, MAX_LENGTH)):
        return f"there are more than {limit} items"
    if problem.has_rows_of_offsets:
        return "it takes one row of offsets"
    rows = problem.length + problem.segments.count
    if rows * problem.outer * problem.inner * problem.dtype.itemsize > policy.max_bytes:
        return "so much data repays balancing the load"
    shares = _Shares.of(problem, policy, gpu, pin(vector_width(problem)))
    blocks = ceil_div(problem.segments.count, shares.segments) * shares.strips
    return None if blocks <= policy.max_waves * policy.blocks_per_sm * gpu.multiprocessors else "it has many results"


def prepare(problem: Reduction, policy: Owners, gpu: Gpu) -> Launch:
    width, reads_indices = pin(vector_width(problem)), problem.segments.needs_grouping
    row_vectors = problem.inner // width
    run = entry_point(
        __file__,
        gpu,
        shape_struct(problem, problem.segments.indices if reads_indices else None),
        item_struct(problem),
        Struct(
            **_Shares.of(problem, policy, gpu, width)._asdict(),
            vectors=problem.outer * row_vectors,
            reads_indices=reads_indices,
            by_row_vectors=divisor(row_vectors),
        ),
        variants=specialize(
            lambda width: config_variant(problem, width), (width,), zip(powers_of_two_up_to(max_width(problem)))
        ),
        **config_parameters(problem),
        kWeighting=weighting(problem),
        kThreads=policy.threads,
        kBlocksPerSm=policy.blocks_per_sm,
        kMaxOwned=_max_owned(policy),
        kMaxLanes=MAX_LANES,
        kMaxLength=MAX_LENGTH,
    )
    return run if reads_indices else problem.by_offsets(run)
