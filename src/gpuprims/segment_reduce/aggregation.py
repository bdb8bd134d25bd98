"""A reduction with a gather, weights, a `fill_value` or a tensor of initial values: its checks, and its torch form."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from gpuprims import sort
from gpuprims.bincount.reference import are_known_inside
from gpuprims.runtime.checks import assert_on_device, check_tensor, is_known_to_be_zero, require
from gpuprims.runtime.dispatch.modes import can_read
from gpuprims.runtime.problem import Launch, TensorSpec, at_least_float32
from gpuprims.segment_reduce.boundaries import (
    GATHER_OUT_OF_RANGE,
    Boundaries,
    check_gather,
    describe_ids,
    describe_segments,
    prepare_offsets,
    without_lengths,
)
from gpuprims.segment_reduce.operators import MEAN, SUM, find_operator
from gpuprims.segment_reduce.problem import Reduction, choose_operator, plain_reduction, remembered
from gpuprims.segment_reduce.reference import as_outputs
from gpuprims.segment_reduce.scatter import Results, Scatter, select_rows

# The torch backend gathers a few columns at a time: about this many numbers, or else one column.
SLICE_ITEMS = 2**22
CHUNK_ITEMS = 64  # embedding_bag adds in the order of the items, so its error grows with their number


@dataclass
class Aggregation(Reduction):
    # A result may replace its initial value. Only accelerate() passes `out`, which is aligned, and never the data.
    in_place_operands = 2

    def numbers(self, initial: Any, fill_value: Any) -> tuple[float, float]:
        start, empty = self.starting_values(initial)
        return start, empty if fill_value is None else self.as_result(fill_value, "fill_value")

    def bind(self, prepare: Callable[[Any], Launch]) -> Launch:
        find_offsets = prepare_offsets(self.segments) if self.segments.lengths else None
        launch, numbers = prepare(self), remembered(self.numbers)

        def aggregate(data: Tensor, initials: Any, weights: Any, lengths: Any, offsets: Any, *others: Any) -> None:
            indices, order, gather, grouped_gather, _, _, _, initial, fill_value, *outputs = others
            start, empty = numbers(initial, fill_value)
            boundaries = find_offsets(lengths)[0] if find_offsets else indices if offsets is None else offsets
            gather = gather if grouped_gather is None else grouped_gather
            launch(data, boundaries, order, gather, weights, start if initials is None else initials, empty, *outputs)

        return aggregate


def describe_weights(weights: Tensor | None, data: Tensor, axis: int, length: int) -> TensorSpec | None:
    """Kernels take them in the dtype that they accumulate in."""
    if weights is None:
        return None
    check_tensor(weights, "weights", data.device)
    wide, row = at_least_float32(data.dtype), tuple(data.shape[axis + 1 :])
    if not data.is_floating_point():
        raise NotImplementedError(f"weights need data of a float dtype, not {data.dtype}")
    if weights.dtype not in (data.dtype, wide):
        raise RuntimeError(f"weights must have data's dtype, or float32 for 16-bit data, but are {weights.dtype}")
    if tuple(weights.shape) != (length, *row)[: max(weights.dim(), 1)]:
        raise RuntimeError(
            f"weights must have the shape {[length, *row]} of the items, or its first dimensions, "
            f"not {list(weights.shape)}"
        )
    return TensorSpec.contiguous(weights.shape, wide)


def check_initials(initials: Tensor, shape: tuple[int, ...], dtype: torch.dtype, data: Tensor) -> None:
    check_tensor(initials, "initial", data.device)
    if tuple(initials.shape) != shape or initials.dtype not in (data.dtype, dtype):
        raise RuntimeError(
            f"initial must be a number, or a tensor like the result, {dtype} {list(shape)}, "
            f"not {initials.dtype} {list(initials.shape)}"
        )


def describe(
    data: Tensor,
    initials: Tensor | None,
    weights: Tensor | None,
    lengths: Tensor | None,
    offsets: Tensor | None,
    indices: Tensor | None,
    order: Tensor | None,
    gather: Tensor | None,
    grouped_gather: Tensor | None,
    row_offsets: Tensor | None,
    row_order: Tensor | None,
    grouped_indices: Tensor | None,
    initial: Any,
    fill_value: Any,
    reduce: str,
    axis: int,
    unsafe: bool,
    num_segments: int | None,
    indices_are_sorted: bool,
    *,
    out: tuple[Tensor, ...],
    gives_aux: bool,
) -> Aggregation:
    check_tensor(data, "data")
    operator = choose_operator(reduce, data, initial if initials is None else initials, gives_aux)
    if weights is not None and not find_operator(reduce).takes_weights:
        raise RuntimeError(f"weights go with a sum, mean, max or min, not with {reduce}")
    if isinstance(fill_value, complex) and not data.is_complex():
        raise RuntimeError(f"fill_value must be real for data of {data.dtype}")
    check_gather(gather, data.device)
    length = None if gather is None else gather.shape[0]
    segments = describe_segments(
        data, lengths, offsets, indices, axis, unsafe, num_segments, indices_are_sorted, order, length
    )
    plain = plain_reduction(data, segments, operator)
    if gather is not None and is_known_to_be_zero(plain.rows):
        require(segments.length == 0, lambda: f"{GATHER_OUT_OF_RANGE}, but data has no rows")
    if row_offsets is not None and row_offsets.shape[0] != plain.rows + 1:
        raise RuntimeError(f"segments were prepared for {row_offsets.shape[0] - 1} rows, but data has {plain.rows}")

    gathers = [describe_ids(each, "gather", segments.length, data.device) for each in (gather, grouped_gather)]
    weight_spec = describe_weights(weights, data, segments.axis, segments.length)
    (data_spec, *boundaries), result = plain.inputs, plain.outputs[0]
    if initials is not None:
        check_initials(initials, result.shape, result.dtype, data)
    changes = {
        "inputs": (data_spec, None if initials is None else result, weight_spec, *boundaries, *gathers),
        "fills": fill_value is not None or (plain.fills and initials is None),
        "gather": gathers[1] or gathers[0],
        "gather_is_grouped": grouped_gather is not None,
        "weights": weight_spec,
        "has_initials": initials is not None,
    }
    return Aggregation(**{**vars(plain), **changes})


def column_slices(columns: int, rows: int) -> list[slice]:
    """Of a tensor that is too large to make whole. Traced sizes give one slice, since they cannot be counted out."""
    if isinstance(columns * rows, torch.SymInt):
        return [slice(None)]
    step = max(SLICE_ITEMS // max(rows, 1), 1)
    return [slice(first, first + step) for first in range(0, max(columns, 1), step)]


def weights_of_columns(weights: Tensor, columns: slice, inner: int) -> Tensor:
    """As [items, columns]."""
    heads = math.prod(weights.shape[1:])
    own = torch.arange(inner, device=weights.device)[columns] * heads // max(inner, 1)
    return weights.reshape(weights.shape[0], heads).index_select(1, own).to(at_least_float32(weights.dtype))


def _sum_bags(table: Tensor, rows: Tensor, weights: Tensor | None, offsets: Tensor) -> Tensor:
    """Adds each chunk of a segment in at least float32, and then the chunks in float64. The offsets cover the rows."""
    wide, lengths = at_least_float32(table.dtype), offsets.diff()
    if (table.dtype != wide or not table.is_contiguous()) and len(rows) < len(table):  # only those are copied
        table, rows = table.index_select(0, rows), torch.arange(len(rows), device=rows.device)
    table, weights = table.detach().to(wide).contiguous(), None if weights is None else weights.to(wide).contiguous()
    add = partial(embedding_bag, rows, table, mode="sum", per_sample_weights=weights)
    if lengths.max() <= CHUNK_ITEMS:
        return add(offsets[:-1])
    chunks = (lengths + CHUNK_ITEMS - 1) // CHUNK_ITEMS
    owners, firsts = torch.repeat_interleave(chunks), chunks.cumsum(0) - chunks
    places = torch.arange(len(owners), device=rows.device) - firsts[owners]  # of each chunk in its segment
    sums = add(offsets[owners] + places * CHUNK_ITEMS)
    return Scatter(Boundaries(None, None, owners, 0, len(owners), len(lengths)), 1).sum(sums[None])[0].to(wide)


def _fits_embedding_bag(problem: Aggregation, scatter: Scatter) -> bool:
    is_sum = problem.operator in (SUM, MEAN) and problem.dtype.is_floating_point and not problem.has_initials
    has_work = 0 not in (problem.length, problem.inner, scatter.count)
    is_grouped = scatter.span is not None or problem.segments.has_indices_alone
    # Narrow rows would not repay the sort of their indices, and prepared segments must give the same sums.
    return is_sum and has_work and is_grouped and problem.has_wide_rows and problem.outer == problem.heads == 1


def _by_embedding_bag(
    problem: Aggregation, scatter: Scatter, data: Tensor, rows: Tensor, weights: Tensor | None
) -> Tensor:
    """The sum or mean, with NaN for the mean of no items."""
    order, offsets = scatter.segments.order, scatter.segments.offsets
    if offsets is None:
        order, offsets = sort.group_by(scatter.segments.given, scatter.count)
    span = scatter.span or slice(0, int(offsets[-1]))

    def grouped(values: Tensor) -> Tensor:
        return values.flatten()[span] if order is None else values.flatten().index_select(0, order[span])

    table, offsets = data.reshape(problem.rows, problem.inner), offsets.long() - span.start
    sums = _sum_bags(table, grouped(rows), None if weights is None else grouped(weights), offsets)
    return (sums.div_(offsets.diff()[:, None]) if problem.operator is MEAN else sums)[None]


def reference(
    problem: Aggregation, data: Tensor, initials: Any, weights: Any, lengths: Any, offsets: Any, *others: Any
) -> Tensor | Results:
    indices, order, gather, *_, initial, fill_value = others
    segments = without_lengths(problem.segments.holding(lengths, offsets, indices, order))
    outer, inner, operator = problem.outer, problem.inner, problem.operator
    scatter, (start, empty) = Scatter(segments, outer, initials is not None), problem.numbers(initial, fill_value)
    rows = None if gather is None else gather.long()
    if rows is not None and not are_known_inside(rows, problem.rows):
        if problem.checks_gather:
            assert_on_device((rows >= 0) & (rows < problem.rows), GATHER_OUT_OF_RANGE)
        rows = rows.clamp(0, problem.rows - 1)
    is_readable = can_read(data, weights, rows, segments.offsets, indices)

    def reduce(columns: slice) -> Results:
        items = data.reshape(outer, problem.rows, inner)[..., columns]
        if rows is not None:
            items = select_rows(items, rows) if is_readable else items[:, rows]
        if weights is not None:
            items = items * weights_of_columns(weights, columns, inner)
            items = items.to(data.dtype) if operator.compares_items else items
        if initials is not None:
            items = torch.cat([items, initials.reshape(outer, segments.count, inner)[..., columns]], 1)
        return operator.torch(scatter, items, start, empty)

    parts: list[Results]
    if is_readable and rows is not None and initial is None and _fits_embedding_bag(problem, scatter):
        parts = [(_by_embedding_bag(problem, scatter, data, rows, weights),)]
    else:
        parts = list(map(reduce, column_slices(inner, outer * problem.length)))
    result, *aux = parts[0] if len(parts) == 1 else (torch.cat(each, 2) for each in zip(*parts, strict=True))
    if fill_value is not None:
        result = torch.where(scatter.lengths() == 0, result.new_full((), empty), result)
    return as_outputs(problem, (result, *aux))
