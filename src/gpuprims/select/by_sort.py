"""A selection or a top-p mask by a whole sort: for short rows, most of a row, and what no other kernel takes."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.problem import Launch, TensorSpec
from gpuprims.runtime.symbolic import later
from gpuprims.scan import operations as scans
from gpuprims.select.from_sorted import mask_by_sums, pick_ranks
from gpuprims.select.problem import OfRows, Selection, TopP
from gpuprims.sort import operations as sorts


def declines(problem: OfRows, policy: None, gpu: Gpu) -> str | None:
    return None


def _prepare_sort(problem: OfRows, index_dtype: torch.dtype, offsets: TensorSpec | None) -> Callable[..., Any]:
    """Its launch takes the input, and any offsets."""
    shape = (problem.outer, problem.length, problem.inner)
    rows = TensorSpec(shape, (problem.row_stride * problem.inner, 1, problem.row_stride), problem.dtype)
    sort = sorts.sort.nest(input=rows, offsets=offsets, dim=1, descending=problem.descending, index_dtype=index_dtype)
    layout = later(rows[:2])
    return lambda input, *offsets: sort(input.as_strided(*layout()), *offsets)


def _prepare_selection(problem: Selection) -> Launch:
    sort, current = _prepare_sort(problem, problem.outputs[1].dtype, problem.offsets), later(problem)

    def launch(input: Tensor, ranks: Any, offsets: Any, *outputs: Tensor) -> None:
        values, indices = sort(input) if offsets is None else sort(input, offsets)
        for output, picked in zip(outputs, pick_ranks(current(), values, indices, ranks, offsets), strict=True):
            output.view(picked.shape).copy_(picked)

    return launch


def _prepare_mask(problem: TopP) -> Launch:
    sort, current = _prepare_sort(problem, torch.int64, None), later(problem)
    wide = TensorSpec.contiguous((problem.outer, problem.length, problem.inner), torch.float64)
    sum_before = scans.cumsum.nest(input=wide, dim=1, exclusive=True, reverse=False)

    def launch(probs: Tensor, limits: Any, limit: Any, mask: Tensor) -> None:
        values, indices = sort(probs)
        is_kept = mask_by_sums(current(), values, indices, sum_before(values.double()), limits, limit)
        mask.view(is_kept.shape).copy_(is_kept)

    return launch


def prepare(problem: Selection | TopP, policy: None, gpu: Gpu) -> Launch:
    return _prepare_mask(problem) if isinstance(problem, TopP) else _prepare_selection(problem)
