"""group_by as a sort of the ids, between the two kernels of many_groups.cu."""

import torch
from torch import Tensor

from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.cuda import entry_point
from gpuprims.runtime.problem import Launch
from gpuprims.runtime.torch_internals import empty_cuda
from gpuprims.sort import operations
from gpuprims.sort.cuda.items import UNSIGNED
from gpuprims.sort.problem import GroupBy


def declines(problem: GroupBy, policy: None, gpu: Gpu) -> str | None:
    return None


def prepare(problem: GroupBy, policy: None, gpu: Gpu) -> Launch:
    order = problem.outputs[0]
    keys = order._replace(dtype=torch.int32 if problem.groups < 2**31 else torch.int64)
    run = entry_point(
        __file__,
        gpu,
        problem.count,
        problem.groups,
        Bits=UNSIGNED[problem.id_dtype.itemsize],
        Key=keys.dtype,
        Offset=problem.index_dtype,
    )
    if problem.count == 0:  # the search reads no key, and finds every offset to be 0
        return lambda ids, order, offsets: run(None, None, offsets)
    sort = operations.sort.nest(input=keys, dim=0, descending=False, index_dtype=order.dtype, out=(keys, order))

    def launch(ids: Tensor, order: Tensor, offsets: Tensor) -> None:
        groups, sorted_groups = empty_cuda(*keys), empty_cuda(*keys)
        run(ids, groups, None)
        sort(groups, sorted_groups, order)
        run(None, sorted_groups, offsets)

    return launch
