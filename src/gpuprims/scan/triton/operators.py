"""The Triton forms of the operators in scan/operators.py."""

import math
from dataclasses import replace

import triton
import triton.language as tl

from gpuprims.runtime.triton.forms import TritonForm
from gpuprims.scan.triton.heads import HEAD, with_head_flags


@triton.jit
def _add_lengths(earlier: tl.tuple, later: tl.tuple) -> tl.tuple:
    both = earlier[0] + later[0]
    return (tl.where(earlier[0] | later[0] | both < 0, -1, both),)


SUM_OF_LENGTHS = TritonForm(combine=_add_lengths)


NONFINITE = tl.constexpr(2)  # an item is inf or NaN, as opposed to a partial product that overflowed


@triton.jit
def _lift_factor(items: tl.tensor, extra: tl.tensor) -> tl.tuple:
    flags = tl.zeros(items.shape, tl.int32)
    if items.dtype.is_floating():
        flags = tl.where(tl.abs(items) < float("inf"), 0, NONFINITE)
    return items, flags


@triton.jit
def _multiply(earlier: tl.tuple, later: tl.tuple) -> tl.tuple:
    return earlier[0] * later[0], earlier[1] | later[1]


@triton.jit
def _result_of_product(state: tl.tuple) -> tl.tensor:
    """Finite items make NaN only where a zero meets an overflow, which it should absorb."""
    return tl.where((state[0] != state[0]) & (state[1] & NONFINITE == 0), 0, state[0])


@triton.jit
def _scan_products(state: tl.tuple, AXIS: tl.constexpr) -> tl.tuple:
    """The flag holds from the first step that has it, which is cheaper to find than to scan."""
    tl.static_assert(AXIS == 1)
    STEPS: tl.constexpr = state[0].shape[1]
    step = tl.arange(0, STEPS)[None, :, None]
    first = tl.min(tl.where(state[1] != 0, step, STEPS), 1, keep_dims=True)
    return tl.cumprod(state[0], 1), tl.where(step >= first, NONFINITE, 0)


PROD = TritonForm(
    lift=_lift_factor,
    combine=_multiply,
    result=_result_of_product,
    scan=_scan_products,
    rest_of_identity=(0,),
    has_flags=True,
)


BASE_SPACING, EXP_MINUS_SPACING = map(tl.constexpr, (64.0, math.exp(-64)))
LN2, LOG2_E = map(tl.constexpr, (math.log(2), 1 / math.log(2)))


@triton.jit
def _base(item: tl.tensor) -> tl.tensor:
    ROUNDER: tl.constexpr = 1.5 * 2**23 * BASE_SPACING
    return item + ROUNDER - ROUNDER


@triton.jit
def _weight(item: tl.tensor) -> tl.tensor:
    """Unlike tl.exp, tl.exp2 spends nothing on subnormal results."""
    rest = item - _base(item)
    return tl.exp2(tl.where(tl.abs(rest) <= BASE_SPACING, rest, 0) * LOG2_E)


@triton.jit
def _rebasing(high: tl.tensor, low: tl.tensor) -> tl.tensor:
    """The factor that takes weights from the base of `low` to that of `high`."""
    gap = _base(high) - _base(low)
    return tl.where(gap == 0, 1, tl.where(gap <= BASE_SPACING, tl.full([], EXP_MINUS_SPACING, tl.float64), 0))


