"""The formulas by which a spread computes each item from its segment's values, each with its form on every backend.

A formula is a function of `scale` and `centre`, which belong to the segment, and of `item` and `upstream`, which belong
to the item. The spread divides its value by the segment's `divisor`, if there is one. An item in no segment gives 0.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from gpuprims.runtime.operators import imported
from gpuprims.runtime.problem import at_least_float32
from gpuprims.segment_reduce import products

_TRITON = "gpuprims.segment_reduce.triton.formulas"


@dataclass(frozen=True, kw_only=True)
class Formula:
    name: str  # by which the op's schema takes it
    divides_by_length: bool = False  # of the segment
    arithmetic: Callable[[torch.dtype], torch.dtype] = at_least_float32  # from the dtype of the items

    cuda: str  # a type in formulas.cuh
    triton: Callable[[], Any]  # gives a function in triton/formulas.py
    torch: Callable[..., Tensor]  # (scale, item, centre, upstream)


# The gradient of a sum.
COPY = Formula(
    name="copy",
    cuda="Broadcast<Item>",
    triton=imported(_TRITON, "broadcast"),
    torch=lambda scale, item, centre, upstream: scale,
)

# The gradient of a mean.
MEAN = replace(COPY, name="mean", divides_by_length=True)

# The gradient of a max or a min, whose result is the centre. Other items give 0 even if the scale is inf or NaN.
EXTREME_GRADIENT = Formula(
    name="extreme_gradient",
    cuda="ExtremeGradient<Item>",
    triton=imported(_TRITON, "extreme_gradient"),
    torch=lambda scale, item, centre, upstream: torch.where((item == centre) | item.isnan(), scale, 0),
)

# The centre is the segment's largest item.
SOFTMAX = Formula(
    name="softmax",
    cuda="Softmax<Item>",
    triton=imported(_TRITON, "softmax"),
    torch=lambda scale, item, centre, upstream: (item - centre).exp(),
)

# The centre is the logsumexp. An item of -inf has no gradient, even where that is -inf too.
LOGSUMEXP_GRADIENT = Formula(
    name="logsumexp_gradient",
    cuda="LogSumExpGradient<Item>",
    triton=imported(_TRITON, "logsumexp_gradient"),
    torch=lambda scale, item, centre, upstream: (item - torch.where(item == -math.inf, 0, centre)).exp() * scale,
)

# The item is the softmax, and the centre is the segment's sum of item * upstream.
SOFTMAX_GRADIENT = Formula(
    name="softmax_gradient",
    cuda="SoftmaxGradient<Item>",
    triton=imported(_TRITON, "softmax_gradient"),
    torch=lambda scale, item, centre, upstream: item * (upstream.to(item.dtype) - centre),
)

# The gradient of a product: the product of the segment's other items. The centre is the product's aux result.
PRODUCT_GRADIENT = Formula(
    name="product_gradient",
    arithmetic=lambda dtype: torch.float64,
    cuda=f"ProductGradient<Item, {products.CUDA_ENCODING}>",
    triton=imported(_TRITON, "product_gradient"),
    torch=lambda scale, item, centre, upstream: products.product_of_others(centre, item) * scale,
)

FORMULAS = {
    each.name: each
    for each in (COPY, MEAN, EXTREME_GRADIENT, SOFTMAX, LOGSUMEXP_GRADIENT, SOFTMAX_GRADIENT, PRODUCT_GRADIENT)
}


def _nonzero(divisor: Tensor) -> Tensor:
    return divisor.masked_fill(divisor == 0, 1)


def evaluate(
    formula: Formula,
    has_segment: Tensor | None,
    spread: Callable[[Tensor], Tensor] = lambda values: values,
    *,
    scale: Any = None,
    centre: Any = None,
    divisor: Any = None,
    items: Any = None,
    upstream: Any = None,
) -> Tensor:
    """In torch's ops. `spread` gives each item its entry of the scale, centre and divisor.

    Items in no segment stay out of derivatives. If there are none, `has_segment` may be None, which saves the masks.
    """
    dtype = (scale if items is None else items).dtype
    wide = at_least_float32(dtype)
    if items is not None:
        items = (items if has_segment is None else torch.where(has_segment, items, 0)).to(wide)
    scale, centre = (None if each is None else spread(each) for each in (scale, centre))
    value = formula.torch(scale, items, centre, upstream)
    if divisor is not None:  # a count would overflow float16
        value = value.to(wide) / (spread(_nonzero(divisor)) if has_segment is None else _nonzero(spread(divisor)))
    return (value if has_segment is None else value.masked_fill(~has_segment, 0)).to(dtype)
