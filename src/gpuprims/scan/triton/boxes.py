"""A single-pass segmented scan of [outer, length, inner] along its middle dimension, with decoupled look-back.

A box is a 3-D tile, and a chain is the boxes that follow each other along the length. One program scans a whole chain,
carrying its state from box to box. Where the chains are too few to fill the GPU, several programs divide each one: a
program reduces its boxes, gets its prefix from lookback.py, and reads the boxes again, from the cache, to scan them.
So each item moves from and to memory once. A program that has a single box keeps it in registers instead, and scans it
while its total travels.

A program waits only for programs with a lower index, which start first. The order of combination depends on the shape
alone, so every run gives the same bits.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from gpuprims.runtime.architecture import INTERPRETER, Gpu
from gpuprims.runtime.problem import Launch, ceil_div, next_power_of_two
from gpuprims.runtime.symbolic import later, pin, sym_max, sym_min
from gpuprims.runtime.triton import LINE_BYTES, count_tiles, number_bits, number_from_bits, prefetch, triton_dtype
from gpuprims.runtime.triton.forms import TritonForm, identity, reduce, scan
from gpuprims.runtime.triton.launch import launcher
from gpuprims.scan.associative import TupleScan
from gpuprims.scan.combine.triton import is_long, needs_libdevice
from gpuprims.scan.policy import Boxes
from gpuprims.scan.problem import Recurrence, Scan
from gpuprims.scan.reference import assert_lengths
from gpuprims.scan.triton import lookback
from gpuprims.scan.triton.arrays import load_items, pointers_of, strides_of
from gpuprims.scan.triton.heads import load_head_bits, prepare_head_bits, with_head_flags
from gpuprims.scan.triton.runs import ScanTraits, lift_runs, load_runs, locate, scan_runs, store_runs, widened


@triton.jit
def _as_scalars(state: tl.tuple) -> tl.tuple:
    """A tensor from the look-back would impose its layout on the whole box."""
    scalars: tl.tuple = ()
    for part in tl.static_range(len(state)):
        scalars += (tl.sum(state[part]),)
    return scalars


@triton.jit
def _prefetch_box(
    X: tl.tensor, row: tl.tensor, step: tl.tensor, sizes: tl.tuple, SCAN: tl.constexpr, STEPS: tl.constexpr
) -> None:
    """A step past the end of its row lies in the next ones."""
    outer, length = sizes[0], sizes[1]
    first = row.to(tl.int64) * length + (length - step - STEPS if SCAN.reverse else step)
    count = tl.where(first < 0, 0, tl.minimum(outer.to(tl.int64) * length - first, STEPS))
    LINES: tl.constexpr = max(STEPS * X.dtype.element_ty.primitive_bitwidth // (8 * LINE_BYTES), 1)
    prefetch(X, first, count, tl.arange(0, LINES))


@triton.jit(do_not_specialize=["outer", "boxes", "own_boxes", "programs", "chain_words", "slope_bits"])
def scan_boxes(
    X: tl.tensor,
    Heads: tl.tensor,
    Slopes: tl.tensor,
    Initial: tl.tensor,
    Y: tl.tensor,
    Indices: tl.tensor,
    Nodes: tl.tensor,
    slope_bits: tl.int64,
    outer: tl.tensor,
    length: tl.tensor,
    inner: tl.tensor,
    slope_strides: tl.tuple,
    boxes: tl.tensor,  # of a chain
    own_boxes: tl.tensor,  # of a program
    programs: tl.tensor,  # of a chain
    chain_words: tl.tensor,
    OPERATOR: tl.constexpr,
    FAST_PATH: tl.constexpr,  # OPERATOR.fast_path, which Triton cannot pass on as an argument
    SCAN: tl.constexpr,
    ROWS: tl.constexpr,
    STEPS: tl.constexpr,
    COLUMNS: tl.constexpr,
    RUN: tl.constexpr,
    RADIX: tl.constexpr,
    WORDS: tl.constexpr,
    HOLDS_BOX: tl.constexpr,
    AHEAD: tl.constexpr,  # the steps from a box that is held to the one that it prefetches, or 0
) -> None:
    program, strips = tl.program_id(0), count_tiles(inner, COLUMNS)
    strip, place_in_chain, row_tile = program % strips, program // strips % programs, program // strips // programs
    row = row_tile.to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None, None]
    column = (strip.to(tl.int64) * COLUMNS if COLUMNS > 1 else 0) + tl.arange(0, COLUMNS)[None, None, :]
    sizes = (outer, length, inner)
    STRIDES: tl.constexpr = SCAN.strides
    COMMUTES: tl.constexpr = SCAN.commutes and Heads is None

    zeros, slope = tl.zeros([ROWS, 1, COLUMNS], SCAN.accumulator), number_from_bits(slope_bits, SCAN.accumulator)
    nothing, one = zeros, zeros + 1
    if SCAN.strides is not None:
        nothing, one = (zeros,) * len(X), (zeros + 1, zeros)
    carry = OPERATOR.lift(nothing, zeros.to(SCAN.step) if SCAN.has_indices else nothing)
    carry, start = identity(carry, SCAN.identity, OPERATOR), None
    if Initial is not None:
        start = load_items(Initial, row * inner + column, (row < outer) & (column < inner), STRIDES, "")
        start = OPERATOR.lift(widened(start, SCAN), one)
    elif SCAN.is_recurrence and Heads is not None:  # a head's slope meets a state of zero, and so a NaN shows
        start = carry
    if Nodes is not None:
        Own = Nodes + (row_tile * strips + strip).to(tl.int64) * chain_words
    if AHEAD:
        _prefetch_box(X, row_tile, place_in_chain.to(tl.int64) * STEPS + AHEAD, sizes, SCAN, STEPS)
    # Where programs divide a chain, a first sweep that stores nothing finds each one's total.
    for STORES in tl.static_range(1 if Nodes is None or HOLDS_BOX else 0, 2):
        if STORES and Nodes is not None and not HOLDS_BOX:
            lookback.publish(Own, place_in_chain, carry, OPERATOR, WORDS)
            carry = lookback.exclusive_prefix(
                Own, place_in_chain, programs, carry, OPERATOR, SCAN.identity, COMMUTES, RADIX, WORDS
            )
        if STORES and Initial is not None:
            carry = OPERATOR.combine(start, carry)

        box = place_in_chain * own_boxes
        while box < tl.minimum(place_in_chain * own_boxes + own_boxes, boxes):
            # A total in any order needs no runs, which along a row would make the loads strided.
            OWN_RUN: tl.constexpr = 1 if COMMUTES and COLUMNS == 1 and not STORES else RUN
            first_step = box.to(SCAN.step) * STEPS + OWN_RUN * tl.arange(0, STEPS // OWN_RUN)[None, :, None]
            head_bits = load_head_bits(Heads, first_step, length) if Heads is not None else None
            EVICTION: tl.constexpr = "evict_first" if STORES and (RUN == 1 or COLUMNS > 1) else ""
            items, extras = load_runs(
                X, Slopes, slope, slope_strides, row, first_step, column, sizes, head_bits, SCAN, OWN_RUN, EVICTION
            )
            place = locate(row, box.to(SCAN.step) * STEPS + tl.arange(0, STEPS)[None, :, None], column, sizes, SCAN)
            if HOLDS_BOX:
                state = lift_runs(items, extras, first_step, head_bits, start, OPERATOR, SCAN)[0]
                total = reduce(state, 1, OPERATOR)
                lookback.publish(Own, place_in_chain, total, OPERATOR, WORDS)
                state = scan(state, 1, OPERATOR)
                before = lookback.exclusive_prefix(
                    Own, place_in_chain, programs, total, OPERATOR, SCAN.identity, COMMUTES, RADIX, WORDS
                )
                store_runs(Y, Indices, (OPERATOR.combine(_as_scalars(before), state),), place, length, OPERATOR, SCAN)
            elif FAST_PATH is None or OPERATOR.leaves_fast_path(extras, carry):
                states = lift_runs(items, extras, first_step, head_bits, start, OPERATOR, SCAN)
                states, carry = scan_runs(states, carry, OPERATOR, STORES, COMMUTES)
                if STORES:
                    store_runs(Y, Indices, states, place, length, OPERATOR, SCAN)
            else:
                states = lift_runs(items, extras, first_step, head_bits, start, FAST_PATH, SCAN)
                states, carry = scan_runs(states, carry, FAST_PATH, STORES, COMMUTES)
                if STORES:
                    store_runs(Y, Indices, states, place, length, FAST_PATH, SCAN)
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


def _traits(problem: Scan) -> ScanTraits:
    operator = problem.operator
    return ScanTraits(
        identity=operator.identity(problem.accumulator),
        commutes=operator.commutes,
        cast=triton_dtype(problem.outputs[0].dtype) if operator.casts_items else None,
        has_indices=operator.has_indices,
        overflow_result=operator.overflow_result,
        accumulator=triton_dtype(problem.accumulator.to_real()),
        step=tl.int64 if problem.is_long else tl.int32,
        strides=_strides(problem),
        exclusive=problem.exclusive,
        reverse=problem.reverse,
        is_recurrence=isinstance(problem, Recurrence),
        adjoint=problem.adjoint,
    )


def prepare(problem: Scan, policy: Boxes, gpu: Gpu) -> Launch:
    form, strides = _form(problem), _strides(problem)
    words = lookback.count_words(form)
    # A wide state takes more registers. The operator is inlined for each item, so a costly one takes long to compile.
    width, is_costly = (
        max(next_power_of_two(words) // 4, 1),
        isinstance(problem, TupleScan) and is_long(problem.program),
    )
    max_columns = max(policy.columns // width, 2)
    items = max(policy.items // max(width, 4 * is_costly), 2 * max_columns)
    columns = pin(min(next_power_of_two(problem.inner), max_columns))
    steps = pin(min(max(next_power_of_two(problem.length), 2), items // columns))
    if columns == max_columns:  # short lines leave room for a wider box
        columns = pin(min(next_power_of_two(problem.inner), items // steps))
    rows, run = items // columns // steps, min(max(items // policy.runs, 1), steps)
    boxes, chains = ceil_div(problem.length, steps), ceil_div(problem.outer, rows) * ceil_div(problem.inner, columns)
    own_boxes = boxes
    if chains < policy.min_chains_per_sm * gpu.multiprocessors or boxes > problem.max_serial_steps:
        size = problem.item_bytes
        is_integer_or_wide = not problem.item_dtype.is_floating_point or size >= 8
        own_boxes = policy.light_boxes_per_program if is_integer_or_wide else policy.boxes_per_program
        own_boxes = max(own_boxes, policy.bytes_per_word * words // (steps * size))
        own_boxes = sym_max(sym_min(own_boxes, boxes * chains // gpu.multiprocessors), 1)
    programs = ceil_div(boxes, own_boxes)
    radix = max(policy.fan_in // columns, policy.min_radix)
    chain_words = lookback.count_nodes(programs, radix) * columns * words
    is_plain = problem.operator.commutes and not problem.offset_count and strides is None and run == columns == 1
    holds_box = bool(is_plain and policy.boxes_per_program == 1 and own_boxes == 1 and programs > 1)
    ahead = policy.prefetch_bytes // problem.item_dtype.itemsize if holds_box else 0
    kernel = launcher(
        scan_boxes,
        chains * programs,
        policy.warps,
        *(problem.outer, problem.length, problem.inner, problem.slope_strides, boxes, own_boxes, programs, chain_words),
        *(form, form.fast_path, _traits(problem), rows, steps, columns, run, radix, words, holds_box, ahead),
        max_registers=policy.max_registers,
    )
    find_heads = prepare_head_bits(problem) if problem.offset_count else lambda offsets: None
    sizes = later((problem, chains * chain_words if programs > 1 else 0))

    def launch(
        input: Tensor, offsets: Tensor, slopes: Tensor | float, initial: Tensor | None, *outputs: Tensor
    ) -> None:
        problem, node_words = sizes()
        if problem.exclusive and input.data_ptr() == outputs[0].data_ptr():
            input = input.clone()  # a box reads the last item of the box before it, which may be overwritten by then
        nodes = torch.zeros(node_words, dtype=torch.int64, device=problem.device) if node_words else None
        slope, arrays = 0, [input, slopes, initial, outputs[0]]
        if not isinstance(slopes, Tensor):
            slope, arrays[1] = number_bits(slopes, problem.accumulator.to_real()), None
        items, *others = map(pointers_of, arrays) if strides else arrays
        kernel(items, find_heads(offsets), *others, outputs[1], nodes, slope)
        assert_lengths(problem, outputs[0])

    return launch
