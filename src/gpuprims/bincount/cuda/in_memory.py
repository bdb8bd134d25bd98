"""Launches in_memory.cu."""

import functools

from gpuprims.bincount.case import Count
from gpuprims.bincount.cuda.walk import blocks_per_row, pack_shape
from gpuprims.bincount.policy import InMemory
from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.case import Launch
from gpuprims.runtime.cuda import entry_point


def declines(case: Count, policy: InMemory, gpu: Gpu) -> str | None:
    if case.weight_dtype or case.inner > 1 or case.outer > gpu.multiprocessors:
        return "it counts a few contiguous rows, without weights"
    most = max(policy.few_items, case.outer * case.bins // policy.bins_per_item)
    return "there are enough items to sort them by band" if case.count > most else None


def prepare(case: Count, policy: InMemory, gpu: Gpu) -> Launch:
    run = entry_point(__file__, gpu, Value=case.dtype, kThreads=policy.threads, kVectors=policy.vectors)
    row_blocks = blocks_per_row(case, gpu.multiprocessors * policy.blocks, policy.least_block_bytes)
    return functools.partial(run, pack_shape(case, row_blocks))
