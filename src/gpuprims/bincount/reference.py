"""The torch backend."""

import torch
from torch import Tensor

from gpuprims.bincount.problem import Binning, Count, Histogram
from gpuprims.runtime.problem import widest_float


def bincount(problem: Count, input: Tensor, weights: Tensor | None) -> Tensor:
    slots = input.long().clamp(-1, problem.bins) % (problem.bins + 1)  # one more slot takes values without a bin
    slots = slots.reshape(problem.outer, problem.items, problem.inner)
    if weights is None:
        addends = slots.new_ones(()).expand(slots.shape)
    else:
        addends = weights.to(widest_float(input)).reshape(slots.shape)
    totals = addends.new_zeros(problem.outer, problem.bins + 1, problem.inner).scatter_add(1, slots, addends)
    return totals[:, :-1].to(problem.outputs[0].dtype).reshape(problem.outputs[0].shape)


def find_bins(problem: Binning | Histogram, input: Tensor, edges: Tensor) -> Tensor:
    items, edges = input.to(problem.edge_dtype).contiguous(), edges.to(problem.edge_dtype)
    bins = torch.searchsorted(edges[:-1].contiguous(), items, right=True) - 1
    return torch.where(items <= edges[-1], bins, -1).int()


def histogram(problem: Histogram, input: Tensor, weights: Tensor | None, edges: Tensor) -> Tensor:
    return bincount(problem, find_bins(problem, input, edges), weights)
