"""group_by as a sort of the ids, and then many_groups.cu."""

import functools

import torch
from torch import Tensor

from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.case import Launch
from gpuprims.runtime.cuda import entry_point
from gpuprims.runtime.registry import choose_on
from gpuprims.sort.case import GroupBy, Sort
from gpuprims.sort.cuda.items import UNSIGNED


def declines(case: GroupBy, policy: None, gpu: Gpu) -> str | None:
    return None


def prepare(case: GroupBy, policy: None, gpu: Gpu) -> Launch:
    run = entry_point(__file__, gpu, Bits=UNSIGNED[case.id_dtype.itemsize], Offset=case.index_dtype)
    find_offsets = functools.partial(run, case.count, case.groups)
    ids, order = case.inputs[0], case.outputs[0]
    assert ids is not None
    as_sort = Sort(
        case.device, (ids, None, None), (ids, order), 0, 1, case.count, 1, False, True, order.dtype, case.groups
    )
    _, sort = choose_on(gpu, "sort", as_sort, "cuda")

    def launch(ids: Tensor, order: Tensor, offsets: Tensor) -> None:
        sorted_ids = torch.empty_like(ids)
        if sort is not None:  # or else there are no ids
            sort(ids, None, None, sorted_ids, order)
        find_offsets(sorted_ids, offsets)

    return launch
