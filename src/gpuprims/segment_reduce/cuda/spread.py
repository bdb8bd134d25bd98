"""Launches spread.cu."""

import itertools

import torch

from gpuprims.runtime.architecture import SECTOR_BYTES, VECTOR_BYTES, Gpu
from gpuprims.runtime.compiler.spec import Parameter
from gpuprims.runtime.compiler.structs import Struct
from gpuprims.runtime.cuda import BOTH, divisor, entry_point, specialize
from gpuprims.runtime.problem import Launch, ceil_div
from gpuprims.runtime.symbolic import sym_max, sym_min
from gpuprims.segment_reduce.cuda.params import outer_struct
from gpuprims.segment_reduce.policy import Spreading
from gpuprims.segment_reduce.spread import Spread

FEW_COUNTERS, MANY_COUNTERS = 4, 28  # for each thread; odd multiples of 4 have no bank conflicts


def declines(problem: Spread, policy: Spreading, gpu: Gpu) -> str | None:
    count = problem.segments.count
    fits = problem.inner < 2**30 and count > 0 and problem.outer * (count + 1) < 2**31
    return None if fits else "it takes 31-bit numbers of columns and segments, and at least one segment"


def _variant(
    has_indices: bool, has_outer: bool, rows_are_vectors: bool, is_one_column: bool, has_few_steps: bool
) -> dict[str, Parameter]:
    return {
        "kHasIndices": has_indices,
        "kHasOuter": has_outer,
        "kRowsAreVectors": rows_are_vectors and not is_one_column,
        "kIsOneColumn": is_one_column,
        "kCountersEach": FEW_COUNTERS if has_indices or (has_few_steps and not is_one_column) else MANY_COUNTERS,
    }


def _takes_strips(problem: Spread, policy: Spreading) -> bool:
    """Whether indices read the rows of a table several times, and only a strip of it would stay in the cache."""
    rows, row_bytes = problem.segments.count, problem.row_bytes
    has_strips = policy.strip_bytes < row_bytes <= policy.tile_bytes and row_bytes % SECTOR_BYTES == 0
    return problem.has_indices and has_strips and problem.length > 2 * rows and rows * row_bytes > policy.cached_bytes


def prepare(problem: Spread, policy: Spreading, gpu: Gpu) -> Launch:
    dtype, (scale, centre, denominator, items, upstream, *_) = problem.outputs[0].dtype, problem.inputs
    takes_strips = bool(_takes_strips(problem, policy))
    step_bytes = policy.strip_bytes if takes_strips else problem.row_bytes
    # A gather leaves the shared memory to the L1 cache, and only a search needs a counter to spare.
    room = FEW_COUNTERS * policy.threads if problem.has_indices else MANY_COUNTERS * policy.threads - 1
    max_steps = sym_min(ceil_div(policy.tile_bytes, step_bytes), room)
    slots = problem.segments.count + 1
    wanted = problem.outer * (problem.length + slots) // (policy.min_tiles * gpu.multiprocessors)
    shape = Struct(
        rows=problem.outer * problem.length,
        columns=problem.inner,
        segments=problem.outer * slots - 1,
        tile_steps=sym_min(max_steps, sym_max(wanted, max_steps // 8, 1)),
        blocks_per_tile=ceil_div(problem.row_bytes, policy.strip_bytes if takes_strips else policy.tile_bytes),
        strip_bits=(policy.strip_bytes // VECTOR_BYTES).bit_length() - 1 if takes_strips else 0,
        boundaries_are_wide=problem.segments.given.dtype == torch.int64,
        checks_boundaries=not problem.segments.unsafe,
        by_columns=divisor(problem.inner, 32),
        by_slots=divisor(slots, 32),
    )
    has_few_steps = max_steps < FEW_COUNTERS * policy.threads
    rows_are_vectors = problem.row_bytes % VECTOR_BYTES == 0
    size_class = (problem.has_indices, problem.outer > 1, rows_are_vectors, problem.inner == 1, has_few_steps)
    return entry_point(
        __file__,
        gpu,
        shape,
        outer_struct(problem),
        variants=specialize(_variant, size_class, itertools.product(BOTH, repeat=len(size_class))),
        Item=dtype,
        Centre=centre.dtype if centre else dtype,
        Denominator=denominator.dtype if denominator else torch.int64,
        Wide=problem.arithmetic,
        Formula=problem.formula.cuda,
        kHasScale=scale is not None,
        kHasDivisor=denominator is not None,
        kHasItems=items is not None,
        kHasUpstream=upstream is not None,
        kDividesByLength=problem.formula.divides_by_length,
        kThreads=policy.threads,
    )
