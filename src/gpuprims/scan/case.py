"""Checks a scan, and reduces it to [outer, length, inner]."""

from dataclasses import dataclass

import torch
from torch import Tensor

from gpuprims.runtime.case import Case, Spec, is_integral
from gpuprims.runtime.checks import check_flags, check_tensor, split_at, wrap_dim
from gpuprims.runtime.offsets import describe_offsets


@dataclass
class Scan(Case):
    operator: str
    outer: int
    length: int
    inner: int
    exclusive: bool
    reverse: bool

    works_in_place = True

    @property
    def item_dtype(self) -> torch.dtype:
        assert self.inputs[0] is not None
        return self.inputs[0].dtype

    @property
    def offsets(self) -> Spec | None:
        return self.inputs[1]

    @property
    def accumulator(self) -> torch.dtype:
        dtype = self.outputs[0].dtype
        if is_integral(dtype):
            return torch.int64 if dtype.itemsize == 8 else torch.int32
        if dtype.is_complex:
            return torch.complex128
        return torch.float32 if dtype.itemsize == 2 else torch.float64


def describe_cumsum(
    input: Tensor,
    offsets: Tensor | None,
    dim: int,
    dtype: torch.dtype | None,
    exclusive: bool,
    reverse: bool,
    out: tuple[Tensor, ...],
) -> Scan:
    check_tensor(input, "input")
    check_flags(exclusive=exclusive, reverse=reverse)
    extents = split_at(input.shape, wrap_dim(dim, input.dim()))
    if dtype is None:
        dtype = torch.int64 if is_integral(input.dtype) else input.dtype
    if not isinstance(dtype, torch.dtype):
        raise TypeError(f"dtype must be a torch.dtype, not {type(dtype).__name__}")
    if dtype == torch.bool:
        raise NotImplementedError("dtype must be a number type, not torch.bool")
    # Kernels cast as they load, except from floats to integers, where torch has its own rules for overflow.
    read_as = dtype if is_integral(dtype) and not is_integral(input.dtype) else input.dtype
    inputs = (Spec.contiguous(input.shape, read_as), describe_offsets(offsets, input.device))
    outputs = (Spec.contiguous(input.shape, dtype),)
    return Scan(input.device, inputs, outputs, "sum", *extents, bool(exclusive), bool(reverse))
