"""Launches quantiles.cu around the selection. The same steps in torch's ops are some thirty launches."""

import torch
from torch import Tensor

from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.compiler.structs import Struct
from gpuprims.runtime.cuda import entry_point
from gpuprims.runtime.problem import Launch, TensorSpec
from gpuprims.select.problem import INTERPOLATIONS, Quantiles
from gpuprims.select.quantiles import items_for_each, prepare_items


def declines(problem: Quantiles, policy: None, gpu: Gpu) -> str | None:
    return None


def prepare(problem: Quantiles, policy: None, gpu: Gpu) -> Launch:
    shape = Struct(
        outer=problem.outer,
        length=problem.length,
        inner=problem.inner,
        queries=problem.queries,
        count=items_for_each(problem.length, problem.interpolation),
        interpolation=INTERPOLATIONS.index(problem.interpolation),
    )
    run, find_items = entry_point(__file__, gpu, shape, Value=problem.dtype), prepare_items(problem)
    allocate = problem.allocator(TensorSpec.contiguous((problem.queries,), torch.int64))

    def launch(input: Tensor, fractions: Tensor, out: Tensor) -> None:
        ranks = allocate()
        run(fractions, ranks, None, None)
        run(fractions, None, find_items(input, ranks), out)

    return launch
