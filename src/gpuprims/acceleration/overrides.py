"""The table of overrides, with those of the ops that have a function of the same name here."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from gpuprims import bincount, scan, segment_reduce, sort
from gpuprims.acceleration import checks
from gpuprims.acceleration.compactions import COMPACTIONS
from gpuprims.acceleration.embeddings import EMBEDDINGS
from gpuprims.acceleration.gathers import GATHERS
from gpuprims.acceleration.override import Override, holds_integers, never
from gpuprims.acceleration.scatters import SCATTERS
from gpuprims.acceleration.selections import SELECTIONS
from gpuprims.runtime.problem import INTEGERS
from gpuprims.segment_reduce.backward import Forward
from gpuprims.segment_reduce.boundaries import Boundaries, without_lengths
from gpuprims.segment_reduce.operators import OPERATORS

_TORCH_REDUCTIONS = ("sum", "mean", "prod", "max", "min", "amax", "amin")


def _gives_integers(input: Tensor, dim: int, dtype: torch.dtype | None = None, out: Any = None) -> bool:
    dtype = dtype or (input if out is None else out).dtype
    return dtype in INTEGERS or dtype == torch.bool


def _keeps_bits_of_extremes(input: Tensor, *args: Any) -> bool:
    return input.dtype in INTEGERS or input.itemsize >= 4  # ours widens a 16-bit float, which changes a NaN's bits


def _forms_of_scan(name: str, function: Callable[..., Tensor]) -> dict[str, Override]:
    def in_place(input: Tensor, dim: int, dtype: torch.dtype | None = None) -> Tensor:
        return function(input, dim, dtype=dtype, out=input)

    forms = {name: function, f"{name}.out": function, f"{name}_": in_place}
    return {form: Override(run, is_exact=_gives_integers) for form, run in forms.items()}


def _extreme(function: Callable[..., Any]) -> Override:
    def run(input: Tensor, values: Tensor, indices: Tensor, dim: int) -> None:
        checks.check_extreme(input, values, indices, dim)
        function(input, dim, out=(values, indices))

    return Override(run, check=checks.check_extreme, is_exact=_keeps_bits_of_extremes)


def _sort(
    input: Tensor, stable: bool | None, dim: int = -1, descending: bool = False, values: Any = None, indices: Any = None
) -> tuple[Tensor, Tensor]:
    """torch lays its results out as the input is, so ours run on the dimensions in that order."""
    if values is None and input.is_contiguous() and 1 not in input.shape:
        return tuple(sort.sort(input, dim, descending))  # type: ignore[return-value]
    like = torch.empty_like(input)
    if values is None:
        values, indices = like, torch.empty_like(like, dtype=torch.int64)
    for out in (values, indices):
        if not out.numel() and out.shape != input.shape:
            out.resize_(input.shape).as_strided_(like.shape, like.stride())
    if not values.shape == indices.shape == input.shape or not -input.dim() <= dim < input.dim():
        sort.sort(input, dim, descending, out=(values, indices))
        return values, indices
    order = sorted(range(input.dim()), key=values.stride, reverse=True)
    out = values.permute(order), indices.permute(order)
    sort.sort(input.permute(order), order.index(dim % input.dim()), descending, out=out)
    return values, indices


def _takes_segments(
    data: Tensor, reduce: str, lengths: Any = None, indices: Any = None, offsets: Any = None, axis: int = 0, **_: Any
) -> bool:
    """A call that only gpuprims accepts goes to torch, and stays an error."""
    boundaries = lengths if offsets is None else offsets
    if indices is not None or boundaries is None or not boundaries.numel():
        return False
    is_last = boundaries.dim() - 1 == (axis if axis >= 0 else axis + data.dim())
    return is_last and data.is_floating_point() and reduce in _TORCH_REDUCTIONS


def _reduce_segments(data: Tensor, reduce: str, lengths: Any = None, offsets: Any = None, **options: Any) -> Tensor:
    lengths = lengths if offsets is None else None  # as torch does
    return segment_reduce.segment_reduce(data, reduce, lengths=lengths, offsets=offsets, **options)


def _segment_gradient(
    upstream: Tensor,
    result: Tensor,
    data: Tensor,
    reduce: str,
    lengths: Any = None,
    offsets: Any = None,
    axis: int = 0,
    initial: Any = None,
) -> Tensor:
    checks.check_segment_gradient(upstream, result, data, reduce, lengths=lengths, offsets=offsets, axis=axis)
    axis %= data.dim()
    segments = Boundaries(
        lengths if offsets is None else None, offsets, None, axis, data.shape[axis], result.shape[axis]
    )
    differentiate = OPERATORS[reduce].gradient
    assert differentiate is not None
    gradient = differentiate(without_lengths(segments), upstream, Forward(reduce, initial, data, result, aux=None))
    return gradient.to(data.dtype).contiguous()


_SORT = Override(_sort, is_exact=holds_integers, exact_options={"stable": True}, repays_triton=never)

OVERRIDES = {
    **_forms_of_scan("cumsum", scan.cumsum),
    **_forms_of_scan("cumprod", scan.cumprod),
    "_logcumsumexp": Override(scan.logcumsumexp),
    "_logcumsumexp.out": Override(scan.logcumsumexp),
    "_cummax_helper": _extreme(scan.cummax),
    "_cummin_helper": _extreme(scan.cummin),
    "sort.stable": _SORT,
    "sort.values_stable": _SORT,
    "bincount": Override(
        bincount.bincount, check=checks.check_bins, is_exact=lambda input, weights=None, minlength=0: weights is None
    ),
    "segment_reduce": Override(_reduce_segments, _takes_segments, checks.check_boundaries),
    "_segment_reduce_backward": Override(
        _segment_gradient,
        lambda upstream, result, *args, **kwargs: _takes_segments(*args, **kwargs),
        checks.check_boundaries_of_gradient,
    ),
    **SCATTERS,
    **GATHERS,
    **EMBEDDINGS,
    **SELECTIONS,
    **COMPACTIONS,
}
