"""Reduces segments of any length with bounded work for each program, and no scans or atomics.

Aligned blocks of rows that lie within one segment are reduced first, then blocks of those blocks, and so on. A segment
is then a few rows at either end, and a few blocks at either end of each level, so each item is read once. Programs
hold [ranges, rows, columns] states, and the order of combination depends on the offsets alone.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.case import Launch, ceil_div, next_power_of_two
from gpuprims.runtime.offsets import MALFORMED_OFFSETS
from gpuprims.runtime.triton import number_bits, number_from_bits, triton_dtype
from gpuprims.runtime.triton.launch import launcher
from gpuprims.runtime.triton.operators import log1p
from gpuprims.segment_reduce.boundaries import OUTSIDE
from gpuprims.segment_reduce.case import Reduction, Softmax, identity_of
from gpuprims.segment_reduce.policy import Levels
from gpuprims.segment_reduce.triton import products
from gpuprims.segment_reduce.triton.flattening import with_rows_end_to_end
from gpuprims.segment_reduce.triton.grid import own_tile
from gpuprims.segment_reduce.triton.operators import combine, lift, total
from gpuprims.segment_reduce.triton.passed import prepare_passed

FEWEST_ROWS = 4


@triton.jit
def _start(identity: tl.tensor, FIRST: tl.constexpr, SECOND: tl.constexpr, BOX: tl.constexpr) -> tl.tuple:
    return tl.broadcast_to(number_from_bits(identity, FIRST), BOX), tl.zeros(BOX, SECOND)


@triton.jit
def _add_rows(
    state: tl.tuple,
    source: tl.tuple,  # the data and its order, or both parts of the states of blocks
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
            part = lift(items, rows - row, OPERATOR, state[1].dtype)
        else:
            at = row * columns + column
            part = tl.load(source[0] + at, inside, 0), state[1]
            if source[1] is not None:
                part = part[0], tl.load(source[1] + at, inside, 0)
        both = combine(state, part, OPERATOR)
        state = tl.where(inside, both[0], state[0]), tl.where(inside, both[1], state[1])
        step += state[0].shape[1]
    return state


@triton.jit(do_not_specialize=["rows", "segments", "identity", "blocks", "size", "first", "base"])
def reduce_blocks(
    Source: tl.tensor,
    Other: tl.tensor,
    Offsets: tl.tensor,
    Passed: tl.tensor,  # how many offsets lie at or before the first row of each block of the lowest level
    Firsts: tl.tensor,
    Seconds: tl.tensor,
    rows: tl.int64,
    columns: tl.tensor,
    segments: tl.int64,
    identity: tl.int64,
    blocks: tl.int64,
    size: tl.int64,  # of a block of this level, in rows of the data
    first: tl.int64,  # of the level below, in the source
    base: tl.int64,  # of this level, among the states
    OPERATOR: tl.constexpr,
    SECOND: tl.constexpr,
    BOX: tl.constexpr,
    BLOCK: tl.constexpr,
    IS_DATA: tl.constexpr,
) -> None:
    tile, column = own_tile(columns, BOX[2])
    block, column = tile * BOX[0] + tl.arange(0, BOX[0])[:, None, None], column[None]
    passed = tl.load(Passed + block * (size // BLOCK), block < blocks, 0)
    is_whole = tl.load(Offsets + passed, (passed > 0) & (passed <= segments), 0) >= (block + 1) * size
    state = _start(identity, Firsts.dtype.element_ty, SECOND, BOX)
    span = first + block * BLOCK, tl.where(is_whole, BLOCK, 0), BLOCK, 0
    state = total(_add_rows(state, (Source, Other), span, column, rows, columns, OPERATOR, IS_DATA), 1, OPERATOR)
    at, inside = (base + block) * columns + column, is_whole & (column < columns)
    tl.store(Firsts + at, state[0], inside)
    if Seconds is not None:
        tl.store(Seconds + at, state[1], inside)


@triton.jit
def _edges(low: tl.tensor, high: tl.tensor, base: tl.tensor, BLOCK: tl.constexpr) -> tl.tuple:
    """The span of [low, high) less its whole blocks, and the range of those."""
    inner_low, inner_high = (low + (BLOCK - 1)) // BLOCK, high // BLOCK
    gap = tl.maximum(inner_high - inner_low, 0) * BLOCK
    count, head = tl.maximum(high - low - gap, 0), inner_low * BLOCK - low
    return (base + low, count.to(tl.int32), head.to(tl.int32), gap), inner_low, inner_high


@triton.jit
def _write(
    state: tl.tuple, outputs: tl.tuple, inside: tl.tensor, size: tl.tensor, job: tl.tuple, REDUCE: tl.constexpr
) -> None:
    Order, rows, empty = job
    first, second = state
    if REDUCE == "mean":  # Triton's float32 division is approximate
        size = tl.broadcast_to(size, first.shape).to(first.dtype)
        first = tl.div_rn(first, size) if first.dtype == tl.float32 else first / size
        first = tl.where(size > 0, first, number_from_bits(empty, first.dtype))
    elif REDUCE == "logsumexp":
        peak, first = first, (first + log1p(second)).to(outputs[0].dtype.element_ty).to(first.dtype)
        second = (1 + second) * tl.exp(tl.where(peak == first, 0, peak - first))
    elif REDUCE == "prod" and first.dtype.is_floating():
        first, second = products.value_and_weight(first, second)
    elif REDUCE == "softmax":  # an infinite peak makes the whole segment NaN, as in torch.softmax
        second += 1 + (first - first)
    elif REDUCE == "argmax" or REDUCE == "argmin":
        has_item = inside & (second > 0) & (second <= rows)
        first = tl.where(has_item, rows - second, -1) if Order is None else tl.load(Order + rows - second, has_item, -1)
    tl.store(outputs[0], first, inside)
    if len(outputs) > 1:
        tl.store(outputs[1], second, inside)


@triton.jit(do_not_specialize=["rows", "segments", "identity", "initial", "empty"])
def reduce_segments(
    X: tl.tensor,
    Order: tl.tensor,
    Offsets: tl.tensor,
    Valid: tl.tensor,
    Firsts: tl.tensor,
    Seconds: tl.tensor,
    Out: tl.tensor,
    SecondOut: tl.tensor,
    initial: tl.int64,
    empty: tl.int64,
    rows: tl.int64,
    columns: tl.tensor,
    segments: tl.int64,
    identity: tl.int64,
    REDUCE: tl.constexpr,
    OPERATOR: tl.constexpr,
    SECOND: tl.constexpr,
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

    FIRST: tl.constexpr = Firsts.dtype.element_ty
    base, blocks = 0 * rows, rows // BLOCK
    span, low, high = _edges(start, end, base, BLOCK)
    state = _add_rows(_start(identity, FIRST, SECOND, BOX), (X, Order), span, column, rows, columns, OPERATOR, True)
    while tl.max(high - low) > 0:
        span, low, high = _edges(low, high, base, BLOCK)
        state = _add_rows(state, (Firsts, Seconds), span, column, rows, columns, OPERATOR, False)
        base, blocks = base + blocks, blocks // BLOCK

    state = total(state, 1, OPERATOR)
    given = _start(initial, FIRST, SECOND, state[0].shape)
    if OPERATOR == "scaled" or OPERATOR == "logsumexp":  # in the others it is no item: it has no position and no ties
        given = lift(given[0], 0, OPERATOR, SECOND)
    at = segment * columns + column
    outputs = (Out + at,) if SecondOut is None else (Out + at, SecondOut + at)
    inside = (segment < segments) & (column < columns)
    _write(combine(given, state, OPERATOR), outputs, inside, end - start, (Order, rows, empty), REDUCE)


def declines(case: Reduction | Softmax, policy: Levels, gpu: Gpu) -> str | None:
    return None


def _choose_box(case: Reduction, policy: Levels) -> tuple[int, int, int]:
    """A step takes a quarter of the mean segment or more. Powers of four keep the compilations few."""
    columns = min(next_power_of_two(case.inner), policy.columns)
    rows = FEWEST_ROWS
    while 4 * rows * max(case.segments, 1) < case.length:
        rows *= 4
    rows = min(rows, policy.items // columns)
    return min(policy.items // columns // rows, policy.ranges), rows, columns


def _choose_state(case: Reduction) -> tuple[str, torch.dtype]:
    """The operator, and the dtype of its second part."""
    if case.reduce in ("logsumexp", "softmax"):
        return case.reduce, case.accumulator
    if case.multiplies_floats:
        return "scaled", torch.int64
    is_long = case.length >= 2**31 and case.is_composite
    return case.operator + "ties" * case.gives_weight, torch.int64 if is_long else torch.int32


def _prepare_first_axis(case: Reduction, policy: Levels) -> Launch:
    box, first = _choose_box(case, policy), case.accumulator
    block, strips = box[1] * policy.steps, ceil_div(case.inner, box[2])
    operator, second = _choose_state(case)
    numbers = (case.length, case.inner, case.segments, number_bits(identity_of(case.operator, case.dtype), first))
    constants = (operator, triton_dtype(second), box, block)
    levels = [case.length // block**level for level in range(1, case.length.bit_length())]
    levels = [blocks for blocks in levels if blocks]

    def prepare_level(level: int) -> Launch:
        places = (levels[level], block ** (level + 1), sum(levels[: max(level - 1, 0)]), sum(levels[:level]))
        programs = ceil_div(levels[level], box[0]) * strips
        return launcher(reduce_blocks, programs, policy.warps, *numbers, *places, *constants, level == 0)

    find_passed, climbs = (
        prepare_passed(case.segments + 1, case.length // block, block),
        list(map(prepare_level, range(len(levels)))),
    )
    finish = launcher(
        reduce_segments, ceil_div(case.segments, box[0]) * strips, policy.warps, *numbers, case.reduce, *constants
    )
    state_count, has_seconds = sum(levels) * case.inner, case.is_composite or operator == "scaled"

    def launch(data: Tensor, offsets: Tensor, order: Any, initial: float, empty: float, *outputs: Tensor) -> None:
        states = (
            data.new_empty(state_count, dtype=first),
            data.new_empty(state_count, dtype=second) if has_seconds else None,
        )
        passed = find_passed(offsets) if levels else None
        for level, climb in enumerate(climbs):
            climb(*(states if level else (data, order)), offsets, passed, *states)
        valid = data.new_ones((), dtype=torch.int8) if case.checks_offsets else None
        finish(
            data,
            order,
            offsets,
            valid,
            *states,
            *(*outputs, None)[:2],
            number_bits(initial, first),
            number_bits(empty, first),
        )
        if valid is not None:
            torch._assert_async(valid, MALFORMED_OFFSETS)

    return launch


def prepare(case: Reduction, policy: Levels, gpu: Gpu) -> Launch:
    reduce = with_rows_end_to_end(case, lambda flat: _prepare_first_axis(flat, policy))

    def check_and_reduce(data: Tensor, offsets: Tensor, *others: Any) -> None:
        torch._assert_async(offsets[-1] - offsets[0] == case.length, OUTSIDE)
        reduce(data, offsets, *others)

    return check_and_reduce if case.checks_indices else reduce
