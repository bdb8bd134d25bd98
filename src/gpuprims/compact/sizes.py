"""The size of a result: given by the caller with a value to pad it, or read from the device."""

from typing import Any

import torch
from torch import Tensor

from gpuprims.runtime import torch_internals
from gpuprims.runtime.checks import as_integer, as_number, check_fits
from gpuprims.runtime.dispatch.jit_trace import traceable_size
from gpuprims.runtime.dispatch.modes import is_eager


def checked_size(size: Any) -> int:
    return size if type(size) is int else as_integer(size, "size")


def checked_fill(fill_value: Any, dtype: torch.dtype) -> Any:
    if type(fill_value) is int and fill_value in (0, -1):  # the defaults, which fit every dtype
        return fill_value
    number = as_number(fill_value, "fill_value")
    if isinstance(number, complex) and not dtype.is_complex:
        raise RuntimeError(f"fill_value must be real for {dtype}")
    if not isinstance(number, Tensor):
        check_fits(number, dtype, "fill_value")
    return number


def fill_bits(fill_value: Any, dtype: torch.dtype) -> int:
    """Its bytes, repeated to make an int64, so that a kernel can pad words of any width."""
    if type(fill_value) is int and (fill_value == 0 or dtype == torch.int64):
        return fill_value
    return int(torch.full((8 // dtype.itemsize,), fill_value, dtype=dtype, device="cpu").view(torch.int64))


@traceable_size
def read_count(count: Tensor) -> int:
    """Synchronises with the device."""
    number: int = count.item()  # type: ignore[assignment]
    if torch.compiler.is_compiling():
        torch_internals.check(number >= 0)
    return number


def trim(buffer: Tensor, count: int) -> Tensor:
    """The start of a 1-D buffer. It is copied if that frees most of the memory."""
    if is_eager() and 2 * count > len(buffer):
        return buffer.resize_(count)
    return buffer.narrow(0, 0, count).clone()
