"""Launches pointwise.cu."""

import functools

from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.case import Launch, at_least_float32
from gpuprims.runtime.cuda import entry_point
from gpuprims.scan.pointwise_case import FORMULAS, Pointwise
from gpuprims.scan.policy import Flat


def declines(case: Pointwise, policy: Flat, gpu: Gpu) -> str | None:
    return None


def prepare(case: Pointwise, policy: Flat, gpu: Gpu) -> Launch:
    (output,) = case.outputs
    run = entry_point(
        __file__,
        gpu,
        In=case.dtype,
        Out=output.dtype,
        Wide=at_least_float32(case.dtype),
        kFormula=list(FORMULAS).index(case.formula),
        kThreads=policy.threads,
        kItems=policy.thread_bytes // case.dtype.itemsize,
    )
    return functools.partial(run, output.numel, case.shift)
