"""The torch backend. Unless it can read the data, its sizes never depend on that, so torch's transforms can run it."""

import math
from typing import Any

import torch
from torch import Tensor

from gpuprims.bincount.reference import are_known_inside
from gpuprims.compact.problem import Compress, Nonzero, Runs
from gpuprims.runtime.dispatch.modes import can_read
from gpuprims.runtime.dispatch.plan import as_tuple
from gpuprims.runtime.problem import FLOATS, INTEGERS, KERNEL_DTYPES, SIGNED_TWINS


def _fitted(found: Tensor, size: int, fill_value: Any) -> Tensor:
    """Cut or padded along dimension 0. Without a `fill_value` the padding is not written."""
    if len(found) >= size:
        return found if len(found) == size else found[:size].clone()
    shape = (size, *found.shape[1:])
    fitted = found.new_empty(shape) if fill_value is None else found.new_full(shape, fill_value)
    fitted[: len(found)] = found
    return fitted


def _as_flags(input: Tensor) -> Tensor:
    """What torch's nonzero and count_nonzero take. The latter may add up a bool's bytes."""
    return (
        input.view(torch.uint8) if input.dtype == torch.bool else input if input.dtype in KERNEL_DTYPES else input != 0
    )


def _positions(flags: Tensor, size: int) -> Tensor:
    """Of the first `size` flags that are set, padded with -1."""
    if can_read(flags):
        return _fitted(_as_flags(flags).nonzero()[:, 0], size, -1)
    if flags.shape[0] == 0:
        return flags.new_full((size,), -1, dtype=torch.int64)
    slots = torch.where(flags, flags.cumsum(0), 0).clamp(max=size + 1)  # slots 0 and size + 1 take the others
    places = torch.arange(flags.shape[0], device=flags.device)
    return slots.new_full((size + 2,), -1).scatter(0, slots, places)[1:-1]


def take(input: Tensor, dim: int, positions: Tensor, fill_value: Any) -> Tensor:
    """The slices at `positions`, and `fill_value` at -1."""
    if not are_known_inside(positions, input.shape[dim]):
        padding = input.new_full((*input.shape[:dim], 1, *input.shape[dim + 1 :]), fill_value)
        input, positions = torch.cat([padding, input], dim), positions + 1
    if signed := SIGNED_TWINS.get(input.dtype):
        return input.view(signed).index_select(dim, positions).view(input.dtype)
    return input.index_select(dim, positions)


def nonzero(problem: Nonzero, input: Tensor, fill_value: Any) -> tuple[Tensor, Tensor]:
    if can_read(input):
        if problem.size == 0:  # the call that finds the size
            return problem.outputs[0].empty(input.device), _as_flags(input).count_nonzero()
        found = _as_flags(input).nonzero()
        return _fitted(found, problem.size, fill_value), found.new_full((), len(found))
    flags, shape = (input != 0).reshape(-1), problem.input.shape
    flat = _positions(flags, problem.size)
    columns = [flat // max(math.prod(shape[dim + 1 :]), 1) % max(size, 1) for dim, size in enumerate(shape)]
    positions = torch.stack(columns) if columns else flat[None][:0]
    return positions.masked_fill(flat < 0, fill_value).t(), flags.sum()


def compress(problem: Compress, input: Tensor, mask: Tensor, fill_value: Any) -> tuple[Tensor, Tensor]:
    total = _as_flags(mask).count_nonzero() if can_read(mask) else mask.sum()
    return take(torch.atleast_1d(input), problem.dim, _positions(mask, problem.size), fill_value), total


def _runs_by_torch(problem: Runs, input: Tensor, order: Tensor | None, fill_value: Any) -> tuple[Tensor, ...]:
    gives_inverse, gives_counts, gives_first = problem.gives
    found = torch.unique_consecutive(input, return_inverse=gives_inverse, return_counts=gives_counts or gives_first)
    values, *extras = as_tuple(found)
    inverse, counts, first = (input.new_empty(0, dtype=torch.int64) for _ in problem.gives)

    def fitted(result: Tensor, padding: Any) -> Tensor:
        return _fitted(result, problem.size, padding if problem.pads else None)

    if gives_inverse:
        inverse = extras[0] if order is None else torch.empty_like(extras[0]).scatter_(0, order.long(), extras[0])
    if gives_counts:
        counts = fitted(extras[-1], 0)
    if gives_first:
        starts = extras[-1].cumsum(0) - extras[-1]
        first = fitted(starts if order is None else order.index_select(0, starts).long(), -1)
    return fitted(values, fill_value), inverse, counts, first, inverse.new_full((), len(values))


def runs(problem: Runs, input: Tensor, order: Tensor | None, fill_value: Any) -> tuple[Tensor, ...]:
    if can_read(input, order) and input.dtype in (*INTEGERS, *FLOATS):
        return _runs_by_torch(problem, input, order, fill_value)
    items = input.to(torch.uint8) if input.dtype == torch.bool else input  # every true byte is one value
    is_head = torch.cat([torch.ones_like(items[:1], dtype=torch.bool), items[1:] != items[:-1]])
    starts = _positions(is_head, problem.size + 1)
    inverse, counts, first = (starts.new_empty(0) for _ in problem.gives)
    gives_inverse, gives_counts, gives_first = problem.gives
    if gives_inverse:
        ranks = is_head.cumsum(0) - 1
        inverse = ranks if order is None else ranks.scatter(0, order.long(), ranks)
    if gives_counts:
        counts = starts.remainder(problem.count + 1).diff()  # padding starts at the end
    if gives_first:
        first = starts[:-1].clone() if order is None else take(order.long(), 0, starts[:-1], -1)
    return take(input, 0, starts[:-1], fill_value), inverse, counts, first, is_head.sum()
