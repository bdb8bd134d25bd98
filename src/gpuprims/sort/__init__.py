"""Stable sorts in the order of torch on the CPU: -inf < finite < inf < NaN, where all NaNs tie and so do both zeros."""

import functools

import torch
from torch import Tensor

from gpuprims.runtime.checks import as_pair
from gpuprims.runtime.operation import Operation
from gpuprims.sort import case, gradient, policy, reference  # noqa: F401  (policy registers the kernels)

__all__ = ["argsort", "sort", "sort_values"]

_ARGUMENTS = "Tensor input, Tensor? offsets, int dim, bool descending"
_sort = Operation(
    "sort",
    f"sort({_ARGUMENTS}, ScalarType index_dtype) -> (Tensor, Tensor)",
    2,
    functools.partial(case.describe, gives_values=True),
    reference.sort,
    gradient.SORT,
)
_argsort = Operation(
    "sort",
    f"argsort({_ARGUMENTS}, ScalarType index_dtype) -> Tensor",
    2,
    functools.partial(case.describe, gives_values=False),
    reference.sort,
)
_sort_values = Operation(
    "sort",
    f"sort_values({_ARGUMENTS}) -> Tensor",
    2,
    functools.partial(case.describe, gives_indices=False),
    reference.sort,
)


def sort(
    input: Tensor,
    dim: int = -1,
    descending: bool = False,
    *,
    stable: bool = True,
    offsets: Tensor | None = None,
    index_dtype: torch.dtype = torch.int64,
    out: tuple[Tensor, Tensor] | None = None,
) -> torch.return_types.sort:
    """Sort along `dim`, or within each segment between `offsets`. Always stable, whatever `stable` says."""
    if out is None:
        return torch.return_types.sort(_sort.call((input, offsets), (dim, descending, index_dtype)))
    _sort.call((input, offsets), (dim, descending, index_dtype), as_pair(out))
    return torch.return_types.sort(out)


def argsort(
    input: Tensor,
    dim: int = -1,
    descending: bool = False,
    *,
    stable: bool = True,
    offsets: Tensor | None = None,
    index_dtype: torch.dtype = torch.int64,
) -> Tensor:
    """The indices of `sort`."""
    return _argsort.call((input, offsets), (dim, descending, index_dtype))


def sort_values(
    input: Tensor, dim: int = -1, descending: bool = False, *, offsets: Tensor | None = None, out: Tensor | None = None
) -> Tensor:
    """The values of `sort`, faster. Each keeps its bits, but zeros and NaNs may come in any order among themselves."""
    if out is not None:
        _sort_values.call((input, offsets), (dim, descending), (out,))
        return out
    if isinstance(input, Tensor) and input.requires_grad and torch.is_grad_enabled():
        return sort(input, dim, descending, offsets=offsets).values
    return _sort_values.call((input, offsets), (dim, descending))
