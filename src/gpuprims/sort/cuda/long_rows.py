"""Launches long_rows.cu."""

from dataclasses import replace

import torch
from torch import Tensor

from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.case import Launch
from gpuprims.runtime.cuda import empty_cuda, with_scratch
from gpuprims.sort.case import Sort
from gpuprims.sort.cuda.distribute import distributing_entry_point, fit_splitting
from gpuprims.sort.cuda.items import THREAD_ITEMS, is_strided
from gpuprims.sort.policy import Distribution


def declines(case: Sort, policy: Distribution, gpu: Gpu) -> str | None:
    if case.offset_count:
        return "it takes no offsets"
    return "a row fits a block" if case.length <= THREAD_ITEMS * fit_splitting(case, policy, gpu).threads else None


def prepare(case: Sort, policy: Distribution, gpu: Gpu) -> Launch:
    if not is_strided(case):
        return _prepare_rows(case, policy, gpu)
    return case.through_contiguous_rows(lambda rows: _prepare_rows(rows, policy, gpu))


def _prepare_rows(case: Sort, policy: Distribution, gpu: Gpu) -> Launch:
    sort = with_scratch(distributing_entry_point(__file__, case, policy, gpu))
    if case.dtype != torch.int64 or policy.narrowed is None:
        return lambda *arrays: sort(*arrays, None)

    # Most int64 keys fit int32. A sort of those gives up at the first that does not, and only then the wide one works.
    halves = replace(case, inputs=(case.keys._replace(dtype=torch.int32), *case.inputs[1:]))
    sort_halves = with_scratch(distributing_entry_point(__file__, halves, policy.narrowed, gpu, narrows=True))

    def launch(*arrays: Tensor | None) -> None:
        is_left_undone = empty_cuda((1,), (1,), torch.bool)
        sort_halves(*arrays, is_left_undone)
        sort(*arrays, is_left_undone)

    return launch
