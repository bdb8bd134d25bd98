"""Derivatives. A scatter by a permutation writes each item once, so it is deterministic."""

from typing import Any

import torch
from torch import Tensor

from gpuprims.runtime.dispatch.gradient import Gradient


def _save(ctx: Any, result: tuple[Tensor, Tensor], arguments: Any) -> None:
    ctx.save_for_backward(result[1])
    ctx.set_materialize_grads(False)  # or autograd would fill a tensor of zeros for the indices
    ctx.dim = arguments.dim


def _backward(ctx: Any, upstream: Tensor | None, _: None) -> dict[str, Tensor]:
    (indices,) = ctx.saved_tensors
    return {} if upstream is None else {"input": torch.empty_like(upstream).scatter_(ctx.dim, indices.long(), upstream)}


SORT = Gradient(_save, _backward)
