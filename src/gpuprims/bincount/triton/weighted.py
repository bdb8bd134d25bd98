"""A weighted histogram by atomics on 96-bit fixed-point accumulators, with about one atomic for each weight.

The sums are the scaled ones of cuda/accumulator.cuh. One pass finds the largest exponent of each bin. A second
truncates each weight to that scale, and adds it to its bin. A last kernel rounds the sums. In both passes a program
gathers what it can in its private bins first.

The bins' scales cost two random accesses for each weight. So many narrow weights are first read alone, for the span of
their bits. If that fits an int64, one scale sums them all exactly, and the first pass ends at once.

No program waits for another. The sums are of integers, so they do not depend on the order of the atomics.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from gpuprims.bincount.policy import Sums
from gpuprims.bincount.problem import Count
from gpuprims.bincount.triton.rows import load_bins, program_slice, programs_per_row, through_rows
from gpuprims.bincount.triton.table import plan_table
from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.problem import Launch, TensorSpec, ceil_div
from gpuprims.runtime.symbolic import later, sym_min
from gpuprims.runtime.triton import power_of_two, private_bins
from gpuprims.runtime.triton.launch import launcher

FRACTION_BITS, BIAS, FRACTION, MAGNITUDE = map(tl.constexpr, (52, 1023, 2**52 - 1, 2**63 - 1))
TOP_BIT = tl.constexpr(62)  # of a fixed-point weight whose exponent equals the scale
HEADROOM = tl.constexpr(7)  # between a bin's own scale and its largest exponent, which makes carries rare
PLUS_INFINITY, MINUS_INFINITY, NAN = map(tl.constexpr, range(0x7FF, 0x802))  # they rank above all exponents

MAX_COMMON_SCALE_ITEMS = 2**32  # of a row, whose sum then fits 96 bits


@triton.jit
def _load_weights(Row: tl.tensor, at: tl.tensor, items: tl.tensor) -> tl.tensor:
    return tl.load(Row + at, at < items, 0, eviction_policy="evict_first").to(tl.float64)


@triton.jit
def _exponent(x: tl.tensor) -> tl.tensor:
    """Biased, and at least 1."""
    return tl.maximum((x.to(tl.int64, bitcast=True) >> FRACTION_BITS).to(tl.int32) & PLUS_INFINITY, 1)


@triton.jit
def _exponent_or_kind(x: tl.tensor) -> tl.tensor:
    return tl.where(x != x, NAN, tl.where(x == float("-inf"), MINUS_INFINITY, _exponent(x)))


@triton.jit(do_not_specialize=["programs"])
def find_span(Weights: tl.tensor, Span: tl.tensor, items: tl.tensor, programs: tl.tensor, ITEMS: tl.constexpr) -> None:
    """The exponent of the highest bit in any weight, and that of the lowest less an infinity's. Both start at 0."""
    _, first, stride = program_slice(programs, ITEMS)
    highest, lowest = tl.zeros([ITEMS], tl.int32), tl.full([ITEMS], PLUS_INFINITY, tl.int32)
    while first < items:
        weights = _load_weights(Weights, tl.multiple_of(first, ITEMS) + tl.arange(0, ITEMS), items)
        bits = weights.to(tl.int64, bitcast=True)
        last_bit = weights - tl.where(bits & FRACTION == 0, 0, bits & bits - 1).to(tl.float64, bitcast=True)
        highest = tl.maximum(highest, _exponent(weights))
        lowest = tl.where(weights == 0, lowest, tl.minimum(lowest, _exponent(last_bit)))
        first += stride
    tl.atomic_max(Span, tl.max(highest).to(tl.int64), sem="relaxed")
    tl.atomic_min(Span + 1, tl.min(lowest).to(tl.int64) - PLUS_INFINITY, sem="relaxed")


@triton.jit
def _common_scale(Span: tl.tensor) -> tl.tensor:
    """The scale whose unit is the lowest bit of any weight, or 0 if each bin needs its own."""
    scale = tl.full([], 0, tl.int32)
    if Span is not None:
        highest = tl.load(Span).to(tl.int32)
        wanted = tl.minimum(tl.load(Span + 1).to(tl.int32) + PLUS_INFINITY, highest) + TOP_BIT
        scale = tl.where((highest <= wanted) & (highest < PLUS_INFINITY), wanted, 0)
    return scale


