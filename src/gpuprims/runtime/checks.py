"""Argument checks that several primitives share. Exception types are torch's."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy
import torch
from torch import Tensor

from gpuprims.runtime import torch_internals
from gpuprims.runtime.problem import ANY_TENSOR
from gpuprims.runtime.symbolic import Size, pin

INDEX_DTYPES = (torch.int32, torch.int64)
INT64_LIMIT = 2**63


def check_tensor(value: object, name: str, device: torch.device | None = None) -> None:
    if not isinstance(value, ANY_TENSOR):
        raise TypeError(f"{name} must be a Tensor, not {type(value).__name__}")
    if value.layout != torch.strided or value.is_nested:
        raise NotImplementedError(f"{name} must be a strided tensor, not a sparse or nested one")
    if device is not None and value.device != device:
        raise RuntimeError(
            f"Expected all tensors to be on the same device, but {name} is on {value.device}, not {device}"
        )


def check_real(dtype: torch.dtype, name: str) -> None:
    if dtype.is_complex:
        raise NotImplementedError(f"{name} must be real, since {dtype} has no order")


def require(condition: bool, message: Callable[[], str]) -> None:
    """For a condition on sizes. Where a compiled graph cannot know them yet, it is checked as the graph runs."""
    torch_internals.check(pin(condition), message)


def is_known_to_be_zero(size: int) -> bool:
    """A traced size may come from the data, so it is taken to be positive. Its op sees the real one when it runs."""
    return not isinstance(size, torch.SymInt) and bool(size == 0)


def check_flags(**flags: object) -> None:
    for name, value in flags.items():
        if value not in (False, True):
            raise TypeError(f"{name} must be a bool, not {type(value).__name__}")


def _is_traced_number(value: Any) -> bool:
    """Under torch.jit.trace a size is a 0-d tensor, and reading it would fix its value in the trace."""
    is_traced = isinstance(value, Tensor) and torch.jit.is_tracing()
    return is_traced and not (value.dim() or value.requires_grad or value.dtype == torch.bool)


def as_integer(value: Any, name: str) -> int:
    if isinstance(value, bool):
        raise TypeError(f"{name} must be an int, not bool")
    if isinstance(value, (int, Size, torch.SymInt)) or _is_traced_number(value):
        return value
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an int, not {type(value).__name__}") from None


def as_number(value: Any, name: str, expected: str = "a number") -> Any:
    if isinstance(value, (int, float, complex, torch.SymInt, torch.SymFloat, torch.SymBool)):
        if type(value) is int and not -INT64_LIMIT <= value < 2 * INT64_LIMIT:
            raise OverflowError(f"{name} does not fit 64 bits")
        return value
    if _is_traced_number(value):
        return value
    if isinstance(value, numpy.generic) or (isinstance(value, Tensor) and not value.dim() and not value.requires_grad):
        return value.item()
    raise TypeError(f"{name} must be {expected}, not {type(value).__name__}")


def check_fits(number: float, dtype: torch.dtype, name: str) -> None:
    if dtype.is_floating_point or dtype.is_complex:
        fits = not torch.finfo(dtype).max < abs(number) < math.inf
    elif dtype == torch.bool:
        fits = True
    else:  # torch lets negative numbers wrap into an unsigned type
        limits = torch.iinfo(dtype)
        fits = (limits.min or -limits.max) <= number <= limits.max
    if not fits:
        raise RuntimeError(f"{name} cannot be converted to type {dtype} without overflow")


def check_result_size(shape: Sequence[int], cause: str) -> None:
    """For a shape that comes from a number. Items are counted as 8 bytes, the width of offsets and accumulators."""
    if 8 * math.prod([max(size, 1) for size in shape if isinstance(size, (int, Size))]) >= INT64_LIMIT:
        raise RuntimeError(f"{cause} is too large: the size of a result of shape {list(shape)} overflows int64")


def holds_everywhere(condition: Tensor) -> Tensor:
    """Whether `condition` holds everywhere, in every example of a vmap too: a check has no batching rule."""
    return (condition if torch.compiler.is_dynamo_compiling() else torch.func.debug_unwrap(condition)).all()


def assert_on_device(condition: Tensor, message: str) -> None:
    """Raise on the CPU; on a GPU, fail a device-side assertion, with no synchronisation."""
    torch_internals.assert_async(holds_everywhere(condition), message)


_NARROW_FLOATS = frozenset({torch.float16, torch.bfloat16})


def is_widened_by_autocast(value: object) -> bool:
    """CUDA autocast runs torch's cumsum, cumprod and softmax in float32."""
    is_narrow = isinstance(value, Tensor) and value.dtype in _NARROW_FLOATS and value.is_cuda
    return is_narrow and torch.is_autocast_enabled("cuda")  # which is the slowest to ask


def wrap_dim(dim: int, rank: int, name: str = "dim") -> int:
    """Count `dim` from the front. A 0-d tensor has one dimension here, as in torch."""
    dim, rank = as_integer(dim, name), max(rank, 1)
    if not -rank <= dim < rank:
        raise IndexError(f"{name} out of range (expected to be in range of [{-rank}, {rank - 1}], but got {dim})")
    return dim % rank


def split_at(shape: Sequence[int], dim: int) -> tuple[int, int, int]:
    """View `shape` as [outer, length, inner] around `dim`."""
    return math.prod(shape[:dim]), shape[dim] if shape else 1, math.prod(shape[dim + 1 :])
