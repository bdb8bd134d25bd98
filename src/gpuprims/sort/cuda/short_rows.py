"""Launches short_rows.cu."""

import functools

from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.case import Launch
from gpuprims.runtime.cuda import entry_point
from gpuprims.sort.case import Sort
from gpuprims.sort.cuda.items import (
    WARP_ITEMS,
    has_wide_positions,
    index_type,
    is_strided,
    item_types,
    pack_order,
    pack_rows,
)
from gpuprims.sort.policy import Block


def declines(case: Sort, policy: Block, gpu: Gpu) -> str | None:
    if case.offset_count:
        return "it takes no offsets"
    return f"it sorts rows of up to {WARP_ITEMS} items" if case.length > WARP_ITEMS else None


def prepare(case: Sort, policy: Block, gpu: Gpu) -> Launch:
    run = entry_point(
        __file__,
        gpu,
        **item_types(case),
        Index=index_type(max(case.keys.span, case.keys.numel)),
        kIsStrided=is_strided(case),
        kThreads=policy.threads,
        kBlocks=policy.blocks,
    )
    return functools.partial(run, pack_order(case), pack_rows(case), has_wide_positions(case))
