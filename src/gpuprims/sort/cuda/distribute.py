"""The sizes and constants of distribute.cuh."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from gpuprims.runtime.architecture import KIB, Gpu
from gpuprims.runtime.case import ceil_div
from gpuprims.runtime.cuda import SECTOR_BYTES, entry_point, pack
from gpuprims.sort.case import Sort
from gpuprims.sort.cuda import items
from gpuprims.sort.policy import Distribution

TABLE_BYTES = 14 * KIB  # for each stretch of a batch
TABLES_SHARE = 0.03  # of the keys' bytes
MOST_BATCH = 8192
DIGITS = 256
LEAST_LEAF = 1024  # items
MOST_LEAVES = 40_000  # that two splits make with digits to spare
SPLIT_BYTES = 20 * KIB  # of shared memory, besides the items and counters; 1 KiB of it is the system's


class Splitting(NamedTuple):
    threads: int
    blocks: int  # to a multiprocessor
    sector: int  # items


def fit_splitting(case: Sort, policy: Distribution, gpu: Gpu) -> Splitting:
    """The nearest to the policy that fits, by a bound on SplitMemory."""
    key_bytes, cargo_bytes = case.dtype.itemsize, items.cargo_bytes(case)
    widest = max(key_bytes, cargo_bytes)

    def most_threads(wanted: int, blocks: int, sector: int) -> int:
        room = (gpu.shared_bytes + KIB) // blocks
        waiting = DIGITS * (sector * (key_bytes + (cargo_bytes or 1)) + 2 * (sector - 1) * widest)
        thread_bytes = policy.thread_items * (widest + 1 / sector) + 32 * case.has_cargo
        splitting = int((room - SPLIT_BYTES - 7 * KIB * (case.keys.numel >= 2**31) - waiting) / thread_bytes)
        return min(wanted, splitting, (room - 2 * KIB) // items.sorting_bytes(case)) // 32 * 32

    # Types under four bytes would need more slots than whole sectors save.
    sector = SECTOR_BYTES // max(4, min(key_bytes, cargo_bytes or 8))
    for wanted, blocks in ((policy.threads, policy.blocks), (max(policy.threads, 512), 1)):
        if (threads := most_threads(wanted, blocks, sector)) >= 320:
            return Splitting(threads, blocks, sector)
    return Splitting(most_threads(512, 1, 4), 1, 4)


def _plan_leaves(case: Sort, policy: Distribution, threads: int, blocks: int, gpu: Gpu) -> tuple[int, tuple[int, ...]]:
    """The items that a split aims for, and the threads, blocks and capacity of each class of deferred leaves."""
    count, thread_items = case.keys.numel, items.THREAD_ITEMS * policy.leaf_share
    if policy.leaf_threads is None:
        return min(ceil_div(count, blocks), int(threads * thread_items)), (0,) * 6
    large = items.threads_that_fit(case, policy.leaf_threads[1], gpu)
    needed = ceil_div(int(case.length / MOST_LEAVES / thread_items), 128) * 128
    small = min(max(policy.leaf_threads[0], needed), large)
    leaf_items = int(small * thread_items)
    leaves = ceil_div(count, leaf_items)
    whole_segments = min(case.rows * case.offset_count, count // items.WARP_ITEMS)
    small_class = (small, leaves + leaves // 16 + DIGITS, 2 * leaves + whole_segments + DIGITS)
    return leaf_items, (*small_class, large, gpu.multiprocessors, leaves)


def distributing_entry_point(
    module_file: str, case: Sort, policy: Distribution, gpu: Gpu, narrows: bool = False
) -> Callable[..., Any]:
    """The unit's `run`, given its Order and Sizes."""
    count, (threads, resident, sector) = case.keys.numel, fit_splitting(case, policy, gpu)
    blocks = min(gpu.multiprocessors * resident, ceil_div(count, LEAST_LEAF))
    leaf_items, deferred = _plan_leaves(case, policy, threads, blocks, gpu)
    # A batch holds all that a first split makes of a row, and more if that costs little memory.
    affordable = int(TABLES_SHARE * count * case.dtype.itemsize / TABLE_BYTES)
    stretches = min(case.rows * (case.offset_count + 1), 4 * blocks) if case.length > items.WARP_ITEMS else 0
    wanted = max(affordable, stretches, math.isqrt(2 * count // leaf_items) + 8)
    batch = min(wanted, count // (threads * items.THREAD_ITEMS) + 1, MOST_BATCH)
    run = entry_point(
        module_file,
        gpu,
        **items.item_types(case) | {"kNarrows": narrows},
        Index=items.index_type(count),
        kThreads=threads,
        kBlocks=resident,
        kSector=sector,
        kSplitItems=policy.thread_items,
        kMostLeafThreads=deferred[3],
        kMostSamples=policy.most_samples,
    )
    row_gap = (case.key_strides[0] - case.length) * (1 + narrows) % 2**64 if case.rows > 1 else 0
    sizes = pack(case.rows, case.length, row_gap, blocks, batch, leaf_items, *deferred, items.has_wide_positions(case))
    return functools.partial(run, items.pack_order(case), sizes)
