"""The ops' derivatives. Spreading a value over its segment and summing a segment are each other's derivative."""

from typing import Any

from torch import Tensor

from gpuprims.runtime.dispatch.gradient import Gradient
from gpuprims.runtime.problem import at_least_float32
from gpuprims.segment_reduce.backward import Forward, reduce_over, spread_over
from gpuprims.segment_reduce.boundaries import Boundaries, without_lengths
from gpuprims.segment_reduce.formulas import FORMULAS, SOFTMAX_GRADIENT
from gpuprims.segment_reduce.operators import OPERATORS


def _save_segments(ctx: Any, arguments: Any, *tensors: Tensor | None) -> None:
    shape, lengths, offsets = arguments.data.shape, arguments.lengths, arguments.offsets
    axis, count = arguments.axis % len(shape), arguments.num_segments
    if count is None:
        count = lengths.shape[-1] if offsets is None else offsets.shape[-1] - 1
    ctx.segments = Boundaries(None, None, None, axis, shape[axis], count, arguments.indices_are_sorted)
    ctx.save_for_backward(lengths, offsets, arguments.indices, *tensors)


def _save(ctx: Any, result: Any, arguments: Any) -> None:
    operator, aux = OPERATORS[arguments.reduce], None
    ctx.operator, ctx.initial = operator, arguments.initial
    if isinstance(result, tuple):
        result, aux = result
        ctx.mark_non_differentiable(aux)
        ctx.set_materialize_grads(False)
    data = arguments.data if operator.saves_data else None
    _save_segments(ctx, arguments, data, result if operator.saves_result else None, aux)


def _backward(ctx: Any, upstream: Tensor | None, *_: None) -> dict[str, Tensor]:
    lengths, offsets, indices, data, result, aux = ctx.saved_tensors
    operator = ctx.operator
    if upstream is None or operator.gradient is None:
        return {}
    segments = without_lengths(ctx.segments.holding(lengths, offsets, indices))
    return {"data": operator.gradient(segments, upstream, Forward(operator.name, ctx.initial, data, result, aux))}


def _save_softmax(ctx: Any, result: Tensor, arguments: Any) -> None:
    _save_segments(ctx, arguments, result)


def _backward_softmax(ctx: Any, upstream: Tensor) -> dict[str, Tensor]:
    lengths, offsets, indices, result = ctx.saved_tensors
    segments = without_lengths(ctx.segments.holding(lengths, offsets, indices))
    mean = reduce_over(segments, upstream.to(at_least_float32(upstream.dtype)) * result, "sum")
    return {"data": spread_over(segments, SOFTMAX_GRADIENT, centre=mean, items=result, upstream=upstream)}


def _save_spread(ctx: Any, result: Tensor, arguments: Any) -> None:
    values = arguments.centre if arguments.scale is None else arguments.scale
    ctx.formula = FORMULAS[arguments.formula]
    ctx.segments = Boundaries(None, None, None, arguments.axis, arguments.length, values.shape[arguments.axis])
    ctx.save_for_backward(arguments.offsets, arguments.indices)


def _backward_spread(ctx: Any, upstream: Tensor) -> dict[str, Tensor]:
    offsets, indices = ctx.saved_tensors
    segments = ctx.segments.holding(None, offsets, indices)
    if ctx.formula.divides_by_length:
        return {"scale": reduce_over(segments, upstream, "mean", initial=0)}
    return {"scale": reduce_over(segments, upstream, "sum")}


REDUCE: Gradient = Gradient(_save, _backward)
SOFTMAX: Gradient = Gradient(_save_softmax, _backward_softmax)
SPREAD: Gradient = Gradient(_save_spread, _backward_spread)
