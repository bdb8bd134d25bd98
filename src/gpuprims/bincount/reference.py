"""The torch backend."""

from torch import Tensor

from gpuprims.bincount.case import Count
from gpuprims.runtime.case import widest_float


def slots_of(input: Tensor, bins: int) -> Tensor:
    """Each value's bin, or `bins` for a value that has none."""
    return input.long().clamp(-1, bins).remainder_(bins + 1)


def bincount(case: Count, input: Tensor, weights: Tensor | None) -> Tensor:
    slots = slots_of(input, case.bins).reshape(case.outer, case.items, case.inner)
    if weights is None:
        addends = slots.new_ones(()).expand(slots.shape)
    else:
        addends = weights.to(widest_float(input)).reshape(slots.shape)
    totals = addends.new_zeros(case.outer, case.bins + 1, case.inner).scatter_add(1, slots, addends)
    return totals[:, :-1].to(case.outputs[0].dtype).reshape(case.outputs[0].shape)
