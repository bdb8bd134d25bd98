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


def declines(case: GroupBy, policy: FewGroups, gpu: Gpu) -> str | None:
    return f"it takes up to {policy.most_groups} groups" if case.groups > policy.most_groups else None


def prepare(case: GroupBy, policy: FewGroups, gpu: Gpu) -> Launch:
    run = entry_point(
        __file__,
        gpu,
        Bits=UNSIGNED[case.id_dtype.itemsize],
        Cargo=UNSIGNED[position_bytes(case.count + 1)],
        kCarriesPositions=True,
        **dict.fromkeys(("kCarriesPayload", "kIsFloat", "kNarrows"), False),
        kSector=8 if case.groups <= 256 else 1,
        Index=index_type(case.count),
        kDigits=next_power_of_two(max(case.groups, FEWEST_GROUPS)) + 4,
        kSplitItems=policy.thread_items,
        kThreads=policy.threads,
        kBlocks=policy.blocks,
        kSharedLimit=gpu.shared_bytes,
    )
    # Every block reads every block's counts, so more of them pay only for long pieces.
    most = gpu.multiprocessors * (policy.blocks if case.count > 2**22 else 1)
    blocks = min(ceil_div(max(case.count, 1), LEAST_PIECE), most)
    return with_scratch(functools.partial(run, case.count, case.groups, blocks, case.index_dtype == torch.int64))
