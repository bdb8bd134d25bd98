"""The two elementwise kernels around a quantile's selection, whose torch forms in ../quantiles.py are thirty launches.

One turns each fraction into a rank, and the other interpolates between the items there. Programs are independent.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.checks import assert_on_device
from gpuprims.runtime.problem import Launch, TensorSpec, ceil_div
from gpuprims.runtime.triton.launch import launcher
from gpuprims.select.problem import Quantiles
from gpuprims.select.quantiles import OUT_OF_RANGE, items_for_each, prepare_items

ITEMS, WARPS = 128, 4


@triton.jit
def _place(fractions: tl.tensor, length: tl.tensor, COUNT: tl.constexpr, INTERPOLATION: tl.constexpr) -> tl.tuple:
    """The rank of the first of the items that are selected, and the weight of the second."""
    last = (length - 1).to(tl.float64)
    # The clamp also keeps the product from being fused, which would leave a weight at a whole rank.
    rank = tl.minimum(tl.where(fractions > 0, fractions * last, 0), last)
    first = rank.to(tl.int64)
    weight = rank - first.to(tl.float64)
    if INTERPOLATION == "higher":
        first += (weight > 0).to(tl.int64)
    elif INTERPOLATION == "nearest":
        first += tl.where(weight == 0.5, first & 1, (weight > 0.5).to(tl.int64))
    first = tl.minimum(first, length - COUNT)
    weight = rank - first.to(tl.float64)
    if INTERPOLATION == "midpoint":
        weight = (tl.floor(weight) + tl.ceil(weight)) * 0.5
    return first, weight


@triton.jit(do_not_specialize=["queries", "length"])
def find_ranks(
    Fractions: tl.tensor,
    Ranks: tl.tensor,
    AreValid: tl.tensor,
    queries: tl.int64,
    length: tl.int64,
    COUNT: tl.constexpr,
    INTERPOLATION: tl.constexpr,
    ITEMS: tl.constexpr,
) -> None:
    query = tl.program_id(0).to(tl.int64) * ITEMS + tl.arange(0, ITEMS)
    fractions = tl.load(Fractions + query, query < queries, 0)
    tl.store(Ranks + query, _place(fractions, length, COUNT, INTERPOLATION)[0], query < queries)
    tl.store(AreValid + query, (fractions >= 0) & (fractions <= 1), query < queries)


@triton.jit(do_not_specialize=["rows", "inner", "queries", "length"])
def interpolate(
    Fractions: tl.tensor,
    Items: tl.tensor,  # [outer, queries, count, inner]
    Results: tl.tensor,  # [queries, outer, inner]
    rows: tl.int64,
    inner: tl.int64,
    queries: tl.int64,
    length: tl.int64,
    COUNT: tl.constexpr,
    INTERPOLATION: tl.constexpr,
    ITEMS: tl.constexpr,
) -> None:
    at = tl.program_id(0).to(tl.int64) * ITEMS + tl.arange(0, ITEMS)
    query, inside = at // rows, at // rows < queries
    Own = Items + (at % rows // inner * queries + query) * COUNT * inner + at % inner
    result = tl.load(Own, inside, 0)
    if COUNT == 2:
        weight = _place(tl.load(Fractions + query, inside, 0), length, COUNT, INTERPOLATION)[1]
        below, above = result.to(tl.float64), tl.load(Own + inner, inside, 0).to(tl.float64)
        step = above - below
        between = tl.where(weight < 0.5, below + step * weight, above - step * (1 - weight))
        between = tl.where(tl.abs(step) < float("inf"), between, below * (1 - weight) + above * weight)
        result = tl.where(weight == 0, below, tl.where(weight == 1, above, between))
    tl.store(Results + at, result, inside)


def declines(problem: Quantiles, policy: None, gpu: Gpu) -> str | None:
    return None


def prepare(problem: Quantiles, policy: None, gpu: Gpu) -> Launch:
    count = items_for_each(problem.length, problem.interpolation)
    constants = (problem.queries, problem.length, count, problem.interpolation, ITEMS)
    rank = launcher(find_ranks, ceil_div(problem.queries, ITEMS), WARPS, *constants)
    programs = ceil_div(problem.queries * problem.rows, ITEMS)
    finish = launcher(interpolate, programs, WARPS, problem.rows, problem.inner, *constants)
    find_items = prepare_items(problem)
    allocators = [
        problem.allocator(TensorSpec.contiguous((problem.queries,), dtype)) for dtype in (torch.int64, torch.bool)
    ]

    def launch(input: Tensor, fractions: Tensor, out: Tensor) -> None:
        ranks, are_valid = (allocate() for allocate in allocators)
        rank(fractions, ranks, are_valid)
        finish(fractions, find_items(input, ranks), out)
        assert_on_device(are_valid, OUT_OF_RANGE)

    return launch
