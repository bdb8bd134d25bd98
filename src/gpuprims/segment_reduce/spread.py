"""The spread: a segmented broadcast of each segment's values to its items, fused with a formula of formulas.py.

It is the backward pass of every reduction, and the second pass of the softmax.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from gpuprims.bincount import operations as counting
from gpuprims.runtime.checks import split_at
from gpuprims.runtime.problem import Launch, TensorSpec
from gpuprims.runtime.symbolic import later
from gpuprims.segment_reduce.boundaries import Boundaries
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
        launch = prepare(self)
        if not (self.formula.divides_by_length and self.has_indices):
            return launch
        bincount = counting.bincount.nest(input=self.segments.indices, length=self.segments.count)
        outer = later(self.outer)

        def launch_with_lengths(
            scale: Tensor, centre: None, _: None, items: None, upstream: None, offsets: None, indices: Any, out: Tensor
        ) -> None:
            lengths = bincount(indices)
            divisor = lengths.repeat(outer()) if outer() > 1 else lengths
            launch(scale, centre, divisor, items, upstream, offsets, indices, out)

        return launch_with_lengths


def _contiguous(operand: Tensor | None) -> TensorSpec | None:
    return None if operand is None else TensorSpec.contiguous(operand.shape, operand.dtype)


def describe(
    scale: Tensor | None,
    centre: Tensor | None,
    divisor: Tensor | None,
    items: Tensor | None,
    upstream: Tensor | None,
    offsets: Tensor | None,
    indices: Tensor | None,
    formula: str,
    axis: int,
    length: int,
    out: tuple[Tensor, ...],
) -> Spread:
    """Only this package calls it, with operands that a reduction has checked."""
    values = centre if scale is None else scale
    assert values is not None
    outer, count, inner = split_at(values.shape, axis)
    segments = Boundaries(None, _contiguous(offsets), _contiguous(indices), axis, length, count)
    inputs = (*map(_contiguous, (scale, centre, divisor, items, upstream)), segments.offsets, segments.indices)
    shape = (*values.shape[:axis], length, *values.shape[axis + 1 :])
    result = TensorSpec.contiguous(shape, (values if items is None else items).dtype)
    return Spread(values.device, inputs, (result,), segments, outer, inner, FORMULAS[formula])
