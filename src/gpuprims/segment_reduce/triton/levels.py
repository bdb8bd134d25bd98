"""A segmented reduction by a tree of high fan-out over each segment, with no scans or atomics.

Full blocks of items, counted from their segment's start, are reduced first, then blocks of those blocks, and so on,
with one launch for each level. What is left of a segment is a few items, and a few blocks of each level. So each item
is read once, and each program's work is bounded whatever the segments' lengths. A full block holds exactly one
multiple of its size, which gives it its place in scratch.

A program holds a box of [ranges, rows, columns] states. None waits for another. The order of combination depends on the
box, and on the segment's length alone.
"""

import hashlib
import itertools
from dataclasses import dataclass, replace
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from gpuprims import segment_reduce
from gpuprims.runtime import torch_internals
from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.offsets import MALFORMED_OFFSETS
from gpuprims.runtime.problem import Launch, TensorSpec, ceil_div, next_power_of_two
from gpuprims.runtime.symbolic import later, pin
from gpuprims.runtime.triton import forms, number_bits, number_from_bits, prefetch, triton_dtype
from gpuprims.runtime.triton.launch import launcher
from gpuprims.segment_reduce.boundaries import INDEX_OUT_OF_RANGE, Boundaries
from gpuprims.segment_reduce.item_gradients import RowGradients
from gpuprims.segment_reduce.operators import Epilogue
from gpuprims.segment_reduce.policy import Levels
from gpuprims.segment_reduce.problem import Reduction, Softmax
from gpuprims.segment_reduce.triton.flattening import with_rows_end_to_end
from gpuprims.segment_reduce.triton.formulas import item_gradient
from gpuprims.segment_reduce.triton.grid import own_tile
from gpuprims.segment_reduce.triton.search import prepare_ranks

MIN_ROWS = 4
MAX_UNEVEN_COLUMNS = 64
FLAG = TensorSpec.contiguous((), torch.int8)


@dataclass(frozen=True)
class Reading:
    """How items are read, as one constexpr argument."""

    has_one_head: bool
    rounds_products: bool
    prefetched_lines: int  # of each range
    formula: Any = None  # gives each item's gradient, in `wide` arithmetic
    wide: Any = None

    def __repr__(self) -> str:
        """Triton's caches key a constexpr by this, so it changes with the formula's source."""
        content = repr([getattr(value, "cache_key", value) for value in vars(self).values()])
        return f"reading_{hashlib.sha256(content.encode()).hexdigest()[:24]}"


@triton.jit
def _start(bits: tl.tensor, States: tl.tuple, OPERATOR: tl.constexpr, BOX: tl.constexpr) -> tl.tuple:
    """The state of no items, but with this number as its first part."""
    state: tl.tuple = (tl.broadcast_to(number_from_bits(bits, States[0].dtype.element_ty), BOX),)
    if States[1] is not None:
        state += (tl.full(BOX, OPERATOR.rest_of_identity[0], States[1].dtype.element_ty),)
    return state


@triton.jit
def _locate(first: tl.tensor, taken: tl.tensor, column: tl.tensor, columns: tl.tensor) -> tl.tensor:
    """Only the second product changes in a loop, and all ranges share it."""
    return (first.to(tl.int64) * columns + column) + taken.to(tl.int64) * columns


