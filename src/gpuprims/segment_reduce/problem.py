"""Checks a segment reduction or softmax, and views its data as [outer, length, inner]."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from gpuprims import segment_reduce
from gpuprims.runtime.checks import check_fits, check_tensor, split_at
from gpuprims.runtime.problem import Launch, TensorSpec, at_least_float32, is_integral
from gpuprims.runtime.symbolic import later
from gpuprims.segment_reduce import formulas
from gpuprims.segment_reduce.boundaries import (
    Boundaries,
    assert_contents,
    describe_segments,
    offsets_spec,
    prepare_offsets,
)
from gpuprims.segment_reduce.operators import SOFTMAX_STATISTICS, Epilogue, SegmentOperator, find_operator
from gpuprims.vectoradd.copying import FastCopyProblem

# From this width up, a segment's sum depends on its own items alone.
WIDE_ROW_BYTES = 64


def remembered[Result](function: Callable[..., Result]) -> Callable[..., Result]:
    """For a launch's function of the call's numbers, since rounding one by torch takes as long as a small launch.

    Their text tells apart those that are equal, such as 0.0 and -0.0.
    """
    cached = functools.lru_cache(8)(lambda text, numbers: function(*numbers))
    return lambda *numbers: cached(repr(numbers), numbers)


@dataclass
class SegmentedProblem(FastCopyProblem):
    segments: Boundaries[TensorSpec]
    outer: int
    inner: int

    @property
    def length(self) -> int:
        return self.segments.length

    @property
    def has_rows_of_offsets(self) -> bool:
        """Whether each outer row has its own."""
        return len(self.segments.given.shape) > 1


@dataclass
class Reduction(SegmentedProblem):
    """Kernels are launched as `launch(data, boundaries, order, gather, weights, initial, empty, *outputs)`.

    The boundaries are offsets, unless the call has indices alone. `initial` is a number, or a tensor like the result.
    An empty segment gives `empty` if the problem `fills`.
    """

    dtype: torch.dtype
    operator: SegmentOperator
    rows: int  # of the data along the axis
    fills: bool
    gather: TensorSpec | None = None
    gather_is_grouped: bool = False  # it is in the segments' order already
    weights: TensorSpec | None = None
    has_initials: bool = False

    @property
    def order(self) -> TensorSpec | None:
        """The permutation that groups the items by segment: a prepared one, or the one that `group_by` will make."""
        segments = self.segments
        return TensorSpec.contiguous((self.length,), torch.int64) if segments.needs_grouping else segments.order

    @property
    def reads_rows_in_place(self) -> bool:
        return not (self.gather or self.order or self.weights)

    @property
    def heads(self) -> int:
        """The weights of one item, each for an equal share of its columns."""
        return math.prod(self.weights.shape[1:]) if self.weights else 1

    @property
    def has_wide_rows(self) -> bool:
        return self.inner * self.dtype.itemsize >= WIDE_ROW_BYTES

    @property
    def checks_gather(self) -> bool:
        return self.gather is not None and not self.segments.unsafe

    @property
    def gives_positions(self) -> bool:
        return self.operator.epilogue is Epilogue.POSITION

    @property
    def accumulator(self) -> torch.dtype:
        return self.operator.accumulator(self.dtype if self.gives_positions else self.outputs[0].dtype)

    def as_result(self, number: float, name: str) -> float:
        dtype = self.outputs[0].dtype
        check_fits(number, dtype, name)
        rounded = torch.tensor(number, dtype=dtype, device="cpu").item()
        if is_integral(dtype) and rounded != number:
            raise RuntimeError(f"{name} must be a value of {dtype}, not {number}")
        return rounded

    def starting_values(self, initial: float | None) -> tuple[float, float]:
        """What every segment starts from, and what an empty one gives."""
        if initial is None:
            identity = self.operator.identity(self.dtype)
            return identity, {Epilogue.MEAN: math.nan, Epilogue.POSITION: -1}.get(self.operator.epilogue, identity)
        rounded = self.as_result(initial, "initial")
        return rounded, rounded

    def bind(self, prepare: Callable[[Any], Launch]) -> Launch:
        find_offsets = prepare_offsets(self.segments) if self.segments.lengths else None
        launch, defaults, starting_values = prepare(self), self.starting_values(None), remembered(self.starting_values)

        def reduce(
            data: Tensor, lengths: Any, offsets: Any, indices: Any, order: Any, initial: Any, *outputs: Tensor
        ) -> None:
            values = defaults if initial is None else starting_values(initial)
            boundaries = find_offsets(lengths)[0] if find_offsets else indices if offsets is None else offsets
            launch(data, boundaries, order, None, None, *values, *outputs)

        return reduce

    def by_offsets(self, launch: Launch) -> Launch:
        """For a kernel that takes offsets, and the gather and the weights in the order that the offsets divide.

        It is given the order as its gather if the call has none. It checks indices by whether the offsets that come
        from them cover all the items.
        """
        find_offsets = prepare_offsets(self.segments) if self.segments.has_indices_alone else None
        if not find_offsets and not self.order:
            return launch
        group_gather = None if self.gather_is_grouped else self._prepare_grouping(self.gather)
        group_weights = self._prepare_grouping(self.weights)

        def launch_grouped(data: Any, boundaries: Tensor, order: Any, gather: Any, weights: Any, *others: Any) -> None:
            if find_offsets:
                boundaries, order = find_offsets(boundaries)
            gather = group_gather(gather, order) if group_gather else order if gather is None else gather
            launch(
                data, boundaries, order, gather, group_weights(weights, order) if group_weights else weights, *others
            )

        return launch_grouped

    def _prepare_grouping(self, values: TensorSpec | None) -> Callable[..., Tensor] | None:
        """Permutes per-item values into the segments' order first, since a kernel reads them once for each strip."""
        if not (values and self.order):
            return None
        return segment_reduce.operations.spread.nest(
            scale=values, indices=self.order, formula=formulas.COPY.name, axis=0, length=self.length, unsafe=True
        )


