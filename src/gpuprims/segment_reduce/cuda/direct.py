"""Launches direct.cu."""

import functools

import torch

from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.case import Launch
from gpuprims.runtime.cuda import SECTOR_BYTES, WARP_SIZE, divisor, entry_point, pack
from gpuprims.segment_reduce.case import Reduction, Softmax
from gpuprims.segment_reduce.cuda.job import job_types, pack_shape, vector_width
from gpuprims.segment_reduce.policy import ShortAxis, Small

MOST_SERIAL_TERMS = 64


def declines(case: Reduction | Softmax, policy: Small | ShortAxis, gpu: Gpu) -> str | None:
    case = case.statistics if isinstance(case, Softmax) else case
    if case.length > policy.longest:
        return f"the axis is longer than {policy.longest}"
    if isinstance(policy, ShortAxis):
        drifts = case.dtype == torch.float32 and case.operator in ("sum", "logsumexp", "softmax")
        if drifts and case.length > MOST_SERIAL_TERMS:
            return "a serial float32 sum of this length would drift"
        row_bytes = case.inner * case.dtype.itemsize
        threads = case.segments * case.inner // vector_width(case)
        are_near = row_bytes >= SECTOR_BYTES or case.length * row_bytes <= policy.most_stride_bytes * threads
        return None if are_near else "neighbouring threads would read far apart"
    columns, scale = case.outer * case.inner, policy.scale_for_rows if case.outer > 1 else 1
    is_small = case.length * columns <= scale * policy.most_items
    return None if is_small and (case.segments + 1) * columns <= scale * policy.most_results else "it is not small"


def prepare(case: Reduction, policy: Small | ShortAxis, gpu: Gpu) -> Launch:
    lanes, width = (1, vector_width(case)) if isinstance(policy, ShortAxis) else (WARP_SIZE, 1)
    pitch = case.has_rows_of_offsets * (case.segments + 1) * case.offset_dtype.itemsize
    layout = pack(case.outer, pitch, *divisor(max(case.inner // width, 1), 64), *divisor(max(case.segments, 1), 64))
    run = entry_point(__file__, gpu, **job_types(case, width), kLanes=lanes)
    return functools.partial(run, pack_shape(case), layout)
