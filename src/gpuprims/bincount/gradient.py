"""Derivatives. Looking up each item's bin and summing over each bin are each other's derivative."""

from typing import Any

import torch
from torch import Tensor

from gpuprims import bincount
from gpuprims.bincount.reference import slots_of
from gpuprims.runtime.backend import preference, use_backend
from gpuprims.runtime.operation import Gradient


class _LookUp(torch.autograd.Function):
    """torch's gather would add its own gradient up in a different order on each run."""

    @staticmethod
    def forward(ctx: Any, table: Tensor, input: Tensor, dim: int) -> Tensor:
        ctx.save_for_backward(input)
        ctx.dim, ctx.bins, ctx.backend = dim, table.shape[dim], preference.backend
        padded = torch.nn.functional.pad(table.movedim(dim, -1), (0, 1)).movedim(-1, dim)
        return padded.gather(dim, slots_of(input, ctx.bins))

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None]:
        with use_backend(ctx.backend):
            return bincount.bincount(ctx.saved_tensors[0], upstream, length=ctx.bins, dim=ctx.dim), None, None


def _save(ctx: Any, result: Tensor, input: Tensor, weights: Tensor, length: int, dim: int | None) -> None:
    ctx.save_for_backward(input)
    ctx.dim = dim or 0


BINCOUNT: Gradient = Gradient(
    _save, lambda ctx, upstream: (None, _LookUp.apply(upstream, ctx.saved_tensors[0], ctx.dim))
)
