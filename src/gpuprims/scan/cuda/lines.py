"""Launches lines.cu."""

import itertools

from gpuprims.runtime.architecture import VECTOR_BYTES, Gpu
from gpuprims.runtime.compiler.spec import Parameter
from gpuprims.runtime.cuda import BOTH, specialize
from gpuprims.runtime.problem import Launch, powers_of_two_up_to, previous_power_of_two
from gpuprims.runtime.symbolic import gcd, sym_max
from gpuprims.scan.cuda.params import item_sizes, operator_variant, scan_entry_point, slope_classes
from gpuprims.scan.policy import Lines
from gpuprims.scan.problem import LengthsScan, Recurrence, Scan

FEW_STEPS = 4


def declines(problem: Scan, policy: Lines, gpu: Gpu) -> str | None:
    if problem.inner * problem.item_bytes < policy.min_row_bytes:
        return "the inner dimension is too narrow for a warp"
    if problem.is_long:
        return "it counts steps in 32 bits"
    if problem.length > problem.max_serial_steps:
        return "a serial float32 sum of this length would drift"
    step_bytes = problem.outer * problem.inner * problem.item_bytes
    if problem.length > policy.short_length and step_bytes < policy.min_bytes_per_sm * gpu.multiprocessors:
        return "there are too few lines to fill the GPU"
    return None


def prepare(problem: Scan, policy: Lines, gpu: Gpu) -> Launch:
    sizes = item_sizes(problem)

    def variant(width: int, has_few_steps: bool, slopes_vary: bool, has_offsets: bool) -> dict[str, Parameter]:
        registers = (max(width * sizes[0], 4) + (max(width * sizes[-1], 4) if problem.slopes else 0)) // 4
        depth = max(previous_power_of_two(policy.registers // registers), 1)
        return {
            **operator_variant(problem, slopes_vary),
            "kWidth": width,
            "kDepth": min(depth, FEW_STEPS) if has_few_steps else depth,
            "kHasOffsets": has_offsets,
        }

    max_width = max(previous_power_of_two(VECTOR_BYTES // max(sizes)), 1)
    spare_lines = previous_power_of_two(problem.outer * problem.inner // (policy.threads_per_sm * gpu.multiprocessors))
    width = gcd(problem.inner, max_width, sym_max(spare_lines, 4 // max(sizes), 1))
    if problem.slopes and not problem.slope_strides[2]:
        width = 1
    takes_offsets = (False,) if isinstance(problem, LengthsScan) else BOTH
    classes = itertools.product(powers_of_two_up_to(max_width), BOTH, slope_classes(problem), takes_offsets)
    size_class = (width, problem.length <= FEW_STEPS, problem.slopes_vary, problem.offset_count > 0)
    variants = specialize(variant, size_class, classes)
    # A thread reads its initial state once, so it can afford to look whether there is one.
    has_initial = isinstance(problem, Recurrence)
    return scan_entry_point(__file__, problem, gpu, variants=variants, kHasInitial=has_initial, kThreads=policy.threads)
