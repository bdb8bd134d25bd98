"""Launches block_rows.cu."""

import functools

from gpuprims.runtime.architecture import KIB, Gpu
from gpuprims.runtime.case import Launch, ceil_div
from gpuprims.runtime.cuda import entry_point
from gpuprims.sort.case import Sort
from gpuprims.sort.cuda import items
from gpuprims.sort.policy import Block

PREFETCH_BYTES = 4096 * KIB
MOST_STRIDED_ITEMS = 2**19  # each takes a sector of its own, so for more, transposing copies are faster


def declines(case: Sort, policy: Block, gpu: Gpu) -> str | None:
    if case.offset_count:
        return "it takes no offsets"
    longest = items.threads_that_fit(case, policy.threads, gpu) * items.THREAD_ITEMS
    return f"it sorts rows of up to {longest} items" if case.length > longest else None


def prepare(case: Sort, policy: Block, gpu: Gpu) -> Launch:
    if items.is_strided(case) and case.keys.numel > MOST_STRIDED_ITEMS:
        return case.through_contiguous_rows(lambda rows: prepare(rows, policy, gpu))
    run = entry_point(
        __file__,
        gpu,
        **items.item_types(case),
        kIsStrided=items.is_strided(case),
        kMostThreads=items.threads_that_fit(case, policy.threads, gpu),
    )
    rows_ahead = ceil_div(PREFETCH_BYTES, case.length * case.dtype.itemsize)
    return functools.partial(
        run, items.pack_order(case), items.pack_rows(case), rows_ahead, items.has_wide_positions(case)
    )
