"""Segments that are checked and grouped once, for many calls."""

from dataclasses import dataclass, fields
from typing import Any

import torch
from torch import Tensor

from gpuprims import sort
from gpuprims.runtime.checks import as_integer, assert_on_device, check_flags, check_tensor
from gpuprims.runtime.dispatch.dtensors import takes_dtensors
from gpuprims.runtime.dispatch.jit_trace import untraced
from gpuprims.runtime.offsets import assert_offsets, describe_boundaries
from gpuprims.segment_reduce.aggregation_gradient import mask_unassigned, segment_of_each_item
from gpuprims.segment_reduce.backward import spread_over
from gpuprims.segment_reduce.boundaries import (
    Boundaries,
    assert_sorted,
    assert_total,
    check_gather,
    count_segments,
    describe_ids,
    offsets_of,
)
from gpuprims.segment_reduce.ids import screened


@dataclass(frozen=True, eq=False)
class Segments:
    """What `prepare_segments` returns. It holds only tensors of its own, so a compiled graph takes one of any size.

    Its fields are not part of the API.
    """

    offsets: Tensor  # which divide the items in `order`
    indices: Tensor | None = None  # each item's segment, or -1
    order: Tensor | None = None  # None if the items are in order
    gather: Tensor | None = None
    grouped_gather: Tensor | None = None  # in `order`
    # The same for the transposed sum of the backward pass, which groups the items by row.
    row_offsets: Tensor | None = None
    row_order: Tensor | None = None
    grouped_indices: Tensor | None = None
    # Stands for lengths whose sum has yet to be compared with a number of items.
    totals: Tensor | None = None

    def to(self, device: torch.device | str | int, non_blocking: bool = False) -> "Segments":
        tensors = (getattr(self, field.name) for field in fields(self))
        target = torch.device(device)  # which refuses a dtype
        moved: list[Any] = [None if each is None else each.to(target, non_blocking=non_blocking) for each in tensors]
        return Segments(*moved)


torch.export.register_dataclass(Segments, serialized_type_name="gpuprims.segment_reduce.Segments")


def _dtype_for(limit: int) -> torch.dtype:
    """Kernels read the ids once for each strip of columns, so narrow ones save time as well as memory."""
    may_grow = torch.compiler.is_compiling() or torch.jit.is_tracing()
    return torch.int32 if not may_grow and limit < 2**31 else torch.int64


def _in_order(ids: Tensor, order: Tensor) -> Tensor:
    return spread_over(Boundaries(None, None, order, 0, ids.shape[0], ids.shape[0]), scale=ids)


def _group(ids: Tensor, count: int) -> tuple[Tensor, Tensor]:
    order, offsets = sort.group_by(ids, count)
    return offsets, order.to(_dtype_for(ids.shape[0]))


def _from_indices(indices: Tensor, num_segments: int | None, are_sorted: bool, ignore_index: int | None) -> Segments:
    if indices.dim() != 1:
        raise RuntimeError(f"indices must be 1-D to be prepared, but has shape {list(indices.shape)}")
    count = count_segments(indices, num_segments, ignore_index)
    indices = screened(indices, "indices", count, ignore_index, dtype=_dtype_for(count + 1))
    if not are_sorted or ignore_index is not None:
        offsets, order = _group(indices, count)
        return Segments(offsets, indices, order)
    assert_sorted(indices)
    slots = torch.arange(count + 1, dtype=indices.dtype, device=indices.device)
    return Segments(torch.searchsorted(indices, slots), indices)


def _from_boundaries(name: str, boundaries: Tensor, length: int | None) -> Segments:
    if boundaries.dim() == 0 or (name == "offsets" and untraced(boundaries.size, -1) == 0):
        raise RuntimeError(f"{name} must have at least one dimension, and offsets at least one boundary")
    if name == "offsets":
        assert_offsets(boundaries, torch.iinfo(torch.int64).max if length is None else length)
        return Segments(boundaries.clone(memory_format=torch.contiguous_format))
    offsets = offsets_of(boundaries)
    if length is None:
        assert_on_device(offsets[..., -1] >= 0, "lengths must not be negative, and their sum must fit int64")
        return Segments(offsets, totals=offsets[..., -1:].clone())
    assert_total(offsets, length)
    return Segments(offsets)


def _with_gather(segments: Segments, gather: Tensor, num_rows: int | None) -> Segments:
    offsets, indices, order, length = segments.offsets, segments.indices, segments.order, gather.shape[0]
    untraced(lambda: describe_ids(indices, "indices", gather.shape[0], gather.device))
    by_row: tuple[Tensor, ...] = ()
    if num_rows is None:  # each call then checks it against its data
        gather = gather.clone(memory_format=torch.contiguous_format)
    else:
        count = offsets.shape[0] - 1
        indices = segment_of_each_item(offsets, length, _dtype_for(count + 1)) if indices is None else indices
        gather = mask_unassigned(screened(gather, "gather", num_rows, dtype=_dtype_for(num_rows)), indices, count)
        row_offsets, row_order = _group(gather, num_rows)
        by_row = row_offsets, row_order, _in_order(indices, row_order)
    return Segments(offsets, indices, order, gather, None if order is None else _in_order(gather, order), *by_row)


@takes_dtensors
def prepare_segments(
    *,
    lengths: Tensor | None = None,
    indices: Tensor | None = None,
    offsets: Tensor | None = None,
    num_segments: int | None = None,
    indices_are_sorted: bool = False,
    ignore_index: int | None = None,
    gather: Tensor | None = None,
    num_rows: int | None = None,
) -> Segments:
    """Check and group segments once, to pass as `segments=`. The arguments are those of `segment_reduce`.

    With `num_rows`, the size of the data that `gather` reads, it also holds the grouping that the backward pass needs.
    It is a snapshot: later changes to the tensors do not reach it.
    """
    check_flags(indices_are_sorted=indices_are_sorted)
    ways = (("lengths", lengths), ("offsets", offsets), ("indices", indices))
    given = [(name, tensor) for name, tensor in ways if tensor is not None]
    if len(given) != 1:
        raise RuntimeError("exactly one of lengths, offsets and indices must be given")
    ((name, boundaries),) = given
    check_tensor(boundaries, name)
    untraced(describe_boundaries, boundaries, name, boundaries.device)
    untraced(check_gather, gather, boundaries.device)
    if num_rows is not None and (gather is None or boundaries.dim() > 1):
        raise RuntimeError(f"num_rows goes with gather and 1-D {name}")

    if name == "indices":
        ignore_index = None if ignore_index is None else as_integer(ignore_index, "ignore_index")
        segments = _from_indices(boundaries, num_segments, indices_are_sorted, ignore_index)
    elif num_segments is not None or ignore_index is not None:
        raise RuntimeError(f"num_segments and ignore_index go with indices, not with {name}")
    else:
        segments = _from_boundaries(name, boundaries, None if gather is None else gather.shape[0])
    if gather is None:
        return segments
    return _with_gather(segments, gather, None if num_rows is None else as_integer(num_rows, "num_rows"))
