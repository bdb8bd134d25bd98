"""The Triton forms of the operators in runtime/operators.py."""

import triton
import triton.language as tl

from gpuprims.runtime.triton.forms import TritonForm


@triton.jit
def _add(earlier: tl.tuple, later: tl.tuple) -> tl.tuple:
    return (earlier[0] + later[0],)


@triton.jit
def _sum(state: tl.tuple, AXIS: tl.constexpr) -> tl.tuple:
    return (tl.sum(state[0], AXIS, keep_dims=True),)


@triton.jit
def _cumsum(state: tl.tuple, AXIS: tl.constexpr) -> tl.tuple:
    return (tl.cumsum(state[0], AXIS),)


SUM = TritonForm(combine=_add, reduce=_sum, scan=_cumsum)


@triton.jit
def _multiply(earlier: tl.tuple, later: tl.tuple) -> tl.tuple:
    return (earlier[0] * later[0],)


PROD = TritonForm(combine=_multiply)


@triton.jit
def log1p(x: tl.tensor) -> tl.tensor:
    """libdevice's does not run in the interpreter. The second term restores what the sum rounded away."""
    rounded = 1 + x
    return tl.log(rounded) + (x - (rounded - 1)) / rounded


@triton.jit
def _lift_logsumexp(items: tl.tensor, extra: tl.tensor) -> tl.tuple:
    return items, tl.zeros_like(items)


@triton.jit
def _combine_logsumexp(earlier: tl.tuple, later: tl.tuple) -> tl.tuple:
    ratio = tl.exp(tl.where(earlier[0] == later[0], 0, -tl.abs(earlier[0] - later[0])))  # inf - inf is NaN
    stays = earlier[0] >= later[0]
    others = tl.where(stays, earlier[1] + (later[1] + 1) * ratio, (earlier[1] + 1) * ratio + later[1])
    return tl.where(stays, earlier[0], later[0]), others


@triton.jit
def _result_of_logsumexp(state: tl.tuple) -> tl.tensor:
    return state[0] + log1p(state[1])


@triton.jit
def _reduce_logsumexp(state: tl.tuple, AXIS: tl.constexpr) -> tl.tuple:
    peak = tl.max(state[0], AXIS, keep_dims=True)
    is_peak = state[0] == peak
    others = tl.sum(tl.where(is_peak, state[1], (state[1] + 1) * tl.exp(state[0] - peak)), AXIS, keep_dims=True)
    ties = tl.sum(is_peak.to(tl.int32), AXIS, keep_dims=True)
    return peak, others + (ties - 1)


# The state is the largest item and the sum of exp(item - largest) over the others, as in operators.cuh's LogSumExp.
LOGSUMEXP = TritonForm(
    lift=_lift_logsumexp,
    combine=_combine_logsumexp,
    result=_result_of_logsumexp,
    rest_of_identity=(0,),
    reduce=_reduce_logsumexp,
)
