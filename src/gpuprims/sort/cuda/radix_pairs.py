"""Launches radix_pairs.cu."""

import functools

import torch

from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.case import Launch
from gpuprims.runtime.cuda import entry_point, pack, with_scratch
from gpuprims.sort.case import Sort
from gpuprims.sort.policy import Radix


def declines(case: Sort, policy: Radix, gpu: Gpu) -> str | None:
    return "the sorted dimension is not the innermost" if case.inner > 1 else None


def prepare(case: Sort, policy: Radix, gpu: Gpu) -> Launch:
    segment_bits = (case.outer * (case.offset_count + 1) - 1).bit_length()
    run = entry_point(
        __file__,
        gpu,
        Key=torch.uint32 if case.dtype.itemsize <= 4 and segment_bits <= 32 else torch.uint64,
        Position=torch.uint32 if case.outer * case.length < 2**31 else torch.uint64,
        kThreads=policy.threads,
        kItems=policy.thread_items,
    )
    shape = pack(
        case.outer,
        case.length,
        segment_bits,
        case.offset_count,
        case.offsets is not None and case.offsets.dtype == torch.int64,
        case.index_dtype == torch.int64,
        case.dtype.itemsize,
        case.sign_bit,
        case.infinity_bits,
        (1 << 8 * case.dtype.itemsize) - 1 if case.descending else 0,
    )
    return with_scratch(functools.partial(run, shape))
