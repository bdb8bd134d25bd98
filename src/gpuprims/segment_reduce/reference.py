"""The torch backend."""

from typing import Any

import torch
from torch import Tensor

from gpuprims.runtime.dispatch.modes import can_read
from gpuprims.runtime.problem import at_least_float32
from gpuprims.segment_reduce import formulas
from gpuprims.segment_reduce.boundaries import Boundaries, without_lengths
from gpuprims.segment_reduce.problem import Reduction, Softmax
from gpuprims.segment_reduce.scatter import Results, Scatter
from gpuprims.segment_reduce.spread import Spread


def as_outputs(problem: Reduction, results: Results) -> Tensor | Results:
    results = tuple(
        result.to(spec.dtype).reshape(spec.shape) for result, spec in zip(results, problem.outputs, strict=True)
    )
    return results if len(results) > 1 else results[0]


def _reduce(problem: Reduction, data: Tensor, segments: Boundaries[Tensor], initial: Any) -> tuple[Scatter, Results]:
    scatter = Scatter(without_lengths(segments), problem.outer)
    items = data.reshape(problem.outer, problem.length, problem.inner)
    return scatter, problem.operator.torch(scatter, items, *problem.starting_values(initial))


def reduce(
    problem: Reduction, data: Tensor, lengths: Any, offsets: Any, indices: Any, order: Any, initial: Any
) -> Tensor | Results:
    _, results = _reduce(problem, data, problem.segments.holding(lengths, offsets, indices), initial)
    return as_outputs(problem, results)


def _evaluate(
    formula: formulas.Formula,
    scatter: Scatter,
    scale: Any = None,
    centre: Any = None,
    divisor: Any = None,
    items: Any = None,
    upstream: Any = None,
) -> Tensor:
    """`formulas.evaluate`, with the first three operands given for each segment."""
    if items is None and can_read(scale):  # each segment's value is computed once, and then copied
        if divisor is not None:
            scale = formulas.evaluate(formula, scale.new_ones((), dtype=torch.bool), scale=scale, divisor=divisor)
        return scatter.spread(scale)
    scale, centre = (None if each is None else scatter.spread(each) for each in (scale, centre))
    if scatter.is_complete and items is not None:  # the masks would take most of the time
        wide = at_least_float32(items.dtype)
        value = formula.torch(scale, items.to(wide), centre, upstream)
        if divisor is not None:
            value = value.to(wide) / scatter.spread(divisor.masked_fill(divisor == 0, 1))
        return value.to(items.dtype)
    divisor = None if divisor is None else scatter.spread(divisor)
    return formulas.evaluate(
        formula, scatter.has_segment(), scale=scale, centre=centre, divisor=divisor, items=items, upstream=upstream
    )


def softmax(problem: Softmax, data: Tensor, lengths: Any, offsets: Any, indices: Any, order: Any) -> Tensor:
    statistics = problem.statistics
    scatter, (peaks, sums) = _reduce(statistics, data, statistics.segments.holding(lengths, offsets, indices), None)
    items = data.reshape(statistics.outer, statistics.length, statistics.inner)
    return _evaluate(formulas.SOFTMAX, scatter, centre=peaks, divisor=sums, items=items).reshape(data.shape)


def spread(
    problem: Spread,
    scale: Any,
    centre: Any,
    divisor: Any,
    items: Any,
    upstream: Any,
    offsets: Any,
    indices: Any,
    order: Any,
) -> Tensor:
    segments = problem.segments.holding(None, offsets if indices is None else None, indices)
    scatter, formula = Scatter(segments, problem.outer), problem.formula

    def laid_out(values: Tensor | None, length: int) -> Tensor | None:
        return None if values is None else values.reshape(problem.outer, length, problem.inner)

    scale, centre, divisor = (laid_out(each, scatter.count) for each in (scale, centre, divisor))
    items, upstream = (laid_out(each, problem.length) for each in (items, upstream))
    divisor = scatter.lengths() if formula.divides_by_length else divisor
    return _evaluate(formula, scatter, scale, centre, divisor, items, upstream).reshape(problem.outputs[0].shape)
