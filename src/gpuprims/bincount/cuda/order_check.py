"""Launches order_check.cu."""

from collections.abc import Callable

import torch
from torch import Tensor

from gpuprims.bincount.problem import Count
from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.cuda import entry_point
from gpuprims.runtime.problem import TensorSpec


def prepare_keys(problem: Count, threads: int, gpu: Gpu) -> Callable[[Tensor], tuple[Tensor, Tensor]]:
    """A function from the values to the same as int32, and a flag on the device that says whether they need a sort."""
    run = entry_point(__file__, gpu, problem.count, problem.bins, Value=problem.dtype, kThreads=threads)
    allocate_keys = problem.allocator(TensorSpec.contiguous((problem.count,), torch.int32))
    allocate_flag = problem.allocator(TensorSpec.contiguous((1,), torch.bool))

    def launch(values: Tensor) -> tuple[Tensor, Tensor]:
        keys, needs_sort = values.view(-1) if problem.dtype == torch.int32 else allocate_keys(), allocate_flag()
        run(values, keys, needs_sort)
        return keys, needs_sort

    return launch
