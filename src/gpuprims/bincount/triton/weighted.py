"""A weighted histogram by atomics on fixed-point accumulators: the scaled sums of cuda/accumulator.cuh.

One pass finds the largest exponent of each bin. A second truncates each weight to that scale, and adds it to the bin's
two limbs. A last kernel rounds the sums. So the input and the weights are read twice. In both passes a program
gathers what it can in its private bins first.

No program waits for another. The sums are of integers, so they do not depend on the order of the atomics.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from gpuprims.bincount.policy import Histograms
from gpuprims.bincount.problem import Count
from gpuprims.bincount.triton import private_bins
from gpuprims.bincount.triton.rows import load_bins, program_slice, programs_per_row, through_rows
from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.problem import Launch, TensorSpec, ceil_div
from gpuprims.runtime.triton.launch import launcher

FRACTION_BITS = tl.constexpr(52)
GUARD_BITS = tl.constexpr(3)
BIAS = tl.constexpr(1023)
LIMB_BITS = tl.constexpr(28)
LIMB_MASK = tl.constexpr((1 << 28) - 1)
SPLIT = tl.constexpr(25)  # the bits of the high limb that fill a float64 together with the low one
NONFINITE = tl.constexpr(0x7FF)


@triton.jit
def _load_weights(Row: tl.tensor, at: tl.tensor, items: tl.tensor) -> tl.tuple:
    """As float64, and their biased exponents, which are at least 1."""
    weights = tl.load(Row + at, at < items, 0, eviction_policy="evict_first").to(tl.float64)
    return weights, tl.maximum((weights.to(tl.int64, bitcast=True) >> FRACTION_BITS).to(tl.int32) & NONFINITE, 1)


@triton.jit(do_not_specialize=["bins", "row_programs"])
def find_exponents(
    X: tl.tensor,
    Weights: tl.tensor,
    Exponents: tl.tensor,
    items: tl.tensor,
    bins: tl.tensor,
    row_programs: tl.tensor,
    ITEMS: tl.constexpr,
    SLOTS: tl.constexpr,
    IS_CACHE: tl.constexpr,
) -> None:
    row, first, stride = program_slice(row_programs, ITEMS)
    Exponents += row * bins
    if SLOTS:
        table = private_bins.new_table(SLOTS, 1 + IS_CACHE)
    while first < items:
        at = tl.multiple_of(first, ITEMS) + tl.arange(0, ITEMS)
        values, counted = load_bins(X + row * items, at, items, bins)
        _, exponent = _load_weights(Weights + row * items, at, items)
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
def _add_to_limbs(Limbs: tl.tensor, bin: tl.tensor, low: tl.tensor, high: tl.tensor, mask: tl.tensor) -> None:
    Own = Limbs + bin.to(tl.int64) * 2
    tl.atomic_add(Own, low, mask & (low != 0), sem="relaxed")
    tl.atomic_add(Own + 1, high, mask & (high != 0), sem="relaxed")


@triton.jit(do_not_specialize=["bins", "row_programs"])
def add_weights(
    X: tl.tensor,
    Weights: tl.tensor,
    Exponents: tl.tensor,
    Limbs: tl.tensor,  # [rows, bins, (low, high)]
    items: tl.tensor,
    bins: tl.tensor,
    row_programs: tl.tensor,
    ITEMS: tl.constexpr,
    SLOTS: tl.constexpr,
    IS_CACHE: tl.constexpr,
) -> None:
    row, first, stride = program_slice(row_programs, ITEMS)
    Limbs += row * bins * 2
    if SLOTS:
        table = private_bins.new_table(SLOTS, 3 + IS_CACHE)
    while first < items:
        at = tl.multiple_of(first, ITEMS) + tl.arange(0, ITEMS)
        values, counted = load_bins(X + row * items, at, items, bins)
        weights, exponent = _load_weights(Weights + row * items, at, items)
        largest, bits = tl.load(Exponents + row * bins + values, counted, NONFINITE), weights.to(tl.int64, bitcast=True)
        significand = (bits & (1 << 63) - 1) - ((exponent - 1).to(tl.int64) << FRACTION_BITS)
        fixed = significand << GUARD_BITS >> tl.minimum(largest - exponent, 63).to(tl.int64)
        # A bin with inf or NaN counts those instead: negative ones in low, positive ones in high, NaNs in both.
        special = tl.where(weights > 0, 0, 1) + tl.where(weights < 0, 0, LIMB_MASK + 1)
        fixed = tl.where(
            largest == NONFINITE, tl.where(exponent == NONFINITE, special, 0), tl.where(bits < 0, -fixed, fixed)
        )
        if SLOTS:
            address, is_private = private_bins.find_slots(table, values, counted, SLOTS, 3, IS_CACHE)
            private_bins.add_to_three_words(address, fixed, is_private, SLOTS)
            counted &= ~is_private
        if IS_CACHE:
            _add_to_limbs(Limbs, values, fixed & LIMB_MASK, fixed >> LIMB_BITS, counted)
        first += stride
    if SLOTS:
        bin, words = private_bins.read_table(table, SLOTS, 3, IS_CACHE)
        bottom, top = words[0].to(tl.uint32).to(tl.int64), words[2].to(tl.int64) << 32 | words[1].to(tl.uint32)
        _add_to_limbs(Limbs, bin, bottom & LIMB_MASK, top << 32 - LIMB_BITS | bottom >> LIMB_BITS, bin >= 0)


@triton.jit
def _power_of_two(exponent: tl.tensor) -> tl.tensor:
    return ((exponent.to(tl.int64) + BIAS) << FRACTION_BITS).to(tl.float64, bitcast=True)


@triton.jit(do_not_specialize=["bins"])
def round_sums(Exponents: tl.tensor, Limbs: tl.tensor, Out: tl.tensor, bins: tl.tensor, ITEMS: tl.constexpr) -> None:
    bin = tl.program_id(0).to(tl.int64) * ITEMS + tl.arange(0, ITEMS)
    mask = bin < bins
    exponent = tl.load(Exponents + bin, mask, 0)
    low, high = tl.load(Limbs + bin * 2, mask, 0), tl.load(Limbs + bin * 2 + 1, mask, 0)
    special = tl.where(low > 0, float("-inf"), 0.0) + tl.where(high > 0, float("inf"), 0.0)

    # Both parts are exact in float64, so their sum rounds once. One power of two could not span the scale's range.
    high += low >> LIMB_BITS
    top, rest = high >> SPLIT, (high - (high >> SPLIT << SPLIT)) << LIMB_BITS | low & LIMB_MASK
    fixed = top.to(tl.float64) * 2**53 + rest.to(tl.float64)
    scale = exponent - (BIAS + FRACTION_BITS + GUARD_BITS)
    total = fixed * _power_of_two(scale >> 1) * _power_of_two(scale - (scale >> 1))
    tl.store(Out + bin, tl.where(exponent == NONFINITE, special.to(tl.float64), total), mask)


def declines(problem: Count, policy: Histograms, gpu: Gpu) -> str | None:
    return None


def prepare(problem: Count, policy: Histograms, gpu: Gpu) -> Launch:
    return through_rows(problem, lambda rows: _prepare_rows(rows, policy, gpu))


def _prepare_rows(problem: Count, policy: Histograms, gpu: Gpu) -> Launch:
    bins = problem.outer * problem.bins

    def prepare_pass(kernel: Any, words: int) -> Launch:
        table = private_bins.plan_table(problem, policy, words)
        row_programs = programs_per_row(problem, policy, table.slots, gpu)
        sizes = (problem.items, problem.bins, row_programs, policy.items)
        return launcher(kernel, problem.outer * row_programs, policy.warps, *sizes, *table)

    find_scales, add_limbs = prepare_pass(find_exponents, words=1), prepare_pass(add_weights, words=3)
    round_bins = launcher(round_sums, ceil_div(bins, policy.items), policy.warps, bins, policy.items)
    allocate_limbs = problem.allocator(TensorSpec.contiguous((bins, 2), torch.int64))

    def launch(input: Tensor, weights: Tensor, out: Tensor) -> None:
        # A float32 result overwrites its own bin's exponent, which saves scratch.
        exponents = (out.view(torch.int32) if out.itemsize == 4 else torch.empty_like(out, dtype=torch.int32)).zero_()
        find_scales(input, weights, exponents)
        add_limbs(input, weights, exponents, limbs := allocate_limbs().zero_())
        round_bins(exponents, limbs, out)

    return launch
