"""Launches long_rows.cu."""

from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.case import Launch
from gpuprims.runtime.cuda import with_scratch
from gpuprims.sort.case import Sort
from gpuprims.sort.cuda.distribute import distributing_entry_point
from gpuprims.sort.cuda.items import THREAD_ITEMS, threads_that_fit
from gpuprims.sort.policy import Distribution


def declines(case: Sort, policy: Distribution, gpu: Gpu) -> str | None:
    if case.offset_count:
        return "it takes no offsets"
    return "a row fits a block" if case.length <= threads_that_fit(case, policy.threads, gpu) * THREAD_ITEMS else None


def prepare(case: Sort, policy: Distribution, gpu: Gpu) -> Launch:
    return case.through_contiguous_rows(
        lambda rows: with_scratch(distributing_entry_point(__file__, rows, policy, gpu))
    )
