"""Reductions over ragged segments, with the work shared evenly whatever their lengths."""

import torch
from torch import Tensor

from gpuprims.runtime.checks import as_number, is_widened_by_autocast
from gpuprims.runtime.operation import needs_gradient
from gpuprims.segment_reduce import operations, products
from gpuprims.segment_reduce.boundaries import count_segments

__all__ = ["segment_reduce", "segment_softmax"]

_WEIGHED = ("max", "min", "amax", "amin", "logsumexp")


def segment_reduce(
    data: Tensor,
    reduce: str,
    *,
    lengths: Tensor | None = None,
    indices: Tensor | None = None,
    offsets: Tensor | None = None,
    axis: int = 0,
    unsafe: bool = False,
    initial: float | None = None,
    num_segments: int | None = None,
    indices_are_sorted: bool = False,
) -> Tensor:
    """Reduce each segment along `axis`: "sum", "mean", "prod", "max", "min", "logsumexp", "argmax" or "argmin".

    Segments come as `lengths`, which the host waits to check, as `offsets`, or as one id for each item in `indices`;
    the device checks those two, and `unsafe` skips any check. Without `num_segments`, the host waits for the largest
    id. `initial` joins every segment as one more item, though a mean does not count it.
    """
    if initial is not None:
        initial = as_number(initial, "initial")
    if indices is not None:
        num_segments = count_segments(indices, num_segments)
    operands, options = (
        (data, lengths, offsets, indices, initial),
        (reduce, axis, unsafe, num_segments, indices_are_sorted),
    )
    # torch.jit.trace compares its graph with one that it takes without gradients.
    saves_weight = needs_gradient((data,)) and not torch.jit.is_tracing()
    if saves_weight and (reduce in _WEIGHED or (reduce == "prod" and products.has_weight(data))):
        return operations.reduce_with_weight.call(operands, options)[0]
    return operations.reduce.call(operands, options)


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
) -> Tensor:
    """The softmax of each segment, given as for `segment_reduce`. Items in no segment give 0."""
    if indices is not None:
        num_segments = count_segments(indices, num_segments)
    data = data.float() if is_widened_by_autocast(data) else data
    return operations.softmax.call((data, lengths, offsets, indices), (axis, unsafe, num_segments, indices_are_sorted))
