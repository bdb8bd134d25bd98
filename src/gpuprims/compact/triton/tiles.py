"""A stream compaction by reduce-then-scan. Each program counts the flags of its slice; in a second kernel it adds up
the counts before its own, and writes what it keeps and a share of the padding. Runs get their lengths from a third.

The flags are read twice. No program waits for another, and all counts are integers, so every run gives the same bits.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from gpuprims.compact.policy import Programs
from gpuprims.compact.problem import Compaction, Compress, Nonzero, Runs
from gpuprims.compact.sizes import fill_bits
from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.problem import Launch, TensorSpec, ceil_div
from gpuprims.runtime.symbolic import sym_max, sym_min
from gpuprims.runtime.triton import from_bits
from gpuprims.runtime.triton.launch import launcher


@triton.jit
def _own_slice(count: tl.tensor, slice_tiles: tl.tensor, ITEMS: tl.constexpr) -> tl.tuple:
    first = tl.program_id(0).to(tl.int64) * slice_tiles * ITEMS
    return first, tl.minimum(first + slice_tiles.to(tl.int64) * ITEMS, count)


@triton.jit
def _read_flags(
    X: tl.tensor, first: tl.tensor, count: tl.tensor, FINDS_HEADS: tl.constexpr, ITEMS: tl.constexpr
) -> tl.tuple:
    """A tile's positions, and 1 where one is kept."""
    at = tl.multiple_of(first, ITEMS) + tl.arange(0, ITEMS)
    x = tl.load(X + at, at < count, 0)
    if FINDS_HEADS:
        is_kept = (at < count) & ((at == 0) | (x != tl.load(X + at - 1, (at > 0) & (at < count), 0)))
    else:
        is_kept = x != 0
    return at, is_kept.to(tl.int32)


@triton.jit(do_not_specialize=["slice_tiles"])
def count_flags(
    X: tl.tensor,
    Totals: tl.tensor,
    count: tl.tensor,
    slice_tiles: tl.tensor,
    FINDS_HEADS: tl.constexpr,
    ITEMS: tl.constexpr,
) -> None:
    first, end = _own_slice(count, slice_tiles, ITEMS)
    totals = tl.zeros([ITEMS], tl.int32)
    while first < end:
        totals += _read_flags(X, first, count, FINDS_HEADS, ITEMS)[1]
        first += ITEMS
    tl.store(Totals + tl.program_id(0), tl.sum(totals.to(tl.int64)))


@triton.jit
def _store_positions(
    Positions: tl.tensor,
    slot: tl.tensor,
    at: tl.tensor,
    mask: tl.tensor,
    extents: tl.tuple,
    size: tl.tensor,
    IS_FLAT: tl.constexpr,
) -> None:
    """A column for each dimension. A flat position is divided among them, and padding is not."""
    for dim in tl.static_range(len(extents)):
        tl.store(
            Positions + (len(extents) - dim) * size.to(tl.int64) + slot, at % extents[dim] if IS_FLAT else at, mask
        )
        if IS_FLAT:
            at //= extents[dim]
    tl.store(Positions + slot, at, mask)


@triton.jit(do_not_specialize=["fill", "index_fill", "size", "slices", "slice_tiles"])
def write_kept(
    X: tl.tensor,
    Totals: tl.tensor,
    Items: tl.tensor,
    Order: tl.tensor,
    Values: tl.tensor,
    Inverse: tl.tensor,
    Starts: tl.tensor,  # of the runs, with room for one more, which ends the last
    Positions: tl.tensor,
    Total: tl.tensor,
    fill: tl.int64,
    index_fill: tl.int64,
    extents: tl.tuple,  # of the dimensions after the first, from the last one
    count: tl.tensor,
    size: tl.int64,
    slices: tl.int64,
    slice_tiles: tl.tensor,
    FINDS_HEADS: tl.constexpr,
    PADS: tl.constexpr,
    MAX_SLICES: tl.constexpr,
    ITEMS: tl.constexpr,
) -> None:
    program, other = tl.program_id(0), tl.arange(0, MAX_SLICES)
    totals = tl.load(Totals + other, other < slices, 0)
    kept, total = tl.sum(tl.where(other < program, totals, 0)), tl.sum(totals)
    tl.store(Total, total, program == 0)

    first, end = _own_slice(count, slice_tiles, ITEMS)
    if Inverse is None and Starts is None:  # nothing is written past the size
        end = tl.where(kept < size, end, first)
    while first < end:
        at, flags = _read_flags(X, first, count, FINDS_HEADS, ITEMS)
        if Values is not None:
            values = tl.load(Items + at, at < count)
        slot = kept + (tl.cumsum(flags, 0) - 1)
        is_written, position = (flags != 0) & (slot < size), at
        if Order is not None:
            position = tl.load(Order + at, at < count, -1).to(tl.int64)
        if Values is not None:
            tl.store(Values + slot, values, is_written)
        if Inverse is not None:
            tl.store(Inverse + position, slot, (position >= 0) & (position < count))
        if Starts is not None:
            tl.store(Starts + slot, at, (flags != 0) & (slot <= size))
        if Positions is not None:
            _store_positions(Positions, slot, position, is_written, extents, size, True)
        kept += tl.sum(flags)
        first += ITEMS

    first = total + program.to(tl.int64) * ITEMS
    while first < (size if PADS else 0):
        padding = first + tl.arange(0, ITEMS)
        if Values is not None:
            tl.store(Values + padding, from_bits(fill.to(tl.int64), Values.dtype.element_ty), padding < size)
        if Positions is not None:
            _store_positions(Positions, padding, index_fill, padding < size, extents, size, False)
        first += tl.num_programs(0) * ITEMS


