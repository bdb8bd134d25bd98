"""The state of a reduction: a pair whose second part is 0 for no items.

sum, max, min      the value
prod               the value, of integers
scaled             a product of floats; see products.py
logsumexp, softmax the largest item, and the sum of exp(item - largest) over the others
maxties, minties   the extreme, and how many items equal it
argmax, argmin     the extreme, and how far its first item lies from the end of the data
"""

import triton
import triton.language as tl

from gpuprims.runtime.triton import operators as scans
from gpuprims.segment_reduce.triton import products


@triton.jit
def lift(items: tl.tensor, to_end: tl.tensor, OPERATOR: tl.constexpr, SECOND: tl.constexpr) -> tl.tuple:
    second = tl.full(items.shape, 1, SECOND)
    if OPERATOR == "scaled":
        items, second = products.lift(items)
    elif OPERATOR == "logsumexp" or OPERATOR == "softmax":
        second *= 0
    elif OPERATOR == "argmax" or OPERATOR == "argmin":
        second *= to_end.to(SECOND)
    return items, second


@triton.jit
def _beats(item: tl.tensor, other: tl.tensor, OPERATOR: tl.constexpr) -> tl.tensor:
    """NaN goes before all else."""
    IS_MAX: tl.constexpr = OPERATOR == "max" or OPERATOR == "maxties" or OPERATOR == "argmax"
    return ~(item <= other if IS_MAX else item >= other) & (other == other)


@triton.jit
def combine(one: tl.tuple, other: tl.tuple, OPERATOR: tl.constexpr) -> tl.tuple:
    if OPERATOR == "sum":
        first, second = one[0] + other[0], one[1]
    elif OPERATOR == "prod":
        first, second = one[0] * other[0], one[1]
    elif OPERATOR == "scaled":
        first, second = products.combine(*one, *other)
    elif OPERATOR == "logsumexp" or OPERATOR == "softmax":
        flags = tl.zeros(one[0].shape, tl.int32)
        first, second, _ = scans.combine((one[0], one[1], flags), (other[0], other[1], flags), "logsumexp")
    else:
        loses, wins = _beats(other[0], one[0], OPERATOR), _beats(one[0], other[0], OPERATOR)
        first, second = tl.where(loses, other[0], one[0]), one[1]
        if OPERATOR == "maxties" or OPERATOR == "minties":
            second = tl.where(loses, 0, one[1]) + tl.where(wins, 0, other[1])
        elif OPERATOR == "argmax" or OPERATOR == "argmin":
            second = tl.maximum(tl.where(loses, 0, one[1]), tl.where(wins, 0, other[1]))
    return first, second


@triton.jit
def total(state: tl.tuple, AXIS: tl.constexpr, OPERATOR: tl.constexpr) -> tl.tuple:
    """Combines all the states along `AXIS`, which stays with size 1."""
    first, second = state
    if (OPERATOR == "sum" or OPERATOR == "prod") or (OPERATOR == "logsumexp" or OPERATOR == "softmax"):
        run = scans.reduce(state, AXIS, OPERATOR)
        first, second = run[0], run[1]
    elif OPERATOR == "scaled":
        first, second = tl.reduce(state, AXIS, products.combine, keep_dims=True)
    else:
        IS_MAX: tl.constexpr = OPERATOR == "max" or OPERATOR == "maxties" or OPERATOR == "argmax"
        extreme = tl.max(first, AXIS, keep_dims=True) if IS_MAX else tl.min(first, AXIS, keep_dims=True)
        nans = tl.sum(tl.where(first != first, first, 0), AXIS, keep_dims=True)  # those two skip NaN
        extreme = tl.where(nans != nans, nans, extreme)
        second = tl.where(_beats(extreme, first, OPERATOR), 0, second)
        if OPERATOR == "argmax" or OPERATOR == "argmin":
            first, second = extreme, tl.max(second, AXIS, keep_dims=True)
        else:
            first, second = extreme, tl.sum(second, AXIS, keep_dims=True)
    return first, second
