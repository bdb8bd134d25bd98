"""Derivatives. A gather by bin and a sum over each bin are each other's derivative."""

from typing import Any

import torch
from torch import Tensor

from gpuprims import bincount
from gpuprims.bincount.reference import slots_of
from gpuprims.runtime.backend import preference, use_backend
from gpuprims.runtime.dispatch.gradient import Gradient


class _Gather(torch.autograd.Function):
    """A gather whose backward pass is deterministic, unlike that of torch's."""

    @staticmethod
    def forward(ctx: Any, sums: Tensor, input: Tensor, dim: int) -> Tensor:
        ctx.save_for_backward(input)
        ctx.dim, ctx.bins, ctx.backend = dim, sums.shape[dim], preference.backend
        padded = torch.nn.functional.pad(sums.movedim(dim, -1), (0, 1)).movedim(-1, dim)
        return padded.gather(dim, slots_of(input, ctx.bins))

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None]:
        with use_backend(ctx.backend):
            return bincount.bincount(ctx.saved_tensors[0], upstream, length=ctx.bins, dim=ctx.dim), None, None


def _save(ctx: Any, result: Tensor, arguments: Any) -> None:
    ctx.save_for_backward(arguments.input)
    ctx.dim = arguments.dim or 0


BINCOUNT: Gradient = Gradient(
    _save, lambda ctx, upstream: {"weights": _Gather.apply(upstream, ctx.saved_tensors[0], ctx.dim)}
)
