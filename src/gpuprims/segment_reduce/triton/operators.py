"""The Triton forms of the operators in operators.py.

The `extra` that `lift` takes is each row's distance from the end of the data, in the dtype of the state's last part.
"""

from dataclasses import dataclass

import triton
import triton.language as tl

from gpuprims.runtime.triton import operators as shared
from gpuprims.runtime.triton.forms import JitFunction, TritonForm, instantiate
from gpuprims.segment_reduce.triton import products


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class PairForm(TritonForm):
    """Every operator whose state has two parts has such a form."""

    rest_of_identity: tuple[float, ...] = (0,)
    aux: JitFunction = None  # (state, the result as it is stored) -> values
    initial_is_item: bool = True  # if not, it has no position and counts as no tie


SCALED_PROD = PairForm(lift=products.lift, combine=products.combine, result=products.result, aux=products.aux)


@triton.jit
def _sum_of_exp_less_result(state: tl.tuple, result: tl.tensor) -> tl.tensor:
    peak, rounded = state[0], result.to(state[0].dtype)
    return (1 + state[1]) * tl.exp(tl.where(peak == rounded, 0, peak - rounded))


LOGSUMEXP = PairForm(
    lift=shared.LOGSUMEXP.lift,
    combine=shared.LOGSUMEXP.combine,
    result=shared.LOGSUMEXP.result,
    reduce=shared.LOGSUMEXP.reduce,
    aux=_sum_of_exp_less_result,
)


@triton.jit
def _reduce_statistics(state: tl.tuple, AXIS: tl.constexpr) -> tl.tuple:
    """Cheaper than a logsumexp's, since a softmax's sum need not keep small items."""
    peak = tl.max(state[0], AXIS, keep_dims=True)
    total = tl.sum((state[1] + 1) * tl.exp(tl.where(state[0] == peak, 0, state[0] - peak)), AXIS, keep_dims=True)
    return peak, total - 1


@triton.jit
def _sum_of_exp_less_peak(state: tl.tuple, result: tl.tensor) -> tl.tensor:
    """An infinite peak makes the whole segment NaN, as in torch.softmax."""
    return state[1] + (1 + (state[0] - state[0]))


SOFTMAX_STATISTICS = PairForm(
    lift=LOGSUMEXP.lift, combine=LOGSUMEXP.combine, reduce=_reduce_statistics, aux=_sum_of_exp_less_peak
)


# Whether `item` is strictly better than `other`. NaN beats everything but NaN.
@triton.jit
def _is_above(item: tl.tensor, other: tl.tensor) -> tl.tensor:
    return ~(item <= other) & (other == other)


@triton.jit
def _is_below(item: tl.tensor, other: tl.tensor) -> tl.tensor:
    return ~(item >= other) & (other == other)


@triton.jit
def _or_nan(extreme: tl.tensor, values: tl.tensor, AXIS: tl.constexpr) -> tl.tensor:
    """tl.max and tl.min skip NaN."""
    nans = tl.sum(tl.where(values != values, values, 0), AXIS, keep_dims=True)
    return tl.where(nans != nans, nans, extreme)


@triton.jit
def _reduce_max(state: tl.tuple, AXIS: tl.constexpr) -> tl.tuple:
    return (_or_nan(tl.max(state[0], AXIS, keep_dims=True), state[0], AXIS),)


@triton.jit
def _reduce_min(state: tl.tuple, AXIS: tl.constexpr) -> tl.tuple:
    return (_or_nan(tl.min(state[0], AXIS, keep_dims=True), state[0], AXIS),)


@triton.jit
def _lift_one_tie(items: tl.tensor, extra: tl.tensor) -> tl.tuple:
    return items, tl.full(items.shape, 1, extra.dtype)


@triton.jit
def _lift_distance(items: tl.tensor, extra: tl.tensor) -> tl.tuple:
    return items, tl.broadcast_to(extra, items.shape)


@triton.jit
def _ties(state: tl.tuple, result: tl.tensor) -> tl.tensor:
    return state[1]


@triton.jit
def _of_winners(state: tl.tuple, extreme: tl.tensor) -> tl.tensor:
    """The second parts of the states that tie for `extreme`, and 0 for the others."""
    return tl.where((state[0] != extreme) & (state[0] == state[0]), 0, state[1])


# In the templates below, this is _is_above or _is_below for a combine, and _reduce_max or _reduce_min for a reduce.
_wrapped: JitFunction = None


def _combine_values(one: tl.tuple, other: tl.tuple) -> tl.tuple:
    return (tl.where(_wrapped(other[0], one[0]), other[0], one[0]),)


def _combine_ties(one: tl.tuple, other: tl.tuple) -> tl.tuple:
    loses, wins = _wrapped(other[0], one[0]), _wrapped(one[0], other[0])
    return tl.where(loses, other[0], one[0]), tl.where(loses, 0, one[1]) + tl.where(wins, 0, other[1])


def _combine_distances(one: tl.tuple, other: tl.tuple) -> tl.tuple:
    loses, wins = _wrapped(other[0], one[0]), _wrapped(one[0], other[0])
    return tl.where(loses, other[0], one[0]), tl.maximum(tl.where(loses, 0, one[1]), tl.where(wins, 0, other[1]))


def _reduce_ties(state: tl.tuple, AXIS: tl.constexpr) -> tl.tuple:
    extreme = _wrapped(state, AXIS)[0]
    return extreme, tl.sum(_of_winners(state, extreme), AXIS, keep_dims=True)


def _reduce_distances(state: tl.tuple, AXIS: tl.constexpr) -> tl.tuple:
    extreme = _wrapped(state, AXIS)[0]
    return extreme, tl.max(_of_winners(state, extreme), AXIS, keep_dims=True)


def _extremes(beats: JitFunction, reduce: JitFunction) -> tuple[TritonForm, PairForm, PairForm]:
    """The extreme alone, with the number of its ties, and with the distance of its first tie from the data's end."""
    with_ties = PairForm(
        lift=_lift_one_tie,
        combine=instantiate(_combine_ties, beats),
        reduce=instantiate(_reduce_ties, reduce),
        aux=_ties,
        initial_is_item=False,
    )
    with_distance = PairForm(
        lift=_lift_distance,
        combine=instantiate(_combine_distances, beats),
        reduce=instantiate(_reduce_distances, reduce),
        initial_is_item=False,
    )
    return TritonForm(combine=instantiate(_combine_values, beats), reduce=reduce), with_ties, with_distance


MAX, MAX_WITH_TIES, ARGMAX = _extremes(_is_above, _reduce_max)
MIN, MIN_WITH_TIES, ARGMIN = _extremes(_is_below, _reduce_min)