@triton.jit
def _max_or_nan(one: tl.tensor, other: tl.tensor) -> tl.tensor:
    return tl.maximum(one, other, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def _lift_monotone(items: tl.tensor, extra: tl.tensor) -> tl.tuple:
    return items, tl.zeros(items.shape, tl.float64)


@triton.jit
def _combine_monotone(earlier: tl.tuple, later: tl.tuple) -> tl.tuple:
    rises, high, low = later[0] > earlier[0], _max_or_nan(earlier[0], later[0]), tl.minimum(earlier[0], later[0])
    added = tl.where(rises, earlier[1], later[1]) + _weight(low).to(tl.float64)
    return high, tl.fma(_rebasing(high, low), added, tl.where(rises, later[1], earlier[1]))


@triton.jit
def _reduce_monotone(state: tl.tuple, AXIS: tl.constexpr) -> tl.tuple:
    peak = tl.reduce(state[0], AXIS, _max_or_nan, keep_dims=True)
    is_peak = state[0] == peak
    weights = state[1] + tl.where(is_peak, 0, _weight(state[0])).to(tl.float64)
    others = tl.sum(_rebasing(peak, state[0]) * weights, AXIS, keep_dims=True)
    ties = tl.sum(is_peak.to(tl.int32), AXIS, keep_dims=True)
    return peak, others + (ties - 1) * _weight(peak).to(tl.float64)


@triton.jit
def _result_of_monotone(state: tl.tuple) -> tl.tensor:
    peak, own, others = state[0], _weight(state[0]), state[1].to(tl.float32)
    # Left to itself, the assembler fuses these in some copies and not in others, and a result may then step down.
    z = 1 / tl.fma(2 * own, 1 / others, 1.0)
    series = tl.full(z.shape, 2 / 13, tl.float32)
    for power in tl.static_range(11, 0, -2):
        series = series * (z * z) + 2 / power
    small, large, seam = peak + z * series, _base(peak) + tl.log2(own + others) * LN2, peak + LN2
    return tl.where(others < own, tl.minimum(small, seam, tl.PropagateNan.ALL), _max_or_nan(large, seam))


# MonotoneLogSumExp in cuda/operators.cuh explains the method.
MONOTONE_LOGSUMEXP = TritonForm(
    lift=_lift_monotone,
    combine=_combine_monotone,
    result=_result_of_monotone,
    reduce=_reduce_monotone,
    rest_of_identity=(0,),
)


@triton.jit
def _lift_with_step(items: tl.tensor, steps: tl.tensor) -> tl.tuple:
    return items, steps


@triton.jit
def _keep_winner(later_is_as_good: tl.tensor, earlier: tl.tuple, later: tl.tuple) -> tl.tuple:
    """The last tie and the last NaN win. A negative step marks the identity."""
    wins = (later_is_as_good | (later[0] != later[0]) | (earlier[1] < 0)) & (later[1] >= 0)
    return tl.where(wins, later[0], earlier[0]), tl.where(wins, later[1], earlier[1])


@triton.jit
def _keep_max(earlier: tl.tuple, later: tl.tuple) -> tl.tuple:
    return _keep_winner(later[0] >= earlier[0], earlier, later)


@triton.jit
def _keep_min(earlier: tl.tuple, later: tl.tuple) -> tl.tuple:
    return _keep_winner(later[0] <= earlier[0], earlier, later)


MAX_WITH_INDEX = TritonForm(lift=_lift_with_step, combine=_keep_max, rest_of_identity=(-1,))
MIN_WITH_INDEX = replace(MAX_WITH_INDEX, combine=_keep_min)


# An affine state is (value, slope, flags), for the map h -> slope * h + value. A zero slope is a head.
# After an infinite slope the map is h -> inf * (slope * h + value) + tail, where the tail sums the later items that are
# not finite. The flags hold it as +inf, -inf, or with both bits NaN.
INFINITE_SLOPE, PLUS_INFINITY, MINUS_INFINITY = map(tl.constexpr, (4, 8, 16))


@triton.jit
def _tail_flags(x: tl.tensor) -> tl.tensor:
    return tl.where(x < float("inf"), 0, PLUS_INFINITY) | tl.where(x > float("-inf"), 0, MINUS_INFINITY)


@triton.jit
def _sign_bit(x: tl.tensor) -> tl.tensor:
    return x.to(tl.core.get_int_dtype(x.dtype.primitive_bitwidth, True), bitcast=True) < 0


@triton.jit
def _lift_finite_map(items: tl.tensor, slopes: tl.tensor) -> tl.tuple:
    return items, slopes, tl.where(slopes == 0, HEAD, 0)


@triton.jit
def _compose_finite_maps(earlier: tl.tuple, later: tl.tuple) -> tl.tuple:
    # A state of zero outlasts a slope that overflowed, and an infinite one a slope that underflowed.
    factor = later[1] * earlier[0]
    outlasts = (factor != factor) & (later[1] == later[1])
    value = tl.where(outlasts, tl.where(_sign_bit(later[1]), -earlier[0], earlier[0]), factor) + later[0]
    return value, earlier[1] * later[1], earlier[2] | later[2]


@triton.jit
def _lift_map(items: tl.tensor, slopes: tl.tensor) -> tl.tuple:
    is_infinite = tl.abs(slopes) == float("inf")
    flags = tl.where(slopes == 0, HEAD, 0) | tl.where(is_infinite, INFINITE_SLOPE | _tail_flags(items), 0)
    return tl.where(is_infinite, 0, items), tl.where(is_infinite, tl.where(slopes < 0, -1, 1), slopes), flags


@triton.jit
def _compose_maps(earlier: tl.tuple, later: tl.tuple) -> tl.tuple:
    """After an infinite slope, later slopes only change signs, and later items only matter if they are not finite."""
    is_infinite, flips = earlier[2] & INFINITE_SLOPE != 0, _sign_bit(later[1])
    differs = ((earlier[2] >> 1) ^ earlier[2]) & PLUS_INFINITY  # if the tail's two bits do, a flip swaps them
    flags = tl.where(is_infinite, earlier[2] ^ tl.where(flips, 3 * differs, 0) | _tail_flags(later[0]), earlier[2])
    slope = tl.where(is_infinite & (later[1] == later[1]), tl.where(flips, -1, 1), later[1])
    return _compose_finite_maps((earlier[0], earlier[1], flags), (tl.where(is_infinite, 0, later[0]), slope, later[2]))


@triton.jit
def _apply_map_to_zero(state: tl.tuple) -> tl.tensor:
    tail = tl.where(state[2] & PLUS_INFINITY != 0, float("inf"), 0.0)
    tail -= tl.where(state[2] & MINUS_INFINITY != 0, float("inf"), 0.0)
    return tl.where(state[2] & INFINITE_SLOPE != 0, state[0] * float("inf") + tail, state[0])


@triton.jit
def _has_infinite_slope(slopes: tl.tuple, carry: tl.tuple) -> tl.tensor:
    is_infinite = carry[2] & INFINITE_SLOPE != 0
    for turn in tl.static_range(len(slopes)):
        is_infinite |= tl.abs(slopes[turn]) == float("inf")
    return tl.max(is_infinite) != 0


_FINITE_AFFINE = TritonForm(
    lift=_lift_finite_map, combine=_compose_finite_maps, rest_of_identity=(1, 0), has_flags=True
)
AFFINE = with_head_flags(
    replace(
        _FINITE_AFFINE,
        lift=_lift_map,
        combine=_compose_maps,
        result=_apply_map_to_zero,
        fast_path=_FINITE_AFFINE,
        leaves_fast_path=_has_infinite_slope,
    )
)
