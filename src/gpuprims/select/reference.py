"""The torch backend, by the torch backend's sort."""

from typing import Any

import torch
from torch import Tensor

from gpuprims import sort
from gpuprims.runtime.problem import widest_float
from gpuprims.select.from_sorted import mask_by_sums, pick_ranks
from gpuprims.select.problem import Quantiles, Selection, TopP
from gpuprims.select.quantiles import quantiles_along


def select(problem: Selection, input: Tensor, ranks: Any, offsets: Any) -> tuple[Tensor, ...]:
    rows = input.reshape(problem.outer, problem.length, problem.inner)
    picked = pick_ranks(problem, *sort.sort(rows, 1, problem.descending, offsets=offsets), ranks, offsets)
    # The copy lets go of the whole sorted input.
    return tuple(
        each.to(spec.dtype, copy=True).reshape(spec.shape) for each, spec in zip(picked, problem.outputs, strict=True)
    )


def quantile(problem: Quantiles, input: Tensor, fractions: Tensor) -> Tensor:
    return quantiles_along(input, fractions, problem.dim, problem.interpolation)


def top_p_mask(problem: TopP, probs: Tensor, limits: Any, limit: Any) -> Tensor:
    values, indices = sort.sort(probs.detach().reshape(problem.outer, problem.length, problem.inner), 1, True)
    before = torch.nn.functional.pad(values.to(widest_float(values)), (0, 0, 1, 0)).cumsum(1)[:, :-1]
    limits = None if limits is None else limits.to(before.dtype)
    return mask_by_sums(problem, values, indices, before, limits, limit).reshape(probs.shape)
