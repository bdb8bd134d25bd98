"""Sorts the weights by bin, and launches runs.cu."""

import functools

import torch
from torch import Tensor

from gpuprims.bincount.case import Count
from gpuprims.bincount.cuda.table import SCALED, table_types
from gpuprims.bincount.policy import Runs
from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.case import Launch, Spec
from gpuprims.runtime.cuda import empty_cuda, entry_point, with_scratch
from gpuprims.runtime.registry import choose_on
from gpuprims.sort.case import Sort


def declines(case: Count, policy: Runs, gpu: Gpu) -> str | None:
    if case.weight_dtype is None or case.count != case.items or not 0 < case.count < 2**31 or case.bins >= 2**31:
        return "it sums one line of weights, in sizes that fit 32 bits"
    # The sort's result and its two copies.
    scratch = case.count * (3 * (4 + case.weight_dtype.itemsize) + 4 * (case.dtype != torch.int32))
    allowed = case.count * case.item_bytes + 4 * case.bins * case.outputs[0].dtype.itemsize
    return "a sort would take too much memory" if scratch > allowed else None


def prepare(case: Count, policy: Runs, gpu: Gpu) -> Launch:
    assert case.weight_dtype is not None
    pairs = (Spec.contiguous((case.count,), torch.int32), Spec.contiguous((case.count,), case.weight_dtype))
    _, sort = choose_on(
        gpu, "sort", Sort(case.device, (*pairs, None), pairs, 0, 1, case.count, 1, False, True, None), "cuda"
    )
    assert sort is not None
    run = entry_point(__file__, gpu, **table_types(case, SCALED), kThreads=policy.threads)
    sum_runs = with_scratch(functools.partial(run, case.count, case.bins, 4 * gpu.multiprocessors))

    def launch(input: Tensor, weights: Tensor, out: Tensor) -> None:
        values = (input.clamp(-1, case.bins) if case.dtype == torch.int64 else input).int()
        by_bin = [empty_cuda(*spec) for spec in pairs]
        sort(values, weights, None, *by_bin)
        sum_runs(*by_bin, out)

    return launch
