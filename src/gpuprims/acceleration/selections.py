"""torch's selections. It breaks ties in no stated order, so it never gives our very bits."""

from typing import Any

import torch
from torch import Tensor

from gpuprims import select
from gpuprims.acceleration.override import Override, has_cuda_backend, is_large, overlaps

MAX_TORCH_QUANTILE = 2**24
MANY_ITEMS_FOR_CUDA = 2**13  # the fewest that were timed; a selection of these is no slower than passing it on


def _repays_host_time(input: Tensor, *args: Any, **kwargs: Any) -> bool:
    return input.numel() >= MANY_ITEMS_FOR_CUDA if has_cuda_backend() else is_large(input)


def _has_order(input: Tensor, *args: Any, values: Any = None, indices: Any = None, **kwargs: Any) -> bool:
    """torch refuses bools, and checks outputs that are the input."""
    return input.dtype != torch.bool and (values is None or not overlaps(values, (input,)))


def _with_pair(function: Any) -> Override:
    def run(*args: Any, values: Any = None, indices: Any = None) -> tuple[Tensor, ...]:
        return tuple(function(*args, out=None if values is None else (values, indices)))

    return Override(run, _has_order, is_better=_repays_host_time)


def _takes_quantile(input: Tensor, q: Any, *args: Any, interpolation: str = "linear") -> bool:
    """Some versions of torch rank float32 items in float32, so that rounding the rank may give another item."""
    is_alike = not isinstance(q, Tensor) or (q.dtype, q.device) == (input.dtype, input.device)
    agrees = interpolation == "linear" or input.dtype == torch.float64 or input.numel() > MAX_TORCH_QUANTILE
    return is_alike and agrees and input.dtype in (torch.float32, torch.float64)


_QUANTILE = Override(select.quantile, _takes_quantile, is_better=_repays_host_time, is_composite=True)

SELECTIONS = {
    "topk": _with_pair(select.topk),
    "topk.values": _with_pair(select.topk),
    "kthvalue": _with_pair(select.kthvalue),
    "kthvalue.values": _with_pair(select.kthvalue),
    "median": Override(select.median, _has_order, is_better=_repays_host_time),
    "median.dim": _with_pair(select.median),
    "median.dim_values": _with_pair(select.median),
    "quantile": _QUANTILE,
    "quantile.scalar": _QUANTILE,
}
