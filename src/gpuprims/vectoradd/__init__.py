"""Elementwise addition, bit for bit as torch does it, at memory speed for any layout."""

from collections.abc import Sequence

import torch
from torch import Tensor

from gpuprims.runtime.checks import as_number
from gpuprims.runtime.operation import Operation
from gpuprims.vectoradd import case, gradient, policy, reference  # noqa: F401  (policy registers the kernels)

__all__ = ["add", "add_n"]

_OPERAND = "a Tensor or a number"

# A schema has no type for "a tensor or a number", so `number` stands in for whichever of the two is None.
_add = Operation(
    "vectoradd",
    "add(Tensor? input, Tensor? other, Scalar? number, Scalar alpha) -> Tensor",
    4,
    case.describe_add,
    reference.add,
    gradient.ADD,
)
_add_n = Operation(
    "vectoradd", "add_n(Tensor[] tensors) -> Tensor", None, case.describe_add_n, reference.add_n, gradient.ADD_N
)


def add(input: Tensor | complex, other: Tensor | complex, *, alpha: complex = 1, out: Tensor | None = None) -> Tensor:
    """`input + alpha * other`, with the promotion, broadcasting, strides and bits of `torch.add`."""
    if type(alpha) is not int:
        alpha = as_number(alpha, "alpha")
    if isinstance(input, Tensor):
        if isinstance(other, Tensor):
            operands: tuple[object, ...] = (input, other, None, alpha)
        else:
            operands = (input, None, as_number(other, "other", _OPERAND), alpha)
    else:
        if not isinstance(other, Tensor):
            other = torch.tensor(as_number(other, "other", _OPERAND))
        operands = (None, other, as_number(input, "input", _OPERAND), alpha)
    if out is None:
        return _add.call(operands)
    _add.call(operands, (), (out,))
    return out


def add_n(tensors: Sequence[Tensor], *, out: Tensor | None = None) -> Tensor:
    """Add tensors of one shape and dtype from left to right. 16-bit floats are added in float32 and rounded once."""
    if not isinstance(tensors, list | tuple):
        raise TypeError(f"tensors must be a list or tuple of Tensors, not {type(tensors).__name__}")
    if not tensors:
        raise RuntimeError("tensors must hold at least one tensor")
    if out is None:
        return _add_n.call(tuple(tensors))
    _add_n.call(tuple(tensors), (), (out,))
    return out
