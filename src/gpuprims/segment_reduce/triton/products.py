"""The weight of a product, as products.py defines it. A state is the ordinary product and the bits of the kinds."""

import triton
import triton.language as tl

from gpuprims.segment_reduce import products

ZERO, INFINITE, NAN = map(tl.constexpr, products.KINDS)
ANY_KIND, TWICE_SHIFT, COUNT_MASK = map(tl.constexpr, (products.ANY_KIND, products.TWICE_SHIFT, products.COUNT_MASK))
LIMIT = tl.constexpr(products.LIMIT)


@triton.jit
def _sign(x: tl.tensor) -> tl.tensor:
    return tl.where(x.to(tl.int64, bitcast=True) < 0, -1, 1).to(tl.float64)


@triton.jit
def lift(items: tl.tensor) -> tl.tuple:
    kinds = tl.where(items == 0, ZERO, tl.where(items != items, NAN, tl.where(items - items != 0, INFINITE, 0)))
    return tl.where(kinds == 0, items, _sign(items)), kinds


@triton.jit
def combine(one: tl.tensor, kinds: tl.tensor, other: tl.tensor, other_kinds: tl.tensor) -> tl.tuple:
    both = one * other  # NaN if one overflowed and the other underflowed
    return tl.where(both != both, 0, both), kinds | other_kinds | (kinds & other_kinds & ANY_KIND) << TWICE_SHIFT


@triton.jit
def value_of(ordinary: tl.tensor, kinds: tl.tensor) -> tl.tensor:
    kinds &= ANY_KIND
    special = tl.where(kinds == ZERO, 0.0, float("inf")) * tl.where(kinds > INFINITE, 0.0, 1.0)
    return tl.where(kinds == 0, ordinary, special * _sign(ordinary))


@triton.jit
def weight_of(ordinary: tl.tensor, kinds: tl.tensor) -> tl.tensor:
    limit = tl.full(ordinary.shape, LIMIT, tl.float64)
    bounded = tl.minimum(tl.maximum(tl.abs(ordinary), 1 / limit), limit) * _sign(ordinary)
    return ((bounded.to(tl.int64, bitcast=True) | COUNT_MASK) - COUNT_MASK + kinds).to(tl.float64, bitcast=True)


@triton.jit
def product_of_others(weight: tl.tensor, items: tl.tensor) -> tl.tensor:
    bits = weight.to(tl.int64, bitcast=True)
    counts = bits & COUNT_MASK
    ordinary, kinds = lift(items)
    return value_of((bits - counts).to(tl.float64, bitcast=True) / ordinary, counts & ~kinds | counts >> TWICE_SHIFT)
