"""torch's `unique` and `unique_consecutive`. Its ops give an empty tensor for each result that is not asked for."""

from typing import Any

import torch
from torch import Tensor

from gpuprims import compact
from gpuprims.acceleration.override import MANY_ITEMS, Override, has_cuda_backend, holds_integers

MANY_VALUES = 2**21  # measured on an H200
MANY_SLICED_ITEMS = 2**15  # derived; torch's forms with a dim are far slower
MAX_SLICE_ITEMS = 8  # ours sorts every column, where torch's comparisons stop at the first difference


def _all_three(function: Any, input: Tensor, dim: int | None, *wanted: bool) -> tuple[Tensor, ...]:
    results = function(input, return_inverse=wanted[0], return_counts=wanted[1], dim=dim)
    given = iter(results if any(wanted) else (results,))
    return next(given), *[next(given) if each else input.new_empty(0, dtype=torch.int64) for each in wanted]


def _unique(input: Tensor, sorted: bool = True, inverse: bool = False, counts: bool = False) -> tuple[Tensor, ...]:
    return _all_three(compact.unique, input, None, inverse, counts)


def _unique_along(
    input: Tensor, dim: int, sorted: bool = True, inverse: bool = False, counts: bool = False
) -> tuple[Tensor, ...]:
    return _all_three(compact.unique, input, dim, inverse, counts)


def _runs(input: Tensor, inverse: bool = False, counts: bool = False, dim: int | None = None) -> tuple[Tensor, ...]:
    return _all_three(compact.unique_consecutive, input, dim, inverse, counts)


def _repays_a_sort(input: Tensor, sorted: bool = True, inverse: bool = False, counts: bool = False) -> bool:
    """Triton leaves long sorts to torch. Floats need our sort's indices, which torch makes only for an inverse."""
    return input.numel() >= MANY_VALUES and (inverse or not input.is_floating_point()) and has_cuda_backend()


def _repays_sorting_slices(input: Tensor, *args: Any) -> bool:
    return input.numel() >= MANY_SLICED_ITEMS and has_cuda_backend()


def _repays_runs(input: Tensor, inverse: bool = False, counts: bool = False, dim: int | None = None) -> bool:
    """For the values alone, torch measures faster."""
    if dim is not None and has_cuda_backend():
        return input.numel() >= MANY_SLICED_ITEMS
    return (inverse or counts or dim is not None) and input.numel() >= MANY_ITEMS


def _has_short_slices(input: Tensor, dim: int, *args: Any) -> bool:
    is_dim = -input.dim() <= dim < input.dim()
    return is_dim and input.numel() <= MAX_SLICE_ITEMS * input.shape[dim]


COMPACTIONS = {
    "_unique2": Override(_unique, is_exact=holds_integers, is_better=_repays_a_sort),
    "unique_dim": Override(_unique_along, _has_short_slices, is_exact=holds_integers, is_better=_repays_sorting_slices),
    "unique_consecutive": Override(_runs, is_exact=holds_integers, is_better=_repays_runs),
}
