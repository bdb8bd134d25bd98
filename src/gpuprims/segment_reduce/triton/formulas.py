"""The Triton forms of the formulas in formulas.py.

Each takes the operands, of which absent ones are None, and the mask of the items that have a segment. It gives the
values, and the mask of those that are kept.
"""

import triton
import triton.language as tl

from gpuprims.segment_reduce.triton.products import product_of_others


@triton.jit
def broadcast(scale: tl.tensor, item: tl.tensor, centre: tl.tensor, upstream: tl.tensor, mask: tl.tensor) -> tl.tuple:
    return scale, mask


@triton.jit
def extreme_gradient(
    scale: tl.tensor, item: tl.tensor, centre: tl.tensor, upstream: tl.tensor, mask: tl.tensor
) -> tl.tuple:
    return scale, mask & ((item == centre) | (item != item))


@triton.jit
def softmax(scale: tl.tensor, item: tl.tensor, centre: tl.tensor, upstream: tl.tensor, mask: tl.tensor) -> tl.tuple:
    return tl.exp(item - centre), mask


@triton.jit
def logsumexp_gradient(
    scale: tl.tensor, item: tl.tensor, centre: tl.tensor, upstream: tl.tensor, mask: tl.tensor
) -> tl.tuple:
    return tl.exp(item - tl.where(item == float("-inf"), 0, centre)) * scale, mask


@triton.jit
def softmax_gradient(
    scale: tl.tensor, item: tl.tensor, centre: tl.tensor, upstream: tl.tensor, mask: tl.tensor
) -> tl.tuple:
    return item * (upstream - centre), mask


@triton.jit
def product_gradient(
    scale: tl.tensor, item: tl.tensor, centre: tl.tensor, upstream: tl.tensor, mask: tl.tensor
) -> tl.tuple:
    return product_of_others(centre, item) * scale, mask


@triton.jit
def item_gradient(
    Scale: tl.tensor,
    Centre: tl.tensor,
    at: tl.tensor,  # of the item's segment, in those two
    row: tl.tensor,
    weight: tl.tensor,
    mask: tl.tensor,
    FORMULA: tl.constexpr,
    WIDE: tl.constexpr,
) -> tl.tuple:
    """The formula for a gathered item. A weighted one is rounded as a max or a min has compared it."""
    item = row if weight is None else (row.to(weight.dtype) * weight).to(row.dtype)
    centre = None if Centre is None else tl.load(Centre + at, mask, 0).to(WIDE)
    return FORMULA(tl.load(Scale + at, mask, 0).to(WIDE), item.to(WIDE), centre, None, mask)