@triton.jit(do_not_specialize=["bins", "row_programs"])
def find_exponents(
    X: tl.tensor,
    Weights: tl.tensor,
    Span: tl.tensor,  # None if no common scale is tried
    Exponents: tl.tensor,
    items: tl.tensor,
    bins: tl.tensor,
    row_programs: tl.tensor,
    ITEMS: tl.constexpr,
    SLOTS: tl.constexpr,
    IS_CACHE: tl.constexpr,
) -> None:
    if _common_scale(Span) > 0:
        return
    row, first, stride = program_slice(row_programs, ITEMS)
    Exponents += row * bins
    if SLOTS:
        table = private_bins.new_table(SLOTS, 1 + IS_CACHE)
    while first < items:
        at = tl.multiple_of(first, ITEMS) + tl.arange(0, ITEMS)
        values, counted = load_bins(X + row * items, at, items, bins)
        exponent = _exponent_or_kind(_load_weights(Weights + row * items, at, items))
        if SLOTS:
            address, is_private = private_bins.find_slots(table, values, counted, SLOTS, 1, IS_CACHE)
            private_bins.keep_larger(address, exponent, is_private)
            counted &= ~is_private
        if IS_CACHE:
            if bins < items // 4:  # a look first then spares most atomics
                counted &= exponent > tl.load(Exponents + values, counted, 0, volatile=True)
            tl.atomic_max(Exponents + values, exponent, counted, sem="relaxed")
        first += stride
    if SLOTS:
        bin, words = private_bins.read_table(table, SLOTS, 1, IS_CACHE)
        tl.atomic_max(Exponents + bin, words[0], words[0] > 0, sem="relaxed")


@triton.jit
def _to_fixed_point(weights: tl.tensor, scale: tl.tensor) -> tl.tensor:
    bits, exponent = weights.to(tl.int64, bitcast=True), _exponent(weights)
    significand = (bits & MAGNITUDE) - ((exponent - 1).to(tl.int64) << FRACTION_BITS)
    magnitude = significand << TOP_BIT - FRACTION_BITS >> tl.minimum(scale - exponent, 63).to(tl.int64)
    return tl.where(bits < 0, -magnitude, magnitude)


@triton.jit
def _add_to_sums(Lows: tl.tensor, Highs: tl.tensor, low: tl.tensor, high: tl.tensor, mask: tl.tensor) -> None:
    """A sum is high * 2^64 + low, and both are signed. The thread whose atomic overflows `low` carries into `high`."""
    mask_of_low = mask & (low != 0)
    before = tl.atomic_add(Lows, low, mask_of_low, sem="relaxed")
    overflows = mask_of_low & ((before + low ^ before) & (before + low ^ low) < 0)
    high += tl.where(overflows, tl.where(low < 0, -1, 1), 0)
    tl.atomic_add(Highs, high, mask & (high != 0), sem="relaxed")


@triton.jit(do_not_specialize=["bins", "row_programs"])
def add_weights(
    X: tl.tensor,
    Weights: tl.tensor,
    Span: tl.tensor,
    Exponents: tl.tensor,
    Lows: tl.tensor,
    Highs: tl.tensor,
    items: tl.tensor,
    bins: tl.tensor,
    row_programs: tl.tensor,
    ITEMS: tl.constexpr,
    SLOTS: tl.constexpr,
    IS_CACHE: tl.constexpr,
) -> None:
    row, first, stride = program_slice(row_programs, ITEMS)
    Exponents, Lows, Highs = Exponents + row * bins, Lows + row * bins, Highs + row * bins
    common_scale = _common_scale(Span)
    if SLOTS:
        table = private_bins.new_table(SLOTS, 3 + IS_CACHE)
    while first < items:
        at = tl.multiple_of(first, ITEMS) + tl.arange(0, ITEMS)
        values, counted = load_bins(X + row * items, at, items, bins)
        weights = _load_weights(Weights + row * items, at, items)
        if common_scale > 0:
            fixed = _to_fixed_point(weights, common_scale)
        else:
            # A bin with inf or NaN counts its positive infinities instead.
            largest = tl.load(Exponents + values, counted, NAN)
            fixed = tl.where(
                largest < PLUS_INFINITY,
                _to_fixed_point(weights, largest + HEADROOM),
                (weights == float("inf")).to(tl.int64),
            )
        if SLOTS:
            address, is_private = private_bins.find_slots(table, values, counted, SLOTS, 3, IS_CACHE)
            private_bins.add_to_three_words(address, fixed, is_private, SLOTS)
            counted &= ~is_private
        if IS_CACHE:
            _add_to_sums(Lows + values, Highs + values, fixed, 0, counted)
        first += stride
    if SLOTS:
        bin, words = private_bins.read_table(table, SLOTS, 3, IS_CACHE)
        low = words[1].to(tl.int64) << 32 | words[0].to(tl.uint32)
        _add_to_sums(Lows + bin, Highs + bin, low, words[2] + (low < 0), bin >= 0)


