"""The associative operators of Triton's scans and reductions, named by a constexpr string.

A run sums up a range of items. It is a tuple: the state since the range's last head, in one part or
two, and then its flags.
"""

import math

import triton
import triton.language as tl

from gpuprims.runtime.triton import pick

HEAD = tl.constexpr(1)  # a segment starts in the range
NONFINITE = tl.constexpr(2)  # an item is inf or NaN, as opposed to a partial product that overflowed
# Of an affine map: a slope is infinite, and after it comes an item of +inf, of -inf, or with both bits NaN.
INFINITE_SLOPE, PLUS_INFINITY, MINUS_INFINITY = map(tl.constexpr, (4, 8, 16))
BAND, EXP_MINUS_BAND, LN2 = map(tl.constexpr, (64.0, math.exp(-64), math.log(2)))


@triton.jit
def log1p(x: tl.tensor) -> tl.tensor:
    """libdevice's does not run in the interpreter. The second term restores what the sum rounded away."""
    rounded = 1 + x
    return tl.log(rounded) + (x - (rounded - 1)) / rounded


@triton.jit
def _unless_head(both: tl.tensor, earlier_flags: tl.tensor, later: tl.tensor, later_flags: tl.tensor) -> tl.tuple:
    restarts = later_flags & HEAD != 0
    return tl.where(restarts, later, both), tl.where(restarts, later_flags, earlier_flags | later_flags)


@triton.jit
def _sum(earlier: tl.tensor, earlier_flags: tl.tensor, later: tl.tensor, later_flags: tl.tensor) -> tl.tuple:
    return _unless_head(earlier + later, earlier_flags, later, later_flags)


@triton.jit
def _prod(earlier: tl.tensor, earlier_flags: tl.tensor, later: tl.tensor, later_flags: tl.tensor) -> tl.tuple:
    both = earlier * later
    if both.dtype.is_floating():  # zero absorbs an overflow
        absorbs = (both != both) & ((earlier_flags | later_flags) & NONFINITE == 0)
        both = tl.where(absorbs, tl.where(earlier == 0, earlier, later), both)
    return _unless_head(both, earlier_flags, later, later_flags)


@triton.jit
def _lengths(earlier: tl.tensor, earlier_flags: tl.tensor, later: tl.tensor, later_flags: tl.tensor) -> tl.tuple:
    """A negative length, or a total that wraps, turns all later sums into -1."""
    both = earlier + later
    return tl.where(earlier | later | both < 0, -1, both), later_flags


@triton.jit
def _pair_unless_head(
    first: tl.tensor,
    second: tl.tensor,
    earlier_flags: tl.tensor,
    later: tl.tensor,
    later_second: tl.tensor,
    later_flags: tl.tensor,
) -> tl.tuple:
    first, flags = _unless_head(first, earlier_flags, later, later_flags)
    return first, tl.where(later_flags & HEAD != 0, later_second, second), flags


@triton.jit
def _logsumexp(
    earlier: tl.tensor,
    earlier_others: tl.tensor,
    earlier_flags: tl.tensor,
    later: tl.tensor,
    later_others: tl.tensor,
    later_flags: tl.tensor,
) -> tl.tuple:
    """peak + log1p(others), as LogSumExp in the CUDA backend's operators.cuh."""
    ratio = tl.exp(tl.where(earlier == later, 0, -tl.abs(earlier - later)))  # inf - inf is NaN
    stays = earlier >= later
    others = tl.where(stays, earlier_others + (later_others + 1) * ratio, (earlier_others + 1) * ratio + later_others)
    return _pair_unless_head(tl.where(stays, earlier, later), others, earlier_flags, later, later_others, later_flags)


@triton.jit
def _base(item: tl.tensor) -> tl.tensor:
    ROUNDER: tl.constexpr = 1.5 * 2**23 * BAND
    return item + ROUNDER - ROUNDER


@triton.jit
def _weight(item: tl.tensor) -> tl.tensor:
    rest = item - _base(item)
    return tl.exp(tl.where(tl.abs(rest) <= BAND, rest, 0))


