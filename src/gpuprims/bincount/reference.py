"""The torch backend."""

from torch import Tensor

from gpuprims.bincount.problem import Count
from gpuprims.runtime.problem import widest_float


def slots_of(input: Tensor, bins: int) -> Tensor:
    """Each value's bin, or `bins` for a value that has none."""
    return input.long().clamp(-1, bins).remainder_(bins + 1)


def bincount(problem: Count, input: Tensor, weights: Tensor | None) -> Tensor:
    slots = slots_of(input, problem.bins).reshape(problem.outer, problem.items, problem.inner)
    if weights is None:
        addends = slots.new_ones(()).expand(slots.shape)
    else:
        addends = weights.to(widest_float(input)).reshape(slots.shape)
    totals = addends.new_zeros(problem.outer, problem.bins + 1, problem.inner).scatter_add(1, slots, addends)
    return totals[:, :-1].to(problem.outputs[0].dtype).reshape(problem.outputs[0].shape)
