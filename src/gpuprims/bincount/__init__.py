"""Counts and histograms, with sums of weights that do not depend on the order of addition."""

from collections.abc import Sequence

import torch
from torch import Tensor

from gpuprims.bincount import operations, problem
from gpuprims.bincount.edges import checked_edges, checked_range, holds_edges
from gpuprims.bincount.length import BYTE_VALUES, can_count_first, needed_length, trim
from gpuprims.runtime.checks import as_integer
from gpuprims.runtime.dispatch.dtensors import takes_dtensors
from gpuprims.runtime.dispatch.jit_trace import untraced

__all__ = ["bincount", "histogram"]


@takes_dtensors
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


@takes_dtensors
def histogram(
    input: Tensor,
    bins: int | Sequence[float] | Tensor = 10,
    *,
    range: tuple[float, float] | None = None,
    weights: Tensor | None = None,
    dim: int | None = None,
) -> tuple[Tensor, Tensor]:
    """numpy's `(counts, edges)`: bin i holds `edges[i] <= x < edges[i + 1]`, and the last bin its upper edge too.

    `bins` is the edges, or a number of equal bins over `range`, which defaults to that of the finite items. `weights`
    and `dim` are as in `bincount`, and all lines share the edges.
    """
    untraced(problem.check_histogram_operands, input, weights)
    input = input.detach()
    if holds_edges(bins):
        edges = checked_edges(bins, input.device)
    elif range is None:
        edges = operations.even_edges.call(input=input, bins=as_integer(bins, "bins"))
    else:  # the input would give the edges its batch under vmap
        (low, high), like = checked_range(range), torch.empty(0, dtype=input.dtype, device=input.device)
        edges = operations.even_edges.call(input=like, low=low, high=high, bins=as_integer(bins, "bins"))
    if dim is None:
        input, weights = input.reshape(-1), None if weights is None else weights.reshape(-1)
    return operations.histogram.call(input=input, weights=weights, edges=edges, dim=dim), edges
