"""group_by as a stable counting sort: count each tile's ids, scan the counts, and sort and scatter each tile.

The ids are read twice, and those in no group count as one more group. No program waits for another. Only integers are
added atomically, so every run gives the same result.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.problem import Launch, ceil_div
from gpuprims.runtime.symbolic import later
from gpuprims.runtime.triton.launch import launcher
from gpuprims.sort.policy import Groups
from gpuprims.sort.problem import GroupBy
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
def scatter_groups(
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


def declines(problem: GroupBy, policy: Groups, gpu: Gpu) -> str | None:
    return f"it takes up to {policy.max_groups} groups" if problem.groups > policy.max_groups else None


def prepare(problem: GroupBy, policy: Groups, gpu: Gpu) -> Launch:
    tiles = ceil_div(max(problem.count, 1), policy.tile)
    sizes = (problem.count, problem.groups, policy.tile.bit_length() - 1)
    count, scatter = (launcher(kernel, tiles, policy.warps, *sizes) for kernel in (count_groups, scatter_groups))
    counts_shape = later((problem.groups + 1, tiles))

    def launch(ids: Tensor, order: Tensor, offsets: Tensor) -> None:
        counts = ids.new_zeros(counts_shape(), dtype=torch.int32)
        count(ids, counts)
        ends = counts.view(-1).cumsum(0)
        torch.sub(ends[:: counts.shape[1]], counts[:, 0], out=offsets)
        ends_in_tile = counts.cumsum(0, dtype=torch.int32)
        scatter(ids, ends, ends_in_tile, order)

    return launch