@triton.jit(do_not_specialize=["count", "size"])
def measure_runs(
    Starts: tl.tensor,
    Total: tl.tensor,
    Counts: tl.tensor,
    count: tl.int64,
    size: tl.int64,
    PADS: tl.constexpr,
    ITEMS: tl.constexpr,
) -> None:
    total, first = tl.load(Total), tl.program_id(0).to(tl.int64) * ITEMS
    end = size.to(tl.int64) if PADS else tl.minimum(size, total)
    while first < end:
        slot = first + tl.arange(0, ITEMS)
        start = tl.load(Starts + slot, (slot < end) & (slot < total), count)
        tl.store(
            Counts + slot, tl.load(Starts + slot + 1, (slot < end) & (slot + 1 < total), count) - start, slot < end
        )
        first += tl.num_programs(0) * ITEMS


def declines(problem: Compaction, policy: Programs, gpu: Gpu) -> str | None:
    is_of_rows = isinstance(problem, Compress) and (problem.outer != 1 or problem.inner != 1)
    return "it keeps single items" if is_of_rows else None


def _scatters_int32(problem: Compaction, policy: Programs) -> bool:
    """A permuted inverse is written much faster while it fits the L2 cache, so it may be widened afterwards."""
    is_permuted = isinstance(problem, Runs) and problem.gives[0] and problem.inputs[1] is not None
    return bool(is_permuted and policy.narrow_inverses.start <= problem.count < policy.narrow_inverses.stop)


def prepare(problem: Nonzero | Compress | Runs, policy: Programs, gpu: Gpu) -> Launch:
    (shape, _, dtype), tiles = problem.input, sym_max(ceil_div(problem.count, policy.items), 1)
    slice_tiles, finds_heads = ceil_div(tiles, policy.max_slices), isinstance(problem, Runs)
    slices, pads = ceil_div(tiles, slice_tiles), not isinstance(problem, Runs) or problem.pads
    writers = sym_max(slices, sym_min(ceil_div(problem.size, policy.items), policy.max_slices))
    extents = tuple([sym_max(extent, 1) for extent in shape[:0:-1]]) if isinstance(problem, Nonzero) else ()
    count = launcher(count_flags, slices, policy.warps, problem.count, slice_tiles, finds_heads, policy.items)
    sizes = (extents, problem.count, problem.size, slices, slice_tiles)
    write = launcher(write_kept, writers, policy.warps, *sizes, finds_heads, pads, policy.max_slices, policy.items)
    measure = launcher(measure_runs, writers, policy.warps, problem.count, problem.size, pads, policy.items)
    allocate_totals = problem.allocator(TensorSpec.contiguous((slices,), torch.int64))
    allocate_starts = problem.allocator(TensorSpec.contiguous((problem.size + 1,), torch.int64))
    is_narrow = _scatters_int32(problem, policy)
    allocate_narrow = problem.allocator(TensorSpec.contiguous((problem.count,), torch.int32))

    def compact(flags: Tensor, *arguments: Any) -> None:
        count(flags, totals := allocate_totals())
        write(flags, totals, *arguments)

    def nonzero(input: Tensor, fill_value: Any, positions: Tensor, total: Tensor) -> None:
        columns = positions if shape else None
        compact(input, None, None, None, None, None, columns, total, 0, fill_bits(fill_value, torch.int64))

    def compress(input: Tensor, mask: Tensor, fill_value: Any, kept: Tensor, total: Tensor) -> None:
        compact(mask, input, None, kept, None, None, None, total, fill_bits(fill_value, dtype), 0)

    def runs(input: Tensor, order: Any, fill_value: Any, values: Tensor, *others: Tensor) -> None:
        assert isinstance(problem, Runs)
        (inverse, counts, first), total = problem.asked_for(*others[:-1]), others[-1]
        starts = None if counts is None else allocate_starts()
        scattered = allocate_narrow() if is_narrow else inverse
        compact(input, input, order, values, scattered, starts, first, total, fill_bits(fill_value, dtype), -1)
        if is_narrow:
            inverse.copy_(scattered)  # type: ignore[union-attr, arg-type]
        if counts is not None:
            measure(starts, total, counts)

    launches: dict[type, Launch] = {Nonzero: nonzero, Compress: compress, Runs: runs}
    return launches[type(problem)]
