"""group_by as a sort of the ids, between the two kernels of many_groups.cu."""

import torch
from torch import Tensor

from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.checks import INDEX_DTYPES
from gpuprims.runtime.cuda import entry_point, specialize
from gpuprims.runtime.problem import Launch
from gpuprims.sort import operations
from gpuprims.sort.cuda.items import UNSIGNED
from gpuprims.sort.problem import GroupBy


def declines(problem: GroupBy, policy: None, gpu: Gpu) -> str | None:
    # A negative id, read as unsigned, must lie past the last group.
    return "it takes fewer than 2^31 groups" if problem.groups >= 2**31 else None


def prepare(problem: GroupBy, policy: None, gpu: Gpu) -> Launch:
    order = problem.outputs[0]
    keys = order._replace(dtype=torch.int32)
    run = entry_point(
        __file__,
        gpu,
        problem.count,
        problem.groups,
        variants=specialize(lambda dtype: {"Offset": dtype}, (problem.index_dtype,), zip(INDEX_DTYPES)),
        Bits=UNSIGNED[problem.id_dtype.itemsize],
        Key=keys.dtype,
    )
    if problem.count == 0:  # the search reads no key, and finds every offset to be 0
        return lambda ids, order, offsets: run(None, None, offsets)
    sort = operations.sort.nest(input=keys, dim=0, descending=False, index_dtype=order.dtype, out=(keys, order))
    allocate_keys = problem.allocator(keys)

    def launch(ids: Tensor, order: Tensor, offsets: Tensor) -> None:
        groups, sorted_groups = allocate_keys(), allocate_keys()
        run(ids, groups, None)
        sort(groups, sorted_groups, order)
        run(None, sorted_groups, offsets)

    return launch
