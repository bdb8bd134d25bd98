"""Launches on_chip.cu."""

import functools

import torch

from gpuprims.bincount.case import Count, declines_layout
from gpuprims.bincount.cuda.walk import pack_shape
from gpuprims.bincount.policy import Walk
from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.case import Launch
from gpuprims.runtime.cuda import entry_point

COUNTER_BYTES = 4


def _table_bytes(case: Count) -> int:
    """Every unsigned byte has a counter, and other values without a bin share a spare one, so none needs a branch."""
    return COUNTER_BYTES * (max(case.bins, 256) if case.dtype == torch.uint8 else case.bins + 1)


def declines(case: Count, policy: Walk, gpu: Gpu) -> str | None:
    if case.weight_dtype:
        return "it takes no weights"
    return "the counters do not fit shared memory" if _table_bytes(case) > gpu.shared_bytes else declines_layout(case)


def prepare(case: Count, policy: Walk, gpu: Gpu) -> Launch:
    run = entry_point(__file__, gpu, Value=case.dtype, kThreads=policy.threads, kVectors=policy.vectors)
    return functools.partial(run, pack_shape(case, policy, gpu, _table_bytes(case)))
