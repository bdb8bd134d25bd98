"""Histograms of integers, with sums of weights that do not depend on the order of addition."""

from torch import Tensor

from gpuprims.bincount import case, gradient, policy, reference  # noqa: F401  (policy registers the kernels)
from gpuprims.bincount.length import BYTE_VALUES, can_count_first, needed_length, trim
from gpuprims.runtime.batching import Batching
from gpuprims.runtime.checks import as_integer
from gpuprims.runtime.operation import Operation

__all__ = ["bincount"]

_bincount = Operation(
    "bincount",
    "bincount(Tensor input, Tensor? weights, SymInt length, int? dim) -> Tensor",
    2,
    case.describe,
    reference.bincount,
    gradient.BINCOUNT,
    Batching(items=2, dim=1),
)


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

    With `length` there are exactly that many bins, other values are not counted, and the host never waits.
    With `dim`, each line along that dimension is counted by itself, and the bins replace the dimension.
    """
    if length is None:
        case.check_operands(input, weights, dim)
        minlength = as_integer(minlength, "minlength")
        if minlength < 0:
            raise RuntimeError(f"minlength should be >= 0, but is {minlength}")
        if weights is None and dim is None and out is None and can_count_first(input):
            return trim(_bincount.call((input, None), (max(BYTE_VALUES, minlength), None)), minlength)
        length = needed_length(input, minlength)
    elif minlength:
        raise RuntimeError("length and minlength cannot both be given")
    if out is None:
        return _bincount.call((input, weights), (length, dim))
    _bincount.call((input, weights), (length, dim), (out,))
    return out
