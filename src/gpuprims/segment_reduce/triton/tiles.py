"""Reduces segments with the rows shared evenly among programs, and no float atomics.

A program finds the segment of each of its rows, scans them, and writes the segments that it holds whole. It leaves its
share of the two that cross its edges to a second kernel, which adds the shares in order. Empty segments keep the value
that the output is first filled with.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.backend import use_backend
from gpuprims.runtime.case import Launch
from gpuprims.runtime.offsets import assert_offsets
from gpuprims.runtime.triton import count_offsets_up_to, number_bits, number_from_bits, triton_dtype
from gpuprims.runtime.triton.operators import HEAD, combine, lift, pick_run, scan
from gpuprims.segment_reduce.case import Reduction, Softmax
from gpuprims.segment_reduce.composed import compose
from gpuprims.segment_reduce.gradient import Segments
from gpuprims.segment_reduce.policy import Tiles
from gpuprims.segment_reduce.triton.grid import Grid, own_tile

JOIN_ITEMS = 128


@triton.jit
def _bounds(Offsets: tl.tensor, segment: tl.tensor, has_segment: tl.tensor, rows: tl.tensor) -> tl.tuple:
    """Clamped, so that a malformed offset never leads outside the data."""
    start, end = tl.load(Offsets + segment, has_segment, 0), tl.load(Offsets + segment + 1, has_segment, 0)
    return tl.maximum(start.to(tl.int64), 0), tl.minimum(end.to(tl.int64), rows)


@triton.jit
def _finish(
    run: tl.tuple, count: tl.tensor, initial: tl.tensor, OPERATOR: tl.constexpr, AVERAGES: tl.constexpr
) -> tl.tensor:
    start = lift(tl.broadcast_to(number_from_bits(initial, run[0].dtype), run[0].shape), False, OPERATOR)
    total = combine(start, (run[0], run[1] & ~HEAD), OPERATOR)[0]
    if AVERAGES:  # Triton's float32 division is approximate
        count = tl.broadcast_to(count, total.shape).to(total.dtype)
        total = tl.div_rn(total, count) if total.dtype == tl.float32 else total / count
    return total


@triton.jit(do_not_specialize=["rows", "segments", "initial"])
def reduce_tiles(
    X: tl.tensor,
    Offsets: tl.tensor,
    Passed: tl.tensor,  # how many offsets lie at or before each tile's first row
    Shares: tl.tensor,  # [tiles, (head, tail), columns]
    Flags: tl.tensor,  # of the shares
    Out: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    segments: tl.tensor,
    initial: tl.int64,
    OPERATOR: tl.constexpr,
    AVERAGES: tl.constexpr,
    ACCUMULATOR: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    tile, column = own_tile(columns, COLUMNS)
    first = tile * ROWS
    row = first + tl.arange(0, ROWS)[:, None]
    inside = (row < rows) & (column < columns)
    items = tl.load(X + row * columns + column, inside, 0).to(ACCUMULATOR)

    segment = count_offsets_up_to(Offsets, row, tl.load(Passed + tile), tl.load(Passed + tile + 1)) - 1
    has_segment = (segment >= 0) & (segment < segments)
    start, end = _bounds(Offsets, segment, has_segment, rows)
    run = scan(lift(items, row == start, OPERATOR), 0, OPERATOR, True)

    is_end = inside & has_segment & (row + 1 == end)
    total = _finish(run, end - start, initial, OPERATOR, AVERAGES)
    tl.store(Out + segment * columns + column, total, is_end & (start >= first))
    is_share = inside & tl.where(is_end, start < first, row == first + ROWS - 1)
    share = (2 * tile + (row + 1 != end)) * columns + column
    tl.store(Shares + share, run[0], is_share)
    tl.store(Flags + share, run[1] & ~HEAD, is_share)


@triton.jit(do_not_specialize=["rows", "segments", "initial"])
def join_tiles(
    Offsets: tl.tensor,
    Passed: tl.tensor,
    Shares: tl.tensor,
    Flags: tl.tensor,
    Out: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    segments: tl.tensor,
    initial: tl.int64,
    OPERATOR: tl.constexpr,
    AVERAGES: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    TILES: tl.constexpr,
) -> None:
    tile, column = own_tile(columns, COLUMNS)
    segment = tl.load(Passed + tile) - 1
    has_segment = (segment >= 0) & (segment < segments)
    start, end = _bounds(Offsets, segment, has_segment, rows)
    if has_segment & (start < tile * ROWS) & (end <= tile * ROWS + ROWS):
        head = 2 * tile * columns + column
        total = tl.load(Shares + head, column < columns, 0), tl.load(Flags + head, column < columns, 0).to(tl.int32)
        earliest = start // ROWS
        while earliest < tile:
            earlier = earliest + tl.arange(0, TILES)[:, None]
            tails, wanted = (2 * earlier + 1) * columns + column, (earlier < tile) & (column < columns)
            run = tl.load(Shares + tails, wanted, 0), tl.load(Flags + tails, wanted, 0).to(tl.int32)
            run = pick_run(scan(run, 0, OPERATOR, False), earlier == tl.minimum(earliest + TILES, tile) - 1, 0)
            total = combine(total, run, OPERATOR)
            earliest += TILES
        result = _finish(total, end - start, initial, OPERATOR, AVERAGES)
        tl.store(Out + segment * columns + column, result, column < columns)


def declines(case: Reduction | Softmax, policy: Tiles, gpu: Gpu) -> str | None:
    return None


def prepare(case: Reduction, policy: Tiles, gpu: Gpu) -> Launch:
    launch = _prepare_composite(case) if case.is_composite else _prepare_simple(case, policy)

    def launch_in_order(data: Tensor, offsets: Tensor, order: Tensor | None, *arguments: Any) -> None:
        if case.checks_offsets:
            assert_offsets(offsets, case.length)
        rows = data.view(case.length, case.inner)
        launch(rows if order is None else rows[order], offsets.view(-1), order, *arguments)

    return launch_in_order


def _prepare_composite(case: Reduction) -> Launch:
    def launch(
        data: Tensor, offsets: Tensor, order: Tensor | None, initial: float, empty: float, *outputs: Tensor
    ) -> None:
        segments = Segments(offsets, None, 1, case.length, None, False)
        positions = torch.arange(case.length, device=case.device) if order is None else order
        with use_backend("triton"):
            results = compose(case, data[None], positions, initial, segments.reduce, segments.spread)
        for output, result in zip(outputs, results, strict=True):
            output.view(result.shape).copy_(result)

    return launch


def _prepare_simple(case: Reduction, policy: Tiles) -> Launch:
    tiling = Grid.of(case.length, case.inner, policy)
    rows, columns, tiles, grid = tiling
    share_dtype = torch.float64 if case.dtype.is_floating_point else case.accumulator
    operator = (case.operator, case.reduce == "mean")

    def launch(data: Tensor, offsets: Tensor, order: object, initial: float, empty: float, out: Tensor) -> None:
        out.fill_(empty)
        if not tiles:
            return
        passed = tiling.offsets_passed(offsets)
        shares = torch.empty(tiles, 2, case.inner, dtype=share_dtype, device=case.device)
        tensors = (offsets, passed, shares, torch.empty_like(shares, dtype=torch.int8), out)
        numbers = (case.length, case.inner, case.segments, number_bits(initial, case.accumulator), *operator)
        accumulator = triton_dtype(case.accumulator)
        reduce_tiles[grid](data, *tensors, *numbers, accumulator, rows, columns, num_warps=policy.warps)
        if tiles > 1:
            join_tiles[grid](*tensors, *numbers, rows, columns, min(rows, JOIN_ITEMS), num_warps=policy.warps)

    return launch
