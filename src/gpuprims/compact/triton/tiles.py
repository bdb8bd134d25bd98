"""A stream compaction by reduce-then-scan: count each tile's flags, scan the counts, and list the kept positions. A
last kernel writes the results from that list, and pads them.

The flags are read twice. No program waits for another, and all counts are integers, so every run gives the same bits.
"""

from collections.abc import Callable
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
from gpuprims.runtime.symbolic import sym_max
from gpuprims.runtime.triton import from_bits
from gpuprims.runtime.triton.launch import launcher
from gpuprims.scan import operations as scans


@triton.jit
def _read_flags(X: tl.tensor, count: tl.tensor, FINDS_HEADS: tl.constexpr, ITEMS: tl.constexpr) -> tl.tuple:
    """This program's positions, and 1 where one is kept."""
    at = tl.program_id(0).to(tl.int64) * ITEMS + tl.arange(0, ITEMS)
    x = tl.load(X + at, at < count, 0)
    if FINDS_HEADS:
        is_kept = (at < count) & ((at == 0) | (x != tl.load(X + at - 1, (at > 0) & (at < count), 0)))
    else:
        is_kept = x != 0
    return at, is_kept.to(tl.int32)


@triton.jit
def count_flags(
    X: tl.tensor, Totals: tl.tensor, count: tl.tensor, FINDS_HEADS: tl.constexpr, ITEMS: tl.constexpr
) -> None:
    _, flags = _read_flags(X, count, FINDS_HEADS, ITEMS)
    tl.store(Totals + tl.program_id(0), tl.sum(flags))


@triton.jit(do_not_specialize=["size"])
def list_positions(
    X: tl.tensor,
    Ends: tl.tensor,  # how many are kept up to each tile's end
    Order: tl.tensor,
    Kept: tl.tensor,  # it has room for one more, which ends the last run
    Inverse: tl.tensor,
    count: tl.tensor,
    size: tl.int64,
    FINDS_HEADS: tl.constexpr,
    ITEMS: tl.constexpr,
) -> None:
    at, flags = _read_flags(X, count, FINDS_HEADS, ITEMS)
    rank = tl.load(Ends + tl.program_id(0)) + (tl.cumsum(flags, 0) - tl.sum(flags) - 1)
    tl.store(Kept + rank, at, (flags != 0) & (rank <= size))
    if Inverse is not None:
        position = at if Order is None else tl.load(Order + at, at < count, -1).to(tl.int64)
        tl.store(Inverse + position, rank, (position >= 0) & (position < count))


@triton.jit(do_not_specialize=["fill", "index_fill", "count", "size", "tiles"])
def write_results(
    Kept: tl.tensor,
    Ends: tl.tensor,
    Items: tl.tensor,
    Order: tl.tensor,
    Values: tl.tensor,
    Counts: tl.tensor,
    Positions: tl.tensor,
    Total: tl.tensor,
    fill: tl.int64,
    index_fill: tl.int64,
    extents: tl.tuple,  # of the dimensions after the first, from the last one
    count: tl.int64,
    size: tl.int64,
    tiles: tl.int64,
    PADS: tl.constexpr,
    ITEMS: tl.constexpr,
) -> None:
    total = tl.load(Ends + tiles - 1)
    tl.store(Total, total, tl.program_id(0) == 0)
    slot = tl.program_id(0).to(tl.int64) * ITEMS + tl.arange(0, ITEMS)
    is_real = (slot < size) & (slot < total)
    is_written = slot < size if PADS else is_real
    at = tl.load(Kept + slot, is_real, count)
    if Values is not None:
        values = tl.load(Items + at, is_real, 0)
        tl.store(Values + slot, tl.where(is_real, values, from_bits(fill.to(tl.int64), values.dtype)), is_written)
    if Counts is not None:
        tl.store(Counts + slot, tl.load(Kept + slot + 1, is_real & (slot + 1 < total), count) - at, is_written)
    if Positions is not None:
        if Order is not None:
            at = tl.load(Order + at, is_real, 0).to(tl.int64)
        for dim in tl.static_range(len(extents)):
            Column = Positions + (len(extents) - dim) * size.to(tl.int64)
            tl.store(Column + slot, tl.where(is_real, at % extents[dim], index_fill), is_written)
            at //= extents[dim]
        tl.store(Positions + slot, tl.where(is_real, at, index_fill), is_written)


def declines(problem: Compaction, policy: Programs, gpu: Gpu) -> str | None:
    is_of_rows = isinstance(problem, Compress) and (problem.outer != 1 or problem.inner != 1)
    return "it keeps single items" if is_of_rows else None


def _prepare_listing(problem: Compaction, policy: Programs, tiles: int) -> Callable[..., tuple[Tensor, Tensor]]:
    """The launch takes the flags or items, the order and the inverse, and gives `Kept` and `Ends`."""
    mode = (isinstance(problem, Runs), policy.items)
    count = launcher(count_flags, tiles, policy.warps, problem.count, *mode)
    totals = TensorSpec.contiguous((tiles,), torch.int32)
    add_up = scans.cumsum.nest(input=totals, dim=0, reverse=False, exclusive=False)
    list_kept = launcher(list_positions, tiles, policy.warps, problem.count, problem.size, *mode)
    kept = TensorSpec.contiguous((problem.size + 1,), torch.int64)
    allocate_totals, allocate_kept, has_room = problem.allocator(totals), problem.allocator(kept), bool(problem.size)

    def launch(flags: Tensor, order: Tensor | None = None, inverse: Tensor | None = None) -> tuple[Tensor, Tensor]:
        count(flags, totals := allocate_totals())
        kept, ends = allocate_kept(), add_up(totals)
        if has_room or inverse is not None:
            list_kept(flags, ends, order, kept, inverse)
        return kept, ends

    return launch


def prepare(problem: Nonzero | Compress | Runs, policy: Programs, gpu: Gpu) -> Launch:
    tiles, (shape, _, dtype) = sym_max(ceil_div(problem.count, policy.items), 1), problem.input
    listing, pads = _prepare_listing(problem, policy, tiles), not isinstance(problem, Runs) or problem.pads
    extents = tuple([sym_max(extent, 1) for extent in shape[:0:-1]]) if isinstance(problem, Nonzero) else ()
    programs = sym_max(ceil_div(problem.size, policy.items), 1)
    write = launcher(
        write_results, programs, policy.warps, extents, problem.count, problem.size, tiles, pads, policy.items
    )

    def nonzero(input: Tensor, fill_value: Any, positions: Tensor, total: Tensor) -> None:
        columns = positions if shape else None
        write(*listing(input), None, None, None, None, columns, total, 0, fill_bits(fill_value, torch.int64))

    def compress(input: Tensor, mask: Tensor, fill_value: Any, kept: Tensor, total: Tensor) -> None:
        write(*listing(mask), input, None, kept, None, None, total, fill_bits(fill_value, dtype), 0)

    def runs(input: Tensor, order: Any, fill_value: Any, values: Tensor, *others: Tensor) -> None:
        assert isinstance(problem, Runs)
        inverse, counts, first = problem.asked_for(*others[:-1])
        fill = fill_bits(fill_value, dtype)
        write(*listing(input, order, inverse), input, order, values, counts, first, others[-1], fill, -1)

    launches: dict[type, Launch] = {Nonzero: nonzero, Compress: compress, Runs: runs}
    return launches[type(problem)]
