"""The edges of a histogram's bins: given by the caller, or evenly spaced as numpy spaces them."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy
import torch
from torch import Tensor

from gpuprims.runtime.checks import INT64_LIMIT, as_number, assert_on_device, check_tensor, require
from gpuprims.runtime.dispatch.jit_trace import untraced
from gpuprims.runtime.problem import FLOATS, KERNEL_DTYPES, Launch, TensorSpec, widest_float
from gpuprims.vectoradd.copying import FastCopyProblem

MAX_BINS = 2**31 - 2
NO_BINS = "bins must be positive, or hold at least two edges"
NOT_INCREASING = "bins must increase monotonically"


@dataclass
class EvenEdges(FastCopyProblem):
    """Kernels are launched as `launch(input, low, high, edges)`, with either the input or the two numbers."""

    bins: int

    @property
    def arithmetic(self) -> torch.dtype:
        """numpy computes in the type of the limits."""
        return self.outputs[0].dtype if self.inputs[0] else torch.float64

    def bind(self, prepare: Callable[[Any], Launch]) -> Launch:
        launch, dtype = prepare(self), self.outputs[0].dtype

        def checked_launch(input: Tensor, low: Any, high: Any, edges: Tensor) -> None:
            _check_limits(low, high, dtype)
            launch(input, low, high, edges)

        return checked_launch


def _check_limits(low: float | None, high: Any, dtype: torch.dtype) -> None:
    """It is part of the op, since a compiled graph may learn the numbers only as it runs."""
    if low is not None and not -torch.finfo(dtype).max <= low <= high <= torch.finfo(dtype).max:
        raise ValueError(f"range must be finite in {dtype}, and its first number not the larger, but is {(low, high)}")


def edge_dtype(dtype: torch.dtype) -> torch.dtype:
    return torch.float32 if dtype.is_floating_point and dtype.itemsize <= 4 else torch.float64


def check_bin_count(bins: int) -> None:
    require(bins <= MAX_BINS, lambda: f"bins is too large: it must be at most {MAX_BINS}")
    if isinstance(bins, torch.SymInt):
        require(bins >= 1, lambda: NO_BINS)
    elif bins < 1:
        raise ValueError(NO_BINS)


def describe(input: Tensor, low: Any, high: Any, bins: int, out: tuple[Tensor, ...]) -> EvenEdges:
    check_bin_count(bins)
    items = TensorSpec.contiguous_like(input) if low is None else None
    edges = TensorSpec.contiguous((bins + 1,), edge_dtype(input.dtype))
    return EvenEdges(input.device, (items, None, None), (edges,), bins)


def holds_edges(bins: Any) -> bool:
    """Whether `bins` is the edges themselves, and not a number of bins."""
    return isinstance(bins, Sequence) or (isinstance(bins, (Tensor, numpy.ndarray)) and bins.ndim > 0)


def checked_range(range: Any) -> tuple[Any, Any]:
    if not isinstance(range, (Sequence, numpy.ndarray, Tensor)) or len(range) != 2:
        raise TypeError("range must be a pair of numbers")
    low, high = (as_number(limit, "range", "a pair of numbers") for limit in range)
    return low * 1.0, high * 1.0


def checked_edges(bins: Any, device: torch.device) -> Tensor:
    """Tensors are checked on their device, and numbers on the host."""
    if isinstance(bins, numpy.ndarray) and torch.compiler.is_dynamo_compiling():  # which sees it as a tensor
        bins = torch.as_tensor(bins, device=device)
    elif not isinstance(bins, Tensor) and any(isinstance(edge, Tensor) for edge in bins):
        zero = torch.zeros((), dtype=torch.float64, device=device)
        bins = torch.stack([zero + edge for edge in bins])
    if isinstance(bins, Tensor):
        check_tensor(bins, "bins", device)
        if not torch.compiler.is_dynamo_compiling():  # there, the op checks them
            untraced(check_edges, bins)
        ordered = bins if bins.dtype in KERNEL_DTYPES else bins.double()
        assert_on_device(ordered[1:] >= ordered[:-1], NOT_INCREASING)
        return bins.detach()
    numbers = [as_number(edge, "bins", "a count or a sequence of numbers") for edge in bins]
    if not all(low <= high for low, high in itertools.pairwise(numbers)):
        raise ValueError(NOT_INCREASING)
    are_integers = all(isinstance(edge, int) and edge < INT64_LIMIT for edge in numbers)
    return torch.tensor(numbers, dtype=torch.int64 if are_integers else torch.float64, device=device)


def check_edges(edges: Tensor) -> None:
    if edges.dim() != 1 or edges.is_complex():
        raise ValueError(f"bins must be a count or 1-D real edges, not {edges.dtype} of shape {list(edges.shape)}")
    check_bin_count(edges.shape[0] - 1)


def finite_extremes(input: Tensor) -> tuple[Tensor, Tensor]:
    """The lowest and the highest finite item, in the edges' dtype. They are inf and -inf if there is none."""
    dtype = edge_dtype(input.dtype)
    items = input.detach() if input.numel() else input.new_full((1,), math.nan, dtype=dtype)
    items = items if items.dtype in FLOATS else items.to(dtype)
    return items.nan_to_num(*[math.inf] * 3).amin().to(dtype), items.nan_to_num(*[-math.inf] * 3).amax().to(dtype)


def reference(problem: EvenEdges, input: Tensor, low: Any, high: Any) -> Tensor:
    _check_limits(low, high, problem.outputs[0].dtype)
    dtype = problem.arithmetic if low is None else widest_float(input)
    if low is None:
        low, high = finite_extremes(input)
        low, high = low.nan_to_num(posinf=0), high.nan_to_num(neginf=1)
    else:
        low, high = (input.new_full((), limit, dtype=dtype) for limit in (low, high))
    margin = (low == high).to(dtype) / 2
    low, high = low - margin, high + margin
    scale = 1 + (high - low).isinf().to(dtype)  # halves never overflow
    span, numbers = high / scale - low / scale, torch.arange(problem.bins, device=input.device).to(dtype)
    step = span / input.new_full((), problem.bins, dtype=dtype)  # a GPU would multiply by a number's reciprocal
    edges = ((numbers * step).minimum(span) + low / scale) * scale
    return torch.cat([edges.minimum(high), high[None]]).to(problem.outputs[0].dtype)
