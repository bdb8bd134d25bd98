"""Derivatives. Spreading a value over its segment and summing a segment are each other's derivative."""

from typing import Any

import torch
from torch import Tensor

from gpuprims import scan, segment_reduce
from gpuprims.runtime.backend import preference, use_backend
from gpuprims.runtime.case import at_least_float32, widest_float
from gpuprims.runtime.offsets import boundaries_passed
from gpuprims.runtime.operation import Gradient
from gpuprims.segment_reduce.boundaries import to_offsets
from gpuprims.segment_reduce.case import REDUCTIONS


class Segments:
    """The segments of one call."""

    def __init__(self, offsets: Tensor, axis: int, shape: torch.Size) -> None:
        self.offsets, self.axis, self.shape = offsets, axis % len(shape), shape
        self.backend = preference.backend
        self.slots = boundaries_passed(offsets, shape[axis])

    def align(self, along_axis: Tensor) -> Tensor:
        """Give a tensor that is laid out like the offsets the trailing dimensions of the data."""
        return along_axis[(..., *[None] * (len(self.shape) - 1 - self.axis))]

    def reduce(self, items: Tensor, reduce: str) -> Tensor:
        with use_backend(self.backend):
            return segment_reduce.segment_reduce(items, reduce, offsets=self.offsets, axis=self.axis, unsafe=True)

    def spread(self, values: Tensor) -> Tensor:
        """Give each item its segment's value, or zero if it has no segment."""
        return _Spread.apply(values, self)


class _Spread(torch.autograd.Function):
    """torch's gather would add its own gradient up in a different order on each run."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, segments: Segments) -> Tensor:
        ctx.segments, axis = segments, segments.axis
        padded = torch.nn.functional.pad(values, (0, 0) * (values.dim() - 1 - axis) + (1, 1))
        return padded.gather(axis, segments.align(segments.slots).expand(segments.shape))

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        return ctx.segments.reduce(upstream, "sum"), None


def _products_of_others(data: Tensor, segments: Segments) -> Tensor:
    """The product before each item times the product after it. There is no division, so zeros are no trouble."""
    offsets, axis, items = segments.offsets, segments.axis, data
    if offsets.dim() > 1:  # scans take one set of offsets, so the rows are laid end to end
        starts = torch.arange(offsets[..., 0].numel(), device=data.device) * data.shape[axis]
        offsets, axis, items = (offsets.flatten(0, -2) + starts[:, None]).flatten(), 0, data.flatten(0, axis)
    offsets = scan.cummax(offsets.long().clamp(0, items.shape[axis])).values  # `unsafe` lets malformed ones through
    wide = widest_float(data, data.dtype)
    before, after = (
        scan.cumprod(items, axis, dtype=wide, exclusive=True, reverse=reverse, offsets=offsets)
        for reverse in (False, True)
    )
    others = (before * after).view(data.shape)
    is_finite = segments.spread(segments.reduce(~data.isfinite(), "max").to(data.dtype)) == 0
    return others.masked_fill(others.isnan() & is_finite, 0)  # zero absorbs an overflow


def _save(
    ctx: Any,
    result: Tensor,
    data: Tensor,
    lengths: Tensor | None,
    offsets: Tensor | None,
    initial: float | None,
    reduce: str,
    axis: int,
    unsafe: bool,
) -> None:
    ctx.reduce, ctx.axis, ctx.shape, ctx.initial = REDUCTIONS[reduce], axis, data.shape, initial
    needs_data, needs_result = ctx.reduce not in ("sum", "mean"), ctx.reduce in ("max", "min")
    ctx.save_for_backward(lengths, offsets, data if needs_data else None, result if needs_result else None)


def _backward(ctx: Any, upstream: Tensor) -> tuple[Tensor]:
    lengths, offsets, data, result = ctx.saved_tensors
    segments = Segments(to_offsets(lengths) if offsets is None else offsets, ctx.axis, ctx.shape)

    def spread_shares(counts: Tensor) -> Tensor:
        # A count would overflow float16.
        return segments.spread((upstream.to(at_least_float32(upstream.dtype)) / counts.clamp(min=1)).to(upstream.dtype))

    if ctx.reduce == "sum":
        return (segments.spread(upstream),)
    if ctx.reduce == "mean":
        return (spread_shares(segments.align(segments.offsets.diff())),)
    if ctx.reduce == "prod":
        others = _products_of_others(data, segments) * (1 if ctx.initial is None else ctx.initial)
        in_segment = segments.align((segments.slots > 0) & (segments.slots < segments.offsets.shape[-1]))
        return (torch.where(in_segment, segments.spread(upstream) * others.conj(), 0),)
    wins = (data == segments.spread(result.detach())) | data.isnan()
    return (torch.where(wins, spread_shares(segments.reduce(wins, "sum")), 0),)


SEGMENT_REDUCE = Gradient(_save, _backward)
