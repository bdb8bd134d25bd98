"""Finishes a top-k from its positions in each row, by sorting just their items."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from gpuprims.runtime.problem import TensorSpec
from gpuprims.runtime.symbolic import later
from gpuprims.select.problem import Selection
from gpuprims.sort import operations as sorts
from gpuprims.vectoradd.copying import as_integers


def prepare_finish(problem: Selection) -> Callable[..., None]:
    """The launch takes the input, each row's ascending int64 positions, and the outputs."""
    items, sort = TensorSpec.contiguous((problem.rows, problem.count), problem.dtype), None
    if problem.is_sorted:
        sort = sorts.sort.nest(input=items, dim=1, descending=problem.descending, index_dtype=torch.int64)
    current = later(problem)

    def finish(input: Tensor, positions: Tensor, *outputs: Any) -> None:
        problem = current()
        rows = as_integers(input).as_strided((problem.rows, problem.length), (problem.row_stride, 1))
        values = rows.gather(1, positions).view(input.dtype)
        if sort:
            values, order = sort(values)
            positions = positions.gather(1, order)
        for output, result in zip(outputs, (values, positions), strict=True):
            target = output.view(problem.outer, problem.count, problem.inner).mT
            target.copy_(result.view(target.shape))

    return finish
