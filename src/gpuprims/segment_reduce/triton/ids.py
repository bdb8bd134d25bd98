"""Screens ids in one elementwise pass."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from gpuprims.runtime import torch_internals
from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.problem import Launch, ceil_div
from gpuprims.runtime.triton.launch import launcher
from gpuprims.segment_reduce.ids import MESSAGES, Screening
from gpuprims.segment_reduce.policy import Tiles


@triton.jit(do_not_specialize=["count", "limit", "ignored"])
def screen_ids(
    Ids: tl.tensor,
    Out: tl.tensor,
    Valid: tl.tensor,
    count: tl.int64,
    limit: tl.int64,
    ignored: tl.int64,
    IGNORES: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    at = tl.program_id(0).to(tl.int64) * TILE + tl.arange(0, TILE)
    ids = tl.load(Ids + at, at < count, 0).to(tl.int64)
    is_inside, is_ignored = (ids >= 0) & (ids < limit), (ids == ignored) & IGNORES
    if Out is not None:
        tl.store(Out + at, tl.where(is_inside & ~is_ignored, ids, -1), at < count)
    if Valid is not None:
        tl.store(Valid + 0 * at, 0, (at < count) & ~is_inside & ~is_ignored)


def declines(problem: Screening, policy: Tiles, gpu: Gpu) -> str | None:
    return None


def prepare(problem: Screening, policy: Tiles, gpu: Gpu) -> Launch:
    count, ignored, unsafe, message = (
        problem.outputs[0].numel,
        problem.ignore_index,
        problem.unsafe,
        MESSAGES[problem.name],
    )
    numbers = (count, problem.limit, ignored or 0, ignored is not None, policy.items)
    kernel = launcher(screen_ids, ceil_div(count, policy.items), policy.warps, *numbers)

    def launch(ids: Tensor, out: Tensor) -> None:
        valid = None if unsafe else ids.new_ones((), dtype=torch.int8)
        kernel(ids, out, valid)
        if valid is not None:
            torch_internals.assert_async(valid, message)

    return launch
