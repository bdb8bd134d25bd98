"""Derivatives. Spreading a value over its segment and summing a segment are each other's derivative."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from gpuprims import scan, segment_reduce
from gpuprims.runtime.case import at_least_float32, widest_float
from gpuprims.runtime.operation import Gradient, needs_gradient
from gpuprims.segment_reduce import products
from gpuprims.segment_reduce.boundaries import end_to_end, group, to_offsets
from gpuprims.segment_reduce.case import REDUCTIONS
from gpuprims.segment_reduce.spread_case import evaluate


class Segments(NamedTuple):
    """The segments of one call."""

    offsets: Tensor | None
    indices: Tensor | None
    axis: int
    length: int
    total: int | None  # of the indices
    are_sorted: bool

    @staticmethod
    def of(ctx: Any, lengths: Tensor | None, offsets: Tensor | None, indices: Tensor | None) -> "Segments":
        return Segments(offsets if lengths is None else to_offsets(lengths), indices, *ctx.layout)

    def reduce(self, items: Tensor, reduce: str, with_weight: bool = False, initial: float | None = None) -> Any:
        operation = segment_reduce.operations.reduce_with_weight if with_weight else segment_reduce.operations.reduce
        return operation.call(
            (items, None, self.offsets, self.indices, initial), (reduce, self.axis, True, self.total, self.are_sorted)
        )

    def spread(
        self,
        scale: Tensor | None,
        formula: str = "copy",
        centre: Any = None,
        divisor: Any = None,
        items: Any = None,
        upstream: Any = None,
    ) -> Tensor:
        """See spread_case.py. Only a copy and a mean have a derivative, so the others build on a copy if need be."""
        operands = (scale, centre, divisor, items, upstream)
        if items is None or not needs_gradient(operands):
            return segment_reduce.operations.spread.call(
                (*operands, self.offsets, self.indices), (formula, self.axis, self.length)
            )
        inside = self.spread(torch.ones_like(centre, dtype=torch.bool))
        return evaluate(
            formula,
            inside,
            *(None if values is None else self.spread(values) for values in operands[:3]),
            items,
            upstream,
        )


def _products_of_others(data: Tensor, segments: Segments) -> Tensor:
    """The product before each item times the product after it. There is no division, so zeros are no trouble."""
    offsets, axis, items, order = segments.offsets, segments.axis, data, None
    if offsets is None:
        assert segments.indices is not None
        assert segments.total is not None
        offsets, order = group(segments.indices, segments.total, are_sorted=False)
        items = data.index_select(axis, order)  # type: ignore[arg-type]
    elif offsets.dim() > 1:  # scans take one set of offsets
        offsets, axis, items = end_to_end(offsets, offsets[..., 0].numel(), segments.length), 0, data.flatten(0, axis)
    offsets = scan.cummax(offsets.long().clamp(0, items.shape[axis])).values  # `unsafe` lets malformed ones through
    wide = widest_float(data, data.dtype)
    before, after = (
        scan.cumprod(items, axis, dtype=wide, exclusive=True, reverse=reverse, offsets=offsets)
        for reverse in (False, True)
    )
    others = (before * after).view(data.shape)
    return others if order is None else torch.empty_like(others).index_copy_(axis, order, others)


def _gradient_of_product(data: Tensor, segments: Segments, upstream: Tensor, initial: Any) -> Tensor:
    """Much slower than by the product's weight, but it takes any dtype, and has a derivative of its own."""
    inside, initial = segments.spread(torch.ones_like(upstream, dtype=torch.bool)), 1 if initial is None else initial
    others = _products_of_others(torch.where(inside, data, 1), segments) * initial
    gradient = segments.spread(upstream) * others.conj()
    # Where all factors are finite, a NaN is zero times an overflow.
    is_finite = ~segments.reduce(~data.isfinite(), "max") & (upstream * 0 * initial).isfinite()
    return gradient.masked_fill(~inside | (gradient.isnan() & segments.spread(is_finite)), 0)


def _save(ctx: Any, result: Any, data: Tensor, *arguments: Any) -> None:
    *boundaries, ctx.initial, reduce, axis, _, total, are_sorted = arguments
    ctx.reduce, ctx.layout = REDUCTIONS[reduce], (axis % data.dim(), data.shape[axis], total, are_sorted)
    result, weight = result if isinstance(result, tuple) else (result, None)
    if weight is not None:
        ctx.mark_non_differentiable(weight)
        ctx.set_materialize_grads(False)
    needs_data, needs_result = ctx.reduce not in ("sum", "mean"), ctx.reduce not in ("sum", "mean", "prod")
    ctx.save_for_backward(*boundaries, data if needs_data else None, result if needs_result else None, weight)


def gradient_of(
    reduce: str, segments: Segments, upstream: Tensor, data: Tensor, result: Tensor, weight: Any, initial: Any
) -> Tensor:
    if reduce == "sum":
        return segments.spread(upstream)
    if reduce == "mean":
        return segments.spread(upstream, "mean")
    if reduce == "prod" and (needs_gradient((data, upstream)) or not products.has_weight(data)):
        return _gradient_of_product(data, segments, upstream, initial)
    if weight is None:
        _, weight = segments.reduce(data.detach(), reduce, with_weight=True, initial=initial)
    if reduce == "prod":
        return segments.spread(upstream, "others", weight, items=data)
    if reduce == "logsumexp":
        return segments.spread(upstream, "weights", result, weight, data)
    return segments.spread(upstream, "wins", result.detach(), weight, data.detach())


def _backward(ctx: Any, upstream: Tensor | None, *_: None) -> tuple[Tensor | None]:
    *boundaries, data, result, weight = ctx.saved_tensors
    if upstream is None or ctx.reduce.startswith("arg"):
        return (None,)
    return (gradient_of(ctx.reduce, Segments.of(ctx, *boundaries), upstream, data, result, weight, ctx.initial),)


def _save_softmax(ctx: Any, result: Tensor, data: Tensor, *arguments: Any) -> None:
    *boundaries, axis, _, total, are_sorted = arguments
    ctx.layout = (axis % data.dim(), data.shape[axis], total, are_sorted)
    ctx.save_for_backward(*boundaries, result)


def _backward_softmax(ctx: Any, upstream: Tensor) -> tuple[Tensor]:
    *boundaries, result = ctx.saved_tensors
    segments = Segments.of(ctx, *boundaries)
    mean = segments.reduce(upstream.to(at_least_float32(upstream.dtype)) * result, "sum")
    return (segments.spread(None, "centred", mean, items=result, upstream=upstream),)


def _save_spread(ctx: Any, result: Tensor, scale: Tensor, *arguments: Any) -> None:
    *_, offsets, indices, ctx.formula, axis, length = arguments
    ctx.layout = (axis, length, None if indices is None else scale.shape[axis], False)
    ctx.save_for_backward(None, offsets, indices)


def _backward_spread(ctx: Any, upstream: Tensor) -> tuple[Tensor]:
    segments = Segments.of(ctx, *ctx.saved_tensors)
    return (
        segments.reduce(upstream, "mean", initial=0) if ctx.formula == "mean" else segments.reduce(upstream, "sum"),
    )


REDUCE: Gradient = Gradient(_save, _backward)
SOFTMAX: Gradient = Gradient(_save_softmax, _backward_softmax)
SPREAD: Gradient = Gradient(_save_spread, _backward_spread)
