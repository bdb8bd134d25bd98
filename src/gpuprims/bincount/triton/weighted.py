"""A weighted histogram by global atomics on fixed-point accumulators: the scaled sums of cuda/accumulator.cuh.

One pass finds the largest exponent of each bin. A second truncates each weight to that scale, and adds it to the bin's
two limbs. A last kernel rounds the sums. So the input and the weights are read twice.

No program waits for another. The sums are of integers, so they do not depend on the order of the atomics.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from gpuprims.bincount.policy import Programs
from gpuprims.bincount.problem import Count
from gpuprims.bincount.triton.rows import load_bins, program_slice, programs_per_row, through_rows
from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.problem import Launch, ceil_div
from gpuprims.runtime.symbolic import later, sym_max, sym_min
from gpuprims.runtime.triton.launch import launcher

FRACTION_BITS = tl.constexpr(52)
GUARD_BITS = tl.constexpr(3)
BIAS = tl.constexpr(1023)
LIMB_BITS = tl.constexpr(28)
LIMB_MASK = tl.constexpr((1 << 28) - 1)
SPLIT = tl.constexpr(25)  # the bits of the high limb that fill a float64 together with the low one
NONFINITE = tl.constexpr(0x7FF)


@triton.jit(do_not_specialize=["bins", "row_programs", "replicas"])
def accumulate_weights(
    X: tl.tensor,
    Weights: tl.tensor,
    Exponents: tl.tensor,
    Limbs: tl.tensor,  # [rows, bins, replicas, (low, high)]; None in the pass that finds the exponents
    items: tl.tensor,
    bins: tl.tensor,
    row_programs: tl.tensor,
    replicas: tl.tensor,
    ITEMS: tl.constexpr,
) -> None:
    row, first, stride = program_slice(row_programs, ITEMS)
    own_replica = tl.arange(0, ITEMS) % replicas
    while first < items:
        at = tl.multiple_of(first, ITEMS) + tl.arange(0, ITEMS)
        values, counted = load_bins(X + row * items, at, items, bins)
        weights = tl.load(Weights + row * items + at, at < items, 0).to(tl.float64)
        bits = weights.to(tl.int64, bitcast=True)
        exponent = tl.maximum(bits >> FRACTION_BITS & NONFINITE, 1).to(tl.int32)
        bin = row * bins + values
        largest = tl.load(Exponents + bin, counted, NONFINITE, volatile=Limbs is None)
        if Limbs is None:
            tl.atomic_max(Exponents + bin, exponent, exponent > largest, sem="relaxed")
        else:
            significand = (bits & (1 << 63) - 1) - ((exponent - 1).to(tl.int64) << FRACTION_BITS)
            fixed = significand << GUARD_BITS >> tl.minimum(largest - exponent, 63).to(tl.int64)
            fixed = tl.where(bits < 0, -fixed, fixed)
            # A bin with inf or NaN counts those instead: negative ones in low, positive ones in high, NaNs in both.
            is_special = exponent == NONFINITE
            low = tl.where(largest == NONFINITE, (is_special & ~(weights > 0)).to(tl.int64), fixed & LIMB_MASK)
            high = tl.where(largest == NONFINITE, (is_special & ~(weights < 0)).to(tl.int64), fixed >> LIMB_BITS)
            Own = Limbs + (bin * replicas + own_replica) * 2
            tl.atomic_add(Own, low, counted & (low != 0), sem="relaxed")
            tl.atomic_add(Own + 1, high, counted & (high != 0), sem="relaxed")
        first += stride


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


def declines(problem: Count, policy: Programs, gpu: Gpu) -> str | None:
    return None if problem.weight_dtype else "there are no weights"


def prepare(problem: Count, policy: Programs, gpu: Gpu) -> Launch:
    return through_rows(problem, lambda rows: _prepare_rows(rows, policy, gpu))


def _prepare_rows(problem: Count, policy: Programs, gpu: Gpu) -> Launch:
    bins = problem.outer * problem.bins
    replicas = sym_max(sym_min(policy.replicated_bins // bins, policy.items, problem.items // policy.items), 1)
    row_programs = programs_per_row(problem, policy, gpu)
    sizes = (problem.items, problem.bins, row_programs, replicas, policy.items)
    find_exponents, add_limbs = (
        launcher(accumulate_weights, problem.outer * row_programs, policy.warps, *sizes) for _ in range(2)
    )
    round_bins = launcher(round_sums, ceil_div(bins, policy.items), policy.warps, bins, policy.items)
    limbs_shape = later((bins, replicas, 2))

    def launch(input: Tensor, weights: Tensor, out: Tensor) -> None:
        # A float32 result overwrites its own bin's exponent, which saves scratch.
        exponents = (out.view(torch.int32) if out.itemsize == 4 else torch.empty_like(out, dtype=torch.int32)).zero_()
        limbs = torch.zeros(limbs_shape(), dtype=torch.int64, device=problem.device)
        find_exponents(input, weights, exponents, None)
        add_limbs(input, weights, exponents, limbs)
        round_bins(exponents, limbs.sum(1) if limbs.shape[1] > 1 else limbs, out)

    return launch
