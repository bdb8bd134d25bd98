"""The torch backend."""

import torch
from torch import Tensor

from gpuprims.runtime.dispatch.modes import can_read, is_eager
from gpuprims.runtime.offsets import assert_offsets, boundaries_passed
from gpuprims.runtime.problem import SIGNED_TWINS
from gpuprims.sort.problem import GroupBy, Sort
from gpuprims.vectoradd.copying import gather_bits


def comparable(input: Tensor) -> Tensor:
    """Keys that torch orders as we order the input."""
    keys = input.detach()
    if twin := SIGNED_TWINS.get(keys.dtype):
        return keys.view(twin) ^ torch.iinfo(twin).min
    if keys.dtype == torch.bool:  # a GPU would order true items by their bytes
        return keys.to(torch.uint8)
    if keys.is_floating_point() and not keys.is_cpu:  # a GPU would put NaNs with the sign bit first
        return torch.where(keys.isnan(), torch.nan, keys + 0)
    return keys


def items_at(lines: Tensor, places: Tensor) -> Tensor:
    """`lines.gather(1, places)` of [outer, length, inner]. Items keep their bits."""
    if can_read(lines, places):
        # A last dimension of size 1 would make it three times as slow.
        return gather_bits(lines.squeeze(2), 1, places.squeeze(2)).reshape(places.shape)
    if twin := SIGNED_TWINS.get(lines.dtype):
        return items_at(lines.view(twin), places).view(lines.dtype)
    rows, columns = (torch.arange(places.shape[dim], device=places.device) for dim in (0, 2))
    return lines[rows[:, None, None], places, columns]


def _stable_order(keys: Tensor, descending: bool = False) -> Tensor:
    if can_read(keys) and keys.shape[0] == keys.shape[2] == 1:  # torch has a radix sort for 1-D integers
        return keys.flatten().argsort(descending=descending, stable=True).view(keys.shape)
    return keys.argsort(dim=1, descending=descending, stable=True)


def _narrowed(ids: Tensor, largest: int) -> Tensor:
    """A radix sort of int32 takes half the passes."""
    return ids.int() if is_eager() and largest < 2**31 else ids


def sort(problem: Sort, input: Tensor, payload: Tensor | None, offsets: Tensor | None) -> Tensor | tuple[Tensor, ...]:
    order = _stable_order(comparable(input.reshape(problem.outer, problem.length, problem.inner)), problem.descending)
    if offsets is not None:
        assert_offsets(offsets, problem.length)
        segments = _narrowed(boundaries_passed(offsets, problem.length), offsets.shape[0])[order]
        order = order.gather(1, _stable_order(segments))

    moved = (input if problem.gives_keys else None, payload)
    results = [items_at(each.reshape(order.shape), order).reshape(input.shape) for each in moved if each is not None]
    if problem.index_dtype:
        results.append(order.reshape(input.shape).to(problem.index_dtype))
    return tuple(results) if len(results) > 1 else results[0]


def group_by(problem: GroupBy, ids: Tensor) -> tuple[Tensor, Tensor]:
    ids = ids.long()
    groups = _narrowed(torch.where((ids >= 0) & (ids < problem.groups), ids, problem.groups), problem.groups + 1)
    groups, order = groups.sort(stable=True)
    offsets = torch.searchsorted(groups, torch.arange(problem.groups + 1, dtype=groups.dtype, device=ids.device))
    return order.to(problem.index_dtype), offsets.to(problem.index_dtype)
