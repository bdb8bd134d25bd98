"""Spreading values over their segments' items, which is every backward pass and half of the softmax.

Each item becomes `f * scale / divisor`, or 0 if it has no segment. Those two and `centre` are its segment's, and may be
absent. The formula names `f`:

    copy      1
    mean      1 over the number of the segment's items
    wins      1 if the item is the centre or NaN, and otherwise 0 whatever the scale
    softmax   exp(item - centre)
    weights   the same, but 0 for an item of -inf
    centred   item * (upstream - centre)
    others    the product of the segment's other items; the centre is the product's weight
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from gpuprims import bincount
from gpuprims.runtime.case import Launch, Spec, at_least_float32
from gpuprims.runtime.checks import split_at
from gpuprims.segment_reduce.products import product_of_others
from gpuprims.vectoradd.copying import QuicklyCopied

FORMULAS = ("copy", "mean", "wins", "softmax", "weights", "centred", "others")


@dataclass
class Spread(QuicklyCopied):
    """Kernels take the operation's operands and the output. A mean by indices has the sizes as its divisor."""

    formula: str
    outer: int
    length: int
    inner: int
    segments: int
    has_indices: bool
    boundary_dtype: torch.dtype
    has_rows_of_offsets: bool

    @property
    def row_bytes(self) -> int:
        return self.inner * self.outputs[0].dtype.itemsize

    @property
    def arithmetic(self) -> torch.dtype:
        return torch.float64 if self.formula == "others" else at_least_float32(self.outputs[0].dtype)

    def bind(self, prepare: Callable[[Any], Launch]) -> Launch:
        launch = prepare(self)
        if self.formula != "mean" or not self.has_indices:
            return launch

        def launch_with_sizes(scale: Tensor, *arguments: Any) -> None:
            *_, indices, out = arguments
            sizes = bincount.bincount(indices, length=self.segments)
            launch(scale, None, sizes.repeat(self.outer) if self.outer > 1 else sizes, None, None, None, indices, out)

        return launch_with_sizes


def describe(
    scale: Tensor | None,
    centre: Tensor | None,
    divisor: Tensor | None,
    items: Tensor | None,
    upstream: Tensor | None,
    offsets: Tensor | None,
    indices: Tensor | None,
    formula: str,
    axis: int,
    length: int,
    out: tuple[Tensor, ...],
) -> Spread:
    """Only this package calls it, with operands that a reduction has checked."""
    values, boundaries = centre if scale is None else scale, indices if offsets is None else offsets
    assert values is not None
    assert boundaries is not None
    outer, segments, inner = split_at(values.shape, axis)
    operands = (scale, centre, divisor, items, upstream, offsets, indices)
    shape = (*values.shape[:axis], length, *values.shape[axis + 1 :])
    return Spread(
        values.device,
        tuple(None if operand is None else Spec.contiguous(operand.shape, operand.dtype) for operand in operands),
        (Spec.contiguous(shape, (values if items is None else items).dtype),),
        formula,
        outer,
        length,
        inner,
        segments,
        indices is not None,
        boundaries.dtype,
        boundaries.dim() > 1,
    )


def evaluate(formula: str, inside: Tensor, *operands: Any) -> Tensor:
    """In torch's ops, from operands that are spread already. What is in no segment stays out of derivatives too."""
    scale, centre, divisor, items, upstream = operands
    dtype = (scale if items is None else items).dtype
    if items is not None:
        items = torch.where(inside, items, 0).to(at_least_float32(dtype))
    if formula in ("copy", "mean"):
        value = scale
    elif formula == "wins":
        value = torch.where((items == centre) | items.isnan(), scale, 0)
    elif formula == "softmax":
        value = (items - centre).exp()
    elif formula == "weights":
        value = (items - torch.where(items == -math.inf, 0, centre)).exp() * scale
    elif formula == "others":
        value = product_of_others(centre, items) * scale
    else:
        value = items * (upstream.to(items.dtype) - centre)
    if divisor is not None:  # a count would overflow float16
        value = value.to(at_least_float32(dtype)) / torch.where(divisor == 0, 1, divisor)
    return value.masked_fill(~inside, 0).to(dtype)
