"""Broadcasting, the strides that torch gives an elementwise result, and the coalescing of dimensions for kernels."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from gpuprims.runtime.problem import TensorSpec, strides_in_order


def broadcast_shape(shapes: Sequence[Sequence[int]]) -> tuple[int, ...]:
    """torch.broadcast_shapes takes several times as long as a whole small call."""
    result = [1] * max(map(len, shapes))
    for shape in shapes:
        for dim, size in enumerate(shape, len(result) - len(shape)):
            if result[dim] == 1:
                result[dim] = size
            elif size != 1 and size != result[dim]:
                raise RuntimeError(
                    f"The size of input ({result[dim]}) must match the size of other ({size}) "
                    f"at non-singleton dimension {dim}"
                )
    return tuple(result)


def broadcast_strides(spec: TensorSpec, shape: Sequence[int]) -> tuple[int, ...]:
    added = len(shape) - len(spec.shape)
    kept = zip(spec.shape, spec.strides, shape[added:], strict=True)
    return (0,) * added + tuple(stride if size == full else 0 for size, stride, full in kept)


def result_spec(tensors: Sequence[Tensor], has_number: bool, dtype: torch.dtype) -> TensorSpec:
    """The layout that torch's TensorIterator gives to the result of `tensors`."""
    specs = [TensorSpec.of(tensor) for tensor in tensors]
    shape = broadcast_shape([spec.shape for spec in specs])
    if not has_number and all(spec.shape == shape for spec in specs):
        if all(tensor.is_contiguous() for tensor in tensors):
            return TensorSpec.contiguous(shape, dtype)
        # vmap refuses to be asked about channels_last.
        if len(shape) == 4 and all(tensor.permute(0, 2, 3, 1).is_contiguous() for tensor in tensors):
            return TensorSpec(shape, strides_in_order(shape, (1, 3, 2, 0)), dtype)
        if all(spec.strides == specs[0].strides for spec in specs) and specs[0].is_dense:
            return TensorSpec(shape, specs[0].strides, dtype)
    order = _fastest_first(shape, [broadcast_strides(spec, shape) for spec in specs])
    return TensorSpec(shape, strides_in_order(shape, order), dtype)


def _fastest_first(shape: Sequence[int], operands: Sequence[Sequence[int]]) -> list[int]:
    """Order the dimensions by stride. For each pair, the first operand whose strides tell them apart decides."""

    def belongs_after(left: int, right: int) -> bool | None:
        for strides in operands:
            if strides[left] != 0 and strides[right] != 0:
                if strides[left] != strides[right]:
                    return strides[left] > strides[right]
                if shape[left] > shape[right]:
                    return True
        return None

    # The relation is no total order, so the result depends on the method: torch's is this insertion sort.
    order = list(range(len(shape) - 1, -1, -1))
    for moving in range(1, len(order)):
        for earlier in range(moving - 1, -1, -1):
            verdict = belongs_after(order[earlier], order[moving])
            if verdict:
                order[earlier], order[moving], moving = order[moving], order[earlier], earlier
            elif verdict is not None:
                break
    return order


class Dimension(NamedTuple):
    size: int
    strides: tuple[int, ...]  # the output's, then each term's


def coalesce_dimensions(output: TensorSpec, terms: Sequence[TensorSpec | None]) -> list[Dimension]:
    """The output's dimensions, fastest first, with neighbours merged where every tensor's strides allow it."""
    shape = output.shape
    columns = [broadcast_strides(term, shape) if term else (0,) * len(shape) for term in (output, *terms)]
    dimensions = map(Dimension, shape, zip(*columns, strict=True))
    merged: list[Dimension] = []
    for size, strides in sorted((d for d in dimensions if d.size > 1), key=lambda d: d.strides[0]):
        if merged and strides == tuple(stride * merged[-1].size for stride in merged[-1].strides):
            merged[-1] = Dimension(merged[-1].size * size, merged[-1].strides)
        else:
            merged.append(Dimension(size, strides))
    return merged or [Dimension(1, (1,) * len(columns))]


def at_least_two(dimensions: Sequence[Dimension]) -> list[Dimension]:
    return [*dimensions, *[Dimension(1, (0,) * len(dimensions[0].strides))] * (2 - len(dimensions))]


def transposed_dimension(dimensions: Sequence[Dimension], min_size: int) -> int | None:
    """A dimension along which some term is contiguous though the output is not, as in `a + b.t()`."""
    if dimensions[0].size >= min_size:
        for at, (size, strides) in enumerate(dimensions[1:], 1):
            if size >= min_size and any(map(is_transposed, dimensions[0].strides, strides)):
                return at
    return None


def is_transposed(stride_along: int, stride_across: int) -> bool:
    return 0 < stride_across < stride_along
