"""The ops' derivatives. Spreading a value over its segment and summing a segment are each other's derivative."""

from typing import Any

from torch import Tensor

from gpuprims.runtime.dispatch.gradient import Gradient
from gpuprims.runtime.problem import at_least_float32
from gpuprims.segment_reduce.backward import Forward, reduce_over, spread_over
from gpuprims.segment_reduce.boundaries import Boundaries, without_lengths
from gpuprims.segment_reduce.formulas import FORMULAS, SOFTMAX_GRADIENT
from gpuprims.segment_reduce.operators import OPERATORS


def save_segments(ctx: Any, arguments: Any, length: int | None, *tensors: Tensor | None) -> None:
    """`length` is the number of items, if they are not the data's rows. The first four saved tensors are its own."""
    shape, lengths, offsets = arguments.data.shape, arguments.lengths, arguments.offsets
    axis, count = arguments.axis % len(shape), arguments.num_segments
    if count is None:
        count = lengths.shape[-1] if offsets is None else offsets.shape[-1] - 1
    length = shape[axis] if length is None else length
    ctx.segments = Boundaries(None, None, None, axis, length, count, arguments.indices_are_sorted)
    ctx.save_for_backward(lengths, offsets, arguments.indices, arguments.order, *tensors)


def split_off_aux(ctx: Any, result: Any) -> tuple[Tensor, Tensor | None]:
    if not isinstance(result, tuple):
        return result, None
    ctx.mark_non_differentiable(result[1])
    ctx.set_materialize_grads(False)
    return result


def _save(ctx: Any, result: Any, arguments: Any) -> None:
    operator, (result, aux) = OPERATORS[arguments.reduce], split_off_aux(ctx, result)
    ctx.operator, ctx.initial = operator, arguments.initial
    data = arguments.data if operator.saves_data else None
    save_segments(ctx, arguments, None, data, result if operator.saves_result else None, aux)


def _backward(ctx: Any, upstream: Tensor | None, *_: None) -> dict[str, Tensor]:
    lengths, offsets, indices, order, data, result, aux = ctx.saved_tensors
    operator = ctx.operator
    if upstream is None or operator.gradient is None:
        return {}
    segments = without_lengths(ctx.segments.holding(lengths, offsets, indices, order))
    return {"data": operator.gradient(segments, upstream, Forward(operator.name, ctx.initial, data, result, aux))}


def _save_softmax(ctx: Any, result: Tensor, arguments: Any) -> None:
    save_segments(ctx, arguments, None, result)


def _backward_softmax(ctx: Any, upstream: Tensor) -> dict[str, Tensor]:
    lengths, offsets, indices, order, result = ctx.saved_tensors
    segments = without_lengths(ctx.segments.holding(lengths, offsets, indices, order))
    mean = reduce_over(segments, upstream.to(at_least_float32(upstream.dtype)) * result, "sum")
    return {"data": spread_over(segments, SOFTMAX_GRADIENT, centre=mean, items=result, upstream=upstream)}


def _save_spread(ctx: Any, result: Tensor, arguments: Any) -> None:
    values = arguments.centre if arguments.scale is None else arguments.scale
    ctx.formula = FORMULAS[arguments.formula]
    ctx.segments = Boundaries(None, None, None, arguments.axis, arguments.length, values.shape[arguments.axis])
    ctx.save_for_backward(arguments.offsets, arguments.indices, arguments.order)


def _backward_spread(ctx: Any, upstream: Tensor) -> dict[str, Tensor]:
    segments = ctx.segments.holding(None, *ctx.saved_tensors)
    if ctx.formula.divides_by_length:
        return {"scale": reduce_over(segments, upstream, "mean", initial=0)}
    return {"scale": reduce_over(segments, upstream, "sum")}


REDUCE: Gradient = Gradient(_save, _backward)
SOFTMAX: Gradient = Gradient(_save_softmax, _backward_softmax)
SPREAD: Gradient = Gradient(_save_spread, _backward_spread)
