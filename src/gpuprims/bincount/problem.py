"""Checks a bincount, and reduces it to [outer, items, inner]."""

from dataclasses import dataclass

import torch
from torch import Tensor

from gpuprims.runtime.checks import as_integer, check_result_size, check_tensor, require, split_at, wrap_dim
from gpuprims.runtime.problem import TensorSpec, is_integral
from gpuprims.vectoradd.copying import QuicklyCopied

MAX_BLOCK_ITEMS = 2**31  # a block counts in 32 bits


@dataclass
class Count(QuicklyCopied):
    """Each of the `outer * inner` lines has `bins` bins. Kernels are launched as `launch(input, weights, out)`."""

    dtype: torch.dtype
    weight_dtype: torch.dtype | None
    outer: int
    items: int
    inner: int
    bins: int

    @property
    def count(self) -> int:
        """The items of all lines."""
        return self.outer * self.items * self.inner

    @property
    def item_bytes(self) -> int:
        return self.dtype.itemsize + (self.weight_dtype.itemsize if self.weight_dtype else 0)


def check_operands(input: Tensor, weights: Tensor | None, dim: int | None) -> None:
    check_tensor(input, "input")
    if not is_integral(input.dtype) or input.dtype == torch.bool:
        raise NotImplementedError(f"input must hold integers, not {input.dtype}")
    if dim is None and input.dim() != 1:
        raise RuntimeError(f"input must be 1-d unless dim is given, but has shape {list(input.shape)}")
    if weights is not None:
        check_tensor(weights, "weights", input.device)
        if weights.shape != input.shape:
            raise RuntimeError(f"weights must have input's shape {list(input.shape)}, not {list(weights.shape)}")
        if weights.is_complex():
            raise RuntimeError(f"weights must be real, not {weights.dtype}")


def describe(input: Tensor, weights: Tensor | None, length: int, dim: int | None, out: tuple[Tensor, ...]) -> Count:
    check_operands(input, weights, dim)
    length = as_integer(length, "length")
    require(length >= 0, lambda: f"length should be >= 0, but is {length}")
    dim = wrap_dim(0 if dim is None else dim, input.dim())
    shape = (*input.shape[:dim], length, *input.shape[dim + 1 :])
    check_result_size(shape, "length, minlength or the largest value of input")
    values = TensorSpec.contiguous(input.shape, input.dtype)
    extents = split_at(input.shape, dim)
    if weights is None:
        outputs = (TensorSpec.contiguous(shape, torch.int64),)
        return Count(input.device, (values, None), outputs, input.dtype, None, *extents, length)
    outputs = (TensorSpec.contiguous(shape, torch.float32 if weights.dtype == torch.float32 else torch.float64),)
    inputs = (values, values._replace(dtype=weights.dtype))
    return Count(input.device, inputs, outputs, input.dtype, weights.dtype, *extents, length)
