"""group_by as a sort of the ids, between the two kernels of many_groups.cu."""

import functools

import torch
from torch import Tensor

from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.case import Launch
from gpuprims.runtime.cuda import empty_cuda, entry_point
from gpuprims.runtime.registry import choose_on
from gpuprims.sort.case import GroupBy, Sort
from gpuprims.sort.cuda.items import UNSIGNED


def declines(case: GroupBy, policy: None, gpu: Gpu) -> str | None:
    return None


def prepare(case: GroupBy, policy: None, gpu: Gpu) -> Launch:
    order = case.outputs[0]
    keys = order._replace(dtype=torch.int32 if case.groups < 2**31 else torch.int64)
    run = entry_point(__file__, gpu, Bits=UNSIGNED[case.id_dtype.itemsize], Key=keys.dtype, Offset=case.index_dtype)
    step = functools.partial(run, case.count, case.groups)
    as_sort = Sort(case.device, (keys, None, None), (keys, order), 0, 1, case.count, 1, False, True, order.dtype)
    _, sort = choose_on(gpu, "sort", as_sort, "cuda")

    def launch(ids: Tensor, order: Tensor, offsets: Tensor) -> None:
        groups, sorted_groups = empty_cuda(*keys), empty_cuda(*keys)
        if sort is not None:  # or else there are no ids
            step(ids, groups, None)
            sort(groups, None, None, sorted_groups, order)
        step(None, sorted_groups, offsets)

    return launch
