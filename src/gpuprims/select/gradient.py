"""Derivatives: each selected value hands its gradient back to its position."""

from typing import Any

import torch
from torch import Tensor

from gpuprims.runtime.checks import split_at, wrap_dim
from gpuprims.runtime.dispatch.gradient import Gradient
from gpuprims.runtime.problem import at_least_float32


def _save(ctx: Any, result: tuple[Tensor, Tensor], arguments: Any) -> None:
    ctx.set_materialize_grads(False)  # or autograd would fill a tensor of zeros for the indices
    ctx.shape, ctx.dim = arguments.input.shape, arguments.dim
    ctx.has_padding, ctx.may_repeat = arguments.offsets is not None, arguments.ranks is not None
    ctx.save_for_backward(*(result[1:] if arguments.dim is not None else (arguments.input, result[0])))


def _among_ties(upstream: Tensor, input: Tensor, value: Tensor) -> Tensor:
    """Shares the gradient equally among the items that equal `value`, as torch's median without `dim` does."""
    ties = (input == value) | (input.isnan() & value.isnan())
    return torch.where(ties, upstream.to(at_least_float32(upstream.dtype)) / ties.sum(), 0)


def _backward(ctx: Any, upstream: Tensor | None, _: None) -> dict[str, Tensor]:
    if upstream is None:
        return {}
    if ctx.dim is None:
        return {"input": _among_ties(upstream, *ctx.saved_tensors)}
    (indices,), (outer, length, inner) = ctx.saved_tensors, split_at(ctx.shape, wrap_dim(ctx.dim, len(ctx.shape)))
    shape = (outer, indices.numel() // max(outer * inner, 1), inner)
    indices, upstream = indices.reshape(shape).long(), upstream.reshape(shape)
    if ctx.may_repeat:  # unlike scatter_add_, this adds in a fixed order
        rows, columns = (torch.arange(size, device=indices.device) for size in (outer, inner))
        places = rows[:, None, None], indices, columns
        gradient = upstream.new_zeros(outer, length, inner).index_put_(places, upstream, accumulate=True)
    elif ctx.has_padding:  # which goes to one more slot
        gradient = upstream.new_zeros(outer, length + 1, inner).scatter_(1, indices % (length + 1), upstream)[:, :-1]
    else:
        gradient = upstream.new_zeros(outer, length, inner).scatter_(1, indices, upstream)
    return {"input": gradient.reshape(ctx.shape)}


SELECT = Gradient(_save, _backward)
