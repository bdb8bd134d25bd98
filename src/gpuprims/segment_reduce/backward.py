"""The gradient of each reduction, in terms of the primitives, so that it has a derivative of its own."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from gpuprims import scan, segment_reduce, sort
from gpuprims.runtime.checks import split_at
from gpuprims.runtime.dispatch.modes import is_served_on_cpu, needs_gradient
from gpuprims.runtime.problem import widest_float
from gpuprims.segment_reduce import formulas, products, scatter
from gpuprims.segment_reduce.boundaries import Boundaries, end_to_end


@dataclass(slots=True)
class Forward:
    """A reduction's forward call. Of its tensors, only those that its operator saves are here."""

    reduce: str
    initial: Any
    data: Tensor
    result: Tensor
    aux: Tensor | None


def reduce_over(
    segments: Boundaries[Tensor], items: Tensor, reduce: str, initial: float | None = None, with_aux: bool = False
) -> Any:
    """Here and below, `segments` has offsets or indices, which the forward call has checked."""
    operation = segment_reduce.operations.reduce_with_aux if with_aux else segment_reduce.operations.reduce
    return operation.call(
        data=items,
        offsets=segments.offsets,
        indices=segments.indices,
        order=segments.order,
        initial=initial,
        reduce=reduce,
        axis=segments.axis,
        unsafe=True,
        num_segments=segments.count if segments.offsets is None else None,
        indices_are_sorted=segments.are_sorted,
    )


def spread_over(
    segments: Boundaries[Tensor],
    formula: formulas.Formula = formulas.COPY,
    *,
    scale: Any = None,
    centre: Any = None,
    divisor: Any = None,
    items: Any = None,
    upstream: Any = None,
) -> Tensor:
    """The op has a derivative only for formulas that read no items. The others are built on copies if they need one."""
    if items is None or not needs_gradient((scale, centre, divisor, items, upstream)):
        return segment_reduce.operations.spread.call(
            scale=scale,
            centre=centre,
            divisor=divisor,
            items=items,
            upstream=upstream,
            offsets=segments.offsets,
            indices=segments.indices,
            order=segments.order,
            formula=formula.name,
            axis=segments.axis,
            length=segments.length,
            unsafe=True,
        )
    has_segment = spread_over(segments, scale=torch.ones_like(centre, dtype=torch.bool))
    operands = {"scale": scale, "centre": centre, "divisor": divisor, "items": items, "upstream": upstream}
    return formulas.evaluate(formula, has_segment, lambda values: spread_over(segments, scale=values), **operands)


def _aux_of(segments: Boundaries[Tensor], forward: Forward) -> Tensor:
    """A forward call under accelerate() or torch.jit.trace saves none."""
    if forward.aux is not None:
        return forward.aux
    return reduce_over(segments, forward.data.detach(), forward.reduce, forward.initial, with_aux=True)[1]


def of_sum(segments: Boundaries[Tensor], upstream: Tensor, forward: Forward) -> Tensor:
    return spread_over(segments, scale=upstream)


def of_mean(segments: Boundaries[Tensor], upstream: Tensor, forward: Forward) -> Tensor:
    return spread_over(segments, formulas.MEAN, scale=upstream)


def of_extreme(segments: Boundaries[Tensor], upstream: Tensor, forward: Forward) -> Tensor:
    extremes, items = forward.result, forward.data
    if forward.aux is None and is_served_on_cpu(upstream, items, segments.given) and not torch.is_grad_enabled():
        outer, length, inner = split_at(items.shape, segments.axis)
        of_segments = (each.reshape(outer, segments.count, inner) for each in (extremes, upstream))
        lines = items.reshape(outer, length, inner)
        return scatter.share_among_ties(scatter.Scatter(segments, outer), lines, *of_segments).reshape(items.shape)
    ties = _aux_of(segments, forward)
    if torch.is_grad_enabled():  # which items win has no derivative
        extremes, items = extremes.detach(), items.detach()
    return spread_over(segments, formulas.EXTREME_GRADIENT, scale=upstream, centre=extremes, divisor=ties, items=items)


def of_logsumexp(segments: Boundaries[Tensor], upstream: Tensor, forward: Forward) -> Tensor:
    formula, sums = formulas.LOGSUMEXP_GRADIENT, _aux_of(segments, forward)
    return spread_over(segments, formula, scale=upstream, centre=forward.result, divisor=sums, items=forward.data)


def of_product(segments: Boundaries[Tensor], upstream: Tensor, forward: Forward) -> Tensor:
    data = forward.data
    if not needs_gradient((data, upstream)) and products.has_aux(data):
        return spread_over(
            segments, formulas.PRODUCT_GRADIENT, scale=upstream, centre=_aux_of(segments, forward), items=data
        )
    # Scans are much slower, but they take any dtype, and have a derivative.
    has_segment = spread_over(segments, scale=torch.ones_like(upstream, dtype=torch.bool))
    initial = 1 if forward.initial is None else forward.initial
    others = _products_of_others(segments, torch.where(has_segment, data, 1)) * initial
    gradient = spread_over(segments, scale=upstream) * others.conj()
    # Where all factors are finite, a NaN is zero times an overflow.
    is_finite = ~reduce_over(segments, ~data.isfinite(), "max") & (upstream * 0 * initial).isfinite()
    return gradient.masked_fill(~has_segment | (gradient.isnan() & spread_over(segments, scale=is_finite)), 0)


def _products_of_others(segments: Boundaries[Tensor], data: Tensor) -> Tensor:
    """The product before each item times the product after it. There is no division, so zeros are no trouble."""
    offsets, axis, items, order = segments.offsets, segments.axis, data, segments.order
    if offsets is None:
        order, offsets = sort.group_by(segments.given, segments.count)
    if order is not None:
        items = data.index_select(axis, order)
    elif offsets.dim() > 1:  # scans take one set of offsets
        offsets, axis, items = end_to_end(offsets, offsets[..., 0].numel(), segments.length), 0, data.flatten(0, axis)
    offsets = scan.cummax(offsets.long().clamp(0, items.shape[axis])).values  # `unsafe` lets malformed ones through
    wide = widest_float(data, data.dtype)
    before, after = (
        scan.cumprod(items, axis, dtype=wide, exclusive=True, reverse=reverse, offsets=offsets)
        for reverse in (False, True)
    )
    others = (before * after).view(data.shape)
    return others if order is None else torch.empty_like(others).index_copy_(axis, order.long(), others)