@triton.jit
def _monotone_logsumexp(
    earlier: tl.tensor,
    earlier_others: tl.tensor,
    earlier_flags: tl.tensor,
    later: tl.tensor,
    later_others: tl.tensor,
    later_flags: tl.tensor,
) -> tl.tuple:
    """As MonotoneLogSumExp in the CUDA scans' operators.cuh."""
    rises = (later > earlier) | (later != later)
    high, low = tl.where(rises, later, earlier), tl.where(rises, earlier, later)
    gap, added = _base(high) - _base(low), tl.where(rises, earlier_others, later_others) + _weight(low).to(tl.float64)
    added = tl.where(gap == 0, added, tl.where(gap <= BAND, added * EXP_MINUS_BAND, 0))
    others = tl.where(rises, later_others, earlier_others) + added
    return _pair_unless_head(high, others, earlier_flags, later, later_others, later_flags)


@triton.jit
def _later_wins(is_as_good: tl.tensor, later: tl.tensor, earlier_step: tl.tensor, later_step: tl.tensor) -> tl.tensor:
    """The last tie and the last NaN win. A negative step marks the identity."""
    return (is_as_good | (later != later) | (earlier_step < 0)) & (later_step >= 0)


@triton.jit
def _cummax(
    earlier: tl.tensor,
    earlier_step: tl.tensor,
    earlier_flags: tl.tensor,
    later: tl.tensor,
    later_step: tl.tensor,
    later_flags: tl.tensor,
) -> tl.tuple:
    wins = _later_wins(later >= earlier, later, earlier_step, later_step)
    first, second = tl.where(wins, later, earlier), tl.where(wins, later_step, earlier_step)
    return _pair_unless_head(first, second, earlier_flags, later, later_step, later_flags)


@triton.jit
def _cummin(
    earlier: tl.tensor,
    earlier_step: tl.tensor,
    earlier_flags: tl.tensor,
    later: tl.tensor,
    later_step: tl.tensor,
    later_flags: tl.tensor,
) -> tl.tuple:
    wins = _later_wins(later <= earlier, later, earlier_step, later_step)
    first, second = tl.where(wins, later, earlier), tl.where(wins, later_step, earlier_step)
    return _pair_unless_head(first, second, earlier_flags, later, later_step, later_flags)


@triton.jit
def _infinities(x: tl.tensor) -> tl.tensor:
    return tl.where(x < float("inf"), 0, PLUS_INFINITY) | tl.where(x > float("-inf"), 0, MINUS_INFINITY)


@triton.jit
def _is_negative(x: tl.tensor) -> tl.tensor:
    return x.to(tl.core.get_int_dtype(x.dtype.primitive_bitwidth, True), bitcast=True) < 0


@triton.jit
def _finite_affine(
    earlier: tl.tensor,
    earlier_slope: tl.tensor,
    earlier_flags: tl.tensor,
    later: tl.tensor,
    later_slope: tl.tensor,
    later_flags: tl.tensor,
) -> tl.tuple:
    """The map h -> slope * h + value, where the earlier one has no infinite slope."""
    # A state of zero outlasts a slope that overflowed, and an infinite one a slope that underflowed.
    factor = later_slope * earlier
    outlasts = (factor != factor) & (later_slope == later_slope)
    first = tl.where(outlasts, tl.where(_is_negative(later_slope), -earlier, earlier), factor) + later
    return _pair_unless_head(first, earlier_slope * later_slope, earlier_flags, later, later_slope, later_flags)


@triton.jit
def _affine(
    earlier: tl.tensor,
    earlier_slope: tl.tensor,
    earlier_flags: tl.tensor,
    later: tl.tensor,
    later_slope: tl.tensor,
    later_flags: tl.tensor,
) -> tl.tuple:
    """After an infinite slope the map is h -> inf * (slope * h + value) + tail, with the tail in the flags.

    Later slopes then only change the signs, and later items only matter if they are infinite or NaN.
    """
    is_infinite, flips = (earlier_flags & INFINITE_SLOPE != 0) & (later_flags & HEAD == 0), _is_negative(later_slope)
    swapped = ((earlier_flags >> 1) ^ earlier_flags) & PLUS_INFINITY
    flags = tl.where(is_infinite, earlier_flags ^ tl.where(flips, 3 * swapped, 0) | _infinities(later), earlier_flags)
    later_slope = tl.where(is_infinite & (later_slope == later_slope), tl.where(flips, -1, 1), later_slope)
    return _finite_affine(earlier, earlier_slope, flags, tl.where(is_infinite, 0, later), later_slope, later_flags)


