"""A load-balancing search, fused with a formula.

One launch ranks each tile's first row among the offsets. In the next, a binary search between two ranks gives each
row's segment. Each item is read and written once, by one program, and no program waits for another.
"""

import triton
import triton.language as tl
from torch import Tensor

from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.problem import Launch, ceil_div, next_power_of_two
from gpuprims.runtime.symbolic import later, pin
from gpuprims.runtime.triton import count_offsets_up_to, triton_dtype
from gpuprims.runtime.triton.launch import launcher
from gpuprims.segment_reduce.boundaries import assert_contents
from gpuprims.segment_reduce.policy import Tiles
from gpuprims.segment_reduce.spread import Spread
from gpuprims.segment_reduce.triton.flattening import flat_boundaries
from gpuprims.segment_reduce.triton.grid import own_tile
from gpuprims.segment_reduce.triton.search import prepare_ranks


@triton.jit(do_not_specialize=["rows", "segments", "slots"])
def spread_tiles(
    Scale: tl.tensor,
    Centre: tl.tensor,
    Divisor: tl.tensor,
    Items: tl.tensor,
    Upstream: tl.tensor,
    Boundaries: tl.tensor,
    Ranks: tl.tensor,  # how many offsets lie at or before each tile's first row; None for indices
    Out: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    segments: tl.tensor,
    slots: tl.tensor,  # the offsets of one outer row, if there are gaps between the rows
    FORMULA: tl.constexpr,
    DIVIDES_BY_LENGTH: tl.constexpr,
    WIDE: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    tile, column = own_tile(columns, COLUMNS)
    row = tile * ROWS + tl.arange(0, ROWS)[:, None]
    inside, at = (row < rows) & (column < columns), row * columns + column
    if Ranks is None:
        segment = tl.load(Boundaries + row, row < rows, -1).to(tl.int64)
    else:
        segment = count_offsets_up_to(Boundaries, row, tl.load(Ranks + tile), tl.load(Ranks + tile + 1)) - 1
    is_kept = inside & (segment >= 0) & (segment < segments)
    if DIVIDES_BY_LENGTH and Ranks is not None:
        begin, end = tl.load(Boundaries + segment, is_kept, 0), tl.load(Boundaries + segment + 1, is_kept, 1)
        divisor = tl.minimum(end, rows) - tl.maximum(begin, 0)
    if slots is not None:
        is_kept &= (segment + 1) % slots != 0
        segment -= segment // slots
    own = segment * columns + column

    item, centre, scale, upstream = None, None, None, None
    if Items is not None:
        item, centre = tl.load(Items + at, inside, 0).to(WIDE), tl.load(Centre + own, is_kept, 0).to(WIDE)
    if Scale is not None:
        scale = tl.load(Scale + own, is_kept, 0)
        if Items is not None:  # a plain copy keeps its bits
            scale = scale.to(WIDE)
    if Upstream is not None:
        upstream = tl.load(Upstream + at, inside, 0).to(WIDE)
    value, is_kept = FORMULA(scale, item, centre, upstream, is_kept)
    if Divisor is not None:
        divisor = tl.load(Divisor + (segment + 0 * column if DIVIDES_BY_LENGTH else own), is_kept, 1)
    if Divisor is not None or DIVIDES_BY_LENGTH:  # Triton's float32 division is approximate
        value = tl.div_rn(value.to(WIDE), divisor.to(WIDE)) if tl.float32 == WIDE else value / divisor.to(WIDE)
    tl.store(Out + at, tl.where(is_kept, value, tl.zeros_like(value)), inside)


def declines(problem: Spread, policy: Tiles, gpu: Gpu) -> str | None:
    return None


def prepare(problem: Spread, policy: Tiles, gpu: Gpu) -> Launch:
    columns = pin(min(next_power_of_two(problem.inner), policy.columns))
    rows, length, count = policy.items // columns, problem.outer * problem.length, problem.segments.count
    slots = count + 1 if problem.outer > 1 and not problem.has_indices else None
    segments, tiles = problem.outer * slots - 1 if slots else problem.outer * count, ceil_div(length, rows)
    sizes = (length, problem.inner, segments, slots)
    formula = (problem.formula.triton(), problem.formula.divides_by_length, triton_dtype(problem.arithmetic))
    programs = tiles * ceil_div(problem.inner, columns)
    kernel = launcher(spread_tiles, programs, policy.warps, *sizes, *formula, rows, columns)
    find_ranks, current = prepare_ranks(problem, segments + 1, tiles + 1, rows), later(problem)

    def launch(*arguments: Tensor) -> None:
        *operands, offsets, indices, out = arguments
        assert_contents(current().segments.holding(None, offsets, indices))
        boundaries = flat_boundaries(current(), offsets, indices)
        kernel(*operands, boundaries, None if problem.has_indices else find_ranks(boundaries), out)

    return launch
