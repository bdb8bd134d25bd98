"""Evenly spaced edges, rounded as numpy's linspace rounds them, over a given range or that of the finite items.

For the items' range, a first kernel reads them once, and each of its programs writes its own extremes. Every program of
the second kernel reduces those. No program waits for another, and extremes do not depend on any order.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from gpuprims.bincount.edges import EvenEdges
from gpuprims.bincount.policy import Programs
from gpuprims.bincount.triton.rows import program_slice
from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.problem import Launch, TensorSpec, next_power_of_two
from gpuprims.runtime.symbolic import sym_min
from gpuprims.runtime.triton import number_bits, number_from_bits
from gpuprims.runtime.triton.launch import launcher

INF = tl.constexpr(float("inf"))


@triton.jit(do_not_specialize=["programs"])
def find_extremes(
    X: tl.tensor, Extremes: tl.tensor, count: tl.tensor, programs: tl.tensor, ITEMS: tl.constexpr
) -> None:
    _, first, stride = program_slice(programs, ITEMS)
    low = tl.full([ITEMS], INF, Extremes.dtype.element_ty)
    high = -low
    while first < count:
        at = tl.multiple_of(first, ITEMS) + tl.arange(0, ITEMS)
        x = tl.load(X + at, at < count, 0).to(low.dtype)
        is_finite = (at < count) & (tl.abs(x) < INF)
        low, high = tl.where(is_finite & (x < low), x, low), tl.where(is_finite & (x > high), x, high)
        first += stride
    tl.store(Extremes + 2 * tl.program_id(0), tl.min(low))
    tl.store(Extremes + 2 * tl.program_id(0) + 1, tl.max(high))


@triton.jit(do_not_specialize=["low_bits", "high_bits", "bins", "programs"])
def write_edges(
    Extremes: tl.tensor,
    Edges: tl.tensor,
    low_bits: tl.int64,
    high_bits: tl.int64,
    bins: tl.int64,
    programs: tl.int64,
    MAX_PROGRAMS: tl.constexpr,
    ITEMS: tl.constexpr,
) -> None:
    if Extremes is None:
        low, high = number_from_bits(low_bits, tl.float64), number_from_bits(high_bits, tl.float64)
    else:
        program = tl.arange(0, MAX_PROGRAMS)
        low = tl.min(tl.load(Extremes + 2 * program, program < programs, INF))
        high = tl.max(tl.load(Extremes + 2 * program + 1, program < programs, -INF))
        low, high = tl.where(low <= high, low, 0), tl.where(low <= high, high, 1)
    low, high = tl.where(low == high, low - 0.5, low), tl.where(low == high, high + 0.5, high)
    overflows = high - low == INF  # halves never do
    shrink, grow = tl.where(overflows, 0.5, 1.0).to(low.dtype), tl.where(overflows, 2.0, 1.0).to(low.dtype)
    span = high * shrink - low * shrink
    # Triton's float32 division is approximate, and a float64 quotient rounds to the exact one.
    step = (span.to(tl.float64) / bins.to(low.dtype).to(tl.float64)).to(low.dtype)
    at = tl.program_id(0).to(tl.int64) * ITEMS + tl.arange(0, ITEMS)
    # Each minimum keeps the edges in order, and the first also keeps the product from being fused with the sum.
    edges = tl.minimum((tl.minimum(at.to(low.dtype) * step, span) + low * shrink) * grow, high)
    tl.store(Edges + at, tl.where(at == bins, high, edges), at <= bins)


def declines(problem: EvenEdges, policy: Programs, gpu: Gpu) -> str | None:
    return None


def prepare(problem: EvenEdges, policy: Programs, gpu: Gpu) -> Launch:
    items, max_programs = problem.inputs[0], policy.programs_per_sm * gpu.multiprocessors
    programs = sym_min(items.numel // policy.items + 1, max_programs) if items else 0
    sizes = (problem.bins, programs, next_power_of_two(max_programs), policy.items)
    write = launcher(write_edges, problem.bins // policy.items + 1, policy.warps, *sizes)
    if items is None:
        return lambda input, low, high, edges: write(None, edges, *[number_bits(x, torch.float64) for x in (low, high)])
    find = launcher(find_extremes, programs, policy.warps, items.numel, programs, policy.items)
    allocate = problem.allocator(TensorSpec.contiguous((programs, 2), problem.arithmetic))

    def launch(input: Tensor, low: Any, high: Any, edges: Tensor) -> None:
        find(input, extremes := allocate())
        write(extremes, edges, 0, 0)

    return launch