@triton.jit
def _has_infinite_slope(run: tl.tuple) -> tl.tensor:
    """Few boxes have one, so the others skip its arithmetic."""
    return tl.max(run[2] & INFINITE_SLOPE) != 0


@triton.jit
def lift(items: tl.tensor, heads: tl.tensor, OPERATOR: tl.constexpr, second: tl.tensor = None) -> tl.tuple:
    """The run of each item alone. `second` is its step for cummax and cummin, and its slope for affine."""
    flags = tl.where(heads, HEAD, 0) | tl.zeros(items.shape, tl.int32)
    if OPERATOR == "prod":
        run: tl.tuple = items, flags | tl.where(items - items != 0, NONFINITE, 0)
    elif OPERATOR == "logsumexp":
        run = items, tl.zeros_like(items), flags
    elif OPERATOR == "monotone_logsumexp":
        run = items, tl.zeros(items.shape, tl.float64), flags
    elif OPERATOR == "cummax" or OPERATOR == "cummin":
        run = items, second, flags
    elif OPERATOR == "affine":
        is_infinite = tl.abs(second) == float("inf")
        flags |= tl.where(second == 0, HEAD, 0) | tl.where(is_infinite, INFINITE_SLOPE | _infinities(items), 0)
        run = tl.where(is_infinite, 0, items), tl.where(is_infinite, tl.where(second < 0, -1, 1), second), flags
    else:
        run = items, flags
    return run


@triton.jit
def result(run: tl.tuple, OPERATOR: tl.constexpr) -> tl.tensor:
    values = run[0]
    if OPERATOR == "logsumexp":
        values += log1p(run[1])
    elif OPERATOR == "monotone_logsumexp":
        own, others = _weight(values), run[1].to(tl.float32)
        z = 1 / (1 + 2 * own / others)
        series = tl.full(z.shape, 2 / 13, tl.float32)
        for power in tl.static_range(11, 0, -2):
            series = series * (z * z) + 2 / power
        small, large, seam = values + z * series, _base(values) + tl.log2(own + others) * LN2, values + LN2
        values = tl.where(others < own, tl.where(small > seam, seam, small), tl.where(large < seam, seam, large))
    elif OPERATOR == "affine":
        tail = tl.where(run[2] & PLUS_INFINITY != 0, float("inf"), 0.0)
        tail -= tl.where(run[2] & MINUS_INFINITY != 0, float("inf"), 0.0)
        values = tl.where(run[2] & INFINITE_SLOPE != 0, values * float("inf") + tail, values)
    return values


@triton.jit
def identity(like: tl.tuple, OPERATOR: tl.constexpr, FLAGS: tl.constexpr = 0) -> tl.tuple:
    """The run of no items, for the operators of scans."""
    IS_LOGSUMEXP: tl.constexpr = OPERATOR == "logsumexp" or OPERATOR == "monotone_logsumexp"
    FIRST: tl.constexpr = 1 if OPERATOR == "prod" else float("-inf") if IS_LOGSUMEXP else 0
    SECOND: tl.constexpr = 1 if OPERATOR == "affine" else 0 if IS_LOGSUMEXP else -1
    first, flags = tl.full(like[0].shape, FIRST, like[0].dtype), tl.full(like[0].shape, FLAGS, tl.int32)
    return (first, tl.full(like[0].shape, SECOND, like[1].dtype), flags) if len(like) == 3 else (first, flags)


