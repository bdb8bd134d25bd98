"""Launches direct.cu."""

import torch

from gpuprims.runtime.architecture import SECTOR_BYTES, WARP_SIZE, Gpu
from gpuprims.runtime.compiler.structs import Struct
from gpuprims.runtime.cuda import divisor, entry_point
from gpuprims.runtime.problem import Launch
from gpuprims.segment_reduce.cuda.params import config_parameters, outer_struct, shape_struct, vector_width
from gpuprims.segment_reduce.policy import ShortAxis, Small
from gpuprims.segment_reduce.problem import Reduction, Softmax, reduction_of

MAX_SERIAL_TERMS = 64


def declines(problem: Reduction | Softmax, policy: Small | ShortAxis, gpu: Gpu) -> str | None:
    problem = reduction_of(problem)
    if problem.length > policy.max_length:
        return f"the axis is longer than {policy.max_length}"
    if isinstance(policy, ShortAxis):
        if problem.operator.drifts and problem.dtype == torch.float32 and problem.length > MAX_SERIAL_TERMS:
            return "a serial float32 sum of this length would drift"
        row_bytes = problem.inner * problem.dtype.itemsize
        threads = problem.segments.count * problem.inner // vector_width(problem)
        are_near = row_bytes >= SECTOR_BYTES or problem.length * row_bytes <= policy.max_stride_bytes * threads
        return None if are_near else "neighbouring threads would read far apart"
    columns = problem.outer * problem.inner
    is_small = problem.length * columns <= policy.max_items
    return None if is_small and (problem.segments.count + 1) * columns <= policy.max_results else "it is not small"


def prepare(problem: Reduction, policy: Small | ShortAxis, gpu: Gpu) -> Launch:
    lanes, width = (1, vector_width(problem)) if isinstance(policy, ShortAxis) else (WARP_SIZE, 1)
    indexing = Struct(by_vectors=divisor(problem.inner // width), by_segments=divisor(problem.segments.count))
    structs = shape_struct(problem), outer_struct(problem), indexing
    return entry_point(__file__, gpu, *structs, **config_parameters(problem, width), kLanes=lanes)
