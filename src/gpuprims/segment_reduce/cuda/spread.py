"""Launches spread.cu."""

import functools

import torch

from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.case import Launch, ceil_div
from gpuprims.runtime.cuda import VECTOR_BYTES, divisor, entry_point, pack
from gpuprims.segment_reduce.cuda.job import pack_outer
from gpuprims.segment_reduce.policy import Spreading
from gpuprims.segment_reduce.spread_case import FORMULAS, Spread

FEW_COUNTERS, MANY_COUNTERS = 4, 28  # to a thread; odd multiples of 4 meet in no bank


def declines(case: Spread, policy: Spreading, gpu: Gpu) -> str | None:
    fits = case.inner < 2**30 and case.segments > 0 and case.outer * (case.segments + 1) < 2**31
    return None if fits else "it takes 31-bit numbers of columns and segments, and at least one segment"


def prepare(case: Spread, policy: Spreading, gpu: Gpu) -> Launch:
    dtype, (_, centre, denominator, *_) = case.outputs[0].dtype, case.inputs
    steps = min(ceil_div(policy.tile_bytes, case.row_bytes), MANY_COUNTERS * policy.threads - 1)
    run = entry_point(
        __file__,
        gpu,
        Item=dtype,
        Centre=centre.dtype if centre else dtype,
        Denominator=denominator.dtype if denominator else torch.int64,
        Wide=case.arithmetic if dtype.is_floating_point else torch.int64,
        kFormula=FORMULAS.index(case.formula),
        kDivides=denominator is not None or case.formula == "mean",
        kHasIndices=case.has_indices,
        kHasOuter=case.outer > 1,
        kRowsAreVectors=case.row_bytes % VECTOR_BYTES == 0,
        kIsOneColumn=case.inner == 1,
        kThreads=policy.threads,
        kCountersEach=FEW_COUNTERS if steps < FEW_COUNTERS * policy.threads else MANY_COUNTERS,
    )
    slots = case.segments + 1
    steps = min(
        steps, max(case.outer * (case.length + slots) // (policy.least_tiles * gpu.multiprocessors), steps // 8, 1)
    )
    sizes = (
        case.outer * case.length,
        case.inner,
        case.outer * slots - 1,
        steps,
        ceil_div(case.row_bytes, policy.tile_bytes),
    )
    shape = pack(*sizes, case.boundary_dtype == torch.int64, *divisor(case.inner, 32), *divisor(slots, 32))
    return functools.partial(run, shape, pack_outer(case))
