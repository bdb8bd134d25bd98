"""Launches few_groups.cu."""

import functools

import torch

from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.case import Launch, ceil_div, next_power_of_two
from gpuprims.runtime.cuda import entry_point, with_scratch
from gpuprims.sort.case import GroupBy
from gpuprims.sort.cuda.items import UNSIGNED, index_type, position_bytes
from gpuprims.sort.policy import FewGroups

LEAST_PIECE = 1024  # ids of a block
FEWEST_GROUPS = 16  # that get a build of their own


def _digits_and_sector(case: GroupBy) -> tuple[int, int]:
    """With many groups, whole sectors would take more slots than they save."""
    return next_power_of_two(max(case.groups, FEWEST_GROUPS)) + 4, 8 if case.groups <= 256 else 1


def _shared_bytes(case: GroupBy, policy: FewGroups) -> int:
    """A bound on the kernel's Memory."""
    (digits, sector), index_bytes = _digits_and_sector(case), 4 if case.count < 2**31 else 8
    digit_bytes = 4 * (policy.threads // 32 + 1) + (4 + 3 * sector) * index_bytes + 4
    return digits * digit_bytes + policy.threads * policy.thread_items * (index_bytes + 2)


def declines(case: GroupBy, policy: FewGroups, gpu: Gpu) -> str | None:
    if case.groups > policy.most_groups:
        return f"it takes up to {policy.most_groups} groups"
    return "its counters do not fit shared memory" if _shared_bytes(case, policy) > gpu.shared_bytes else None


def prepare(case: GroupBy, policy: FewGroups, gpu: Gpu) -> Launch:
    digits, sector = _digits_and_sector(case)
    run = entry_point(
        __file__,
        gpu,
        Bits=UNSIGNED[case.id_dtype.itemsize],
        Cargo=UNSIGNED[position_bytes(case.count + 1)],
        kCarriesPositions=True,
        **dict.fromkeys(("kCarriesPayload", "kIsFloat", "kNarrows"), False),
        kSector=sector,
        Index=index_type(case.count),
        kDigits=digits,
        kSplitItems=policy.thread_items,
        kThreads=policy.threads,
        kBlocks=policy.blocks,
    )
    # Every block reads every block's counts, so more of them pay only for long pieces.
    most = gpu.multiprocessors * (policy.blocks if case.count > 2**22 else 1)
    blocks = min(ceil_div(max(case.count, 1), LEAST_PIECE), most)
    return with_scratch(functools.partial(run, case.count, case.groups, blocks, case.index_dtype == torch.int64))
