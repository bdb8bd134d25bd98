"""The torch backend."""

import torch
from torch import Tensor

from gpuprims.runtime.offsets import assert_offsets, boundaries_passed
from gpuprims.sort.problem import GroupBy, Sort

# torch has few ops for these.
SIGNED_TWINS = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}


def _comparable(input: Tensor) -> Tensor:
    keys = input.detach()
    if twin := SIGNED_TWINS.get(keys.dtype):
        return keys.view(twin) ^ torch.iinfo(twin).min
    if keys.dtype == torch.bool:  # a GPU would order true items by their bytes
        return keys.to(torch.uint8)
    if keys.is_floating_point() and not keys.is_cpu:  # a GPU would put NaNs with the sign bit first
        return torch.where(keys.isnan(), torch.nan, keys + 0)
    return keys


def _permute(tensor: Tensor, order: Tensor) -> Tensor:
    """On the CPU, gather would rewrite the payloads of 16-bit NaNs."""
    if twin := SIGNED_TWINS.get(tensor.dtype):
        return _permute(tensor.view(twin), order).view(tensor.dtype)
    rows, columns = (torch.arange(order.shape[dim], device=order.device) for dim in (0, 2))
    return tensor.reshape(order.shape)[rows[:, None, None], order, columns].reshape(tensor.shape)


def sort(problem: Sort, input: Tensor, payload: Tensor | None, offsets: Tensor | None) -> Tensor | tuple[Tensor, ...]:
    keys = _comparable(input.reshape(problem.outer, problem.length, problem.inner))
    order = keys.argsort(dim=1, descending=problem.descending, stable=True)
    if offsets is not None:
        assert_offsets(offsets, problem.length)
        segments = boundaries_passed(offsets, problem.length)[order]
        order = order.gather(1, segments.argsort(dim=1, stable=True))

    results = [_permute(input, order)] if problem.gives_keys else []
    if payload is not None:
        results.append(_permute(payload, order))
    if problem.index_dtype:
        results.append(order.reshape(input.shape).to(problem.index_dtype))
    return tuple(results) if len(results) > 1 else results[0]


def group_by(problem: GroupBy, ids: Tensor) -> tuple[Tensor, Tensor]:
    ids = ids.long()
    groups, order = torch.where((ids >= 0) & (ids < problem.groups), ids, problem.groups).sort(stable=True)
    offsets = torch.searchsorted(groups, torch.arange(problem.groups + 1, device=ids.device))
    return order.to(problem.index_dtype), offsets.to(problem.index_dtype)
