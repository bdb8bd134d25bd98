"""Launches on_chip.cu."""

import functools

import torch

from gpuprims.bincount.case import Count
from gpuprims.bincount.cuda.table import EXACT, Kind, even_window, kind_of, pack_table, room_for_totals, table_types
from gpuprims.bincount.cuda.walk import blocks_per_row, pack_shape
from gpuprims.bincount.policy import OnChip
from gpuprims.runtime.architecture import KIB, Gpu
from gpuprims.runtime.case import Launch, ceil_div
from gpuprims.runtime.cuda import entry_point, with_scratch


def _kind(case: Count, policy: OnChip, gpu: Gpu) -> Kind:
    return kind_of(case, exact_pays=case.bins <= policy.most_reads * EXACT.most_bins(gpu))


def declines(case: Count, policy: OnChip, gpu: Gpu) -> str | None:
    if case.inner > 1:
        return "the counted dimension is not the innermost"
    if case.items + case.bins < policy.least_row and case.outer > 8 * gpu.multiprocessors:
        return "the rows are too short for a block each"
    kind = _kind(case, policy, gpu)
    reads = ceil_div(case.bins, kind.most_bins(gpu)) * kind.passes
    is_little_work = case.weight_dtype is not None and reads * case.count <= policy.few_items and case.bins < 2**31
    return None if reads <= policy.most_reads or is_little_work else "the bins take too many tables"


def prepare(case: Count, policy: OnChip, gpu: Gpu) -> Launch:
    kind = _kind(case, policy, gpu)
    window = even_window(case.bins, kind.most_bins(gpu))
    # A slot for each byte saves the check of its range, which shows at 16 items to a load.
    holds_every_value = case.dtype == torch.uint8 and case.weight_dtype is None and window == case.bins
    window = max(window, 256) if holds_every_value else window
    table_bytes, room = window * kind.bin_bytes, gpu.shared_bytes // policy.blocks - KIB
    is_long = case.count * case.item_bytes > policy.least_bytes_for_blocks
    resident = gpu.multiprocessors * (policy.blocks if table_bytes <= room and (is_long or case.outer > 1) else 1)
    if case.outputs[0].numel * kind.total_bytes > room_for_totals(case) + case.count * (case.item_bytes - 1):
        resident = 0  # so that no two blocks share bins
    row_blocks = blocks_per_row(
        case, resident // ceil_div(case.bins, window), max(policy.least_block_bytes, table_bytes)
    )
    table = pack_table(kind, window, min(room, policy.table_bytes, case.items * case.item_bytes // row_blocks // 4))
    run = entry_point(
        __file__,
        gpu,
        **table_types(case, kind),
        kHoldsEveryValue=holds_every_value,
        kThreads=policy.threads,
        kBlocks=policy.blocks,
        kVectors=policy.vectors,
    )
    return with_scratch(functools.partial(run, pack_shape(case, row_blocks), table))