@triton.jit
def _load_items(
    source: tl.tuple,  # the data, gather and weights; for a formula the scale comes first, and the centre and data last
    sizes: tl.tuple,
    first: tl.tensor,
    taken: tl.tensor,
    segment: tl.tensor,
    column: tl.tensor,
    is_item: tl.tensor,
    inside: tl.tensor,  # it is an item, and in the row
    padding: tl.tensor,
    READING: tl.constexpr,
) -> tl.tensor:
    DTYPE: tl.constexpr = padding.dtype
    columns, data_rows, heads, head_columns = sizes[1], sizes[2], sizes[3], sizes[4]
    position, weight = first.to(tl.int64) + taken, None
    if source[1] is None:
        at = _locate(first, taken, column, columns)
    else:
        row = tl.minimum(tl.maximum(tl.load(source[1] + position, is_item, 0).to(tl.int64), 0), data_rows - 1)
        at = row * columns + column
    if source[2] is not None and READING.has_one_head:
        weight = tl.load(source[2] + position, is_item, 0)
    elif source[2] is not None:
        weight = tl.load(source[2] + position * heads + column // head_columns, inside, 0)
    if READING.formula is None:
        items = tl.load(source[0] + at, inside, padding).to(DTYPE)
        if weight is not None:
            items *= weight
            if READING.rounds_products:
                items = items.to(source[0].dtype.element_ty).to(DTYPE)
    else:
        own = tl.load(source[4] + segment * columns + column + 0 * position, inside, 0)
        items, is_kept = item_gradient(source[0], source[3], at, own, weight, inside, READING.formula, READING.wide)
        items = tl.where(is_kept, items.to(DTYPE) if weight is None else items.to(DTYPE) * weight, 0)
    return items


@triton.jit
def _accumulate(
    state: tl.tuple,
    identity: tl.tensor,
    source: tl.tuple,  # as for _load_items, or the two parts of the states of blocks
    sizes: tl.tuple,
    first: tl.tensor,
    count: tl.tensor,
    segment: tl.tensor,
    column: tl.tensor,
    OPERATOR: tl.constexpr,
    READING: tl.constexpr,  # None for the states of blocks
) -> tl.tuple:
    rows, columns = sizes[0], sizes[1]
    padding = number_from_bits(identity, state[0].dtype)
    longest, step, count_in_row = tl.max(count), 0, tl.where(column < columns, count, 0)
    if READING is not None and READING.prefetched_lines:
        lines = tl.arange(0, READING.prefetched_lines)[None, None, :]
        prefetch(source[0], first * columns, count.to(tl.int64) * columns, lines)
    while step < longest:
        taken = step + tl.arange(0, state[0].shape[1])[None, :, None]
        row, inside = first + taken, taken < count_in_row
        if READING is not None:
            items = _load_items(source, sizes, first, taken, segment, column, taken < count, inside, padding, READING)
            loaded = OPERATOR.lift(items, (rows - row).to(state[len(state) - 1].dtype))
        else:
            at = _locate(first, taken, column, columns)
            loaded = (tl.load(source[0] + at, inside, padding),)
            if source[1] is not None:
                loaded += (tl.load(source[1] + at, inside, 0),)
        # A thread has few predicates, so masks that outlive their loads would keep most of those from overlapping.
        if len(state) == 1 and (READING is None or (READING.formula is None and source[2] is None)):
            state = OPERATOR.combine(state, loaded)
        else:
            state = forms.select(inside, OPERATOR.combine(state, loaded), state)
        step += state[0].shape[1]
    return state


@triton.jit
def _reduce_rows(state: tl.tuple, OPERATOR: tl.constexpr) -> tl.tuple:
    """Four rows are joined in pairs, since the order of a longer reduction depends on the layout that Triton picks."""
    if state[0].shape[1] == 4 and len(state) == 1:
        pairs = forms.reduce((tl.reshape(state[0], (state[0].shape[0], 2, 2, state[0].shape[2])),), 2, OPERATOR)
        state = (tl.reshape(pairs[0], (state[0].shape[0], 2, state[0].shape[2])),)
    return forms.reduce(state, 1, OPERATOR)


@triton.jit(do_not_specialize=["rows", "data_rows", "segments", "identity", "child_bits", "first", "base"])
def reduce_blocks(
    source: tl.tuple,
    Offsets: tl.tensor,
    Ranks: tl.tensor,  # how many offsets lie at or before each multiple of BLOCK
    Firsts: tl.tensor,
    Seconds: tl.tensor,  # None for a state of one part
    rows: tl.int64,
    columns: tl.tensor,
    data_rows: tl.int64,
    heads: tl.tensor,
    head_columns: tl.tensor,
    segments: tl.int64,
    identity: tl.int64,
    child_bits: tl.int32,  # a block of the level below has 2^child_bits items
    first: tl.int64,  # of the level below, in the source
    base: tl.int64,  # of this level, among the states
    OPERATOR: tl.constexpr,
    BOX: tl.constexpr,
    BLOCK: tl.constexpr,
    READING: tl.constexpr,
) -> None:
    tile, column = own_tile(columns, BOX[2])
    block, column = tile * BOX[0] + tl.arange(0, BOX[0])[:, None, None], column[None]
    size = tl.full([], BLOCK, tl.int64) << child_bits
    multiple = block * BLOCK << child_bits
    rank = tl.load(Ranks + (block << child_bits), multiple < rows, 0)
    has_segment = (rank > 0) & (rank <= segments)
    begin = tl.minimum(tl.maximum(tl.load(Offsets + rank - 1, has_segment, 0).to(tl.int64), 0), multiple)
    start = multiple - (multiple - begin & size - 1)
    is_full = tl.minimum(tl.load(Offsets + rank, has_segment, 0).to(tl.int64), rows) >= start + size

    state, sizes = _start(identity, (Firsts, Seconds), OPERATOR, BOX), (rows, columns, data_rows, heads, head_columns)
    first_child, children = first + (start - 1 >> child_bits) + 1, tl.where(is_full, BLOCK, 0)
    state = _accumulate(state, identity, source, sizes, first_child, children, rank - 1, column, OPERATOR, READING)
    state = _reduce_rows(state, OPERATOR)
    at, inside = (base + block) * columns + column, is_full & (column < columns)
    tl.store(Firsts + at, state[0], inside)
    if Seconds is not None:
        tl.store(Seconds + at, state[1], inside)


@triton.jit(do_not_specialize=["rows", "data_rows", "segments", "identity", "initial", "empty"])
def reduce_segments(
    source: tl.tuple,
    Order: tl.tensor,
    Offsets: tl.tensor,
    Valid: tl.tensor,
    Firsts: tl.tensor,
    Seconds: tl.tensor,
    Initials: tl.tensor,
    Targets: tl.tensor,  # each segment's row of the result, or -1; None if that is its own number
    Out: tl.tensor,
    Aux: tl.tensor,
    initial: tl.int64,
    empty: tl.int64,
    rows: tl.int64,
    columns: tl.tensor,
    data_rows: tl.int64,
    heads: tl.tensor,
    head_columns: tl.tensor,
    segments: tl.int64,
    identity: tl.int64,
    AVERAGES: tl.constexpr,
    GIVES_POSITIONS: tl.constexpr,
    FILLS: tl.constexpr,
    OPERATOR: tl.constexpr,
    BOX: tl.constexpr,
    BLOCK: tl.constexpr,
    READING: tl.constexpr,
) -> None:
    tile, column = own_tile(columns, BOX[2])
    segment, column = tile * BOX[0] + tl.arange(0, BOX[0])[:, None, None], column[None]
    start = tl.load(Offsets + segment, segment < segments, 0).to(tl.int64)
    end = tl.load(Offsets + segment + 1, segment < segments, 0).to(tl.int64)
    if Valid is not None:
        tl.store(Valid + 0 * segment, 0, (start < 0) | (start > end) | (end > rows))
    start = tl.minimum(tl.maximum(start, 0), rows)
    length = tl.maximum(tl.minimum(end, rows), start) - start

    # On each level, what is left is the last few of the segment's `count` items or blocks, which begin at `first`.
    state, sizes = _start(identity, (Firsts, Seconds), OPERATOR, BOX), (rows, columns, data_rows, heads, head_columns)
    left = length.to(tl.int32) & BLOCK - 1
    state = _accumulate(state, identity, source, sizes, start + length - left, left, segment, column, OPERATOR, READING)
    first, count, base, blocks = start, length // BLOCK, 0 * rows, rows
    while tl.max(count) > 0:
        first, blocks, left = (first + BLOCK - 1) // BLOCK, (blocks + BLOCK - 1) // BLOCK, (count % BLOCK).to(tl.int32)
        at = base + first + count - left
        state = _accumulate(state, identity, (Firsts, Seconds), sizes, at, left, segment, column, OPERATOR, None)
        base, count = base + blocks, count // BLOCK
    state = _reduce_rows(state, OPERATOR)

    target = segment if Targets is None else tl.load(Targets + segment, segment < segments, -1)
    at, inside = target * columns + column, (segment < segments) & (target >= 0) & (column < columns)
    given = _start(initial, (Firsts, Seconds), OPERATOR, state[0].shape)
    if Initials is not None:
        given = OPERATOR.lift(tl.load(Initials + at, inside, 0).to(state[0].dtype), given[len(given) - 1])
    elif Seconds is not None and OPERATOR.initial_is_item:
        given = OPERATOR.lift(given[0], given[1])
    state = OPERATOR.combine(given, state)

    if GIVES_POSITIONS:
        distance = state[1]
        is_item = inside & (distance > 0) & (distance <= rows)
        if Order is None:
            result = tl.where(is_item, rows - distance, -1).to(tl.int64)
        else:
            result = tl.load(Order + rows - distance, is_item, -1).to(tl.int64)
    else:
        result = OPERATOR.result(state)
    if AVERAGES:  # Triton's float32 division is approximate
        divisor = tl.broadcast_to(tl.maximum(length, 1), result.shape).to(result.dtype)
        result = tl.div_rn(result, divisor) if result.dtype == tl.float32 else result / divisor
    if Aux is not None:
        tl.store(Aux + at, OPERATOR.aux(state, result.to(Out.dtype.element_ty)), inside)
    if FILLS:
        result = tl.where(length > 0, result, number_from_bits(empty, result.dtype))
    tl.store(Out + at, result, inside)


def declines(problem: Reduction | Softmax, policy: Levels, gpu: Gpu) -> str | None:
    return None


def _choose_box(problem: Reduction, policy: Levels) -> tuple[int, int, int]:
    """A step takes a quarter of the mean segment or more. Powers of four keep the compilations few."""
    is_uneven = problem.inner < policy.columns and problem.inner % 16 != 0  # so Triton loads single numbers
    max_columns = min(policy.columns, MAX_UNEVEN_COLUMNS) if is_uneven else policy.columns
    columns = pin(min(next_power_of_two(problem.inner), max_columns))
    rows = MIN_ROWS if problem.has_wide_rows else policy.min_rows
    # The box sets the order of a sum, which for wide rows may not depend on the other segments.
    is_fixed = problem.operator.widens_long_runs and problem.has_wide_rows
    while (
        not is_fixed and rows < policy.items // columns and 4 * rows * max(problem.segments.count, 1) < problem.length
    ):
        rows *= 4
    rows = min(rows, policy.items // columns)
    items = policy.pair_items if problem.operator.second_part else policy.items
    return min(max(items // columns // rows, 1), policy.ranges), rows, columns


def _prepare_first_axis(problem: Reduction, policy: Levels, has_targets: bool = False) -> Launch:
    operator, count, first = problem.operator, problem.segments.count, problem.accumulator
    index = torch.int64 if problem.length >= 2**31 else torch.int32
    second = operator.second_part(first, index) if operator.second_part else None
    box = _choose_box(problem, policy)
    block, strips = box[1] * policy.steps, ceil_div(problem.inner, box[2])
    sizes = (problem.length, problem.inner, problem.rows, problem.heads, problem.inner // problem.heads, count)
    numbers = (*sizes, number_bits(operator.identity(problem.dtype), first))
    constants, reading = (operator.triton(), box, block), _reading(problem, policy, box)
    block_sizes = itertools.takewhile(lambda size: size <= problem.length, (block**n for n in itertools.count(1)))
    levels = [ceil_div(problem.length, size) for size in block_sizes]

    def prepare_level(level: int) -> Launch:
        layout = (level * (block.bit_length() - 1), sum(levels[: max(level - 1, 0)]), sum(levels[:level]))
        programs = ceil_div(levels[level], box[0]) * strips
        return launcher(
            reduce_blocks, programs, policy.warps, *numbers, *layout, *constants, None if level else reading
        )

    find_ranks = prepare_ranks(problem, count + 1, ceil_div(problem.length, block), block)
    build_levels = [prepare_level(level) for level in range(len(levels))]
    epilogue = (operator.epilogue is Epilogue.MEAN, problem.gives_positions, problem.fills)
    programs = ceil_div(count, box[0]) * strips
    query = launcher(reduce_segments, programs, policy.warps, *numbers, *epilogue, *constants, reading)
    allocate_firsts, allocate_seconds = (
        problem.allocator(TensorSpec.contiguous((sum(levels) * problem.inner,), dtype)) if dtype else lambda: None
        for dtype in (first, second)
    )
    allocate_flag, checks_offsets = problem.allocator(FLAG), problem.segments.checks_offsets
    result_dtype = torch.int64 if problem.gives_positions else first
    has_aux = len(problem.outputs) > 1

    def launch(
        data: Any, offsets: Tensor, order: Any, gather: Any, weights: Any, initial: Any, empty: float, *outputs: Tensor
    ) -> None:
        source = (data[0], gather, weights, *data[1:]) if type(data) is tuple else (data, gather, weights)
        states = allocate_firsts(), allocate_seconds()
        valid = allocate_flag() if checks_offsets else None
        if levels:
            ranks = find_ranks(offsets, valid)
        elif valid is not None:
            valid.fill_(1)
        for level, build_level in enumerate(build_levels):
            build_level(states if level else source, offsets, ranks, *states)
        initials, initial = (initial, 0) if isinstance(initial, Tensor) else (None, initial)
        out, aux, targets = outputs[0], outputs[1] if has_aux else None, outputs[-1] if has_targets else None
        bits = number_bits(initial, first), number_bits(empty, result_dtype)
        query(source, order, offsets, valid, *states, initials, targets, out, aux, *bits)
        if valid is not None:
            torch_internals.assert_async(valid, MALFORMED_OFFSETS)

    return launch


def _reading(problem: Reduction, policy: Levels, box: tuple[int, int, int]) -> Reading:
    has_one_head, rounds_products = bool(problem.heads == 1), problem.operator.compares_items
    if not isinstance(problem, RowGradients):
        is_one_strip = problem.reads_rows_in_place and problem.inner <= box[2]
        return Reading(has_one_head, rounds_products, policy.prefetched_lines if is_one_strip else 0)
    wide = triton_dtype(problem.formula.arithmetic(problem.dtype))
    return Reading(has_one_head, rounds_products, 0, problem.formula.triton(), wide)


def _with_checks(problem: Reduction, reduce: Launch, checks_indices: bool) -> Launch:
    length, screen = later(problem.length), None
    if problem.gather and problem.checks_gather:
        screen = segment_reduce.operations.screen_ids.nest(
            ids=problem.gather, limit=problem.rows, dtype=problem.gather.dtype, name="gather", unsafe=False
        )

    def check_and_reduce(data: Any, offsets: Tensor, order: Any, gather: Any, *others: Any) -> None:
        if checks_indices:
            torch_internals.assert_async(offsets[-1] - offsets[0] == length(), INDEX_OUT_OF_RANGE)
        reduce(data, offsets, order, screen(gather) if screen else gather, *others)

    return check_and_reduce


def prepare_runs(problem: Reduction, runs: Boundaries[TensorSpec], policy: Levels) -> Launch:
    """Reduces these segments in the place of the problem's. After the outputs, the launch takes their `Targets`."""
    of_runs = replace(problem, segments=runs)
    reduce = _prepare_first_axis(of_runs, policy, has_targets=True)
    return of_runs.by_offsets(_with_checks(problem, reduce, checks_indices=False))


def prepare(problem: Reduction, policy: Levels, gpu: Gpu) -> Launch:
    reduce = with_rows_end_to_end(problem, lambda flat: _prepare_first_axis(flat, policy))
    return problem.by_offsets(_with_checks(problem, reduce, problem.segments.checks_indices))
