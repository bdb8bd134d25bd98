"""The weight of a product, from which one division gives the product of all the items but one.

It is the float64 product of the ordinary items, and of the signs of the others. Its low three bits say whether there is
a zero, an inf and a NaN, and the next three whether there are two. float64 has the range and the precision to spare
for items of up to 32 bits, so wider ones do not use it.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch._C import _are_functorch_transforms_active

from gpuprims.runtime.case import widest_float

ZERO, INFINITE, NAN = KINDS = (1, 2, 4)
ANY_KIND, TWICE_SHIFT, COUNT_MASK = 7, 3, 63
# A product beyond this, over an item and times a gradient, is still beyond float32, and still within float64.
LIMIT = 1e200


def has_weight(data: Tensor) -> bool:
    is_narrow = data.is_floating_point() and data.dtype.itemsize <= 4 and widest_float(data) == torch.float64
    return is_narrow and not _are_functorch_transforms_active()  # torch 2.11's vmap cannot view a float's bits


def _split(items: Tensor) -> tuple[Tensor, Tensor]:
    kinds = (items == 0) * ZERO + items.isinf() * INFINITE + items.isnan() * NAN
    return torch.where(kinds == 0, items, torch.ones_like(items).copysign(items)).double(), kinds


def weigh(reduce: Callable[[Tensor, str], Tensor], items: Tensor, initial: float) -> Tensor:
    (ordinary, kinds), (start, own_kind) = _split(items), _split(items.new_full((), initial))
    product = (reduce(ordinary, "prod") * start).nan_to_num(0)
    bits = product.abs().clamp(1 / LIMIT, LIMIT).copysign(product).view(torch.int64) & ~COUNT_MASK
    for kind in KINDS:
        count = reduce(kinds == kind, "sum") + (own_kind == kind)
        bits = bits | (count > 0) * kind | (count > 1) * (kind << TWICE_SHIFT)
    return bits.view(torch.float64)


def product_of_others(weight: Tensor, items: Tensor) -> Tensor:
    bits, (ordinary, kinds) = weight.view(torch.int64), _split(items)
    product, rest = (
        (bits & ~COUNT_MASK).view(torch.float64) / ordinary,
        (bits & ~kinds | bits >> TWICE_SHIFT) & ANY_KIND,
    )
    special = torch.where(rest == ZERO, 0, torch.where(rest == INFINITE, torch.inf, torch.nan))
    return torch.where(rest == 0, product, special * product.sign())
