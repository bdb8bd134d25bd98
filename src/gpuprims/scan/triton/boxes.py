"""Scans [outer, length, inner] along its middle dimension, moving each item to and from memory once.

A program walks a chain of boxes along the length. Where the chains are too few to fill the GPU, several programs share
each: a program sums up its boxes, gets the total before them from tree.py, and reads them again from the cache to scan
them. It waits only for programs with a lower index, which start first.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.case import Launch, ceil_div, next_power_of_two
from gpuprims.runtime.offsets import assert_offsets
from gpuprims.runtime.triton import count_offsets_up_to, count_tiles, number_bits, number_from_bits, triton_dtype
from gpuprims.runtime.triton.launch import launcher
from gpuprims.runtime.triton.operators import HEAD, combine, identity, lift, pick_run, reduce, result, scan, select
from gpuprims.scan.case import Scan
from gpuprims.scan.policy import Boxes
from gpuprims.scan.reference import assert_lengths
from gpuprims.scan.triton import tree

PAIR_OPERATORS = ("logsumexp", "cummax", "cummin", "affine")


@triton.jit
def _segment_heads(Offsets: tl.tensor, count: tl.tensor, edges: tl.tensor) -> tl.tensor:
    """Whether an offset equals each of `edges`."""
    low = count_offsets_up_to(Offsets, tl.min(edges) - 1, 0, count)
    high = count_offsets_up_to(Offsets, tl.max(edges), low, count)
    passed = count_offsets_up_to(Offsets, edges, low, high)
    return tl.load(Offsets + passed - 1, passed > 0, -1) == edges


@triton.jit(do_not_specialize=["outer", "boxes", "chunks", "programs", "chain_words", "offset_count", "slope"])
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
    chunks: tl.tensor,  # boxes of a program
    programs: tl.tensor,  # of a chain
    chain_words: tl.tensor,
    OPERATOR: tl.constexpr,
    ACCUMULATOR: tl.constexpr,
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
    strip, leaf, slab = program % strips, program // strips % programs, program // strips // programs
    row = slab.to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None, None]
    column = (strip.to(tl.int64) * COLUMNS if COLUMNS > 1 else 0) + tl.arange(0, COLUMNS)[None, None, :]
    is_line = (row < outer) & (column < inner)
    is_last = (tl.arange(0, STEPS) == STEPS - 1)[None, :, None]
    HAS_HEADS: tl.constexpr = Offsets is not None
    COMMUTES: tl.constexpr = (OPERATOR != "lengths" and OPERATOR != "affine") and Indices is None
    BACK: tl.constexpr = 1 if REVERSE else -1

    nothing = tl.zeros([ROWS, 1, COLUMNS], ACCUMULATOR)
    carry = identity(lift(nothing, False, OPERATOR, nothing.to(STEP) if Indices is not None else nothing), OPERATOR)
    for STORES in tl.static_range(1 if Nodes is None else 0, 2):
        if STORES and Nodes is not None:
            Own = Nodes + (slab * strips + strip).to(tl.int64) * chain_words
            carry = tree.exchange(Own, leaf, programs, carry, OPERATOR, HAS_HEADS, RADIX, WORDS)
        if STORES and Initial is not None:
            start = tl.load(Initial + row * inner + column, is_line, 0).to(ACCUMULATOR)
            carry = combine(lift(start, False, OPERATOR, nothing + 1), carry, OPERATOR)

        box = leaf * chunks
        while box < tl.minimum(leaf * chunks + chunks, boxes):
            # Load. An exclusive scan reads each item a step late, and an adjoint each slope.
            step = box.to(tl.int64) * STEPS + tl.arange(0, STEPS)[None, :, None]
            position = length - 1 - step if REVERSE else step
            at, inside = (row * length + position) * inner + column, is_line & (step < length)
            heads = _segment_heads(Offsets, offset_count, position + REVERSE) if HAS_HEADS else step < 0
            Items = X + at + BACK * inner if EXCLUSIVE else X + at
            items = tl.load(
                Items, inside & (step > 0) if EXCLUSIVE else inside, 0, eviction_policy="evict_first" if STORES else ""
            )
            if OPERATOR == "sum" or OPERATOR == "prod":
                items = items.to(Y.dtype.element_ty)
            items = items.to(ACCUMULATOR)
            if Slopes is not None:
                Own_slopes = Slopes + row * slope_strides[0] + column * slope_strides[2]
                Own_slopes += (position + BACK * ADJOINT) * slope_strides[1]
                second = tl.load(Own_slopes, inside & (step > 0) if ADJOINT else inside, 0).to(ACCUMULATOR)
            else:
                second = step.to(STEP) if Indices is not None else number_from_bits(slope, ACCUMULATOR)
            run = lift(items, heads, OPERATOR, tl.broadcast_to(second, items.shape))
            if EXCLUSIVE:
                run = select(heads | (step == 0), identity(run, OPERATOR, HEAD if HAS_HEADS else 0), run)

            # Scan.
            if not STORES and not HAS_HEADS and COMMUTES:
                carry = combine(carry, reduce(run, 1, OPERATOR), OPERATOR)
            else:
                run = combine(carry, scan(run, 1, OPERATOR, HAS_HEADS), OPERATOR)
                carry = pick_run(run, is_last, 1)

            # Store.
            if STORES:
                values = result(run, OPERATOR)
                if OPERATOR == "lengths":
                    values = tl.where(values == values.to(Y.dtype.element_ty), values, -1)
                tl.store(Y + at, values, inside)
                if Indices is not None:
                    tl.store(Indices + at, length - 1 - run[1] if REVERSE else run[1], inside)
            box += 1


def declines(case: Scan, policy: Boxes, gpu: Gpu) -> str | None:
    return None


def prepare(case: Scan, policy: Boxes, gpu: Gpu) -> Launch:
    columns = min(next_power_of_two(case.inner), policy.columns)
    steps = min(max(next_power_of_two(case.length), 2), policy.items // columns)
    if columns == policy.columns:  # short lines leave room for a wider box
        columns = min(next_power_of_two(case.inner), policy.items // steps)
    rows = policy.items // columns // steps
    boxes, chains = ceil_div(case.length, steps), ceil_div(case.outer, rows) * ceil_div(case.inner, columns)
    words = 4 if case.operator in PAIR_OPERATORS else 2
    chunks = boxes
    if chains < policy.least_chains * gpu.multiprocessors or boxes > case.longest_serial_run:
        size = case.item_dtype.itemsize
        chunks = policy.chunks if case.item_dtype.is_floating_point and size < 8 else policy.light_chunks
        chunks = max(chunks, policy.bytes_per_word * words // (steps * size))
        chunks = max(min(chunks, boxes * chains // gpu.multiprocessors), 1)
    programs = ceil_div(boxes, chunks)
    radix = max(policy.fan_in // words // columns, policy.least_radix)
    chain_words = tree.count_nodes(programs, radix) * columns * words
    sizes = (
        case.outer,
        case.length,
        case.inner,
        case.slope_strides,
        case.offset_count,
        boxes,
        chunks,
        programs,
        chain_words,
    )
    types = (triton_dtype(case.accumulator), triton_dtype(case.step_dtype))
    is_monotone = case.operator == "logsumexp" and case.outputs[0].dtype == torch.float32
    operator = "monotone_logsumexp" if is_monotone else case.operator
    constants = (operator, *types, case.exclusive, case.reverse, case.adjoint, rows, steps, columns, radix, words)
    kernel = launcher(scan_boxes, chains * programs, policy.warps, *sizes, *constants)

    def launch(
        input: Tensor, offsets: Tensor, slopes: Tensor | float, initial: Tensor | None, *outputs: Tensor
    ) -> None:
        if case.offset_count:
            assert_offsets(offsets, case.length)
        if case.exclusive and input.data_ptr() == outputs[0].data_ptr():  # a box reads the last item of the one before
            input = input.clone()
        nodes = torch.zeros(chains * chain_words, dtype=torch.int64, device=case.device) if programs > 1 else None
        slope, slope_tensor = (
            (0, slopes) if isinstance(slopes, Tensor) else (number_bits(slopes, case.accumulator), None)
        )
        tensors = (input, offsets if case.offset_count else None, slope_tensor, initial, *outputs, nodes)
        kernel(*tensors, slope)
        assert_lengths(case, outputs[0])

    return launch
