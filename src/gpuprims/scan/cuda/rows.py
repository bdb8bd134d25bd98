"""Launches rows.cu."""

import functools

import torch

from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.case import Launch
from gpuprims.runtime.cuda import VECTOR_BYTES, divisor, entry_point, pack, with_scratch
from gpuprims.scan.case import Scan
from gpuprims.scan.policy import Rows

MAX_THREAD_ITEMS = 64  # a thread's heads are the bits of one word


def declines(case: Scan, policy: Rows, gpu: Gpu) -> str | None:
    return "the scanned dimension is not the innermost" if case.inner > 1 else None


def prepare(case: Scan, policy: Rows, gpu: Gpu) -> Launch:
    dtype = case.outputs[0].dtype
    narrowest, widest = sorted((case.item_dtype.itemsize, dtype.itemsize))
    items = min(max(policy.thread_bytes // widest, VECTOR_BYTES // narrowest), MAX_THREAD_ITEMS)
    run = entry_point(
        __file__,
        gpu,
        In=case.item_dtype,
        Out=dtype,
        Accumulator=case.accumulator,
        Operator="Sum<Accumulator>",
        kExclusive=case.exclusive,
        kReverse=case.reverse,
        kThreads=policy.threads,
        kItems=items,
        kTicket=policy.ticket,
    )
    offsets = case.offsets
    shape = pack(
        case.outer,
        *divisor(case.length, 64),
        sum(1 << item for item in range(0, items, case.length)),
        offsets.numel if offsets else 0,
        offsets is not None and offsets.dtype == torch.int64,
        policy.prefetch_bytes,
    )
    return with_scratch(functools.partial(run, shape))
