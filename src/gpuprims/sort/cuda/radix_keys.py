"""Launches radix_keys.cu."""

import functools

import torch

from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.case import Launch
from gpuprims.runtime.cuda import entry_point, with_scratch
from gpuprims.sort.case import Sort
from gpuprims.sort.policy import Radix


def declines(case: Sort, policy: Radix, gpu: Gpu) -> str | None:
    if case.index_dtype:
        return "it gives no indices"
    return "it sorts one flat array" if case.outer * case.inner > 1 or case.offset_count else None


def prepare(case: Sort, policy: Radix, gpu: Gpu) -> Launch:
    run = entry_point(
        __file__,
        gpu,
        Key=torch.uint8 if case.dtype == torch.bool else case.dtype,
        Count=torch.uint32 if case.length < 2**31 else torch.uint64,
        kDescending=case.descending,
        kThreads=policy.threads,
    )
    blocks = min(case.length // (policy.threads * policy.thread_items) + 1, gpu.multiprocessors * 4)
    return with_scratch(functools.partial(run, case.length, blocks))
