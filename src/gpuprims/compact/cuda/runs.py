"""Launches runs.cu."""

from typing import Any

import torch
from torch import Tensor

from gpuprims.compact.cuda.compaction import prepare_compaction
from gpuprims.compact.policy import Tiles
from gpuprims.compact.problem import Runs
from gpuprims.compact.sizes import fill_bits
from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.problem import Launch


def declines(problem: Runs, policy: Tiles, gpu: Gpu) -> str | None:
    return None


def prepare(problem: Runs, policy: Tiles, gpu: Gpu) -> Launch:
    dtype, order = problem.input.dtype, problem.inputs[1]
    order_is_wide = order is not None and order.dtype == torch.int64
    run = prepare_compaction(__file__, problem, policy, gpu, dtype, order_is_wide, pads=problem.pads, Item=dtype)

    def launch(input: Tensor, order: Any, fill_value: Any, values: Tensor, *others: Tensor) -> None:
        run(input, order, fill_bits(fill_value, dtype), values, *problem.asked_for(*others[:-1]), others[-1])

    return launch
