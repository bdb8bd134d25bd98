"""A top-k of more items than a block can sort: sampled.cu lists their positions, and two short sorts order them."""

from typing import Any

import torch
from torch import Tensor

from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.problem import Launch, TensorSpec
from gpuprims.select.cuda.sampled import prepare_run, why_not_sampled
from gpuprims.select.policy import Sampled
from gpuprims.select.positions import prepare_finish
from gpuprims.select.problem import Selection
from gpuprims.sort import operations as sorts


def declines(problem: Selection, policy: Sampled, gpu: Gpu) -> str | None:
    return why_not_sampled(problem)


def prepare(problem: Selection, policy: Sampled, gpu: Gpu) -> Launch:
    positions = TensorSpec.contiguous((problem.rows, problem.count), torch.int32)
    run, allocate = prepare_run(problem, policy, gpu, lists_leading=True), problem.allocator(positions)
    sort = sorts.sort_values.nest(input=positions, dim=1, descending=False)
    finish = prepare_finish(problem, problem.count, problem.is_sorted)

    def launch(input: Tensor, ranks: None, offsets: None, *outputs: Any) -> None:
        leading = allocate()
        run(input, None, None, leading)
        finish(input, sort(leading).long(), *outputs)

    return launch
