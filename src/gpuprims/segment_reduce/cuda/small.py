"""Launches small.cu."""

import functools

from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.case import Launch
from gpuprims.runtime.cuda import entry_point
from gpuprims.segment_reduce.case import Reduction, Softmax
from gpuprims.segment_reduce.cuda.job import job_types, pack_shape
from gpuprims.segment_reduce.policy import Small


def declines(case: Reduction | Softmax, policy: Small, gpu: Gpu) -> str | None:
    case = case.statistics if isinstance(case, Softmax) else case
    columns = case.outer * case.inner
    is_small = case.length * columns <= policy.most_items and (case.segments + 1) * columns <= policy.most_results
    return None if is_small and case.length <= policy.longest else "the input is not small"


def prepare(case: Reduction, policy: Small, gpu: Gpu) -> Launch:
    return functools.partial(entry_point(__file__, gpu, **job_types(case, width=1)), pack_shape(case))
