"""Launches lines.cu."""

import math

from gpuprims.runtime.architecture import VECTOR_BYTES, Gpu
from gpuprims.runtime.problem import Launch, previous_power_of_two
from gpuprims.scan.cuda.params import item_sizes, scan_entry_point
from gpuprims.scan.policy import Lines
from gpuprims.scan.problem import Scan


def declines(problem: Scan, policy: Lines, gpu: Gpu) -> str | None:
    if problem.inner * problem.item_dtype.itemsize < policy.min_row_bytes:
        return "the inner dimension is too narrow for a warp"
    if problem.length > problem.max_serial_steps:
        return "a serial float32 sum of this length would drift"
    step_bytes = problem.outer * problem.inner * problem.item_dtype.itemsize
    if problem.length > policy.short_length and step_bytes < policy.min_bytes_per_sm * gpu.multiprocessors:
        return "there are too few lines to fill the GPU"
    return None


def prepare(problem: Scan, policy: Lines, gpu: Gpu) -> Launch:
    sizes = item_sizes(problem)
    spare_lines = previous_power_of_two(problem.outer * problem.inner // (policy.threads_per_sm * gpu.multiprocessors))
    width = math.gcd(problem.inner, VECTOR_BYTES // max(sizes), max(spare_lines, 4 // max(sizes), 1))
    if problem.slopes and not problem.slope_strides[2]:
        width = 1
    registers = (max(width * sizes[0], 4) + (max(width * sizes[-1], 4) if problem.slopes else 0)) // 4
    depth = previous_power_of_two(policy.registers // registers)
    return scan_entry_point(
        __file__,
        problem,
        gpu,
        kThreads=policy.threads,
        kWidth=width,
        kDepth=min(depth, 4) if problem.length <= 4 else depth,
        kHasOffsets=problem.offset_count > 0,
    )
