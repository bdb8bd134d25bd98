"""Elementwise addition, bit for bit as torch does it, at memory speed for any layout."""

from collections.abc import Sequence

import torch
from torch import Tensor

from gpuprims.runtime.checks import as_number
from gpuprims.runtime.dispatch.dtensors import takes_dtensors
from gpuprims.vectoradd import operations

__all__ = ["add", "add_n"]

_OPERAND = "a Tensor or a number"


@takes_dtensors
def add(input: Tensor | complex, other: Tensor | complex, *, alpha: complex = 1, out: Tensor | None = None) -> Tensor:
    """`input + alpha * other`, with the promotion, broadcasting, strides and bits of `torch.add`."""
    if type(alpha) is not int:
        alpha = as_number(alpha, "alpha")
    if not isinstance(input, Tensor):
        if not isinstance(other, Tensor):
            other = torch.tensor(as_number(other, "other", _OPERAND))
        number = as_number(input, "input", _OPERAND)
        if type(alpha) is int and alpha == 1:  # the terms commute, so this needs no kernel of its own
            return operations.add.call(input=other, number=number, alpha=alpha, out=out)
        return operations.add.call(other=other, number=number, alpha=alpha, out=out)
    if not isinstance(other, Tensor):
        return operations.add.call(input=input, number=as_number(other, "other", _OPERAND), alpha=alpha, out=out)
    return operations.add.call(input=input, other=other, alpha=alpha, out=out)


@takes_dtensors
def add_n(tensors: Sequence[Tensor], *, out: Tensor | None = None) -> Tensor:
    """Add tensors of one shape and dtype from left to right. 16-bit floats are added in float32 and rounded once."""
    if not isinstance(tensors, list | tuple):
        raise TypeError(f"tensors must be a list or tuple of Tensors, not {type(tensors).__name__}")
    if not tensors:
        raise RuntimeError("tensors must hold at least one tensor")
    return operations.add_n.call(tensors=tensors, out=out)
