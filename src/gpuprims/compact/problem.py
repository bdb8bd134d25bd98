"""Checks a compaction, and reduces it to a number of flags and the room for those that are set."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from gpuprims.runtime.checks import check_result_size, require, split_at, wrap_dim
from gpuprims.runtime.problem import TensorSpec, strides_in_order
from gpuprims.vectoradd.copying import FastCopyProblem

TOTAL = TensorSpec((), (), torch.int64)


@dataclass
class Compaction(FastCopyProblem):
    """Of `count` candidates some are kept, and the first `size` of those are written. All inputs are contiguous."""

    count: int
    size: int

    @property
    def input(self) -> TensorSpec:
        assert self.inputs[0] is not None
        return self.inputs[0]


@dataclass
class Nonzero(Compaction):
    """Kernels are launched as `launch(input, fill_value, positions, total)`. Each column of positions is contiguous."""


@dataclass
class Compress(Compaction):
    """The input is [outer, count, inner]. Kernels are launched as `launch(input, mask, fill_value, kept, total)`."""

    dim: int
    outer: int
    inner: int

    @property
    def row_bytes(self) -> int:
        return self.inner * self.input.dtype.itemsize


@dataclass
class Runs(Compaction):
    """Kernels are launched as `launch(input, order, fill_value, values, inverse, counts, first, total)`."""

    pads: bool
    gives: tuple[bool, bool, bool]  # the inverse, the counts and the first positions

    def asked_for(self, *extras: Tensor) -> list[Tensor | None]:
        return [extra if is_given else None for extra, is_given in zip(extras, self.gives, strict=True)]


def _check_size(size: int, shape: tuple[int, ...]) -> None:
    require(size >= 0, lambda: f"size must not be negative, but is {size}")
    check_result_size(shape, "size")


def describe_nonzero(input: Tensor, fill_value: Any, size: int, out: tuple[Tensor, ...]) -> Nonzero:
    shape, flags = (size, input.dim()), TensorSpec.contiguous_like(input)
    _check_size(size, shape)
    positions = TensorSpec(shape, strides_in_order(shape, (0, 1)), torch.int64)  # as torch lays them out
    return Nonzero(input.device, (flags, None), (positions, TOTAL), flags.numel, size)


def describe_compress(
    input: Tensor, mask: Tensor, fill_value: Any, dim: int, size: int, out: tuple[Tensor, ...]
) -> Compress:
    dim = wrap_dim(dim, input.dim())
    outer, count, inner = split_at(input.shape, dim)
    if mask.dtype != torch.bool:
        raise RuntimeError(f"mask must be a bool tensor, not {mask.dtype}")
    if mask.dim() != 1 or mask.shape[0] != count:
        raise IndexError(f"mask must have the shape [{count}], to match input along dim, not {list(mask.shape)}")
    shape = (*input.shape[:dim], size, *input.shape[dim + 1 :])
    _check_size(size, shape)
    outputs = (TensorSpec.contiguous(shape, input.dtype), TOTAL)
    inputs = (TensorSpec.contiguous_like(input), TensorSpec.contiguous_like(mask), None)
    return Compress(input.device, inputs, outputs, count, size, dim, outer, inner)


def describe_runs(
    input: Tensor,
    order: Tensor | None,
    fill_value: Any,
    size: int | None,
    *gives: bool,
    out: tuple[Tensor, ...],
) -> Runs:
    """Only this package calls it, with a 1-D input."""
    count = input.shape[0]
    room = count if size is None else size
    _check_size(room, (room,))
    has_inverse, has_counts, has_first = map(bool, gives)
    lengths = (count if has_inverse else 0, room if has_counts else 0, room if has_first else 0)
    extras = [TensorSpec.contiguous((length,), torch.int64) for length in lengths]
    return Runs(
        input.device,
        (TensorSpec.contiguous_like(input), None if order is None else TensorSpec.contiguous_like(order), None),
        (TensorSpec.contiguous((room,), input.dtype), *extras, TOTAL),
        count,
        room,
        size is not None,
        (has_inverse, has_counts, has_first),
    )
