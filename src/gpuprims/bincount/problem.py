"""Checks a bincount or a histogram, and reduces it to [outer, items, inner]."""

from dataclasses import dataclass

import torch
from torch import Tensor

from gpuprims.bincount.edges import check_edges
from gpuprims.runtime.checks import as_integer, check_real, check_result_size, check_tensor, require, split_at, wrap_dim
from gpuprims.runtime.problem import TensorSpec, is_integral
from gpuprims.vectoradd.copying import FastCopyProblem

MAX_BLOCK_ITEMS = 2**31  # a block counts in 32 bits


@dataclass
class Count(FastCopyProblem):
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
    def possible_bins(self) -> int:
        """Those that an id of this dtype can reach."""
        return min(self.bins, torch.iinfo(self.dtype).max + 1)

    @property
    def item_bytes(self) -> int:
        return self.dtype.itemsize + (self.weight_dtype.itemsize if self.weight_dtype else 0)


@dataclass
class Histogram(Count):
    """Kernels are launched as `launch(input, weights, edges, out)`, and compare items in the edges' dtype."""

    edge_dtype: torch.dtype
    dim: int

    @property
    def possible_bins(self) -> int:
        return self.bins


@dataclass
class Binning(FastCopyProblem):
    """Kernels are launched as `launch(input, edges, out)`, and write each item's bin, or -1."""

    dtype: torch.dtype
    edge_dtype: torch.dtype
    bins: int


def _check_weights(input: Tensor, weights: Tensor | None) -> None:
    if weights is not None:
        check_tensor(weights, "weights", input.device)
        if weights.shape != input.shape:
            raise RuntimeError(f"weights must have input's shape {list(input.shape)}, not {list(weights.shape)}")
        if weights.is_complex():
            raise RuntimeError(f"weights must be real, not {weights.dtype}")


def check_operands(input: Tensor, weights: Tensor | None, dim: int | None) -> None:
    check_tensor(input, "input")
    if not is_integral(input.dtype) or input.dtype == torch.bool:
        raise NotImplementedError(f"input must hold integers, not {input.dtype}")
    if dim is None and input.dim() != 1:
        raise RuntimeError(f"input must be 1-d unless dim is given, but has shape {list(input.shape)}")
    _check_weights(input, weights)


def check_histogram_operands(input: Tensor, weights: Tensor | None) -> None:
    check_tensor(input, "input")
    check_real(input.dtype, "input")
    _check_weights(input, weights)


def _count(input: Tensor, weights: Tensor | None, bins: int, dim: int, cause: str) -> Count:
    shape = (*input.shape[:dim], bins, *input.shape[dim + 1 :])
    check_result_size(shape, cause)
    values = TensorSpec.contiguous_like(input)
    extents = split_at(input.shape, dim)
    if weights is None:
        outputs = (TensorSpec.contiguous(shape, torch.int64),)
        return Count(input.device, (values, None), outputs, input.dtype, None, *extents, bins)
    outputs = (TensorSpec.contiguous(shape, torch.float32 if weights.dtype == torch.float32 else torch.float64),)
    inputs = (values, values._replace(dtype=weights.dtype))
    return Count(input.device, inputs, outputs, input.dtype, weights.dtype, *extents, bins)


def describe(input: Tensor, weights: Tensor | None, length: int, dim: int | None, out: tuple[Tensor, ...]) -> Count:
    check_operands(input, weights, dim)
    length = as_integer(length, "length")
    require(length >= 0, lambda: f"length should be >= 0, but is {length}")
    dim = wrap_dim(0 if dim is None else dim, input.dim())
    return _count(input, weights, length, dim, "length, minlength or the largest value of input")


def _comparable_edges(input: Tensor, edges: Tensor) -> TensorSpec:
    """In a type that holds both exactly. Only 64-bit integers beside floats are rounded, as numpy rounds them."""
    check_edges(edges)
    dtypes = (input.dtype, edges.dtype)
    if all(map(is_integral, dtypes)) and torch.uint64 not in dtypes:
        return TensorSpec.contiguous(edges.shape, torch.int64)
    fit_float32 = all(dtype.itemsize <= 2 or dtype == torch.float32 for dtype in dtypes)
    return TensorSpec.contiguous(edges.shape, torch.float32 if fit_float32 else torch.float64)


def describe_histogram(
    input: Tensor, weights: Tensor | None, edges: Tensor, dim: int | None, out: tuple[Tensor, ...]
) -> Histogram:
    spec, dim = _comparable_edges(input, edges), wrap_dim(0 if dim is None else dim, input.dim())
    count = _count(input, weights, spec.numel - 1, dim, "bins")
    return Histogram(**{**vars(count), "inputs": (*count.inputs, spec)}, edge_dtype=spec.dtype, dim=dim)


def describe_binning(input: Tensor, edges: Tensor, out: tuple[Tensor, ...]) -> Binning:
    items, spec = TensorSpec.contiguous_like(input), _comparable_edges(input, edges)
    outputs = (items._replace(dtype=torch.int32),)
    return Binning(input.device, (items, spec), outputs, input.dtype, spec.dtype, spec.numel - 1)
