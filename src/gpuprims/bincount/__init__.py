"""Histograms of integers, with sums of weights that do not depend on the order of addition."""

import torch
from torch import Tensor

from gpuprims.bincount import operations, problem
from gpuprims.bincount.length import BYTE_VALUES, can_count_first, needed_length, trim
from gpuprims.runtime.checks import as_integer

__all__ = ["bincount"]


def bincount(
    input: Tensor,
    weights: Tensor | None = None,
    minlength: int = 0,
    *,
    length: int | None = None,
    dim: int | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """How often each value occurs, or the sum of its `weights`.

    With `length` there are exactly that many bins, other values are ignored, and the call does not synchronise.
    With `dim`, each line along that dimension is counted by itself, and the bins replace the dimension.
    """
    if length is None:
        if not torch.jit.is_tracing():  # which would warn that sizes are compared; the op checks them too
            problem.check_operands(input, weights, dim)
        minlength = as_integer(minlength, "minlength")
        if not isinstance(minlength, Tensor) and minlength < 0:
            raise RuntimeError(f"minlength should be >= 0, but is {minlength}")
        if weights is None and dim is None and out is None and can_count_first(input):
            return trim(operations.bincount.call(input=input, length=max(BYTE_VALUES, minlength)), minlength)
        length = needed_length(input, minlength)
    elif minlength:
        raise RuntimeError("length and minlength cannot both be given")
    elif type(length) is not int:
        length = as_integer(length, "length")
    return operations.bincount.call(input=input, weights=weights, length=length, dim=dim, out=out)
