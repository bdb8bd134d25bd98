"""The derivatives of a gathered, weighted reduction.

Items are the edges of a bipartite graph between the data's rows and the segments. A sum carries values along them one
way, and its gradient is the same sum the other way. The weights' gradient is a dot product for each edge.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gpuprims import bincount, segment_reduce
from gpuprims.runtime.checks import is_known_to_be_zero
from gpuprims.runtime.dispatch.gradient import Gradient
from gpuprims.runtime.dispatch.modes import is_plain, needs_gradient
from gpuprims.runtime.problem import at_least_float32
from gpuprims.segment_reduce import formulas
from gpuprims.segment_reduce.backward import Forward, reduce_over, spread_over
from gpuprims.segment_reduce.boundaries import Boundaries, without_lengths
from gpuprims.segment_reduce.gradient import save_segments, split_off_aux
from gpuprims.segment_reduce.operators import OPERATORS, Epilogue, SegmentOperator

Gradients = dict[str, Tensor]


class Side(NamedTuple):
    """One side of the graph, the rows or the segments: its size, each edge's end on it, and any CSR form by it."""

    size: int
    ids: Any  # -1 for an item in no segment
    offsets: Tensor | None = None
    order: Tensor | None = None
    neighbours: Tensor | None = None  # each edge's end on the other side, in that order


def _sum_over_edges(values: Tensor, weights: Tensor | None, source: Side, target: Side, axis: int) -> Tensor:
    return segment_reduce.operations.aggregate.call(
        data=values,
        weights=weights,
        offsets=target.offsets,
        indices=target.ids,
        order=target.order,
        gather=source.ids,
        grouped_gather=target.neighbours,
        row_offsets=source.offsets,
        row_order=source.order,
        grouped_indices=source.neighbours,
        reduce="sum",
        axis=axis,
        unsafe=True,
        num_segments=target.size if target.offsets is None else None,
        indices_are_sorted=False,
    )


def segment_of_each_item(offsets: Tensor, length: int, dtype: torch.dtype = torch.int64) -> Tensor:
    """Expands offsets to a segment id for each item, which is -1 for an item in no segment."""
    count = offsets.shape[0] - 1
    numbers = torch.arange(1, count + 1, dtype=dtype, device=offsets.device)
    return spread_over(Boundaries(None, offsets, None, 0, length, count), scale=numbers).sub_(1)


def mask_unassigned(ids: Tensor, indices: Tensor, count: int) -> Tensor:
    """`ids`, with -1 for the items in no segment."""
    return ids.masked_fill((indices < 0) | (indices.long() >= count), -1)


def _along_items(weights: Tensor, data: Tensor, axis: int) -> Tensor:
    return weights.view(*weights.shape, *[1] * (data.dim() - axis - weights.dim()))


