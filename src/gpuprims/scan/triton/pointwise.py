"""An elementwise kernel for the formulas of scan/pointwise.py. It reads and writes each item once."""

import triton
import triton.language as tl

from gpuprims.runtime.architecture import WARP_SIZE, Gpu
from gpuprims.runtime.problem import Launch, ceil_div
from gpuprims.runtime.triton.launch import launcher
from gpuprims.scan.pointwise import Pointwise
from gpuprims.scan.policy import Flat


@triton.jit
def multiply(first: tl.tensor, second: tl.tensor) -> tl.tensor:
    return first * second


@triton.jit
def product(before: tl.tensor, after: tl.tensor) -> tl.tensor:
    return tl.where(before == 0, 0, before * after)


@triton.jit
def _finite(totals: tl.tensor) -> tl.tensor:
    return tl.where(totals == float("-inf"), 0, totals)


@triton.jit
def decay(previous: tl.tensor, totals: tl.tensor) -> tl.tensor:
    return tl.exp((previous - _finite(totals)).to(tl.float64))


@triton.jit
def softmax_weighted(items: tl.tensor, totals: tl.tensor, decayed: tl.tensor) -> tl.tensor:
    return tl.exp(items - _finite(totals)) * decayed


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
    value = FORMULA(first, second) if Third is None else FORMULA(first, second, tl.load(Third + at, inside))
    tl.store(Out + at, value, inside)


def declines(problem: Pointwise, policy: Flat, gpu: Gpu) -> str | None:
    return None


def prepare(problem: Pointwise, policy: Flat, gpu: Gpu) -> Launch:
    count, tile = problem.outputs[0].numel, policy.threads * policy.thread_bytes // problem.dtype.itemsize
    programs, warps = ceil_div(count, tile), policy.threads // WARP_SIZE
    return launcher(evaluate_all, programs, warps, count, problem.shift, problem.formula.triton(), tile)
