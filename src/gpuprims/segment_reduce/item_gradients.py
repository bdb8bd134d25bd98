"""Two sums of the gradients of gathered items, which are computed by a formula of formulas.py and never stored.

Item i is `weights[i] * data[gather[i]]`, and `scale` and `centre` have a row for each segment. Its index is -1 if it is
in no segment. Only this package calls these, with operands that the forward call has checked.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from gpuprims.runtime.checks import split_at
from gpuprims.runtime.dispatch.modes import can_read
from gpuprims.runtime.problem import Launch, TensorSpec, at_least_float32
from gpuprims.segment_reduce import formulas
from gpuprims.segment_reduce.aggregation import column_slices, describe_weights, weights_of_columns
from gpuprims.segment_reduce.boundaries import Boundaries, describe_segments
from gpuprims.segment_reduce.formulas import FORMULAS, Formula
from gpuprims.segment_reduce.operators import SUM
from gpuprims.segment_reduce.problem import Reduction
from gpuprims.segment_reduce.scatter import Scatter, select_rows
from gpuprims.segment_reduce.spread import contiguous_spec
from gpuprims.vectoradd.copying import FastCopyProblem


@dataclass
class RowGradients(Reduction):
    """The gradient of the data: the transposed reduction, whose segments are the data's rows.

    It gathers from the forward call's segments, and a kernel's `data` is the tuple of the scale, centre and data.
    """

    formula: Formula = formulas.COPY

    def bind(self, prepare: Callable[[Any], Launch]) -> Launch:
        launch = prepare(self)

        def add_up(scale: Tensor, centre: Tensor, data: Tensor, weights: Any, *others: Any) -> None:
            indices, gather, row_offsets, row_order, grouped_indices, out = others
            boundaries = gather if row_offsets is None else row_offsets
            indices = indices if grouped_indices is None else grouped_indices
            launch((scale, centre, data), boundaries, row_order, indices, weights, 0, 0, out)

        return add_up


@dataclass
class WeightGradients(FastCopyProblem):
    """Kernels are launched as `launch(scale, centre, data, weights, indices, gather, out)`."""

    formula: Formula
    outer: int
    items: int
    segments: int
    rows: int
    heads: int
    head_columns: int


def describe_rows(
    scale: Tensor,
    centre: Tensor,
    data: Tensor,
    weights: Tensor | None,
    indices: Tensor,
    gather: Tensor,
    row_offsets: Tensor | None,
    row_order: Tensor | None,
    grouped_indices: Tensor | None,
    formula: str,
    axis: int,
    out: tuple[Tensor, ...],
) -> RowGradients:
    """`gather` too is -1 for an item in no segment."""
    (outer, segments, inner), items = split_at(scale.shape, axis), gather.shape[0]
    count = data.shape[axis] if row_offsets is None else None
    rows = describe_segments(scale, None, row_offsets, gather, axis, True, count, False, row_order, items)
    weight_spec = describe_weights(weights, data, axis, items)
    values = map(contiguous_spec, (scale, centre, data))
    ids = map(contiguous_spec, (indices, gather, row_offsets, row_order, grouped_indices))
    return RowGradients(
        data.device,
        (*values, weight_spec, *ids),
        (TensorSpec.contiguous_like(data),),
        rows,
        outer,
        inner,
        data.dtype,
        SUM,
        rows=segments,
        fills=False,
        gather=contiguous_spec(indices if grouped_indices is None else grouped_indices),
        gather_is_grouped=grouped_indices is not None,
        weights=weight_spec,
        formula=FORMULAS[formula],
    )


def describe_weights_gradient(
    scale: Tensor,
    centre: Tensor | None,
    data: Tensor,
    weights: Tensor | None,
    indices: Tensor,
    gather: Tensor | None,
    formula: str,
    axis: int,
    weight_dims: int,
    out: tuple[Tensor, ...],
) -> WeightGradients:
    """It needs the weights, which have `weight_dims` dimensions, only if there is a centre."""
    (outer, rows, _), items, split = split_at(data.shape, axis), indices.shape[0], axis + weight_dims
    heads = data.shape[axis + 1 : split]
    inputs = (
        *map(contiguous_spec, (scale, centre, data)),
        describe_weights(weights, data, axis, items),
        *map(contiguous_spec, (indices, gather)),
    )
    result = TensorSpec.contiguous((items, *heads), at_least_float32(data.dtype))
    sizes = (outer, items, scale.shape[axis], rows, math.prod(heads), math.prod(data.shape[split:]))
    return WeightGradients(data.device, inputs, (result,), FORMULAS[formula], *sizes)


def _slices(
    formula: Formula, scale: Tensor, centre: Any, data: Tensor, weights: Any, indices: Tensor, gather: Any
) -> Iterator[tuple[slice, Tensor, Tensor, Any]]:
    """For some columns at a time: the items' gradients, their rows and their weights. Values are 3-D, as in kernels."""
    (outer, count, inner), items = scale.shape, indices.shape[0]
    scatter = Scatter(Boundaries(None, None, indices, 1, items, count), outer)
    has_segment, wide = None if scatter.is_complete else scatter.has_segment(), at_least_float32(data.dtype)
    gather = None if gather is None else gather.long().clamp(0, data.shape[1] - 1)
    for columns in column_slices(inner, outer * items):
        rows = data[..., columns]
        if gather is not None:
            rows = select_rows(rows, gather) if can_read(rows, gather) else rows[:, gather]
        factors = None if weights is None else weights_of_columns(weights, columns, inner)
        gradients = formulas.evaluate(
            formula,
            has_segment,
            scatter.spread,
            scale=scale[..., columns],
            centre=None if centre is None else centre[..., columns],
            items=(rows if factors is None else (rows * factors).to(data.dtype)).to(wide),
        )
        yield columns, gradients, (rows if has_segment is None else torch.where(has_segment, rows, 0)).to(wide), factors


