"""Refuses the calls on which torch's kernels would touch foreign memory. Arguments are those of torch's schemas."""

from typing import Any

import torch
from torch import Tensor

from gpuprims.bincount.length import count_bins
from gpuprims.runtime.checks import check_tensor
from gpuprims.runtime.offsets import assert_offsets
from gpuprims.runtime.problem import TensorSpec
from gpuprims.segment_reduce.boundaries import Boundaries, describe_segments, without_lengths


def check_extreme(input: Tensor, values: Tensor, indices: Tensor, dim: int) -> None:
    """The helpers of cummax and cummin trust their caller to have sized the outputs and wrapped `dim`."""
    if not values.shape == indices.shape == input.shape:
        raise RuntimeError(f"values and indices must have input's shape {list(input.shape)}")
    if not 0 <= dim < input.dim():
        raise IndexError(f"dim must lie in [0, {input.dim()}), but is {dim}")


def check_bins(input: Tensor, *args: Any, **kwargs: Any) -> None:
    """One more than the largest value must not overflow."""
    if input.dtype == torch.int64:
        count_bins(input)


def check_segments(
    data: Tensor,
    reduce: str,
    lengths: Tensor | None = None,
    offsets: Tensor | None = None,
    axis: int = 0,
    unsafe: bool = False,
    **_: Any,
) -> Boundaries[TensorSpec]:
    """torch takes the boundaries' leading dimensions to be those of `data`. It checks `reduce` and dtypes itself."""
    name, boundaries, lengths = ("lengths", lengths, lengths) if offsets is None else ("offsets", offsets, None)
    if boundaries is None:
        raise RuntimeError("either lengths or offsets must be given")
    check_tensor(data, "data")
    segments = describe_segments(data, lengths=lengths, offsets=offsets, indices=None, axis=axis, unsafe=unsafe)
    if segments.axis != boundaries.dim() - 1:
        raise RuntimeError(f"axis must be the last dimension of {name}, {boundaries.dim() - 1}, but is {axis}")
    return segments


def check_segment_gradient(upstream: Tensor, result: Tensor, data: Tensor, *args: Any, **kwargs: Any) -> None:
    shape = check_segments(data, *args, **kwargs).result_shape(data.shape)
    for name, tensor in (("grad", upstream), ("output", result)):
        check_tensor(tensor, name, data.device)
        if (tensor.dtype, tensor.shape) != (data.dtype, shape):
            raise RuntimeError(f"{name} must be {data.dtype} {list(shape)}, not {tensor.dtype} {list(tensor.shape)}")


def check_boundaries(data: Tensor, reduce: str, lengths: Any = None, offsets: Any = None, **options: Any) -> None:
    """Our kernels clamp the boundaries, and torch's do not, so these are checked even if `unsafe`."""
    described = check_segments(data, reduce, lengths, offsets, **options)
    segments = without_lengths(described.holding(lengths if offsets is None else None, offsets, None))
    assert_offsets(segments.given, segments.length)


def check_boundaries_of_gradient(upstream: Tensor, result: Tensor, *args: Any, **kwargs: Any) -> None:
    check_segment_gradient(upstream, result, *args, **kwargs)
    check_boundaries(*args, **kwargs, unsafe=True)
