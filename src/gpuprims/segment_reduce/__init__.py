"""Reductions over ragged segments, load-balanced whatever their lengths."""

import torch
from torch import Tensor

from gpuprims.runtime.checks import as_number, is_widened_by_autocast
from gpuprims.runtime.dispatch.modes import needs_gradient
from gpuprims.segment_reduce import operations
from gpuprims.segment_reduce.boundaries import count_segments
from gpuprims.segment_reduce.operators import find_operator

__all__ = ["segment_reduce", "segment_softmax"]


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

    Segments come as `lengths`, as `offsets`, or as one id for each item in `indices`. Checking `lengths` synchronises
    with the device; the other two are checked on the device, and `unsafe` skips any check. Without `num_segments`,
    reading the largest id synchronises. `initial` joins every segment as one more item, but a mean does not count it.
    """
    if initial is not None:
        initial = as_number(initial, "initial")
    if indices is not None:
        num_segments = count_segments(indices, num_segments)
    # torch.jit.trace compares its graph with one that it takes without gradients.
    gives_aux = needs_gradient((data,)) and find_operator(reduce).has_aux(data) and not torch.jit.is_tracing()
    operation = operations.reduce_with_aux if gives_aux else operations.reduce
    result = operation.call(
        data=data,
        initial=initial,
        reduce=reduce,
        lengths=lengths,
        offsets=offsets,
        indices=indices,
        axis=axis,
        unsafe=unsafe,
        num_segments=num_segments,
        indices_are_sorted=indices_are_sorted,
    )
    return result[0] if gives_aux else result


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
    return operations.softmax.call(
        data=data,
        lengths=lengths,
        offsets=offsets,
        indices=indices,
        axis=axis,
        unsafe=unsafe,
        num_segments=num_segments,
        indices_are_sorted=indices_are_sorted,
    )
