"""Keeps what a mask selects, or one of each value. With `size=`, no call synchronises with the device."""

from typing import Any

import torch
from torch import Tensor

from gpuprims.compact import distinct, operations, wide_rows
from gpuprims.compact.sizes import checked_fill, checked_size, read_count
from gpuprims.runtime.checks import check_flags, check_tensor
from gpuprims.runtime.dispatch.dtensors import takes_dtensors

__all__ = ["compress", "nonzero", "unique", "unique_consecutive"]


def _count_nonzero(input: Tensor) -> int:
    return read_count(operations.nonzero.call(input=input, fill_value=0, size=0)[1])


@takes_dtensors
def compress(
    input: Tensor, mask: Tensor, dim: int = 0, *, size: int | None = None, fill_value: float = 0
) -> Tensor | tuple[Tensor, Tensor]:
    """The slices along `dim` where the 1-D `mask` is set, in order.

    With `size`, the result is cut or padded to that many, and the true count follows it.
    """
    check_tensor(input, "input")
    check_tensor(mask, "mask", input.device)
    fill_value = checked_fill(fill_value, input.dtype)
    if size is None and wide_rows.takes(input, mask, dim):
        return wide_rows.compress(input, mask)
    if size is None:
        return operations.compress.call(input=input, mask=mask, fill_value=0, dim=dim, size=_count_nonzero(mask))[0]
    return operations.compress.call(input=input, mask=mask, fill_value=fill_value, dim=dim, size=checked_size(size))


@takes_dtensors
def nonzero(
    input: Tensor, *, as_tuple: bool = False, size: int | None = None, fill_value: int = -1, out: Tensor | None = None
) -> Any:
    """The positions of the items other than zero, as torch gives them.

    With `size`, they are cut or padded to that many, and the true count follows as the last result.
    """
    check_tensor(input, "input")
    check_flags(as_tuple=as_tuple)
    if as_tuple and out is not None:
        raise TypeError("nonzero does not support the out kwarg when as_tuple is True")
    positions, count = operations.nonzero.call(
        input=input[None] if as_tuple and input.dim() == 0 else input,
        fill_value=checked_fill(fill_value, torch.int64),
        size=_count_nonzero(input) if size is None else checked_size(size),
        out=None if out is None else (out, input.new_empty((), dtype=torch.int64)),
    )
    if as_tuple:
        return positions.unbind(1) if size is None else (*positions.unbind(1), count)
    return positions if size is None else (positions, count)


@takes_dtensors
def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
    *,
    return_index: bool = False,
    size: int | None = None,
    fill_value: float = 0,
) -> Any:
    """The distinct values or slices, sorted whatever `sorted` says; then the inverse, counts and first positions.

    With `size`, all but the inverse are cut or padded to that many, and the true count follows as the last result.
    """
    check_flags(sorted=sorted)
    wanted = distinct.Wanted(return_inverse, return_counts, return_index)
    return distinct.find(input, dim, wanted, size, fill_value, sorts=True)


@takes_dtensors
def unique_consecutive(
    input: Tensor,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
    *,
    return_index: bool = False,
    size: int | None = None,
    fill_value: float = 0,
) -> Any:
    """As `unique`, for each run of equal neighbours, in their order."""
    wanted = distinct.Wanted(return_inverse, return_counts, return_index)
    return distinct.find(input, dim, wanted, size, fill_value, sorts=False)