@dataclass
class Softmax(FastCopyProblem):
    """A reduction to each segment's statistics, and then a spread."""

    statistics: Reduction

    def bind(self, prepare: Callable[[Any], Launch]) -> Launch:
        statistics, segments = self.statistics, self.statistics.segments
        find_offsets = prepare_offsets(segments) if segments.lengths else None
        reduce, defaults = prepare(statistics) if segments.count else None, statistics.starting_values(None)
        spread = segment_reduce.operations.spread.nest(
            centre=statistics.outputs[0],
            divisor=statistics.outputs[1],
            items=self.inputs[0],
            offsets=None if segments.indices else offsets_spec(segments),
            indices=segments.indices,
            formula=formulas.SOFTMAX.name,
            axis=segments.axis,
            length=segments.length,
            unsafe=True,
            out=self.outputs[0],
        )
        allocators, current_segments = list(map(self.allocator, statistics.outputs)), later(segments)

        def softmax(data: Tensor, lengths: Any, offsets: Any, indices: Any, order: Any, out: Tensor) -> None:
            boundaries = find_offsets(lengths)[0] if find_offsets else indices if offsets is None else offsets
            peaks, sums = (allocate() for allocate in allocators)
            if reduce:
                reduce(data, boundaries, order, None, None, *defaults, peaks, sums)
            else:
                assert_contents(current_segments().holding(lengths, offsets, indices))
            spread(peaks, sums, data, boundaries if indices is None else indices, out)

        return softmax


def reduction_of(problem: Reduction | Softmax) -> Reduction:
    """What a reduction kernel is prepared for."""
    return problem.statistics if isinstance(problem, Softmax) else problem


def choose_operator(reduce: str, data: Tensor, initial: Any, gives_aux: bool) -> SegmentOperator:
    operator = find_operator(reduce)
    if (is_integral(data.dtype) and not operator.takes_integers) or (data.is_complex() and not operator.takes_complex):
        raise NotImplementedError(f"data of {data.dtype} has no {reduce}")
    if initial is not None and operator.epilogue is Epilogue.POSITION:
        raise RuntimeError(f"{reduce} takes no initial, which would have no position")
    if isinstance(initial, complex) and not data.is_complex():
        raise RuntimeError(f"initial must be real for data of {data.dtype}")
    if not gives_aux:
        return (data.is_floating_point() and operator.for_floats) or operator
    if operator.with_aux is None or not data.is_floating_point():
        raise RuntimeError(f"the {reduce} of {data.dtype} has no aux result")
    return operator.with_aux


def plain_reduction(
    data: Tensor, segments: Boundaries[TensorSpec], operator: SegmentOperator, dtype: torch.dtype | None = None
) -> Reduction:
    """The problem of a reduction without a gather, weights, a fill value or a tensor `initial`."""
    is_wide = operator.epilogue is Epilogue.POSITION or (is_integral(data.dtype) and operator.widens_integers)
    outer, rows, inner = split_at(data.shape, segments.axis)
    result = TensorSpec.contiguous(segments.result_shape(data.shape), dtype or (torch.int64 if is_wide else data.dtype))
    aux = (
        (result._replace(dtype=operator.aux_dtype(data.dtype)),) if operator.epilogue is Epilogue.VALUE_AND_AUX else ()
    )
    boundaries = (segments.lengths, segments.offsets, segments.indices, segments.order)
    inputs, fills = (TensorSpec.contiguous_like(data), *boundaries), operator.epilogue is Epilogue.MEAN
    return Reduction(data.device, inputs, (result, *aux), segments, outer, inner, data.dtype, operator, rows, fills)


def describe(
    data: Tensor,
    lengths: Tensor | None,
    offsets: Tensor | None,
    indices: Tensor | None,
    order: Tensor | None,
    initial: Any,
    reduce: str,
    axis: int,
    unsafe: bool,
    num_segments: int | None,
    indices_are_sorted: bool,
    *,
    out: tuple[Tensor, ...],
    gives_aux: bool = False,
) -> Reduction:
    check_tensor(data, "data")
    operator = choose_operator(reduce, data, initial, gives_aux)
    segments = describe_segments(data, lengths, offsets, indices, axis, unsafe, num_segments, indices_are_sorted, order)
    return plain_reduction(data, segments, operator)


def describe_softmax(
    data: Tensor,
    lengths: Tensor | None,
    offsets: Tensor | None,
    indices: Tensor | None,
    order: Tensor | None,
    axis: int,
    unsafe: bool,
    num_segments: int | None,
    indices_are_sorted: bool,
    *,
    out: tuple[Tensor, ...],
) -> Softmax:
    check_tensor(data, "data")
    if not data.is_floating_point():
        raise NotImplementedError(f"data of {data.dtype} has no softmax")
    segments = describe_segments(data, lengths, offsets, indices, axis, unsafe, num_segments, indices_are_sorted, order)
    statistics = plain_reduction(data, segments, SOFTMAX_STATISTICS, at_least_float32(data.dtype))
    return Softmax(data.device, statistics.inputs, (TensorSpec.contiguous_like(data),), statistics)
