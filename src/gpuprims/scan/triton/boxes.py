"""A single-pass segmented scan of [outer, length, inner] along its middle dimension, with decoupled look-back.

A box is a 3-D tile, and a chain is the boxes that follow each other along the length. One program scans a whole chain,
carrying its state from box to box. Where the chains are too few to fill the GPU, several programs divide each one: a
program reduces its boxes, gets its prefix from lookback.py, and reads the boxes again, from the cache, to scan them.
So each item moves from and to memory once.

A program waits only for programs with a lower index, which start first. The order of combination depends on the shape
alone, so every run gives the same bits.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from gpuprims.runtime.architecture import INTERPRETER, Gpu
from gpuprims.runtime.offsets import assert_offsets
from gpuprims.runtime.problem import Launch, ceil_div, next_power_of_two
from gpuprims.runtime.symbolic import later, pin, sym_max, sym_min
from gpuprims.runtime.triton import count_offsets_up_to, count_tiles, number_bits, number_from_bits, triton_dtype
from gpuprims.runtime.triton.forms import TritonForm, identity, pick_state, reduce, scan, select
from gpuprims.runtime.triton.launch import launcher
from gpuprims.scan.associative import TupleScan
from gpuprims.scan.combine.triton import is_long, needs_libdevice
from gpuprims.scan.policy import Boxes
from gpuprims.scan.problem import Scan
from gpuprims.scan.reference import assert_lengths
from gpuprims.scan.triton import lookback
from gpuprims.scan.triton.arrays import load_items, pointers_of, store_items, strides_of
from gpuprims.scan.triton.heads import mark_heads, with_head_flags


@triton.jit
def _segment_heads(Offsets: tl.tensor, count: tl.tensor, edges: tl.tensor) -> tl.tensor:
    """Whether an offset equals each of `edges`."""
    low = count_offsets_up_to(Offsets, tl.min(edges) - 1, 0, count)
    high = count_offsets_up_to(Offsets, tl.max(edges), low, count)
    passed = count_offsets_up_to(Offsets, edges, low, high)
    return tl.load(Offsets + passed - 1, passed > 0, -1) == edges


@triton.jit
def _widened(items: tl.tensor, ACCUMULATOR: tl.constexpr, STRIDES: tl.constexpr) -> tl.tensor:
    """An operator over several numbers widens them itself."""
    if STRIDES is None:
        items = items.to(ACCUMULATOR)
    return items


@triton.jit
def _scan_box(
    items: tl.tensor,
    extra: tl.tensor,
    heads: tl.tensor,
    is_identity: tl.tensor,
    start: tl.tuple,  # the state before each of `heads`, if that is not the identity
    carry: tl.tuple,
    OPERATOR: tl.constexpr,
    IDENTITY: tl.constexpr,
    REDUCES: tl.constexpr,
) -> tl.tuple:
    """Returns the results, their states and the next carry. REDUCES asks for the carry alone, in any order."""
    state = OPERATOR.lift(items, extra)
    if is_identity is not None:
        state = select(is_identity, identity(state, IDENTITY, OPERATOR), state)
    if heads is not None:
        if start is not None:
            state = select(heads, OPERATOR.combine(start, state), state)
        state = mark_heads(state, heads)
    if REDUCES and heads is None:
        carry = OPERATOR.combine(carry, reduce(state, 1, OPERATOR))
    else:
        state = OPERATOR.combine(carry, scan(state, 1, OPERATOR))
        carry = pick_state(state, (tl.arange(0, state[0].shape[1]) == state[0].shape[1] - 1)[None, :, None], 1)
    return OPERATOR.result(state), state, carry


@triton.jit(do_not_specialize=["outer", "boxes", "own_boxes", "programs", "chain_words", "offset_count", "slope"])
def scan_boxes(
    X: tl.tensor,
    Offsets: tl.tensor,
    Slopes: tl.tensor,
    Initial: tl.tensor,
    Y: tl.tensor,
    Indices: tl.tensor,
    Nodes: tl.tensor,
    slope: tl.int64,
    outer: tl.tensor,
    length: tl.tensor,
    inner: tl.tensor,
    slope_strides: tl.tuple,
    offset_count: tl.tensor,
    boxes: tl.tensor,  # of a chain
    own_boxes: tl.tensor,  # of a program
    programs: tl.tensor,  # of a chain
    chain_words: tl.tensor,
    OPERATOR: tl.constexpr,
    IDENTITY: tl.constexpr,
    FAST_PATH: tl.constexpr,  # OPERATOR.fast_path, which Triton cannot pass on as an argument
    COMMUTES: tl.constexpr,
    CASTS_ITEMS: tl.constexpr,
    OVERFLOW_RESULT: tl.constexpr,
    ACCUMULATOR: tl.constexpr,
    STRIDES: tl.constexpr,  # of items of several numbers, as arrays.py describes
    STEP: tl.constexpr,
    EXCLUSIVE: tl.constexpr,
    REVERSE: tl.constexpr,
    ADJOINT: tl.constexpr,
    ROWS: tl.constexpr,
    STEPS: tl.constexpr,
    COLUMNS: tl.constexpr,
    RADIX: tl.constexpr,
    WORDS: tl.constexpr,
) -> None:
    program, strips = tl.program_id(0), count_tiles(inner, COLUMNS)
    strip, place_in_chain, row_tile = program % strips, program // strips % programs, program // strips // programs
    row = row_tile.to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None, None]
    column = (strip.to(tl.int64) * COLUMNS if COLUMNS > 1 else 0) + tl.arange(0, COLUMNS)[None, None, :]
    is_line = (row < outer) & (column < inner)
    BACK: tl.constexpr = 1 if REVERSE else -1

    zeros = tl.zeros([ROWS, 1, COLUMNS], ACCUMULATOR)
    nothing, one = zeros, zeros + 1
    if STRIDES is not None:
        nothing, one = (zeros,) * len(X), (zeros + 1, zeros)
    carry = identity(OPERATOR.lift(nothing, zeros.to(STEP) if Indices is not None else nothing), IDENTITY, OPERATOR)
    start = None
    if Initial is not None:
        start = OPERATOR.lift(
            _widened(load_items(Initial, row * inner + column, is_line, STRIDES, ""), ACCUMULATOR, STRIDES), one
        )
    # Where programs divide a chain, a first sweep that stores nothing finds each one's total.
    for STORES in tl.static_range(1 if Nodes is None else 0, 2):
        if STORES and Nodes is not None:
            Own = Nodes + (row_tile * strips + strip).to(tl.int64) * chain_words
            carry = lookback.exclusive_prefix(Own, place_in_chain, programs, carry, OPERATOR, IDENTITY, RADIX, WORDS)
        if STORES and Initial is not None:
            carry = OPERATOR.combine(start, carry)

        box = place_in_chain * own_boxes
        while box < tl.minimum(place_in_chain * own_boxes + own_boxes, boxes):
            # Load. An exclusive scan reads each item a step late, and an adjoint each slope.
            step = box.to(tl.int64) * STEPS + tl.arange(0, STEPS)[None, :, None]
            position = length - 1 - step if REVERSE else step
            at, inside = (row * length + position) * inner + column, is_line & (step < length)
            heads = _segment_heads(Offsets, offset_count, position + REVERSE) if Offsets is not None else None
            is_identity = None
            if EXCLUSIVE:
                is_identity = step == 0
                if Offsets is not None:
                    heads |= is_identity
                    is_identity = heads
            EVICTION: tl.constexpr = "evict_first" if STORES else ""
            source, is_read = at + BACK * inner if EXCLUSIVE else at, inside & (step > 0) if EXCLUSIVE else inside
            items = load_items(X, source, is_read, STRIDES, EVICTION)
            if CASTS_ITEMS:
                items = items.to(Y.dtype.element_ty)
            items = _widened(items, ACCUMULATOR, STRIDES)
            if Slopes is not None:
                own = (
                    row * slope_strides[0] + column * slope_strides[2] + (position + BACK * ADJOINT) * slope_strides[1]
                )
                has_slope = inside & (step > 0) if ADJOINT else inside
                if ADJOINT and heads is not None:
                    has_slope &= ~heads
                extra = _widened(load_items(Slopes, own, has_slope, STRIDES, ""), ACCUMULATOR, STRIDES)
            else:
                extra = step.to(STEP) if Indices is not None else number_from_bits(slope, ACCUMULATOR)
                extra = tl.broadcast_to(extra, at.shape)

            # Scan.
            if FAST_PATH is None or OPERATOR.leaves_fast_path(extra, carry):
                values, state, carry = _scan_box(
                    items, extra, heads, is_identity, start, carry, OPERATOR, IDENTITY, COMMUTES and not STORES
                )
            else:
                values, state, carry = _scan_box(
                    items, extra, heads, is_identity, start, carry, FAST_PATH, IDENTITY, COMMUTES and not STORES
                )

            # Store.
            if STORES:
                if OVERFLOW_RESULT is not None:
                    values = tl.where(values == values.to(Y.dtype.element_ty), values, OVERFLOW_RESULT)
                store_items(Y, at, values, inside, STRIDES)
                if Indices is not None:
                    tl.store(Indices + at, length - 1 - state[1] if REVERSE else state[1], inside)
            box += 1


def declines(problem: Scan, policy: Boxes, gpu: Gpu) -> str | None:
    if gpu is INTERPRETER and isinstance(problem, TupleScan) and needs_libdevice(problem.program):
        return "Triton's interpreter has no libdevice"
    return None


def _strides(problem: Scan) -> tuple[int, ...] | None:
    if isinstance(problem, TupleScan):
        return strides_of(problem.parts)
    return strides_of([problem.item_dtype]) if problem.item_dtype.is_complex else None


def _form(problem: Scan) -> TritonForm:
    form = problem.operator.triton()
    return with_head_flags(form) if problem.offset_count else form


def prepare(problem: Scan, policy: Boxes, gpu: Gpu) -> Launch:
    operator, form, strides = problem.operator, _form(problem), _strides(problem)
    words = lookback.count_words(form)
    # A wide state takes more registers. The operator is inlined for each item, so a costly one takes long to compile.
    width, is_costly = max(words // 4, 1), isinstance(problem, TupleScan) and is_long(problem.program)
    max_columns = max(policy.columns // width, 2)
    items = max(policy.items // max(width, 4 * is_costly), 2 * max_columns)
    columns = pin(min(next_power_of_two(problem.inner), max_columns))
    steps = pin(min(max(next_power_of_two(problem.length), 2), items // columns))
    if columns == max_columns:  # short lines leave room for a wider box
        columns = pin(min(next_power_of_two(problem.inner), items // steps))
    rows = items // columns // steps
    boxes, chains = ceil_div(problem.length, steps), ceil_div(problem.outer, rows) * ceil_div(problem.inner, columns)
    own_boxes = boxes
    if chains < policy.min_chains_per_sm * gpu.multiprocessors or boxes > problem.max_serial_steps:
        size = problem.item_bytes
        is_integer_or_wide = not problem.item_dtype.is_floating_point or size >= 8
        own_boxes = policy.light_boxes_per_program if is_integer_or_wide else policy.boxes_per_program
        own_boxes = max(own_boxes, policy.bytes_per_word * words // (steps * size))
        own_boxes = sym_max(sym_min(own_boxes, boxes * chains // gpu.multiprocessors), 1)
    programs = ceil_div(boxes, own_boxes)
    radix = max(policy.fan_in // words // columns, policy.min_radix)
    chain_words = lookback.count_nodes(programs, radix) * columns * words
    kernel = launcher(
        scan_boxes,
        chains * programs,
        policy.warps,
        *(problem.outer, problem.length, problem.inner, problem.slope_strides, problem.offset_count),
        *(boxes, own_boxes, programs, chain_words),
        *(form, operator.identity(problem.accumulator), form.fast_path, operator.commutes),
        *(operator.casts_items, operator.overflow_result),
        *(triton_dtype(problem.accumulator.to_real()), strides, tl.int64 if problem.is_long else tl.int32),
        *(problem.exclusive, problem.reverse, problem.adjoint),
        *(rows, steps, columns, radix, words),
    )
    sizes = later((problem, chains * chain_words if programs > 1 else 0))

    def launch(
        input: Tensor, offsets: Tensor, slopes: Tensor | float, initial: Tensor | None, *outputs: Tensor
    ) -> None:
        problem, node_words = sizes()
        if problem.offset_count:
            assert_offsets(offsets, problem.length)
        if problem.exclusive and input.data_ptr() == outputs[0].data_ptr():
            input = input.clone()  # a box reads the last item of the box before it, which may be overwritten by then
        nodes = torch.zeros(node_words, dtype=torch.int64, device=problem.device) if node_words else None
        boundaries = offsets if problem.offset_count else None
        slope, arrays = 0, [input, slopes, initial, outputs[0]]
        if not isinstance(slopes, Tensor):
            slope, arrays[1] = number_bits(slopes, problem.accumulator.to_real()), None
        items, *others = map(pointers_of, arrays) if strides else arrays
        kernel(items, boundaries, *others, outputs[1], nodes, slope)
        assert_lengths(problem, outputs[0])

    return launch
