"""Derivatives: each kept slice hands its gradient back to its position, and the others get zeros."""

from typing import Any

import torch
from torch import Tensor

from gpuprims.runtime.checks import wrap_dim
from gpuprims.runtime.dispatch.gradient import Gradient
from gpuprims.scan import operations as scans
from gpuprims.segment_reduce.expansion import rows_or_zeros


def _save(ctx: Any, result: tuple[Tensor, Tensor], arguments: Any) -> None:
    ctx.set_materialize_grads(False)  # or autograd would make a zero for the count
    ctx.shape, ctx.dim = arguments.input.shape, wrap_dim(arguments.dim, arguments.input.dim())
    ctx.save_for_backward(arguments.mask)


def _backward(ctx: Any, upstream: Tensor | None, _: None) -> dict[str, Tensor]:
    if upstream is None:
        return {}
    (mask,) = ctx.saved_tensors
    ranks = scans.cumsum.call(input=mask, dim=0, reverse=False, exclusive=True)
    return {"input": rows_or_zeros(upstream, torch.where(mask, ranks, -1), ctx.dim).view(ctx.shape)}


COMPRESS: Gradient = Gradient(_save, _backward)
