"""The spread: a segmented broadcast of each segment's values to its items, fused with a formula of formulas.py.

It is `segment_expand`, the backward pass of every reduction, and the second pass of the softmax.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from gpuprims.bincount import operations as counting
from gpuprims.runtime.checks import check_result_size, require, split_at
from gpuprims.runtime.problem import Launch, TensorSpec
from gpuprims.runtime.symbolic import later
from gpuprims.segment_reduce.boundaries import describe_segments
from gpuprims.segment_reduce.formulas import FORMULAS, Formula
from gpuprims.segment_reduce.problem import SegmentedProblem


@dataclass
class Spread(SegmentedProblem):
    """Kernels are launched as `launch(scale, centre, divisor, items, upstream, offsets, indices, out)`.

    Indices do not show a segment's length. So if the formula divides by it, the divisor is one int64 for each segment.
    """

    formula: Formula

    @property
    def has_indices(self) -> bool:
        return self.segments.indices is not None

    @property
    def row_bytes(self) -> int:
        return self.inner * self.outputs[0].dtype.itemsize

    @property
    def arithmetic(self) -> torch.dtype:
        dtype = self.outputs[0].dtype
        return self.formula.arithmetic(dtype) if dtype.is_floating_point else torch.int64

    def bind(self, prepare: Callable[[Any], Launch]) -> Launch:
        launch, outer, bincount = prepare(self), later(self.outer), None
        if self.formula.divides_by_length and self.has_indices:
            bincount = counting.bincount.nest(input=self.segments.indices, length=self.segments.count)

        def spread(
            scale: Any,
            centre: Any,
            divisor: Any,
            items: Any,
            upstream: Any,
            offsets: Any,
            indices: Any,
            _: Any,
            out: Any,
        ) -> None:
            if bincount:
                divisor = bincount(indices).repeat(outer()) if outer() > 1 else bincount(indices)
            launch(scale, centre, divisor, items, upstream, offsets, indices, out)

        return spread


def contiguous_spec(operand: Tensor | None) -> TensorSpec | None:
    return None if operand is None else TensorSpec.contiguous_like(operand)


def describe(
    scale: Tensor | None,
    centre: Tensor | None,
    divisor: Tensor | None,
    items: Tensor | None,
    upstream: Tensor | None,
    offsets: Tensor | None,
    indices: Tensor | None,
    order: Tensor | None,
    formula: str,
    axis: int,
    length: int,
    unsafe: bool,
    out: tuple[Tensor, ...],
) -> Spread:
    """Only this package calls it. Beside indices, the offsets and the order serve the gradient."""
    values = centre if scale is None else scale
    assert values is not None
    outer, count, inner = split_at(values.shape, axis)
    require(length >= 0, lambda: f"output_size must not be negative, but is {length}")
    stated = count if offsets is None else None
    segments = describe_segments(values, None, offsets, indices, axis, unsafe, stated, False, order, length)
    require(segments.count == count, lambda: f"values must have a row for each segment, {segments.count}, not {count}")
    segments = segments.holding(None, None if segments.indices else segments.offsets, segments.indices)
    inputs = (*map(contiguous_spec, (scale, centre, divisor, items, upstream)), segments.offsets, segments.indices)
    shape = (*values.shape[:axis], length, *values.shape[axis + 1 :])
    check_result_size(shape, "output_size or the sum of the lengths")
    result = TensorSpec.contiguous(shape, (values if items is None else items).dtype)
    return Spread(values.device, inputs, (result,), segments, outer, inner, FORMULAS[formula])
