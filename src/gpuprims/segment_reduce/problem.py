"""Checks a segment reduction or softmax, and views its data as [outer, length, inner]."""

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
from gpuprims.vectoradd.copying import QuicklyCopied


@dataclass
class SegmentedProblem(QuicklyCopied):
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
    """Kernels are launched as `launch(data, boundaries, initial, empty, *outputs)`. An empty segment gives `empty`.

    The boundaries are the indices if the call has them, and else offsets.
    """

    dtype: torch.dtype
    operator: SegmentOperator

    @property
    def gives_positions(self) -> bool:
        return self.operator.epilogue is Epilogue.POSITION

    @property
    def accumulator(self) -> torch.dtype:
        return self.operator.accumulator(self.dtype if self.gives_positions else self.outputs[0].dtype)

    def starting_values(self, initial: float | None) -> tuple[float, float]:
        """What every segment starts from, and what an empty one gives."""
        if initial is None:
            identity = self.operator.identity(self.dtype)
            return identity, math.nan if self.operator.epilogue is Epilogue.MEAN else identity
        dtype = self.outputs[0].dtype
        check_fits(initial, dtype, "initial")
        rounded = torch.tensor(initial, dtype=dtype, device="cpu").item()
        if is_integral(dtype) and rounded != initial:
            raise RuntimeError(f"initial must be a value of {dtype}, not {initial}")
        return rounded, rounded

    def bind(self, prepare: Callable[[Any], Launch]) -> Launch:
        find_offsets = prepare_offsets(self.segments) if self.segments.lengths else None
        launch, defaults = prepare(self), self.starting_values(None)

        def reduce(data: Tensor, lengths: Any, offsets: Any, indices: Any, initial: Any, *outputs: Tensor) -> None:
            values = defaults if initial is None else self.starting_values(initial)
            boundaries = find_offsets(lengths)[0] if find_offsets else offsets if indices is None else indices
            launch(data, boundaries, *values, *outputs)

        return reduce

    def by_offsets(self, launch: Launch) -> Launch:
        """For a kernel that is launched as `launch(data, offsets, order, initial, empty, *outputs)`.

        The offsets divide the rows `data[order]`, or `data` if there is no order. Such a kernel checks indices by
        whether the offsets that come from them cover all the rows.
        """
        if self.segments.indices is None:
            return lambda data, offsets, *others: launch(data, offsets, None, *others)
        find_offsets = prepare_offsets(self.segments)
        return lambda data, indices, *others: launch(data, *find_offsets(indices), *others)


@dataclass
class Softmax(QuicklyCopied):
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
            out=self.outputs[0],
        )
        allocators, current_segments = list(map(self.allocator, statistics.outputs)), later(segments)

        def softmax(data: Tensor, lengths: Any, offsets: Any, indices: Any, out: Tensor) -> None:
            boundaries = find_offsets(lengths)[0] if find_offsets else offsets if indices is None else indices
            peaks, sums = (allocate() for allocate in allocators)
            if reduce:
                reduce(data, boundaries, *defaults, peaks, sums)
            else:
                assert_contents(current_segments().holding(lengths, offsets, indices))
            spread(peaks, sums, data, boundaries, out)

        return softmax


def reduction_of(problem: Reduction | Softmax) -> Reduction:
    """What a reduction kernel is prepared for."""
    return problem.statistics if isinstance(problem, Softmax) else problem


def _choose_operator(reduce: str, data: Tensor, initial: Any, gives_aux: bool) -> SegmentOperator:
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


def _reduction(
    data: Tensor, segments: Boundaries[TensorSpec], operator: SegmentOperator, dtype: torch.dtype
) -> Reduction:
    outer, _, inner = split_at(data.shape, segments.axis)
    result = TensorSpec.contiguous(segments.result_shape(data.shape), dtype)
    aux = (
        (result._replace(dtype=operator.aux_dtype(data.dtype)),) if operator.epilogue is Epilogue.VALUE_AND_AUX else ()
    )
    inputs = (TensorSpec.contiguous(data.shape, data.dtype), segments.lengths, segments.offsets, segments.indices)
    return Reduction(data.device, inputs, (result, *aux), segments, outer, inner, data.dtype, operator)


def describe(
    data: Tensor,
    lengths: Tensor | None,
    offsets: Tensor | None,
    indices: Tensor | None,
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
    operator = _choose_operator(reduce, data, initial, gives_aux)
    segments = describe_segments(data, lengths, offsets, indices, axis, unsafe, num_segments, indices_are_sorted)
    is_wide = operator.epilogue is Epilogue.POSITION or (is_integral(data.dtype) and operator.widens_integers)
    return _reduction(data, segments, operator, torch.int64 if is_wide else data.dtype)


def describe_softmax(
    data: Tensor,
    lengths: Tensor | None,
    offsets: Tensor | None,
    indices: Tensor | None,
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
    segments = describe_segments(data, lengths, offsets, indices, axis, unsafe, num_segments, indices_are_sorted)
    statistics = _reduction(data, segments, SOFTMAX_STATISTICS, at_least_float32(data.dtype))
    return Softmax(data.device, statistics.inputs, (TensorSpec.contiguous(data.shape, data.dtype),), statistics)
