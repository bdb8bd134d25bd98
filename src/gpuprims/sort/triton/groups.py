"""group_by as a stable counting sort: count each tile's ids, sum the counts, and sort each tile into place.

Ids in no group count as one more group. Only integers are added atomically, so every run gives the same result.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.case import Launch, ceil_div
from gpuprims.runtime.triton.launch import launcher
from gpuprims.sort.case import GroupBy
from gpuprims.sort.policy import Groups
from gpuprims.sort.triton.network import sort_distinct


@triton.jit
def _load_groups(Ids: tl.tensor, count: tl.tensor, groups: tl.tensor, TILE_BITS: tl.constexpr) -> tuple[tl.tensor, ...]:
    """Padding joins the last group, behind its items."""
    position = (tl.program_id(0).to(tl.int64) << TILE_BITS) + tl.arange(0, 1 << TILE_BITS)
    ids = tl.load(Ids + position, position < count, -1)
    return tl.where((ids >= 0) & (ids < groups), ids, groups).to(tl.int32), position < count


@triton.jit(do_not_specialize=["count", "groups"])
def count_groups(
    Ids: tl.tensor, Counts: tl.tensor, count: tl.tensor, groups: tl.tensor, TILE_BITS: tl.constexpr
) -> None:
    group, inside = _load_groups(Ids, count, groups, TILE_BITS)
    tl.atomic_add(Counts + group.to(tl.int64) * tl.num_programs(0) + tl.program_id(0), 1, inside, sem="relaxed")


@triton.jit(do_not_specialize=["count", "groups"])
def place_groups(
    Ids: tl.tensor,
    Ends: tl.tensor,
    EndsInTile: tl.tensor,
    Order: tl.tensor,
    count: tl.tensor,
    groups: tl.tensor,
    TILE_BITS: tl.constexpr,
) -> None:
    group, inside = _load_groups(Ids, count, groups, TILE_BITS)
    rank = tl.arange(0, 1 << TILE_BITS)
    words = sort_distinct(group << TILE_BITS | rank, 0, TILE_BITS)
    cell = (words >> TILE_BITS).to(tl.int64) * tl.num_programs(0) + tl.program_id(0)
    target = tl.load(Ends + cell) - tl.load(EndsInTile + cell) + rank
    tl.store(Order + target, (tl.program_id(0).to(tl.int64) << TILE_BITS) + (words & 2**TILE_BITS - 1), inside)


def declines(case: GroupBy, policy: Groups, gpu: Gpu) -> str | None:
    return f"it takes up to {policy.most_groups} groups" if case.groups > policy.most_groups else None


def prepare(case: GroupBy, policy: Groups, gpu: Gpu) -> Launch:
    tiles = ceil_div(max(case.count, 1), policy.tile)
    sizes = (case.count, case.groups, policy.tile.bit_length() - 1)
    count, place = (launcher(kernel, tiles, policy.warps, *sizes) for kernel in (count_groups, place_groups))

    def launch(ids: Tensor, order: Tensor, offsets: Tensor) -> None:
        counts = ids.new_zeros(case.groups + 1, tiles, dtype=torch.int32)
        count(ids, counts)
        ends = counts.view(-1).cumsum(0)
        torch.sub(ends[::tiles], counts[:, 0], out=offsets)
        ends_in_tile = counts.cumsum(0, dtype=torch.int32)
        place(ids, ends, ends_in_tile, order)

    return launch
