"""Products of floats, and their aux result as ../products.py defines it.

A state is a float64 fraction, and an int64 with its exponent above the bits of the kinds. So no order of combination
overflows.
"""

import triton
import triton.language as tl

from gpuprims.runtime.triton import power_of_two
from gpuprims.segment_reduce import products

ZERO, INFINITE, NAN = map(tl.constexpr, products.KINDS)
ANY_KIND, TWICE_SHIFT, COUNT_MASK = map(tl.constexpr, (products.ANY_KIND, products.TWICE_SHIFT, products.COUNT_MASK))
LIMIT, COUNT_BITS = tl.constexpr(products.LIMIT), tl.constexpr(products.COUNT_MASK.bit_length())
FRACTION_BITS, EXPONENT_MASK, BIAS = map(tl.constexpr, (52, 0x7FF, 1023))
SIGN_AND_FRACTION, ONE = tl.constexpr(~(0x7FF << 52)), tl.constexpr(1023 << 52)


@triton.jit
def _sign(x: tl.tensor) -> tl.tensor:
    return (x.to(tl.int64, bitcast=True) >> 63 << 63 | ONE).to(tl.float64, bitcast=True)


@triton.jit
def _clamped_power_of_two(exponent: tl.tensor) -> tl.tensor:
    return power_of_two(tl.minimum(tl.maximum(exponent, 1 - BIAS), BIAS))


@triton.jit
def _normalised(x: tl.tensor, rest: tl.tensor) -> tl.tuple:
    bits = x.to(tl.int64, bitcast=True)
    exponent = ((bits >> FRACTION_BITS).to(tl.int32) & EXPONENT_MASK) - BIAS
    return (bits & SIGN_AND_FRACTION | ONE).to(tl.float64, bitcast=True), rest + (exponent << COUNT_BITS)


@triton.jit
def _split(items: tl.tensor) -> tl.tuple:
    kinds = tl.where(items == 0, ZERO, tl.where(tl.abs(items) == float("inf"), INFINITE, 0))
    kinds = tl.where(items != items, NAN, kinds)
    return tl.where(kinds == 0, items, _sign(items)), kinds


@triton.jit
def _with_kinds(ordinary: tl.tensor, kinds: tl.tensor) -> tl.tensor:
    kinds &= ANY_KIND
    special = tl.where(kinds == ZERO, 0.0, float("inf")) * tl.where(kinds > INFINITE, 0.0, 1.0)
    return tl.where(kinds == 0, ordinary, special * _sign(ordinary))


@triton.jit
def lift(items: tl.tensor, extra: tl.tensor) -> tl.tuple:
    ordinary, kinds = _split(items)
    boost = tl.where(tl.abs(items) < 1, FRACTION_BITS, 0)  # which makes a subnormal normal
    fraction, rest = _normalised(ordinary * _clamped_power_of_two(boost), kinds - (boost << COUNT_BITS))
    return fraction, rest.to(tl.int64)


@triton.jit
def combine(one: tl.tuple, other: tl.tuple) -> tl.tuple:
    rest, other_rest = one[1], other[1]
    kinds, other_kinds = rest.to(tl.int32) & COUNT_MASK, other_rest.to(tl.int32) & COUNT_MASK
    fraction, gained = _normalised(
        one[0] * other[0], kinds | other_kinds | (kinds & other_kinds & ANY_KIND) << TWICE_SHIFT
    )
    return fraction, rest + other_rest + (gained - kinds - other_kinds)


@triton.jit
def _of_ordinary_items(state: tl.tuple) -> tl.tensor:
    exponent = state[1] >> COUNT_BITS
    return state[0] * _clamped_power_of_two(exponent >> 1) * _clamped_power_of_two(exponent - (exponent >> 1))


@triton.jit
def result(state: tl.tuple) -> tl.tensor:
    return _with_kinds(_of_ordinary_items(state), state[1] & COUNT_MASK)


@triton.jit
def aux(state: tl.tuple, rounded: tl.tensor) -> tl.tensor:
    ordinary = _of_ordinary_items(state)
    limit = tl.full(ordinary.shape, LIMIT, tl.float64)
    bounded = tl.minimum(tl.maximum(tl.abs(ordinary), 1 / limit), limit) * _sign(ordinary)
    bits = (bounded.to(tl.int64, bitcast=True) | COUNT_MASK) - COUNT_MASK + (state[1] & COUNT_MASK)
    return bits.to(tl.float64, bitcast=True)


@triton.jit
def product_of_others(encoded: tl.tensor, items: tl.tensor) -> tl.tensor:
    bits = encoded.to(tl.int64, bitcast=True)
    counts = bits.to(tl.int32) & COUNT_MASK
    ordinary, kinds = _split(items)
    return _with_kinds(
        (bits >> COUNT_BITS << COUNT_BITS).to(tl.float64, bitcast=True) / ordinary,
        counts & ~kinds | counts >> TWICE_SHIFT,
    )
