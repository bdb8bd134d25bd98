"""Evaluates a formula of pointwise_case.py, reading and writing each item once."""

import triton
import triton.language as tl

from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.case import Launch, ceil_div
from gpuprims.runtime.cuda import WARP_SIZE
from gpuprims.runtime.triton.launch import launcher
from gpuprims.scan.pointwise_case import Pointwise
from gpuprims.scan.policy import Flat


@triton.jit(do_not_specialize=["count", "shift"])
def evaluate_all(
    First: tl.tensor,
    Second: tl.tensor,
    Third: tl.tensor,
    Out: tl.tensor,
    count: tl.int64,
    shift: tl.int64,
    FORMULA: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    at = tl.program_id(0).to(tl.int64) * TILE + tl.arange(0, TILE)
    inside = at < count
    first = tl.load(First + at + shift, (at + shift >= 0) & (at + shift < count), 0)
    second = tl.load(Second + at, inside, 0)
    if FORMULA == "plain":
        value = first * second
    elif FORMULA == "product":
        value = tl.where(first == 0, 0, first * second)
    else:
        difference = first - tl.where(second == float("-inf"), 0, second)
        value = tl.exp(difference.to(tl.float64)) if Third is None else tl.exp(difference) * tl.load(Third + at, inside)
    tl.store(Out + at, value, inside)


def declines(case: Pointwise, policy: Flat, gpu: Gpu) -> str | None:
    return None


def prepare(case: Pointwise, policy: Flat, gpu: Gpu) -> Launch:
    count, tile = case.outputs[0].numel, policy.threads * policy.thread_bytes // case.dtype.itemsize
    return launcher(
        evaluate_all, ceil_div(count, tile), policy.threads // WARP_SIZE, count, case.shift, case.formula, tile
    )
