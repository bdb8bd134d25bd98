"""The torch backend."""

import math

import torch
from torch import Tensor

from gpuprims.bincount.length import extremes
from gpuprims.bincount.problem import Binning, Count, Histogram
from gpuprims.runtime.dispatch.modes import can_read
from gpuprims.runtime.problem import INTEGERS, widest_float


def are_known_inside(ids: Tensor, count: int) -> bool:
    """Whether they can be read, and all lie in [0, count)."""
    if not (can_read(ids) and ids.dtype in INTEGERS and ids.numel()):
        return False
    low, high = extremes(ids)
    return low >= 0 and high < count


def slots_of(ids: Tensor, count: int) -> Tensor:
    """As int64. One more slot, `count`, takes the ids that are out of range."""
    slots = ids.long().clamp(-1, count)
    return slots.masked_fill_(slots < 0, count)


def _count_line(ids: Tensor, weights: Tensor | None, bins: int) -> Tensor:
    """torch's bincount would add float32 weights in float32."""
    if weights is None:
        return torch.bincount(ids, minlength=bins)
    return ids.new_zeros(bins, dtype=torch.float64).scatter_add_(0, ids.long(), weights.double())


def bincount(problem: Count, input: Tensor, weights: Tensor | None) -> Tensor:
    bins, result = problem.bins, problem.outputs[0]
    if problem.outer == problem.inner == 1 and can_read(input, weights):
        ids = input if are_known_inside(input, bins) else slots_of(input, bins)
        totals = _count_line(ids.flatten(), None if weights is None else weights.flatten(), bins + 1)
        return totals[:-1].to(result.dtype).reshape(result.shape)
    # On the CPU a last dimension of size 1 would make the scatter five times as slow.
    slots = slots_of(input, bins).reshape(problem.outer, problem.items, problem.inner).squeeze(2)
    if weights is None:
        addends = slots.new_ones(()).expand(slots.shape)
    else:
        addends = weights.to(widest_float(input)).reshape(slots.shape)
    totals = addends.new_zeros(problem.outer, bins + 1, *slots.shape[2:]).scatter_add(1, slots, addends)
    return totals[:, :-1].to(result.dtype).reshape(result.shape)


def _edges_passed_by_guess(items: Tensor, edges: Tensor) -> Tensor:
    """Guesses as if the edges were even, and searches only for the items whose guess they refute."""
    bins, starts, infinity = len(edges) - 1, edges[:-1], edges.new_full((1,), math.inf)
    guesses = (items - edges[0]).mul_(bins / (edges[-1] - edges[0])).add_(1).nan_to_num_(0).clamp_(0, bins)
    passed = guesses.int().clamp_(0, bins)  # float32 may have rounded the limit up
    is_right = torch.cat([-infinity, starts]).index_select(0, passed) <= items
    is_right &= items < torch.cat([starts, infinity]).index_select(0, passed)
    wrong = is_right.logical_not_().nonzero()[:, 0]
    return passed.scatter_(
        0, wrong, torch.searchsorted(starts, items.index_select(0, wrong), right=True, out_int32=True)
    )


def find_bins(problem: Binning | Histogram, input: Tensor, edges: Tensor) -> Tensor:
    items, edges = input.to(problem.edge_dtype).contiguous(), edges.to(problem.edge_dtype).contiguous()
    if can_read(items, edges) and edges.is_floating_point():
        passed = _edges_passed_by_guess(items.flatten(), edges).view(items.shape)
    else:
        passed = torch.searchsorted(edges[:-1].contiguous(), items, right=True, out_int32=True)
    return passed * (items <= edges[-1]) - 1


def histogram(problem: Histogram, input: Tensor, weights: Tensor | None, edges: Tensor) -> Tensor:
    return bincount(problem, find_bins(problem, input, edges), weights)
