"""Launches in_memory.cu."""

import functools

from gpuprims.bincount.case import Count, declines_layout
from gpuprims.bincount.cuda.walk import pack_shape
from gpuprims.bincount.policy import Walk
from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.case import Launch
from gpuprims.runtime.cuda import entry_point


def declines(case: Count, policy: Walk, gpu: Gpu) -> str | None:
    return "it takes no weights" if case.weight_dtype else declines_layout(case)


def prepare(case: Count, policy: Walk, gpu: Gpu) -> Launch:
    run = entry_point(__file__, gpu, Value=case.dtype, kThreads=policy.threads, kVectors=policy.vectors)
    return functools.partial(run, pack_shape(case, policy, gpu, table_bytes=0))
