"""The gradient of the weights: for each item and head, the dot product of the item's gradient with its row.

A program takes a tile of [products, columns] at a time. None waits for another, and the order of addition depends on
the shape alone.
"""

import triton
import triton.language as tl

from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.problem import Launch, ceil_div, next_power_of_two
from gpuprims.runtime.symbolic import pin
from gpuprims.runtime.triton.launch import launcher
from gpuprims.segment_reduce.item_gradients import WeightGradients
from gpuprims.segment_reduce.policy import Tiles
from gpuprims.segment_reduce.triton.formulas import item_gradient


@triton.jit(do_not_specialize=["outer", "items", "segments", "rows"])
def dot_products(
    Scale: tl.tensor,
    Centre: tl.tensor,
    X: tl.tensor,
    Weights: tl.tensor,
    Indices: tl.tensor,
    Gather: tl.tensor,
    Out: tl.tensor,
    outer: tl.int64,
    items: tl.int64,
    segments: tl.int64,
    rows: tl.int64,
    heads: tl.tensor,
    head_columns: tl.tensor,
    FORMULA: tl.constexpr,
    PRODUCTS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    product = tl.program_id(0).to(tl.int64) * PRODUCTS + tl.arange(0, PRODUCTS)[:, None]
    item, head = product // heads, product % heads
    segment = tl.load(Indices + item, item < items, -1).to(tl.int64)
    row = item if Gather is None else tl.load(Gather + item, item < items, 0).to(tl.int64)
    row, has_segment = tl.minimum(tl.maximum(row, 0), rows - 1), (segment >= 0) & (segment < segments)
    weight = None if Weights is None else tl.load(Weights + product, has_segment, 0)

    sums, own_outer = tl.zeros((PRODUCTS, COLUMNS), Out.dtype.element_ty), 0 * outer
    while own_outer < outer:
        of_segment = ((own_outer * segments + segment) * heads + head) * head_columns
        of_row, first = ((own_outer * rows + row) * heads + head) * head_columns, 0 * outer
        while first < head_columns:
            column = tl.multiple_of(first, COLUMNS) + tl.arange(0, COLUMNS)[None, :]
            inside = has_segment & (column < head_columns)
            x = tl.load(X + of_row + column, inside, 0)
            gradient, is_kept = item_gradient(
                Scale, Centre, of_segment + column, x, weight, inside, FORMULA, sums.dtype
            )
            sums += tl.where(is_kept, gradient * x.to(sums.dtype), 0)
            first += COLUMNS
        own_outer += 1
    tl.store(Out + product, tl.sum(sums, 1, keep_dims=True), item < items)


def declines(problem: WeightGradients, policy: Tiles, gpu: Gpu) -> str | None:
    return None


def prepare(problem: WeightGradients, policy: Tiles, gpu: Gpu) -> Launch:
    columns = pin(min(next_power_of_two(problem.head_columns), policy.columns))
    products = policy.items // columns
    sizes = (problem.outer, problem.items, problem.segments, problem.rows, problem.heads, problem.head_columns)
    programs = ceil_div(problem.items * problem.heads, products)
    return launcher(dot_products, programs, policy.warps, *sizes, problem.formula.triton(), products, columns)
