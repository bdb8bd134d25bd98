"""Launches short_rows.cu."""

from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.cuda import entry_point
from gpuprims.runtime.problem import Launch
from gpuprims.sort.cuda import items
from gpuprims.sort.policy import Block
from gpuprims.sort.problem import Sort


def declines(problem: Sort, policy: Block, gpu: Gpu) -> str | None:
    if problem.offset_count:
        return "it takes no offsets"
    return f"it sorts rows of up to {items.ITEMS_PER_WARP} items" if problem.length > items.ITEMS_PER_WARP else None


def prepare(problem: Sort, policy: Block, gpu: Gpu) -> Launch:
    return entry_point(
        __file__,
        gpu,
        items.key_order(problem),
        items.row_layout(problem),
        items.has_wide_positions(problem),
        **items.item_parameters(problem),
        Index=items.index_type(max(problem.keys.span, problem.keys.numel)),
        kIsStrided=items.is_strided(problem),
        kThreads=policy.threads,
        kBlocksPerSm=policy.blocks_per_sm,
    )
