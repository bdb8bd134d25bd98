"""`unique` and `unique_consecutive`, composed of run-length encoding, the sort and bincount."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gpuprims.bincount import operations as counting
from gpuprims.bincount.length import extremes
from gpuprims.compact import operations
from gpuprims.compact.reference import take
from gpuprims.compact.sizes import checked_fill, checked_size, read_count, trim
from gpuprims.runtime.checks import check_flags, check_tensor, is_known_to_be_zero, require, wrap_dim
from gpuprims.runtime.dispatch.jit_trace import untraced
from gpuprims.runtime.dispatch.modes import is_eager, is_plain, may_need_gradient
from gpuprims.runtime.problem import INTEGERS
from gpuprims.runtime.torch_internals import is_in_forward_ad
from gpuprims.scan import operations as scans
from gpuprims.segment_reduce.expansion import rows_or_zeros
from gpuprims.sort import operations as sorts
from gpuprims.sort.problem import quickest_index_dtype


class TableLimits(NamedTuple):
    """Where counting in a table is faster than a sort."""

    min_items: int
    max_bins_per_item: int


GPU_TABLE = TableLimits(2**21, 1)  # measured on an H100; fewer items are sorted in the time of the synchronisations
CPU_TABLE = TableLimits(2**19, 2)
FEW_BINS = 2**13  # which are counted as fast as any smaller number

MAX_SLICES = math.isqrt(2**63 - 1)  # two ranks must fit one int64


class Wanted(NamedTuple):
    return_inverse: bool
    return_counts: bool
    return_index: bool


class Found(NamedTuple):
    """What was not wanted is None or empty."""

    values: Tensor
    inverse: Any
    counts: Any
    first: Any
    total: Any


def find(input: Tensor, dim: int | None, wanted: Wanted, size: int | None, fill_value: float, sorts: bool) -> Any:
    """The results as the public functions give them."""
    check_tensor(input, "input")
    check_flags(**dict(zip(Wanted._fields, wanted, strict=True)))
    size, fill_value = None if size is None else checked_size(size), checked_fill(fill_value, input.dtype)
    along = 0 if dim is None else wrap_dim(dim, input.dim())
    slices = input.reshape(-1) if dim is None or input.dim() == 0 else input

    # Values that are taken from their first positions hand their gradient back there.
    has_gradient = (input.is_floating_point() or input.is_complex()) and (
        may_need_gradient((input,)) or is_in_forward_ad()
    )
    if has_gradient or slices.dim() > 1:
        keys = slices.detach() if slices.dim() == 1 else _label_slices(slices.detach(), along, sorts)
        found = _of_items(keys, wanted._replace(return_index=True), size, 0, sorts)
        values = take(slices, along, found.first, fill_value)
    else:
        found = _of_items(slices, wanted, size, fill_value, sorts)
        values = found.values

    inverse = found.inverse.view(input.shape) if wanted.return_inverse and dim is None else found.inverse
    extras = zip((inverse, found.counts, found.first, found.total), (*wanted, size is not None), strict=True)
    results = (values, *[extra for extra, is_wanted in extras if is_wanted])
    return results if len(results) > 1 else values


def _of_items(items: Tensor, wanted: Wanted, size: int | None, fill_value: float, sorts: bool) -> Found:
    if sorts and size is None and not wanted.return_index and (found := _by_table(items, wanted)):
        return found
    ordered, order = _sorted(items, wanted) if sorts else (items, None)
    values, inverse, counts, first, total = operations.runs.call(
        input=ordered,
        order=order,
        fill_value=fill_value,
        size=size,
        gives_inverse=wanted.return_inverse,
        gives_counts=wanted.return_counts,
        gives_first=wanted.return_index,
    )
    if size is not None:
        return Found(values, inverse, counts, first, total)
    del ordered, order  # the trimmed copies can take their memory
    count = read_count(total)
    if torch.compiler.is_compiling():
        require(count <= items.shape[0], lambda: "there are no more runs than items")
    counts = trim(counts, count) if wanted.return_counts else None
    return Found(trim(values, count), inverse, counts, trim(first, count) if wanted.return_index else None, None)


def _sorted(items: Tensor, wanted: Wanted) -> tuple[Tensor, Tensor | None]:
    """Equal floats may differ in their bits, so only a stable sort shows which came first."""
    if not (wanted.return_inverse or wanted.return_index or items.is_floating_point()):
        return sorts.sort_values.call(input=items, dim=0, descending=False), None
    return sorts.sort.call(input=items, dim=0, descending=False, index_dtype=quickest_index_dtype(items, 0))


def _by_table(items: Tensor, wanted: Wanted) -> Found | None:
    """Counts integers of a small range instead of sorting them."""
    limits = GPU_TABLE if items.is_cuda else CPU_TABLE
    if not (items.dtype in INTEGERS and is_eager() and is_plain(items) and len(items) >= limits.min_items):
        return None
    low, high = extremes(items)
    if high - low >= min(limits.max_bins_per_item * len(items), 2**31 - 1):
        return None
    # Moving the range to zero costs a pass over the items, so up to half the table may stay empty.
    shift = low if low < 0 or high >= max(FEW_BINS, 2 * (high - low)) else 0
    ids = items if items.itemsize >= 4 or not (shift or wanted.return_inverse) else items.int()
    ids, bins = ids - shift if shift else ids, high - shift + 1

    table, inverse = counting.bincount.call(input=ids, length=bins), None
    occupied, total = operations.nonzero.call(input=table, fill_value=0, size=min(bins, len(items)))
    if wanted.return_inverse:
        inverse = rows_or_zeros(scans.cumsum.call(input=table > 0, dim=0, reverse=False, exclusive=True), ids, 0)
    occupied = occupied[: read_count(total), 0]
    counts = table[occupied] if wanted.return_counts else None
    return Found((occupied + shift).to(items.dtype), inverse, counts, None, None)


def _count_changes(rows: Tensor, dim: int) -> Tensor:
    """For each position along `dim` of a matrix, how often an item up to there differs from the one before it.

    Along dimension 0 the items are whole rows. No step branches on the length, which a compiled graph may not know.
    """
    places = torch.arange(rows.shape[dim], device=rows.device)
    differs = rows != rows.index_select(dim, (places - 1).clamp(min=0))
    changes = (differs.any(1) if dim == 0 else differs) & (places > 0)
    return scans.cumsum.call(input=changes, dim=-1, reverse=False, exclusive=False)


def _dense_ranks(columns: Tensor) -> Tensor:
    """The number of distinct values before each item's, in its row. Each NaN is a value of its own."""
    ordered, order = sorts.sort.call(input=columns, dim=1, descending=False, index_dtype=torch.int64)
    return order.scatter(1, order, _count_changes(ordered, 1))


