"""Launches segments.cu."""

import functools

from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.case import Launch
from gpuprims.runtime.cuda import with_scratch
from gpuprims.sort.case import Sort
from gpuprims.sort.cuda.distribute import distributing_entry_point
from gpuprims.sort.policy import Distribution


def declines(case: Sort, policy: Distribution, gpu: Gpu) -> str | None:
    return None


def prepare(case: Sort, policy: Distribution, gpu: Gpu) -> Launch:
    def prepare_rows(rows: Sort) -> Launch:
        run = distributing_entry_point(__file__, rows, policy, gpu)
        return with_scratch(functools.partial(run, case.offset_count, case.offsets_are_wide))

    return case.through_contiguous_rows(prepare_rows)