@triton.jit
def combine(earlier: tl.tuple, later: tl.tuple, OPERATOR: tl.constexpr) -> tl.tuple:
    if OPERATOR == "sum":
        run = _sum(*earlier, *later)
    elif OPERATOR == "prod":
        run = _prod(*earlier, *later)
    elif OPERATOR == "lengths":
        run = _lengths(*earlier, *later)
    elif OPERATOR == "logsumexp":
        run = _logsumexp(*earlier, *later)
    elif OPERATOR == "monotone_logsumexp":
        run = _monotone_logsumexp(*earlier, *later)
    elif OPERATOR == "cummax":
        run = _cummax(*earlier, *later)
    elif OPERATOR == "cummin":
        run = _cummin(*earlier, *later)
    elif OPERATOR == "affine":
        if _has_infinite_slope(earlier):  # noqa: SIM108  (Triton's conditional expressions take no tuples)
            run = _affine(*earlier, *later)
        else:
            run = _finite_affine(*earlier, *later)
    return run


@triton.jit
def scan(run: tl.tuple, AXIS: tl.constexpr, OPERATOR: tl.constexpr, HAS_HEADS: tl.constexpr) -> tl.tuple:
    """Inclusive. Triton cannot compile a combining function that arrives as an argument, hence the ladder."""
    if OPERATOR == "sum" and not HAS_HEADS:
        run = tl.cumsum(run[0], AXIS), tl.zeros_like(run[1])
    elif OPERATOR == "sum":
        run = tl.associative_scan(run, AXIS, _sum)
    elif OPERATOR == "prod":
        run = tl.associative_scan(run, AXIS, _prod)
    elif OPERATOR == "lengths":
        run = tl.associative_scan(run, AXIS, _lengths)
    elif OPERATOR == "logsumexp":
        run = tl.associative_scan(run, AXIS, _logsumexp)
    elif OPERATOR == "monotone_logsumexp":
        run = tl.associative_scan(run, AXIS, _monotone_logsumexp)
    elif OPERATOR == "cummax":
        run = tl.associative_scan(run, AXIS, _cummax)
    elif OPERATOR == "cummin":
        run = tl.associative_scan(run, AXIS, _cummin)
    elif OPERATOR == "affine":
        if _has_infinite_slope(run):
            run = tl.associative_scan(run, AXIS, _affine)
        else:
            run = tl.associative_scan(run, AXIS, _finite_affine)
    return run


@triton.jit
def reduce(run: tl.tuple, AXIS: tl.constexpr, OPERATOR: tl.constexpr) -> tl.tuple:
    """The last of `scan` at less cost, for a run with no heads, and operators whose order does not matter."""
    if OPERATOR == "sum":
        total = tl.sum(run[0], AXIS, keep_dims=True)
        run = total, tl.zeros(total.shape, tl.int32)
    elif OPERATOR == "prod":
        run = tl.reduce(run, AXIS, _prod, keep_dims=True)
    elif OPERATOR == "logsumexp":
        peak = tl.max(run[0], AXIS, keep_dims=True)
        is_peak = run[0] == peak
        others = tl.sum(tl.where(is_peak, run[1], (run[1] + 1) * tl.exp(run[0] - peak)), AXIS, keep_dims=True)
        ties = tl.sum(is_peak.to(tl.int32), AXIS, keep_dims=True)
        run = peak, others + (ties - 1), tl.zeros(peak.shape, tl.int32)
    elif OPERATOR == "softmax":  # a logsumexp whose sum need not keep small items
        peak = tl.max(run[0], AXIS, keep_dims=True)
        total = tl.sum((run[1] + 1) * tl.exp(tl.where(run[0] == peak, 0, run[0] - peak)), AXIS, keep_dims=True)
        run = peak, total - 1, tl.zeros(peak.shape, tl.int32)
    elif OPERATOR == "monotone_logsumexp":
        run = tl.reduce(run, AXIS, _monotone_logsumexp, keep_dims=True)
    return run


@triton.jit
def select(condition: tl.tensor, chosen: tl.tuple, otherwise: tl.tuple) -> tl.tuple:
    run: tl.tuple = ()
    for part in tl.static_range(len(chosen)):
        run += (tl.where(condition, chosen[part], otherwise[part]),)
    return run


@triton.jit
def pick_run(run: tl.tuple, chosen: tl.tensor, AXIS: tl.constexpr) -> tl.tuple:
    picked: tl.tuple = ()
    for part in tl.static_range(len(run)):
        picked += (pick(run[part], chosen, AXIS),)
    return picked
