"""A segmented reduction by range queries on a segment tree of high fan-out, with no scans or atomics.

Aligned blocks of rows that lie within one segment are reduced first, then blocks of those blocks, and so on, with one
launch for each level. A segment is then a few rows at either end, and a few blocks at either end of each level. So each
item is read once, and each program's work is bounded whatever the segments' lengths.

A program holds a box of [ranges, rows, columns] states. None waits for another, and the order of combination depends on
the offsets alone.
"""

import itertools
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from gpuprims.runtime import torch_internals
from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.offsets import MALFORMED_OFFSETS
from gpuprims.runtime.problem import Launch, ceil_div, next_power_of_two
from gpuprims.runtime.symbolic import later, pin
from gpuprims.runtime.triton import forms, number_bits, number_from_bits
from gpuprims.runtime.triton.launch import launcher
from gpuprims.segment_reduce.boundaries import INDEX_OUT_OF_RANGE
from gpuprims.segment_reduce.operators import Epilogue
from gpuprims.segment_reduce.policy import Levels
from gpuprims.segment_reduce.problem import Reduction, Softmax
from gpuprims.segment_reduce.triton.flattening import with_rows_end_to_end
from gpuprims.segment_reduce.triton.grid import own_tile
from gpuprims.segment_reduce.triton.search import prepare_ranks

MIN_ROWS = 4


@triton.jit
def _start(bits: tl.tensor, States: tl.tuple, OPERATOR: tl.constexpr, BOX: tl.constexpr) -> tl.tuple:
    """The state of no items, but with this number as its first part."""
    state: tl.tuple = (tl.broadcast_to(number_from_bits(bits, States[0].dtype.element_ty), BOX),)
    if States[1] is not None:
        state += (tl.full(BOX, OPERATOR.rest_of_identity[0], States[1].dtype.element_ty),)
    return state


@triton.jit
def _accumulate(
    state: tl.tuple,
    source: tl.tuple,  # the data and its order, or the two parts of the states of blocks
    span: tl.tuple,  # `count` rows from `low`, with `gap` more left out after the first `head`
    column: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    OPERATOR: tl.constexpr,
    IS_DATA: tl.constexpr,
) -> tl.tuple:
    low, count, head, gap = span
    longest, step = tl.max(count), 0
    while step < longest:
        taken = step + tl.arange(0, state[0].shape[1])[None, :, None]
        row, inside = low + taken + tl.where(taken < head, 0, gap), (taken < count) & (column < columns)
        if IS_DATA:
            own_row = row if source[1] is None else tl.load(source[1] + row, taken < count, 0)
            items = tl.load(source[0] + own_row * columns + column, inside, 0).to(state[0].dtype)
            loaded = OPERATOR.lift(items, (rows - row).to(state[len(state) - 1].dtype))
        else:
            at = row * columns + column
            loaded = (tl.load(source[0] + at, inside, 0),)
            if source[1] is not None:
                loaded += (tl.load(source[1] + at, inside, 0),)
        state = forms.select(inside, OPERATOR.combine(state, loaded), state)
        step += state[0].shape[1]
    return state


