"""Launches lines.cu."""

import math

from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.case import Launch, previous_power_of_two
from gpuprims.runtime.cuda import VECTOR_BYTES
from gpuprims.scan.case import Scan
from gpuprims.scan.cuda.job import item_sizes, prepare_job
from gpuprims.scan.policy import Lines


def declines(case: Scan, policy: Lines, gpu: Gpu) -> str | None:
    if case.inner * case.item_dtype.itemsize < policy.least_row_bytes:
        return "the inner dimension is too narrow for a warp"
    if case.length > case.longest_serial_run:
        return "a serial float32 sum of this length would drift"
    is_short = case.length <= policy.short_length
    if not is_short and case.outer * case.inner * case.item_dtype.itemsize < policy.least_bytes * gpu.multiprocessors:
        return "there are too few lines to fill the GPU"
    return None


def prepare(case: Scan, policy: Lines, gpu: Gpu) -> Launch:
    sizes = item_sizes(case)
    spare_lines = previous_power_of_two(case.outer * case.inner // (policy.busy_threads * gpu.multiprocessors))
    width = math.gcd(case.inner, VECTOR_BYTES // max(sizes), max(spare_lines, 4 // max(sizes), 1))
    if case.slopes and not case.slope_strides[2]:
        width = 1
    registers = (max(width * sizes[0], 4) + (max(width * sizes[-1], 4) if case.slopes else 0)) // 4
    depth = previous_power_of_two(policy.registers // registers)
    return prepare_job(
        __file__,
        case,
        gpu,
        kThreads=policy.threads,
        kWidth=width,
        kDepth=min(depth, 4) if case.length <= 4 else depth,
        kHasOffsets=case.offset_count > 0,
    )
