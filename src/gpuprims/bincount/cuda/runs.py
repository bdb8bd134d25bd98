"""Sorts the weights by bin, and launches runs.cu."""

import torch
from torch import Tensor

from gpuprims.bincount.policy import Runs
from gpuprims.bincount.problem import Count
from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.cuda import entry_point, with_scratch
from gpuprims.runtime.problem import Launch, TensorSpec
from gpuprims.runtime.symbolic import later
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
    sort = sort_by_key.nest(input=keys, payload=keys._replace(dtype=problem.weight_dtype), dim=0, descending=False)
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
    sum_runs, bins = with_scratch(run), later(problem.bins)

    def launch(input: Tensor, weights: Tensor, out: Tensor) -> None:
        # Clamping keeps an out-of-range value from wrapping into range as it is narrowed.
        values = (input.clamp(-1, bins()) if problem.dtype == torch.int64 else input).int()
        sum_runs(*sort(values.flatten(), weights.flatten()), out)

    return launch
