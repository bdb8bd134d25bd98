"""Derivatives. A weight's gradient is that of its bin, which is a `segment_expand`."""

from typing import Any

import torch
from torch import Tensor

import gpuprims
from gpuprims.runtime.checks import INDEX_DTYPES, wrap_dim
from gpuprims.runtime.dispatch.gradient import Gradient


def _of_bins(ctx: Any, upstream: Tensor, ids: Tensor) -> dict[str, Tensor]:
    segments = gpuprims.segment_reduce  # which builds on this package, and so is imported after it
    upstream, ids = upstream.to(ctx.dtype), ids if ids.dtype in INDEX_DTYPES else ids.to(torch.int64)
    if ids.dim() <= 1:
        return {"weights": segments.expansion.rows_or_zeros(upstream, ids.reshape(-1), 0).view(ids.shape)}
    operands = {"indices": ids, "num_segments": upstream.shape[ctx.dim], "unsafe": True}
    slots = segments.arguments.flattened(operands, ctx.dim)["indices"]
    return {"weights": segments.expansion.rows_or_zeros(upstream.reshape(-1), slots, 0).view(ids.shape)}


def _save(ctx: Any, result: Tensor, arguments: Any, *others: Tensor) -> None:
    ctx.save_for_backward(arguments.input, *others)
    ctx.dim = wrap_dim(arguments.dim or 0, arguments.input.dim())
    ctx.dtype = (result if arguments.weights is None else arguments.weights).dtype


def _backward_histogram(ctx: Any, upstream: Tensor) -> dict[str, Tensor]:
    input, edges = ctx.saved_tensors
    return _of_bins(ctx, upstream, gpuprims.bincount.operations.find_bins.call(input=input, edges=edges))


BINCOUNT: Gradient = Gradient(_save, lambda ctx, upstream: _of_bins(ctx, upstream, *ctx.saved_tensors))
HISTOGRAM: Gradient = Gradient(
    lambda ctx, result, arguments: _save(ctx, result, arguments, arguments.edges), _backward_histogram
)
