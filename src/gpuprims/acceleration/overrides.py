"""torch's ops in terms of ours. Each function has the signature of its op's schema."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gpuprims import bincount, scan, segment_reduce, sort
from gpuprims.acceleration import checks
from gpuprims.segment_reduce.backward import Forward
from gpuprims.segment_reduce.operators import OPERATORS
from gpuprims.segment_reduce.segments import Segments, without_lengths

# A Triton launch takes 15 us more host time than torch's, which an H100 wins back on about this many items.
MANY_ITEMS = 2**24
# Planning a call takes about 80 us, which a scan of fewer items wins back only if its shape comes again.
FEW_ITEMS = 2**14
_TORCH_REDUCTIONS = ("sum", "mean", "prod", "max", "min", "amax", "amin")


def _always(*args: Any, **kwargs: Any) -> bool:
    return True


class Override(NamedTuple):
    run: Callable[..., Any]
    # Whether torch may be wrong or unrepeatable, or is slower than any backend of ours.
    is_required: Callable[..., bool] = _always
    accepts: Callable[..., bool] = _always
    few_items: int = 0  # a smaller call that is not required goes to torch the first time that its shape comes
    # These raise where torch's kernel would touch foreign memory. Contents are checked only in calls that go to torch.
    check_metadata: Callable[..., object] = _always
    check_contents: Callable[..., object] | None = None


def _is_large(input: Tensor, *args: Any, **kwargs: Any) -> bool:
    return input.numel() >= MANY_ITEMS


def _has_floats(input: Tensor, *args: Any, dtype: torch.dtype | None = None, out: Any = None, **kwargs: Any) -> bool:
    return (dtype or (input if out is None else out).dtype).is_floating_point


def _rounds_or_is_large(*args: Any, **kwargs: Any) -> bool:
    return _has_floats(*args, **kwargs) or _is_large(*args)


def _forms_of_scan(name: str, function: Callable[..., Tensor]) -> dict[str, Override]:
    def in_place(input: Tensor, dim: int, dtype: torch.dtype | None = None) -> Tensor:
        return function(input, dim, dtype=dtype, out=input)

    forms = {name: function, f"{name}.out": function, f"{name}_": in_place}
    return {form: Override(run, _rounds_or_is_large, few_items=FEW_ITEMS) for form, run in forms.items()}


def _extreme(function: Callable[..., Any]) -> Override:
    def run(input: Tensor, values: Tensor, indices: Tensor, dim: int) -> None:
        function(input, dim, out=(values, indices))

    return Override(run, _is_large, few_items=FEW_ITEMS, check_metadata=checks.check_extreme)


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
    data: Tensor, reduce: str, lengths: Any = None, indices: Any = None, offsets: Any = None, **_: Any
) -> bool:
    """A call that only gpuprims accepts goes to torch, and stays an error."""
    boundaries = lengths if offsets is None else offsets
    has_boundaries = indices is None and boundaries is not None and boundaries.numel() > 0
    return has_boundaries and data.is_floating_point() and reduce in _TORCH_REDUCTIONS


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
    axis %= data.dim()
    segments = Segments(lengths if offsets is None else None, offsets, None, axis, data.shape[axis], result.shape[axis])
    differentiate = OPERATORS[reduce].gradient
    assert differentiate is not None
    gradient = differentiate(without_lengths(segments), upstream, Forward(reduce, initial, data, result, aux=None))
    return gradient.to(data.dtype).contiguous()


OVERRIDES = {
    **_forms_of_scan("cumsum", scan.cumsum),
    **_forms_of_scan("cumprod", scan.cumprod),
    "_logcumsumexp": Override(scan.logcumsumexp),
    "_logcumsumexp.out": Override(scan.logcumsumexp),
    "_cummax_helper": _extreme(scan.cummax),
    "_cummin_helper": _extreme(scan.cummin),
    "sort.stable": Override(_sort, _has_floats),
    "sort.values_stable": Override(_sort, _has_floats),
    "bincount": Override(bincount.bincount, check_contents=checks.check_bins),
    "segment_reduce": Override(
        _reduce_segments,
        accepts=_takes_segments,
        check_metadata=checks.check_segments,
        check_contents=checks.check_boundaries,
    ),
    "_segment_reduce_backward": Override(
        _segment_gradient,
        accepts=lambda upstream, result, *args, **kwargs: _takes_segments(*args, **kwargs),
        check_metadata=checks.check_segment_gradient,
        check_contents=lambda upstream, result, *args, **kwargs: checks.check_boundaries(*args, **kwargs, unsafe=True),
    ),
}