def _slice_items(input: Tensor, dim: int, sorts: bool) -> int:
    width = math.prod([size for at, size in enumerate(input.shape) if at != dim])
    if is_known_to_be_zero(width):
        raise RuntimeError(f"input of shape {list(input.shape)} has empty slices along dim, which cannot be compared")
    if sorts and not torch.compiler.is_compiling() and input.shape[dim] > MAX_SLICES:
        raise RuntimeError(f"unique takes at most {MAX_SLICES} slices along dim")
    return width


def _label_slices(input: Tensor, dim: int, sorts: bool) -> Tensor:
    """An integer for each slice, equal where they are equal; for a sort, also in their lexicographic order.

    As in the prefix doubling of a suffix sort, each round ranks all the columns and joins them in pairs.
    """
    width, slices = untraced(_slice_items, input, dim, sorts), input.movedim(dim, 0)
    if not sorts:
        return _count_changes(slices.flatten(1), 0)
    columns = slices.reshape(slices.shape[0], width).t()  # a trace holds these rounds, so it must refuse another width
    while width > 1:
        ranks = _dense_ranks(columns)
        if width % 2:
            ranks = torch.cat([ranks, torch.zeros_like(ranks[:1])])
        columns, width = ranks[0::2] * slices.shape[0] + ranks[1::2], (width + 1) // 2
    return columns[0]
