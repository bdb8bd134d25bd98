"""A vectorised binary search for the rank of evenly spaced rows: how many offsets lie at or before each.

Other kernels then search only a few of the offsets, or none.
"""

from collections.abc import Callable

import torch
import triton
import triton.language as tl
from torch import Tensor

from gpuprims.runtime.problem import Problem, TensorSpec, ceil_div
from gpuprims.runtime.triton import count_offsets_up_to
from gpuprims.runtime.triton.launch import launcher

WARPS, TILE = 2, 64


@triton.jit(do_not_specialize=["offset_count", "count", "spacing"])
def rank_rows(
    Offsets: tl.tensor,
    Ranks: tl.tensor,
    Valid: tl.tensor,  # if not None, it is set, which spares a later check of the offsets a launch
    offset_count: tl.int64,
    count: tl.int64,
    spacing: tl.int64,
    TILE: tl.constexpr,
) -> None:
    at = tl.program_id(0).to(tl.int64) * TILE + tl.arange(0, TILE)
    tl.store(Ranks + at, count_offsets_up_to(Offsets, at * spacing, 0, offset_count), at < count)
    if Valid is not None:
        tl.store(Valid, 1, tl.program_id(0) == 0)


def prepare_ranks(problem: Problem, offset_count: int, count: int, spacing: int) -> Callable[..., Tensor]:
    launch = launcher(rank_rows, ceil_div(count, TILE), WARPS, offset_count, count, spacing, TILE)
    allocate = problem.allocator(TensorSpec.contiguous((count,), torch.int64))

    def find_ranks(offsets: Tensor, valid: Tensor | None = None) -> Tensor:
        launch(offsets, ranks := allocate(), valid)
        return ranks

    return find_ranks
