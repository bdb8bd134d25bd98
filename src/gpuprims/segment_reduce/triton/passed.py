"""Counts the offsets at or before evenly spaced rows, so that other kernels search only a few of them, or none."""

from collections.abc import Callable

import torch
import triton
import triton.language as tl
from torch import Tensor

from gpuprims.runtime.case import ceil_div
from gpuprims.runtime.triton import count_offsets_up_to
from gpuprims.runtime.triton.launch import launcher

WARPS, TILE = 2, 64


@triton.jit(do_not_specialize=["offset_count", "count", "spacing"])
def count_passed(
    Offsets: tl.tensor,
    Passed: tl.tensor,
    offset_count: tl.int64,
    count: tl.int64,
    spacing: tl.int64,
    TILE: tl.constexpr,
) -> None:
    at = tl.program_id(0).to(tl.int64) * TILE + tl.arange(0, TILE)
    tl.store(Passed + at, count_offsets_up_to(Offsets, at * spacing, 0, offset_count), at < count)


def prepare_passed(offset_count: int, count: int, spacing: int) -> Callable[[Tensor], Tensor]:
    launch = launcher(count_passed, ceil_div(count, TILE), WARPS, offset_count, count, spacing, TILE)

    def find_passed(offsets: Tensor) -> Tensor:
        passed = offsets.new_empty(count, dtype=torch.int64)
        launch(offsets, passed)
        return passed

    return find_passed
