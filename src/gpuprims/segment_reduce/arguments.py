"""Turns `segments=`, `ignore_index=` and an id for every element into the plain operands of the ops."""

import math
from typing import Any

import torch
from torch import Tensor

from gpuprims.runtime.checks import as_integer, check_flags, check_result_size, check_tensor, split_at, wrap_dim
from gpuprims.segment_reduce.boundaries import ONE_WAY, assert_total, count_segments
from gpuprims.segment_reduce.ids import screened
from gpuprims.segment_reduce.prepared import Segments

Operands = dict[str, Any]


def size_along(data: Tensor, axis: int, name: str = "data") -> int:
    check_tensor(data, name)
    if data.dim() == 0:
        raise RuntimeError(f"{name} must have at least one dimension")
    return data.shape[wrap_dim(axis, data.dim(), "axis")]


def resolve(
    lengths: Tensor | None,
    offsets: Tensor | None,
    indices: Tensor | None,
    segments: Segments | None,
    unsafe: bool,
    num_segments: int | None,
    indices_are_sorted: bool,
    ignore_index: int | None,
) -> Operands:
    """The operands and options that give the segments."""
    if ignore_index is not None and indices is None:
        raise RuntimeError("ignore_index goes with indices")
    check_flags(unsafe=unsafe, indices_are_sorted=indices_are_sorted)
    order = None
    if segments is not None:
        if not isinstance(segments, Segments):
            raise TypeError(f"segments must come from prepare_segments, not be a {type(segments).__name__}")
        if lengths is not None or offsets is not None or indices is not None:
            raise RuntimeError(ONE_WAY)
        if num_segments is not None:
            raise RuntimeError("num_segments goes with indices, not with segments")
        offsets, indices, order, indices_are_sorted = segments.offsets, segments.indices, segments.order, False
        unsafe = unsafe or indices is not None  # their number is that of the items, so the offsets lie inside
    elif indices is not None:
        ignore_index = None if ignore_index is None else as_integer(ignore_index, "ignore_index")
        num_segments = count_segments(indices, num_segments, ignore_index)
        if ignore_index is not None:  # an ignored id may stand anywhere among sorted ones
            check_tensor(indices, "indices")
            indices = screened(indices, "indices", num_segments, ignore_index, unsafe)
            unsafe, indices_are_sorted = True, False
    return {
        "lengths": lengths,
        "offsets": offsets,
        "indices": indices,
        "order": order,
        "unsafe": unsafe,
        "num_segments": num_segments,
        "indices_are_sorted": indices_are_sorted,
    }


def check_item_count(segments: Segments, count: int, unsafe: bool) -> None:
    """Checks the number of items against a prepared gather or prepared lengths. The ops check it against indices."""
    if segments.gather is not None and segments.gather.shape[0] != count:
        raise RuntimeError(f"segments were prepared for {segments.gather.shape[0]} items, not {count}")
    if segments.totals is not None and not unsafe:
        assert_total(segments.totals, count)


def resolve_gather(
    operands: Operands, rows: int, segments: Segments | None, gather: Tensor | None, unsafe: bool
) -> Operands:
    """Adds the gather. `unsafe` is the user's; the operands' may be on since their boundaries are checked already."""
    if segments is not None and segments.gather is not None:
        if gather is not None:
            raise RuntimeError("gather cannot be given with segments that hold one")
        return {
            **operands,
            "gather": segments.gather,
            "grouped_gather": segments.grouped_gather,
            "row_offsets": segments.row_offsets,
            "row_order": segments.row_order,
            "grouped_indices": segments.grouped_indices,
            "unsafe": unsafe or segments.row_offsets is not None,
        }
    if gather is not None:
        check_tensor(gather, "gather")
        gather = screened(gather, "gather", rows) if operands["unsafe"] and not unsafe else gather
    if segments is not None:
        check_item_count(segments, rows if gather is None else gather.numel(), unsafe)
    return {**operands, "gather": gather}


def has_id_for_each_element(indices: Any) -> bool:
    return isinstance(indices, Tensor) and indices.dim() > 1


def without_expansion(indices: Tensor, axis: int) -> Tensor:
    """Drops the last dimensions of `indices` as far as it only repeats along them, since those make whole rows.

    If it repeats along all the dimensions but `axis`, the result is 1-D.
    """
    # Such graphs are later run on inputs of any strides.
    if torch.compiler.is_exporting() or torch.jit.is_tracing():
        return indices
    repeats = [
        size == 1 or (size != 0 and stride == 0) for size, stride in zip(indices.shape, indices.stride(), strict=True)
    ]
    rank = indices.dim()
    while rank > axis + 1 and repeats[rank - 1]:
        rank -= 1
    first = axis if rank == axis + 1 and all(repeats[:axis]) else 0
    return indices[tuple([slice(None) if first <= dim < rank else 0 for dim in range(indices.dim())])]


def flattened(operands: Operands, axis: int) -> Operands:
    """For indices of several dimensions: the same problem with those dimensions of the tensors flattened into one."""
    indices, count = operands["indices"], operands["num_segments"]
    outer, length, inner = split_at(indices.shape, axis)
    check_result_size((outer, count, inner), "num_segments or an index")
    ids = screened(indices, "indices", count, unsafe=operands["unsafe"], dtype=torch.int64).view(outer, length, inner)
    starts = torch.arange(outer, device=ids.device)[:, None, None] * (count * inner)
    slots = (ids * inner + (starts + torch.arange(inner, device=ids.device))).masked_fill(ids < 0, -1)
    total = math.prod([outer, count, inner])
    return {**operands, "indices": slots.flatten(), "num_segments": total, "unsafe": True, "indices_are_sorted": False}


def rows_of_elements(indices: Tensor, shape: tuple[int, ...], axis: int) -> Tensor:
    """Checks that there is an id for every element of that shape, and takes the cheapest form of them."""
    if tuple(indices.shape) != tuple(shape):
        raise RuntimeError(f"indices must be 1-D, or have the items' shape {list(shape)}, not {list(indices.shape)}")
    return without_expansion(indices, axis)
