"""First derivatives on the CPU, where torch's serial ops are several times quicker than a recurrence made of its ops.

They work in float64, a block at a time: a block stays in the cache, and a large copy takes fresh pages from the system.
"""

import torch
from torch import Tensor

BLOCK_ITEMS = 2**16  # measured on an AMD EPYC
MODERATE = 1e140  # two numbers within this factor of 1 multiply, and then add up, within float64


def _blocks(dim: int, *tensors: Tensor) -> list[tuple[Tensor, ...]]:
    """The tensors have one shape, and are cut alike along `dim`."""
    step = max(BLOCK_ITEMS * tensors[0].shape[dim] // tensors[0].numel(), 1)
    if step >= tensors[0].shape[dim]:
        return [tensors]
    return list(zip(*[tensor.split(step, dim) for tensor in tensors], strict=True))


def _is_moderate(numbers: Tensor) -> bool:
    least, most = numbers.aminmax()
    if least.item() < 0:
        least, most = numbers.abs().aminmax()
    return least.item() >= 1 / MODERATE and most.item() <= MODERATE


def _divide_later_terms(dim: int, items: Tensor, upstream: Tensor, gradient: Tensor) -> bool:
    """Carries the products from block to block along `dim`, and then the sums back. False unless they are moderate."""
    blocks, carry, terms = _blocks(dim, items, upstream, gradient), None, []
    for factors, weights, _ in blocks:
        products = factors.to(torch.float64, copy=True)
        if carry is not None:
            products.select(dim, 0).mul_(carry)
        if not _is_moderate(products.cumprod_(dim)):
            return False
        carry = products.select(dim, -1)
        terms.append((products * weights).flip(dim))
    carry = None
    for factors, _, out in reversed(blocks):
        sums = terms.pop()
        if carry is not None:
            sums.select(dim, 0).add_(carry)
        carry = sums.cumsum_(dim).select(dim, -1)
        out.copy_(sums.flip(dim).div_(factors))
    return True


def of_cumprod(items: Tensor, upstream: Tensor, dim: int, reverse: bool) -> Tensor | None:
    """The sum of each later product times its upstream value, over the item. None unless all those are moderate."""
    if items.is_complex() or (upstream.dtype == torch.float64 and not _is_moderate(upstream + (upstream == 0))):
        return None
    tensors = (items.flip(dim), upstream.flip(dim)) if reverse else (items, upstream)
    gradient = items.new_empty(items.shape)
    groups = _blocks(0, *tensors, gradient) if dim % items.dim() else [(*tensors, gradient)]  # of whole lines
    if not all(_divide_later_terms(dim, *group) for group in groups):
        return None
    return gradient.flip(dim) if reverse else gradient


def of_extreme(indices: Tensor, upstream: Tensor, dim: int) -> Tensor:
    """The CPU's scatter adds a line's items in order."""
    totals = upstream.new_zeros(upstream.shape, dtype=torch.float64)
    for places, values, own_totals in _blocks(0, indices, upstream, totals):
        (own_totals if dim % indices.dim() else totals).scatter_add_(dim, places, values.double())
    return totals.to(upstream.dtype)
