"""Launches few_groups.cu."""

import torch

from gpuprims.runtime.architecture import WARP_SIZE, Gpu
from gpuprims.runtime.compiler.spec import Parameter
from gpuprims.runtime.cuda import entry_point, specialize, with_scratch
from gpuprims.runtime.problem import Launch, ceil_div, next_power_of_two
from gpuprims.runtime.symbolic import pin, sym_max, sym_min
from gpuprims.sort.cuda.items import ALL_WIDTHS, NARROW, UNSIGNED, Widths
from gpuprims.sort.policy import FewGroups
from gpuprims.sort.problem import GroupBy

MIN_BLOCK_IDS = 1024
FEW_IDS = 2**22
GROUP_CLASSES = (16, 32, 64, 128, 256, 512, 1024)  # other counts round up
MAX_COMBINED_GROUPS = 256  # with more, write-combining would cost more than it saves


def _size_class(problem: GroupBy) -> tuple[int, Widths]:
    """2^31 ids are rare, so few groups of them share one class."""
    widths = Widths.of(problem.count, problem.count + 1)
    min_groups = GROUP_CLASSES[0] if widths == NARROW else MAX_COMBINED_GROUPS
    return pin(next_power_of_two(sym_max(problem.groups, min_groups))), widths


def _digits_and_sector(groups: int) -> tuple[int, int]:
    """The digits include one for ids in no group."""
    return groups + 4, 8 if groups <= MAX_COMBINED_GROUPS else 1


def _variant(groups: int, widths: Widths) -> dict[str, Parameter]:
    digits, sector = _digits_and_sector(groups)
    return {
        "Value": UNSIGNED[widths.position_bytes],
        "Index": widths.index_type,
        "kDigits": digits,
        "kSectorItems": sector,
    }


def _fits(groups: int, widths: Widths, policy: FewGroups, gpu: Gpu) -> bool:
    """By a bound on the kernel's Storage. Each build asserts that the true size fits."""
    digits, sector = _digits_and_sector(groups)
    digit_bytes = 4 * (policy.threads // WARP_SIZE + 1) + (4 + 3 * sector) * widths.index_bytes + 4
    return digits * digit_bytes + policy.threads * policy.thread_items * (widths.index_bytes + 2) <= gpu.shared_bytes


def declines(problem: GroupBy, policy: FewGroups, gpu: Gpu) -> str | None:
    if problem.groups > policy.max_groups:
        return f"it takes up to {policy.max_groups} groups"
    if problem.count > policy.max_items:
        return f"this policy is for up to {policy.max_items} ids"
    return None if _fits(*_size_class(problem), policy, gpu) else "its counters do not fit shared memory"


def prepare(problem: GroupBy, policy: FewGroups, gpu: Gpu) -> Launch:
    classes = [(groups, NARROW) for groups in GROUP_CLASSES]
    classes += [(MAX_COMBINED_GROUPS, widths) for widths in ALL_WIDTHS if policy.max_items > FEW_IDS]
    # Every block reads every block's counts, so more blocks are faster only if their slices are long.
    max_blocks = gpu.multiprocessors * (policy.blocks_per_sm if problem.count > FEW_IDS else 1)
    blocks = sym_min(ceil_div(max(problem.count, 1), MIN_BLOCK_IDS), max_blocks)
    run = entry_point(
        __file__,
        gpu,
        problem.count,
        problem.groups,
        blocks,
        problem.index_dtype == torch.int64,
        variants=specialize(_variant, _size_class(problem), [each for each in classes if _fits(*each, policy, gpu)]),
        Bits=UNSIGNED[problem.id_dtype.itemsize],
        kThreads=policy.threads,
        kBlocksPerSm=policy.blocks_per_sm,
        kTileItemsPerThread=policy.thread_items,
    )
    return with_scratch(run)