@triton.jit(do_not_specialize=["rows", "segments", "identity", "blocks", "size", "first", "base"])
def reduce_blocks(
    Source: tl.tensor,
    Other: tl.tensor,
    Offsets: tl.tensor,
    Ranks: tl.tensor,  # how many offsets lie at or before the first row of each block of the lowest level
    Firsts: tl.tensor,
    Seconds: tl.tensor,  # None for a state of one part
    rows: tl.int64,
    columns: tl.tensor,
    segments: tl.int64,
    identity: tl.int64,
    blocks: tl.int64,
    size: tl.int64,  # of a block of this level, in rows of the data
    first: tl.int64,  # of the level below, in the source
    base: tl.int64,  # of this level, among the states
    OPERATOR: tl.constexpr,
    BOX: tl.constexpr,
    BLOCK: tl.constexpr,
    IS_DATA: tl.constexpr,
) -> None:
    tile, column = own_tile(columns, BOX[2])
    block, column = tile * BOX[0] + tl.arange(0, BOX[0])[:, None, None], column[None]
    rank = tl.load(Ranks + block * (size // BLOCK), block < blocks, 0)
    is_whole = tl.load(Offsets + rank, (rank > 0) & (rank <= segments), 0) >= (block + 1) * size
    state = _start(identity, (Firsts, Seconds), OPERATOR, BOX)
    span = first + block * BLOCK, tl.where(is_whole, BLOCK, 0), BLOCK, 0
    state = _accumulate(state, (Source, Other), span, column, rows, columns, OPERATOR, IS_DATA)
    state = forms.reduce(state, 1, OPERATOR)
    at, inside = (base + block) * columns + column, is_whole & (column < columns)
    tl.store(Firsts + at, state[0], inside)
    if Seconds is not None:
        tl.store(Seconds + at, state[1], inside)


@triton.jit
def _split_range(low: tl.tensor, high: tl.tensor, base: tl.tensor, BLOCK: tl.constexpr) -> tl.tuple:
    """Splits [low, high) into a span of its unaligned ends, and the range of whole blocks between them."""
    inner_low, inner_high = (low + (BLOCK - 1)) // BLOCK, high // BLOCK
    gap = tl.maximum(inner_high - inner_low, 0) * BLOCK
    count, head = tl.maximum(high - low - gap, 0), inner_low * BLOCK - low
    return (base + low, count.to(tl.int32), head.to(tl.int32), gap), inner_low, inner_high


@triton.jit(do_not_specialize=["rows", "segments", "identity", "initial", "empty"])
def reduce_segments(
    X: tl.tensor,
    Order: tl.tensor,
    Offsets: tl.tensor,
    Valid: tl.tensor,
    Firsts: tl.tensor,
    Seconds: tl.tensor,
    Out: tl.tensor,
    Aux: tl.tensor,
    initial: tl.int64,
    empty: tl.int64,
    rows: tl.int64,
    columns: tl.tensor,
    segments: tl.int64,
    identity: tl.int64,
    AVERAGES: tl.constexpr,
    GIVES_POSITIONS: tl.constexpr,
    OPERATOR: tl.constexpr,
    BOX: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    tile, column = own_tile(columns, BOX[2])
    segment, column = tile * BOX[0] + tl.arange(0, BOX[0])[:, None, None], column[None]
    start = tl.load(Offsets + segment, segment < segments, 0).to(tl.int64)
    end = tl.load(Offsets + segment + 1, segment < segments, 0).to(tl.int64)
    if Valid is not None:
        tl.store(Valid + 0 * segment, 0, (start < 0) | (start > end) | (end > rows))
    start, end = tl.minimum(tl.maximum(start, 0), rows), tl.minimum(tl.maximum(end, 0), rows)

    base, blocks = 0 * rows, rows // BLOCK
    span, low, high = _split_range(start, end, base, BLOCK)
    state = _start(identity, (Firsts, Seconds), OPERATOR, BOX)
    state = _accumulate(state, (X, Order), span, column, rows, columns, OPERATOR, True)
    while tl.max(high - low) > 0:
        span, low, high = _split_range(low, high, base, BLOCK)
        state = _accumulate(state, (Firsts, Seconds), span, column, rows, columns, OPERATOR, False)
        base, blocks = base + blocks, blocks // BLOCK

    state = forms.reduce(state, 1, OPERATOR)
    given = _start(initial, (Firsts, Seconds), OPERATOR, state[0].shape)
    if Seconds is not None and OPERATOR.initial_is_item:
        given = OPERATOR.lift(given[0], given[1])
    state = OPERATOR.combine(given, state)

    at, inside = segment * columns + column, (segment < segments) & (column < columns)
    if GIVES_POSITIONS:
        distance = state[1]
        is_item = inside & (distance > 0) & (distance <= rows)
        if Order is None:
            result = tl.where(is_item, rows - distance, -1)
        else:
            result = tl.load(Order + rows - distance, is_item, -1)
    else:
        result = OPERATOR.result(state)
    if AVERAGES:  # Triton's float32 division is approximate
        length = tl.broadcast_to(end - start, result.shape).to(result.dtype)
        result = tl.div_rn(result, length) if result.dtype == tl.float32 else result / length
        result = tl.where(length > 0, result, number_from_bits(empty, result.dtype))
    tl.store(Out + at, result, inside)
    if Aux is not None:
        tl.store(Aux + at, OPERATOR.aux(state, result.to(Out.dtype.element_ty)), inside)


def declines(problem: Reduction | Softmax, policy: Levels, gpu: Gpu) -> str | None:
    return None


def _choose_box(problem: Reduction, policy: Levels) -> tuple[int, int, int]:
    """A step takes a quarter of the mean segment or more. Powers of four keep the compilations few."""
    columns = pin(min(next_power_of_two(problem.inner), policy.columns))
    rows = MIN_ROWS
    while rows < policy.items // columns and 4 * rows * max(problem.segments.count, 1) < problem.length:
        rows *= 4
    rows = min(rows, policy.items // columns)
    return min(policy.items // columns // rows, policy.ranges), rows, columns


def _prepare_first_axis(problem: Reduction, policy: Levels) -> Launch:
    operator, count, first = problem.operator, problem.segments.count, problem.accumulator
    index = torch.int64 if problem.length >= 2**31 else torch.int32
    second = operator.second_part(first, index) if operator.second_part else None
    box = _choose_box(problem, policy)
    block, strips = box[1] * policy.steps, ceil_div(problem.inner, box[2])
    numbers = (problem.length, problem.inner, count, number_bits(operator.identity(problem.dtype), first))
    constants = (operator.triton(), box, block)
    levels = list(itertools.takewhile(bool, (problem.length // block**level for level in itertools.count(1))))

    def prepare_level(level: int) -> Launch:
        layout = (levels[level], block ** (level + 1), sum(levels[: max(level - 1, 0)]), sum(levels[:level]))
        programs = ceil_div(levels[level], box[0]) * strips
        return launcher(reduce_blocks, programs, policy.warps, *numbers, *layout, *constants, level == 0)

    find_ranks = prepare_ranks(count + 1, problem.length // block, block)
    build_levels = [prepare_level(level) for level in range(len(levels))]
    epilogue = (operator.epilogue is Epilogue.MEAN, problem.gives_positions)
    query = launcher(reduce_segments, ceil_div(count, box[0]) * strips, policy.warps, *numbers, *epilogue, *constants)
    state_count, checks_offsets = later(sum(levels) * problem.inner), problem.segments.checks_offsets

    def launch(
        data: Tensor, offsets: Tensor, order: Any, initial: float, empty: float, out: Tensor, aux: Tensor | None = None
    ) -> None:
        firsts = data.new_empty(state_count(), dtype=first)
        states = firsts, None if second is None else data.new_empty(state_count(), dtype=second)
        ranks = find_ranks(offsets) if levels else None
        for level, build_level in enumerate(build_levels):
            build_level(*(states if level else (data, order)), offsets, ranks, *states)
        valid = data.new_ones((), dtype=torch.int8) if checks_offsets else None
        query(data, order, offsets, valid, *states, out, aux, number_bits(initial, first), number_bits(empty, first))
        if valid is not None:
            torch_internals.assert_async(valid, MALFORMED_OFFSETS)

    return launch


def prepare(problem: Reduction, policy: Levels, gpu: Gpu) -> Launch:
    reduce = with_rows_end_to_end(problem, lambda flat: _prepare_first_axis(flat, policy))
    length = later(problem.length)

    def check_and_reduce(data: Tensor, offsets: Tensor, *others: Any) -> None:
        torch_internals.assert_async(offsets[-1] - offsets[0] == length(), INDEX_OUT_OF_RANGE)
        reduce(data, offsets, *others)

    return problem.by_offsets(check_and_reduce if problem.segments.checks_indices else reduce)
