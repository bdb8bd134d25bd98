"""Derivatives. A permutation's scatter writes each item once, so it is repeatable."""

from typing import Any

import torch
from torch import Tensor

from gpuprims.runtime.operation import Gradient


def _save(
    ctx: Any, result: tuple[Tensor, Tensor], input: Tensor, payload: None, offsets: Any, dim: int, *_: Any
) -> None:
    ctx.save_for_backward(result[1])
    ctx.set_materialize_grads(False)  # or autograd would fill a tensor of zeros for the indices
    ctx.dim = dim


def _backward(ctx: Any, upstream: Tensor | None, _: None) -> tuple[Tensor | None]:
    (indices,) = ctx.saved_tensors
    return (None if upstream is None else torch.empty_like(upstream).scatter_(ctx.dim, indices.long(), upstream),)


SORT = Gradient(_save, _backward)
