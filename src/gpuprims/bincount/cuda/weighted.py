"""Launches weighted.cu."""

import functools

from gpuprims.bincount.case import Count, declines_layout
from gpuprims.bincount.cuda.walk import pack_shape
from gpuprims.bincount.policy import Walk
from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.case import Launch
from gpuprims.runtime.cuda import entry_point, with_scratch

BIN_BYTES = 16  # an exponent and three words of sum


def declines(case: Count, policy: Walk, gpu: Gpu) -> str | None:
    return declines_layout(case) if case.weight_dtype else "there are no weights"


def prepare(case: Count, policy: Walk, gpu: Gpu) -> Launch:
    assert case.weight_dtype is not None
    on_chip = case.bins * BIN_BYTES <= gpu.shared_bytes
    run = entry_point(
        __file__,
        gpu,
        Value=case.dtype,
        Weight=case.weight_dtype,
        Out=case.outputs[0].dtype,
        kOnChip=on_chip,
        kThreads=policy.threads,
        kVectors=policy.vectors,
    )
    return with_scratch(functools.partial(run, pack_shape(case, policy, gpu, case.bins * BIN_BYTES * on_chip)))
