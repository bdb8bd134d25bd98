"""Reductions over ragged segments, load-balanced whatever their lengths."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from gpuprims.runtime.backend import preference
from gpuprims.runtime.checks import as_integer, as_number, is_widened_by_autocast, wrap_dim
from gpuprims.runtime.dispatch.dtensors import takes_dtensors
from gpuprims.runtime.dispatch.modes import needs_gradient
from gpuprims.segment_reduce import arguments, expansion, operations
from gpuprims.segment_reduce.aggregation import check_initials, describe_weights
from gpuprims.segment_reduce.arguments import has_id_for_each_element, resolve, rows_of_elements, size_along
from gpuprims.segment_reduce.boundaries import count_segments
from gpuprims.segment_reduce.operators import Epilogue, find_operator
from gpuprims.segment_reduce.prepared import Segments, prepare_segments

__all__ = ["Segments", "prepare_segments", "segment_expand", "segment_reduce", "segment_softmax"]


@takes_dtensors
def segment_reduce(
    data: Tensor,
    reduce: str,
    *,
    lengths: Tensor | None = None,
    indices: Tensor | None = None,
    offsets: Tensor | None = None,
    axis: int = 0,
    unsafe: bool = False,
    initial: float | Tensor | None = None,
    num_segments: int | None = None,
    indices_are_sorted: bool = False,
    segments: Segments | None = None,
    gather: Tensor | None = None,
    weights: Tensor | None = None,
    fill_value: float | None = None,
    ignore_index: int | None = None,
) -> Tensor:
    """Reduce each segment along `axis`: "sum", "mean", "prod", "max", "min", "logsumexp", "argmax" or "argmin".

    Segments come as `lengths`, as `offsets`, as one id for each item or element in `indices`, or from
    `prepare_segments`. Checking `lengths` synchronises with the device; the others are checked on the device, and
    `unsafe` skips any check. Without `num_segments`, reading the largest id synchronises.

    Item i is `weights[i] * data[gather[i]]`, and is never stored. `initial` joins every segment as one more item, but a
    mean does not count it. An empty segment gives `fill_value`, if there is one.
    """
    initials = None
    if isinstance(initial, Tensor) and initial.dim() > 0:
        initials, initial = initial, None
    elif initial is not None:
        initial = as_number(initial, "initial")
    is_plain = gather is None and weights is None and initials is None and fill_value is None
    if is_plain and segments is None and ignore_index is None and not has_id_for_each_element(indices):
        gives_aux = needs_gradient((data,)) and _wants_aux(data, reduce) and not _counts_ties_later(data, reduce)
        result = (operations.reduce_with_aux if gives_aux else operations.reduce).call(
            data=data,
            initial=initial,
            reduce=reduce,
            lengths=lengths,
            offsets=offsets,
            indices=indices,
            axis=axis,
            unsafe=unsafe,
            num_segments=num_segments if indices is None else count_segments(indices, num_segments),
            indices_are_sorted=indices_are_sorted,
        )
        return result[0] if gives_aux else result

    rows, axis = size_along(data, axis), wrap_dim(axis, data.dim(), "axis")
    if indices is not None and has_id_for_each_element(indices):
        if gather is not None:
            raise RuntimeError("indices must be 1-D if there is a gather")
        indices = rows_of_elements(indices, data.shape, axis)
    operands = resolve(lengths, offsets, indices, segments, unsafe, num_segments, indices_are_sorted, ignore_index)
    operands = arguments.resolve_gather(operands, rows, segments, gather, unsafe)
    fill_value = None if fill_value is None else as_number(fill_value, "fill_value")
    operands.update(initial=initial, fill_value=fill_value)
    aggregate = _aggregate_elements if has_id_for_each_element(indices) else _aggregate
    return aggregate(data, reduce, initials, weights, axis, operands)


def _wants_aux(data: Tensor, reduce: str) -> bool:
    """torch.jit.trace compares its graph with one that it takes without gradients."""
    return find_operator(reduce).has_aux(data) and not torch.jit.is_tracing()


def _counts_ties_later(data: Tensor, reduce: str) -> bool:
    """On the CPU, the gradient of a max counts the ties as it finds them.

    This ignores torch's modes: a checkpoint repeats the call under other ones, and needs the same saved tensors.
    """
    if not data.is_cpu or is_dynamo_compiling() or preference.backend == "triton":
        return False
    return find_operator(reduce).compares_items


def _aggregate(data: Tensor, reduce: str, initials: Any, weights: Any, axis: int, operands: dict[str, Any]) -> Tensor:
    gives_aux = needs_gradient((data, initials, weights)) and _wants_aux(data, reduce)
    operation = operations.aggregate_with_aux if gives_aux else operations.aggregate
    result = operation.call(data=data, initials=initials, weights=weights, reduce=reduce, axis=axis, **operands)
    return result[0] if gives_aux else result


def _aggregate_elements(
    data: Tensor, reduce: str, initials: Any, weights: Any, axis: int, operands: dict[str, Any]
) -> Tensor:
    shape, rank = (*data.shape[:axis], operands["num_segments"], *data.shape[axis + 1 :]), operands["indices"].dim()
    if initials is not None:
        check_initials(initials, shape, initials.dtype, data)  # the op checks the dtype
        initials = initials.flatten(0, rank - 1)
    if describe_weights(weights, data, axis, data.shape[axis]):
        weights = weights.view(*weights.shape, *[1] * max(rank - axis - weights.dim(), 0))
        weights = weights.expand(data.shape[: axis + weights.dim()]).flatten(0, rank - 1)
    items, flat = data.flatten(0, rank - 1), arguments.flattened(operands, axis)
    if find_operator(reduce).epilogue is not Epilogue.POSITION:
        return _aggregate(items, reduce, initials, weights, 0, flat).view(shape)
    positions = _aggregate(items, reduce, initials, weights, 0, {**flat, "fill_value": None}).view(shape)
    along_axis = positions // max(math.prod(shape[axis + 1 : rank]), 1) % max(data.shape[axis], 1)
    empty = -1 if operands["fill_value"] is None else as_integer(operands["fill_value"], "fill_value")
    return along_axis.masked_fill(positions < 0, empty)


@takes_dtensors
def segment_softmax(
    data: Tensor,
    *,
    lengths: Tensor | None = None,
    indices: Tensor | None = None,
    offsets: Tensor | None = None,
    axis: int = 0,
    unsafe: bool = False,
    num_segments: int | None = None,
    indices_are_sorted: bool = False,
    segments: Segments | None = None,
    ignore_index: int | None = None,
) -> Tensor:
    """The softmax of each segment, given as for `segment_reduce`. Items in no segment give 0."""
    data = data.float() if is_widened_by_autocast(data) else data
    if indices is not None and has_id_for_each_element(indices):
        size_along(data, axis)
        axis = wrap_dim(axis, data.dim(), "axis")
        indices = rows_of_elements(indices, data.shape, axis)
    operands = resolve(lengths, offsets, indices, segments, unsafe, num_segments, indices_are_sorted, ignore_index)
    if segments is not None:
        arguments.check_item_count(segments, size_along(data, axis), unsafe)
    if indices is not None and has_id_for_each_element(indices):
        items = data.flatten(0, indices.dim() - 1)
        return operations.softmax.call(data=items, axis=0, **arguments.flattened(operands, axis)).view_as(data)
    return operations.softmax.call(data=data, axis=axis, **operands)


@takes_dtensors
def segment_expand(
    values: Tensor,
    *,
    lengths: Tensor | None = None,
    indices: Tensor | None = None,
    offsets: Tensor | None = None,
    segments: Segments | None = None,
    axis: int = 0,
    output_size: int | None = None,
    ignore_index: int | None = None,
) -> Tensor:
    """Give each item its segment's row of `values`, and 0 to an item in none.

    It is `index_select` by `indices`, and `repeat_interleave` by `lengths`, with a gradient that repeats its bits.
    Without `output_size`, the number of items, lengths and offsets synchronise with the device.
    """
    count, axis = size_along(values, axis, "values"), wrap_dim(axis, values.dim(), "axis")
    output_size = None if output_size is None else as_integer(output_size, "output_size")
    if indices is not None and has_id_for_each_element(indices):
        size = indices.shape[axis] if output_size is None and indices.dim() == values.dim() else output_size or 0
        indices = rows_of_elements(indices, (*values.shape[:axis], size, *values.shape[axis + 1 :]), axis)
    operands = resolve(
        lengths, offsets, indices, segments, False, None if indices is None else count, False, ignore_index
    )
    if indices is not None and has_id_for_each_element(indices):
        rows = values.flatten(0, indices.dim() - 1)
        items = expansion.expand(rows, 0, None, None, arguments.flattened(operands, axis))
        return items.view(*indices.shape, *rows.shape[1:])
    return expansion.expand(values, axis, output_size, segments, operands)
