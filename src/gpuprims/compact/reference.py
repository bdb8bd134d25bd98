"""The torch backend. Its sizes never depend on the data, so torch's transforms can run it."""

import math
from typing import Any

import torch
from torch import Tensor

from gpuprims.compact.problem import Compress, Nonzero, Runs
from gpuprims.sort.reference import SIGNED_TWINS


def _positions(flags: Tensor, size: int) -> Tensor:
    """Of the first `size` flags that are set, padded with -1."""
    if flags.shape[0] == 0:
        return flags.new_full((size,), -1, dtype=torch.int64)
    slots = torch.where(flags, flags.cumsum(0), 0).clamp(max=size + 1)  # slots 0 and size + 1 take the others
    places = torch.arange(flags.shape[0], device=flags.device)
    return slots.new_full((size + 2,), -1).scatter(0, slots, places)[1:-1]


def take(input: Tensor, dim: int, positions: Tensor, fill_value: Any) -> Tensor:
    """The slices at `positions`, and `fill_value` at -1."""
    padding = input.new_full((*input.shape[:dim], 1, *input.shape[dim + 1 :]), fill_value)
    padded, signed = torch.cat([padding, input], dim), SIGNED_TWINS.get(input.dtype)
    if signed:
        return padded.view(signed).index_select(dim, positions + 1).view(input.dtype)
    return padded.index_select(dim, positions + 1)


def nonzero(problem: Nonzero, input: Tensor, fill_value: Any) -> tuple[Tensor, Tensor]:
    flags, shape = (input != 0).reshape(-1), problem.input.shape
    flat = _positions(flags, problem.size)
    columns = [flat // max(math.prod(shape[dim + 1 :]), 1) % max(size, 1) for dim, size in enumerate(shape)]
    positions = torch.stack(columns) if columns else flat[None][:0]
    return positions.masked_fill(flat < 0, fill_value).t(), flags.sum()


def compress(problem: Compress, input: Tensor, mask: Tensor, fill_value: Any) -> tuple[Tensor, Tensor]:
    return take(torch.atleast_1d(input), problem.dim, _positions(mask, problem.size), fill_value), mask.sum()


def runs(problem: Runs, input: Tensor, order: Tensor | None, fill_value: Any) -> tuple[Tensor, ...]:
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
