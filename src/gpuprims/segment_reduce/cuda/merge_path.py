"""Launches merge_path.cu."""

import functools
import math

import torch

from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.case import Launch, next_power_of_two
from gpuprims.runtime.cuda import VECTOR_BYTES, entry_point, pack, with_scratch
from gpuprims.segment_reduce.case import Reduction, declines_layout
from gpuprims.segment_reduce.policy import MergePath

MAX_STEPS = 31  # a thread's steps are the bits of one word
MAX_STATE_BYTES = 32  # of one thread, which keeps several in registers


def declines(case: Reduction, policy: MergePath, gpu: Gpu) -> str | None:
    return declines_layout(case)


def prepare(case: Reduction, policy: MergePath, gpu: Gpu) -> Launch:
    width = math.gcd(case.inner, VECTOR_BYTES // case.dtype.itemsize, MAX_STATE_BYTES // case.accumulator.itemsize)
    is_float_sum = case.operator == "sum" and case.dtype.is_floating_point
    run = entry_point(
        __file__,
        gpu,
        In=case.dtype,
        Out=case.outputs[0].dtype,
        Accumulator=case.accumulator,
        JoinAccumulator=torch.float64 if is_float_sum else case.accumulator,
        Scalar=f"{case.operator.capitalize()}<Accumulator>",
        JoinScalar=f"{case.operator.capitalize()}<JoinAccumulator>",
        kAverages=case.reduce == "mean",
        kWidth=width,
        kThreads=policy.threads,
        # An odd number puts the threads of a warp in different banks.
        kSteps=min(policy.thread_bytes // (width * case.dtype.itemsize) | 1, MAX_STEPS),
    )
    lanes = min(next_power_of_two(case.inner // width), policy.lanes)
    shape = pack(
        case.length,
        case.inner,
        case.segments,
        lanes.bit_length() - 1,
        case.offset_dtype == torch.int64,
        case.checks_offsets,
    )
    return with_scratch(functools.partial(run, shape))