class _Backward:
    """One backward pass. `data` and `result` are None where the gradients do not need them."""

    def __init__(self, ctx: Any, upstream: Tensor) -> None:
        saved = ctx.saved_tensors
        self.data, self.initials, self.weights, self.result, self.aux = saved[4:9]
        self.gather, self.grouped_gather, *self.by_row = saved[9:]
        self.segments: Boundaries[Tensor] = without_lengths(ctx.segments.holding(*saved[:4]))
        self.operator: SegmentOperator = ctx.operator
        self.upstream, self.initial, self.rows, self.fills = upstream, ctx.initial, ctx.rows, ctx.fills
        self.needs_data, self.needs_initials, self.needs_weights = ctx.needs_input_grad[:3]
        if self.aux is None and self.operator.formula and self.operator.has_aux(self.data):
            self.aux = self._find_aux()
        # A kernel's formula has no derivative, and reads the aux result.
        operands = (upstream, self.data, self.initials, self.weights)
        self.can_fuse = self.aux is not None and not needs_gradient(operands)

    @torch.no_grad()
    def _find_aux(self) -> Tensor:
        """A forward call under vmap or torch.jit.trace saves none."""
        segments = self.segments
        return segment_reduce.operations.aggregate_with_aux.call(
            data=self.data,
            initials=self.initials,
            weights=self.weights,
            offsets=segments.offsets,
            indices=segments.indices,
            order=segments.order,
            gather=self.gather,
            initial=self.initial,
            reduce=self.operator.name,
            axis=segments.axis,
            unsafe=True,
            num_segments=segments.count if segments.offsets is None else None,
            indices_are_sorted=segments.are_sorted,
        )[1]

    def run(self) -> Gradients:
        gradients = {"initials": self._of_initials()} if self.needs_initials else {}
        if not (self.needs_data or self.needs_weights):
            return gradients
        # Rows of offsets make a graph for each outer row, and no segments make none.
        is_a_graph = self.segments.given.dim() == 1 and not is_known_to_be_zero(self.segments.count)
        if is_a_graph and self.operator.formula is None and (self.gather is not None or self.weights is not None):
            return gradients | self._of_sum()
        if is_a_graph and self.can_fuse and self.gather is not None:
            return gradients | self._by_formula()
        return gradients | self._through_items()

    def _lengths(self) -> Tensor:
        segments = self.segments
        if segments.offsets is None:
            return bincount.bincount(segments.given, length=segments.count)
        return segments.offsets.diff()

    def _sides(self) -> tuple[Side, Side]:
        """The rows, and the segments."""
        segments, indices, gather = self.segments, self.segments.indices, self.gather
        if indices is None:
            indices = segment_of_each_item(segments.given, segments.length)
        if gather is not None and self.by_row[0] is None:
            gather = mask_unassigned(gather, indices, segments.count)
        by_segment = segments.offsets, segments.order, self.grouped_gather
        return Side(self.rows, gather, *self.by_row), Side(segments.count, indices, *by_segment)

    def _formula_operands(self) -> dict[str, Any]:
        """What the operator's formula reads of each segment."""
        if self.operator.saves_result:
            return {"scale": self.upstream, "centre": self.result, "divisor": self.aux}
        return {"scale": self.upstream, "centre": self.aux}

    def _of_initials(self) -> Tensor:
        operator, gradient, axis = self.operator, self.upstream, self.segments.axis
        if operator.formula and (self.can_fuse or operator.saves_result):
            everywhere = gradient.new_ones((), dtype=torch.bool)
            gradient = formulas.evaluate(operator.formula, everywhere, **self._formula_operands(), items=self.initials)
        elif operator.formula:  # a product
            gradient = gradient * reduce_over(self.segments, self._rows(), operator.name).conj()
        if not self.fills and operator.epilogue is not Epilogue.MEAN:
            return gradient
        lengths = self._lengths()
        lengths = lengths.view(*lengths.shape, *[1] * (gradient.dim() - axis - 1))
        if operator.epilogue is Epilogue.MEAN:  # a count would overflow float16
            gradient = gradient.to(at_least_float32(gradient.dtype)) / lengths.clamp(min=1)
        return gradient.masked_fill(lengths == 0, 0) if self.fills else gradient

    def _of_sum(self) -> Gradients:
        """A mean is a sum whose weights are divided by the segments' lengths."""
        (rows, segments), axis, gradients = self._sides(), self.segments.axis, {}
        upstream, weights, shares = self.upstream.contiguous(), self.weights, None
        if self.operator.epilogue is Epilogue.MEAN:
            wide, of_items = at_least_float32(upstream.dtype.to_real()), replace(self.segments, axis=0)
            shares = spread_over(of_items, scale=self._lengths().to(wide).reciprocal())
            shares = shares if weights is None else _along_items(shares, weights, 0)
        if self.needs_data:
            factors = weights if shares is None else shares if weights is None else weights * shares
            gradients["data"] = _to_rows(upstream, factors, rows, segments, axis)
        if self.needs_weights:
            products = _weight_gradients(formulas.COPY, upstream, None, self.data, weights, rows, segments, axis)
            gradients["weights"] = products if shares is None else products * shares
        return gradients

    def _by_formula(self) -> Gradients:
        (rows, segments), axis, terms, gradients = self._sides(), self.segments.axis, self._formula_operands(), {}
        formula, scale = self.operator.formula, self.upstream.to(at_least_float32(self.upstream.dtype))
        assert formula is not None
        scale, centre = scale / terms["divisor"] if "divisor" in terms else scale, terms["centre"]
        if self.needs_data:
            gradients["data"] = segment_reduce.operations.row_gradients.call(
                scale=scale,
                centre=centre,
                data=self.data,
                weights=self.weights,
                indices=segments.ids,
                gather=rows.ids,
                row_offsets=rows.offsets,
                row_order=rows.order,
                grouped_indices=rows.neighbours,
                formula=formula.name,
                axis=axis,
            )
        if self.needs_weights:
            gradients["weights"] = _weight_gradients(
                formula, scale, centre, self.data, self.weights, rows, segments, axis
            )
        return gradients

    def _by_gather(self) -> Boundaries[Tensor]:
        return Boundaries(None, None, self.gather, self.segments.axis, self.segments.length, self.rows)

    def _rows(self) -> Tensor:
        return (
            self.data if self.gather is None or self.data is None else spread_over(self._by_gather(), scale=self.data)
        )

    def _through_items(self) -> Gradients:
        """Materialises the items, which costs nothing if they are the data. It has derivatives of any order."""
        segments, operator, upstream, gradients = self.segments, self.operator, self.upstream, {}
        rows = items = self._rows()
        weights = None if self.weights is None else _along_items(self.weights, upstream, segments.axis)
        if weights is not None and rows is not None:
            items = (rows * weights).to(rows.dtype)
        if self.initials is not None and operator.formula and not (self.can_fuse or operator.saves_result):
            upstream = upstream * self.initials.conj()  # a product's scans know only the items
        assert operator.gradient is not None
        with_aux = self.aux if self.can_fuse or operator.saves_result else None
        gradient = operator.gradient(
            segments, upstream, Forward(operator.name, self.initial, items, self.result, with_aux)
        )
        if weights is not None:
            # An item that has no gradient gives none, whatever its factors are.
            is_unused = spread_over(segments, scale=torch.ones_like(upstream, dtype=torch.bool)).logical_not()
            is_unused |= items != spread_over(segments, scale=self.result) if operator.compares_items else False
            is_unused &= gradient == 0
            if self.needs_weights:
                products = gradient.to(at_least_float32(gradient.dtype)) * rows.masked_fill(is_unused, 0)
                gradients["weights"] = products.sum_to_size(weights.shape).view(self.weights.shape)
            gradient = (gradient * torch.where(is_unused, 0, weights)).to(gradient.dtype)
        if self.needs_data:
            gradients["data"] = gradient if self.gather is None else reduce_over(self._by_gather(), gradient, "sum")
        return gradients


