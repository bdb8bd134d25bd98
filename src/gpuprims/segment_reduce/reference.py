"""The torch backend."""

from typing import Any

from torch import Tensor

from gpuprims.segment_reduce import formulas
from gpuprims.segment_reduce.boundaries import Boundaries, assert_contents, without_lengths
from gpuprims.segment_reduce.problem import Reduction, Softmax
from gpuprims.segment_reduce.scatter import Results, Scatter
from gpuprims.segment_reduce.spread import Spread


def as_outputs(problem: Reduction, results: Results) -> Tensor | Results:
    results = tuple(
        result.to(spec.dtype).reshape(spec.shape) for result, spec in zip(results, problem.outputs, strict=True)
    )
    return results if len(results) > 1 else results[0]


def _reduce(problem: Reduction, data: Tensor, segments: Boundaries[Tensor], initial: Any) -> tuple[Scatter, Results]:
    segments = without_lengths(segments)
    assert_contents(segments)
    scatter, items = Scatter(segments, problem.outer), data.reshape(problem.outer, problem.length, problem.inner)
    return scatter, problem.operator.torch(scatter, items, *problem.starting_values(initial))


def reduce(
    problem: Reduction, data: Tensor, lengths: Any, offsets: Any, indices: Any, order: Any, initial: Any
) -> Tensor | Results:
    _, results = _reduce(problem, data, problem.segments.holding(lengths, offsets, indices), initial)
    return as_outputs(problem, results)


def softmax(problem: Softmax, data: Tensor, lengths: Any, offsets: Any, indices: Any, order: Any) -> Tensor:
    statistics = problem.statistics
    scatter, (peaks, sums) = _reduce(statistics, data, statistics.segments.holding(lengths, offsets, indices), None)
    return formulas.evaluate(
        formulas.SOFTMAX,
        scatter.has_segment(),
        centre=scatter.spread(peaks),
        divisor=scatter.spread(sums),
        items=data.reshape(statistics.outer, statistics.length, statistics.inner),
    ).reshape(data.shape)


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
    assert_contents(segments)
    scatter = Scatter(segments, problem.outer)

    def of_items(values: Tensor | None) -> Tensor | None:
        return None if values is None else values.reshape(problem.outer, problem.length, problem.inner)

    def of_segments(values: Tensor | None) -> Tensor | None:
        return None if values is None else scatter.spread(values.reshape(problem.outer, scatter.count, problem.inner))

    return formulas.evaluate(
        problem.formula,
        scatter.has_segment(),
        scale=of_segments(scale),
        centre=of_segments(centre),
        divisor=scatter.spread(scatter.lengths()) if problem.formula.divides_by_length else of_segments(divisor),
        items=of_items(items),
        upstream=of_items(upstream),
    ).reshape(problem.outputs[0].shape)
