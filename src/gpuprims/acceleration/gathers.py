"""torch's gathers of rows as `segment_expand`. torch gives the same bits, so only speed is at stake."""

import math

import torch
from torch import Tensor

from gpuprims.acceleration.override import Override, always
from gpuprims.acceleration.scatters import are_ids_for, ids_of
from gpuprims.runtime.architecture import VECTOR_BYTES
from gpuprims.runtime.checks import INDEX_DTYPES
from gpuprims.segment_reduce import segment_expand

# torch gives each gathered row of whole vectors a block of its own, so its time follows their number. These repay our
# host time.
MANY_ROWS, MANY_REPEATS, MANY_NUMBERS = 2**16, 2**20, 2**22


def _select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    return segment_expand(input, indices=index, axis=dim)


def _takes_select(input: Tensor, dim: int, index: Tensor) -> bool:
    """A strided input is copied whole, which only as many ids as rows repay."""
    if not (are_ids_for(index, input) and index.dim() == 1 and -input.dim() <= dim < input.dim()):
        return False
    return input.is_contiguous() or len(index) >= input.shape[dim]


def _is_better(input: Tensor, dim: int, index: Tensor, sparse_grad: bool = False) -> bool:
    """Of a list of ids, or of one that is expanded to whole rows."""
    if index.numel() < MANY_ROWS or not -input.dim() <= dim < input.dim() - 1 or dim == -1:
        return False
    rows, row_size = index.shape[dim if index.dim() == input.dim() else 0], math.prod(input.shape[dim + 1 :])
    return rows >= MANY_ROWS and (row_size * input.itemsize % VECTOR_BYTES == 0 or rows * row_size >= MANY_NUMBERS)


def _gather(input: Tensor, dim: int, index: Tensor, sparse_grad: bool = False) -> Tensor:
    return _select(input, dim, ids_of(index, dim % input.dim()))


def _takes_gather(input: Tensor, dim: int, index: Tensor, sparse_grad: bool = False) -> bool:
    if index.dim() != input.dim() or not -input.dim() <= dim < input.dim():
        return False
    dim %= input.dim()
    has_whole_rows = index.shape[:dim] == input.shape[:dim] and index.shape[dim + 1 :] == input.shape[dim + 1 :]
    return has_whole_rows and _takes_select(input, dim, ids_of(index, dim))


def _repeat(repeats: Tensor, output_size: int | None = None) -> Tensor:
    """The positions that `repeat_interleave` then selects."""
    positions = torch.arange(len(repeats), dtype=repeats.dtype, device=repeats.device)
    return segment_expand(positions, lengths=repeats, output_size=output_size)


def _takes_repeat(repeats: Tensor, output_size: int | None = None) -> bool:
    return repeats.dim() == 1 and repeats.dtype in INDEX_DTYPES


def _repeat_is_better(repeats: Tensor, output_size: int | None = None) -> bool:
    """Without a size both synchronise, torch twice."""
    return output_size is None or max(repeats.numel(), output_size) >= MANY_REPEATS


_SELECT = Override(_select, _takes_select, is_exact=always, is_better=_is_better)

GATHERS = {
    "index_select": _SELECT,
    "index_select.out": _SELECT.into_out(),
    # Not its `out=` form: torch's index_select calls that, and so would be intercepted twice.
    "gather": Override(_gather, _takes_gather, is_exact=always, is_better=_is_better),
    "repeat_interleave.Tensor": Override(_repeat, _takes_repeat, is_exact=always, is_better=_repeat_is_better),
}