def _to_rows(values: Tensor, weights: Any, rows: Side, segments: Side, axis: int) -> Tensor:
    """The transposed sum. Without a gather each row has one item, so there is nothing to add."""
    if values.is_complex() and weights is not None:  # a mean's shares; weights need real data
        return torch.view_as_complex(_to_rows(torch.view_as_real(values.resolve_conj()), weights, rows, segments, axis))
    if rows.ids is not None:
        return _sum_over_edges(values, weights, segments, rows, axis)
    boundaries = Boundaries(None, segments.offsets, segments.ids, axis, rows.size, segments.size, order=segments.order)
    weights = weights.masked_fill(_along_items(segments.ids < 0, weights, 0), 0)
    copies, weights = spread_over(boundaries, scale=values), _along_items(weights, values, axis)
    # In place it needs no second tensor, but batched weights would not fit.
    return copies.mul_(weights) if is_plain(weights) else (copies * weights).to(copies.dtype)


def _weight_gradients(
    formula: formulas.Formula,
    scale: Tensor,
    centre: Any,
    data: Tensor,
    weights: Any,
    rows: Side,
    segments: Side,
    axis: int,
) -> Tensor:
    return segment_reduce.operations.weight_gradients.call(
        scale=scale,
        centre=centre,
        data=data,
        weights=None if centre is None else weights,
        indices=segments.ids,
        gather=rows.ids,
        formula=formula.name,
        axis=axis,
        weight_dims=weights.dim(),
    )


def _save(ctx: Any, result: Any, arguments: Any) -> None:
    operator, (result, aux) = OPERATORS[arguments.reduce], split_off_aux(ctx, result)
    data, weights, gather = arguments.data, arguments.weights, arguments.gather
    ctx.operator, ctx.initial, ctx.fills = operator, arguments.initial, arguments.fill_value is not None
    ctx.rows = data.shape[arguments.axis]
    save_segments(
        ctx,
        arguments,
        None if gather is None else gather.shape[0],
        data if operator.saves_data or (weights is not None and weights.requires_grad) else None,
        arguments.initials if operator.saves_data else None,
        weights,
        result if operator.saves_result else None,
        aux,
        gather,
        arguments.grouped_gather,
        arguments.row_offsets,
        arguments.row_order,
        arguments.grouped_indices,
    )


def _backward(ctx: Any, upstream: Tensor | None, *_: None) -> Gradients:
    return {} if upstream is None or ctx.operator.gradient is None else _Backward(ctx, upstream).run()


def _save_dots(ctx: Any, result: Tensor, arguments: Any) -> None:
    ctx.axis = arguments.axis
    ctx.save_for_backward(arguments.scale, arguments.data, arguments.indices, arguments.gather)


def _backward_dots(ctx: Any, upstream: Tensor) -> Gradients:
    """Only plain dot products are made where they need a derivative."""
    (scale, data, indices, gather), axis = ctx.saved_tensors, ctx.axis
    segments = Side(scale.shape[axis], indices)
    rows = Side(data.shape[axis], None if gather is None else mask_unassigned(gather, indices, segments.size))
    return {
        "scale": _sum_over_edges(data, upstream, rows, segments, axis),
        "data": _to_rows(scale, upstream, rows, segments, axis),
    }


AGGREGATE: Gradient = Gradient(_save, _backward)
WEIGHT_GRADIENTS: Gradient = Gradient(_save_dots, _backward_dots)
