"""Launches segments.cu."""

from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.cuda import with_scratch
from gpuprims.runtime.problem import Launch
from gpuprims.sort.cuda.sample_sort import declines_count, sample_sort_entry_point
from gpuprims.sort.policy import SampleSort
from gpuprims.sort.problem import Sort


def declines(problem: Sort, policy: SampleSort, gpu: Gpu) -> str | None:
    return declines_count(problem, policy)


def prepare(problem: Sort, policy: SampleSort, gpu: Gpu) -> Launch:
    def prepare_rows(rows: Sort) -> Launch:
        run = sample_sort_entry_point(__file__, rows, policy, gpu, problem.offset_count, problem.offsets_are_wide)
        return with_scratch(run)

    return problem.through_contiguous_rows(prepare_rows)
