"""The torch backend."""

from typing import Any

from torch import Tensor

from gpuprims.runtime.dispatch.modes import can_read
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


def _evaluate(formula: formulas.Formula, scatter: Scatter, **operands: Any) -> Tensor:
    if operands["items"] is None and can_read(operands["scale"]):  # each segment's value is computed once
        return scatter.spread(formulas.evaluate(formula, None, **operands))
    has_segment = None if scatter.is_complete else scatter.has_segment()
    return formulas.evaluate(formula, has_segment, scatter.spread, **operands)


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
    result = _evaluate(formula, scatter, scale=scale, centre=centre, divisor=divisor, items=items, upstream=upstream)
    return result.reshape(problem.outputs[0].shape)