@triton.jit(do_not_specialize=["bins"])
def round_sums(
    Span: tl.tensor,
    Exponents: tl.tensor,
    Lows: tl.tensor,
    Highs: tl.tensor,
    Out: tl.tensor,
    bins: tl.tensor,
    ITEMS: tl.constexpr,
) -> None:
    bin = tl.program_id(0).to(tl.int64) * ITEMS + tl.arange(0, ITEMS)
    mask, common_scale = bin < bins, _common_scale(Span)
    low, high = tl.load(Lows + bin, mask, 0), tl.load(Highs + bin, mask, 0).to(tl.int64)
    largest = tl.load(Exponents + bin, bin < tl.where(common_scale > 0, 0, bins), 0)
    is_nan = (largest == NAN) | (largest == MINUS_INFINITY) & (low > 0)
    special = tl.where(is_nan, float("nan"), tl.where(largest == PLUS_INFINITY, float("inf"), float("-inf")))

    # Both parts are exact in float64, so their sum rounds once. One power of two could not span the scale's range.
    fixed = ((high << 16) + (low >> 48)).to(tl.float64) * 2**48 + (low & 2**48 - 1).to(tl.float64)
    unit = tl.where(common_scale > 0, common_scale, largest + HEADROOM) - (BIAS + TOP_BIT)
    total = fixed * power_of_two(unit >> 1) * power_of_two(unit - (unit >> 1))
    tl.store(Out + bin, tl.where(largest < PLUS_INFINITY, total, special.to(tl.float64)), mask)


def declines(problem: Count, policy: Sums, gpu: Gpu) -> str | None:
    return None


def prepare(problem: Count, policy: Sums, gpu: Gpu) -> Launch:
    return through_rows(problem, lambda rows: _prepare_rows(rows, policy, gpu))


def _prepare_span(problem: Count, policy: Sums, gpu: Gpu) -> Launch | None:
    assert problem.weight_dtype is not None
    is_narrow = problem.weight_dtype.itemsize <= 4  # a float64's own bits leave little room
    if not is_narrow or problem.count < policy.min_common_scale_items or problem.items >= MAX_COMMON_SCALE_ITEMS:
        return None
    programs = sym_min(gpu.multiprocessors * policy.programs_per_sm, ceil_div(problem.count, policy.span_items))
    return launcher(find_span, programs, policy.warps, problem.count, programs, policy.span_items)


def _prepare_rows(problem: Count, policy: Sums, gpu: Gpu) -> Launch:
    bins = problem.outer * problem.bins

    def prepare_pass(kernel: Any, words: int) -> Launch:
        table = plan_table(problem, policy, words)
        row_programs = programs_per_row(problem, policy, table.slots, gpu)
        sizes = (problem.items, problem.bins, row_programs, policy.items)
        return launcher(kernel, problem.outer * row_programs, policy.warps, *sizes, *table)

    measure_span = _prepare_span(problem, policy, gpu)
    find_scales, add_to_bins = prepare_pass(find_exponents, words=1), prepare_pass(add_weights, words=3)
    round_bins = launcher(round_sums, ceil_div(bins, policy.items), policy.warps, bins, policy.items)
    # The span, the low words and the high words share one buffer, and each starts on a whole vector.
    sizes = (2, 2 * ceil_div(bins, 2), ceil_div(bins, 2))
    allocate, current_sizes = problem.allocator(TensorSpec.contiguous((sum(sizes),), torch.int64)), later(sizes)

    def launch(input: Tensor, weights: Tensor, out: Tensor) -> None:
        span, lows, highs = allocate().zero_().split_with_sizes(current_sizes())
        # A float32 result overwrites its own bin's exponent, which saves scratch.
        exponents = (out.view(torch.int32) if out.itemsize == 4 else torch.empty_like(out, dtype=torch.int32)).zero_()
        if measure_span:
            measure_span(weights, span)
        scales, sums = (span if measure_span else None, exponents), (lows, highs.view(torch.int32))
        find_scales(input, weights, *scales)
        add_to_bins(input, weights, *scales, *sums)
        round_bins(*scales, *sums, out)

    return launch
