"""Prefix scans that accumulate widely and give the same bits on every run."""

import torch
from torch import Tensor

from gpuprims.runtime.operation import Operation
from gpuprims.scan import case, gradient, policy, reference  # noqa: F401  (policy registers the kernels)

__all__ = ["cumsum"]

_cumsum = Operation(
    "scan",
    "cumsum(Tensor input, Tensor? offsets, int dim, ScalarType? dtype, bool exclusive, bool reverse) -> Tensor",
    2,
    case.describe_cumsum,
    reference.cumsum,
    gradient.CUMSUM,
)


def cumsum(
    input: Tensor,
    dim: int = -1,
    *,
    dtype: torch.dtype | None = None,
    exclusive: bool = False,
    reverse: bool = False,
    offsets: Tensor | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """Running sums along `dim`.

    `exclusive` leaves each item out of its own sum, `reverse` runs from the end, and the sum restarts at each of
    `offsets`. Bool and integers give int64 unless `dtype` or `out` says otherwise; the input is cast first.
    """
    if out is None:
        return _cumsum.call((input, offsets), (dim, dtype, exclusive, reverse))
    _cumsum.call((input, offsets), (dim, dtype or getattr(out, "dtype", None), exclusive, reverse), (out,))
    return out
