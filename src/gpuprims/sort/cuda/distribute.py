"""The sizes and constants of distribute.cuh."""

import functools
import math
from collections.abc import Callable
from typing import Any

from gpuprims.runtime.architecture import KIB, Gpu
from gpuprims.runtime.case import ceil_div
from gpuprims.runtime.cuda import entry_point, pack
from gpuprims.sort.case import Sort
from gpuprims.sort.cuda import items
from gpuprims.sort.policy import Distribution

TABLE_BYTES = 14 * KIB  # for each stretch of a batch
TABLES_SHARE = 0.03  # of the keys' bytes
MOST_BATCH = 8192


def distributing_entry_point(module_file: str, case: Sort, policy: Distribution, gpu: Gpu) -> Callable[..., Any]:
    """The unit's `run`, given its Order and Sizes."""
    count, threads = case.rows * case.length, items.threads_that_fit(case, policy.threads, gpu)
    run = entry_point(
        module_file,
        gpu,
        **items.item_types(case),
        Index=items.index_type(count),
        kThreads=threads,
        kBlocks=policy.blocks,
        kMostSamples=policy.most_samples,
        kSharedLimit=gpu.shared_bytes,
        kCountPrefetch=policy.count_prefetch,
        kMovePrefetch=policy.move_prefetch,
    )
    blocks = min(gpu.multiprocessors * policy.blocks, ceil_div(count, policy.least_leaf))
    block_items = threads * items.THREAD_ITEMS
    leaf_items = int(block_items * policy.leaf_share)
    # A batch holds all that a first split makes of a row, and more if that costs little memory.
    affordable = int(TABLES_SHARE * count * case.dtype.itemsize / TABLE_BYTES)
    wanted = max(affordable, case.rows * (case.offset_count + 1), math.isqrt(2 * count // leaf_items) + 8)
    batch = min(wanted, count // block_items + 1, MOST_BATCH)
    eager_items = min(ceil_div(count, blocks), leaf_items)
    least_grains = policy.least_piece // items.WARP_ITEMS
    sizes = (case.rows, case.length, blocks, batch, leaf_items, eager_items, least_grains)
    return functools.partial(run, items.pack_order(case), pack(*sizes, items.has_wide_positions(case)))
