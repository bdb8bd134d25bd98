"""Launches few_groups.cu."""

import torch

from gpuprims.runtime.architecture import WARP_SIZE, Gpu
from gpuprims.runtime.cuda import entry_point, with_scratch
from gpuprims.runtime.problem import Launch, ceil_div, next_power_of_two
from gpuprims.sort.cuda.items import UNSIGNED, index_bytes, index_type, position_bytes
from gpuprims.sort.policy import FewGroups
from gpuprims.sort.problem import GroupBy

MIN_BLOCK_IDS = 1024
MIN_GROUPS = 16  # smaller counts round up to this, so that they share one build


def _digits_and_sector(problem: GroupBy) -> tuple[int, int]:
    """The digits include one for ids in no group. With many, write-combining would cost more than it saves."""
    return next_power_of_two(max(problem.groups, MIN_GROUPS)) + 4, 8 if problem.groups <= 256 else 1


def _shared_bytes(problem: GroupBy, policy: FewGroups) -> int:
    """A bound on the kernel's Storage. Each build asserts that the true size fits."""
    (digits, sector), index_size = _digits_and_sector(problem), index_bytes(problem.count)
    digit_bytes = 4 * (policy.threads // WARP_SIZE + 1) + (4 + 3 * sector) * index_size + 4
    return digits * digit_bytes + policy.threads * policy.thread_items * (index_size + 2)


def declines(problem: GroupBy, policy: FewGroups, gpu: Gpu) -> str | None:
    if problem.groups > policy.max_groups:
        return f"it takes up to {policy.max_groups} groups"
    return "its counters do not fit shared memory" if _shared_bytes(problem, policy) > gpu.shared_bytes else None


def prepare(problem: GroupBy, policy: FewGroups, gpu: Gpu) -> Launch:
    digits, sector = _digits_and_sector(problem)
    # Every block reads every block's counts, so more blocks are faster only if their slices are long.
    max_blocks = gpu.multiprocessors * (policy.blocks_per_sm if problem.count > 2**22 else 1)
    blocks = min(ceil_div(max(problem.count, 1), MIN_BLOCK_IDS), max_blocks)
    run = entry_point(
        __file__,
        gpu,
        problem.count,
        problem.groups,
        blocks,
        problem.index_dtype == torch.int64,
        Bits=UNSIGNED[problem.id_dtype.itemsize],
        Value=UNSIGNED[position_bytes(problem.count + 1)],
        Index=index_type(problem.count),
        kThreads=policy.threads,
        kBlocksPerSm=policy.blocks_per_sm,
        kTileItemsPerThread=policy.thread_items,
        kDigits=digits,
        kSectorItems=sector,
    )
    return with_scratch(run)