def _times(gradients: Tensor, factors: Tensor | None, formula: Formula) -> Tensor:
    """An item that loses a max gives 0, even with an infinite factor."""
    if factors is None:
        return gradients
    products = gradients * factors
    return products if formula is formulas.COPY else products.masked_fill((gradients == 0) & products.isnan(), 0)


def rows_in_torch(problem: RowGradients, scale: Tensor, centre: Tensor, data: Tensor, *others: Any) -> Tensor:
    weights, indices, gather, *_ = others
    outer, inner = problem.outer, problem.inner
    by_row = Scatter(problem.segments.holding(None, None, gather), outer)
    values = [each.reshape(outer, each.shape[problem.segments.axis], inner) for each in (scale, centre, data)]
    slices = _slices(problem.formula, values[0], values[1], values[2], weights, indices, gather)
    parts = [by_row.sum(_times(gradients, factors, problem.formula)) for _, gradients, _, factors in slices]
    return (torch.cat(parts, 2) if len(parts) > 1 else parts[0]).to(data.dtype).reshape(data.shape)


def weights_in_torch(problem: WeightGradients, scale: Tensor, centre: Any, data: Tensor, *others: Any) -> Tensor:
    inner, result = problem.heads * problem.head_columns, problem.outputs[0]
    shape = (problem.outer, problem.segments, inner)
    values = scale.reshape(shape), None if centre is None else centre.reshape(shape)
    sums = data.new_zeros((problem.items, problem.heads), dtype=result.dtype)
    heads = torch.arange(inner, device=data.device) // max(problem.head_columns, 1)
    data = data.reshape(problem.outer, problem.rows, inner)
    for columns, gradients, rows, _ in _slices(problem.formula, *values, data, *others):
        products = _times(gradients, rows, problem.formula)
        if problem.heads == 1:
            sums = sums + products.sum((0, 2))[:, None]
        else:
            sums = sums.index_add(1, heads[columns], products.sum(0))
    return sums.reshape(result.shape)
