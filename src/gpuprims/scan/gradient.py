"""Derivatives, in terms of the scans themselves."""

from typing import Any

from torch import Tensor

from gpuprims import scan
from gpuprims.runtime.operation import Gradient


def _save_cumsum(
    ctx: Any, result: Tensor, input: Tensor, offsets: Tensor | None, dim: int, _: Any, exclusive: bool, reverse: bool
) -> None:
    ctx.save_for_backward(offsets)
    ctx.dim, ctx.exclusive, ctx.reverse, ctx.dtype = dim, exclusive, reverse, input.dtype


def _cumsum_backward(ctx: Any, upstream: Tensor) -> tuple[Tensor]:
    (offsets,) = ctx.saved_tensors
    upstream = upstream if ctx.dtype.is_complex else upstream.real
    wider = ctx.dtype if ctx.dtype.itemsize > upstream.dtype.itemsize else None
    sums = scan.cumsum(
        upstream, ctx.dim, dtype=wider, exclusive=ctx.exclusive, reverse=not ctx.reverse, offsets=offsets
    )
    return (sums,)


CUMSUM = Gradient(_save_cumsum, _cumsum_backward)
