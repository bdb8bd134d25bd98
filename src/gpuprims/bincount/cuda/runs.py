"""Sorts the weights by bin unless they are in order already, and launches runs.cu."""

import torch
from torch import Tensor

from gpuprims.bincount.policy import Runs
from gpuprims.bincount.problem import Count
from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.cuda import entry_point, with_scratch
from gpuprims.runtime.problem import Launch, TensorSpec
from gpuprims.sort.cuda.long_rows import prepare_conditional_sort
from gpuprims.sort.operations import sort_by_key

HUGE_RUN_BLOCKS_PER_SM = 4


def declines(problem: Count, policy: Runs, gpu: Gpu) -> str | None:
    assert problem.weight_dtype is not None
    if problem.count != problem.items or not 0 < problem.count < 2**31 or problem.bins >= 2**31:
        return "it sums one line of weights, in sizes that fit 32 bits"
    # The sort's result and its two buffers, and the values as int32.
    scratch = problem.count * (3 * (4 + problem.weight_dtype.itemsize) + 4 * (problem.dtype != torch.int32))
    allowed = problem.count * problem.item_bytes + 4 * problem.bins * problem.outputs[0].dtype.itemsize
    return "a sort would take too much memory" if scratch > allowed else None


def prepare(problem: Count, policy: Runs, gpu: Gpu) -> Launch:
    assert problem.weight_dtype is not None
    keys = TensorSpec.contiguous((problem.count,), torch.int32)
    payload = keys._replace(dtype=problem.weight_dtype)
    if policy.skips_needless_sort:
        sort = prepare_conditional_sort(keys, payload, problem.device, gpu)
    else:
        sort = sort_by_key.nest(input=keys, payload=payload, dim=0, descending=False)
    run = entry_point(
        __file__,
        gpu,
        problem.count,
        problem.bins,
        HUGE_RUN_BLOCKS_PER_SM * gpu.multiprocessors,
        Weight=problem.weight_dtype,
        Out=problem.outputs[0].dtype,
        kThreads=policy.threads,
    )
    step, is_wide = with_scratch(run), problem.dtype == torch.int64
    allocate_keys, allocate_flag = map(problem.allocator, (keys, TensorSpec.contiguous((1,), torch.bool)))

    def launch(input: Tensor, weights: Tensor, out: Tensor) -> None:
        keys, needs_sort = allocate_keys() if is_wide else input.view(-1).int(), allocate_flag()
        step(input if is_wide else None, keys, needs_sort, None, None, None, None)
        pairs = keys, weights.view(-1)
        sorted_pairs = sort(*pairs, needs_sort) if policy.skips_needless_sort else sort(*pairs)
        step(None, keys, needs_sort, weights, *sorted_pairs, out)

    return launch
