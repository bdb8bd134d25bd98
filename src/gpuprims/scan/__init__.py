"""Prefix scans that accumulate widely and give the same bits on every run.

`exclusive` leaves each item out of its own result, `reverse` runs from the end, and a scan restarts at each of
`offsets`. All three happen inside the one pass.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from gpuprims.runtime.checks import as_number, check_tensor
from gpuprims.runtime.containers import packed_like
from gpuprims.runtime.dispatch.dtensors import takes_dtensors
from gpuprims.runtime.dispatch.plan import as_tuple
from gpuprims.runtime.problem import widest_float
from gpuprims.scan import associative, operations
from gpuprims.scan.combine import tracing
from gpuprims.scan.problem import implied_dtype

__all__ = [
    "associative_scan",
    "cummax",
    "cummin",
    "cumprod",
    "cumsum",
    "lengths_to_offsets",
    "linear_recurrence",
    "logcumsumexp",
]

_OPERAND = "a Tensor or a number"


@takes_dtensors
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
    """Running sums. Bool and integers give int64 unless `dtype` or `out` says otherwise; the input is cast first."""
    dtype = implied_dtype(input, out) if dtype is None else dtype
    return operations.cumsum.call(
        input=input, offsets=offsets, dim=dim, reverse=reverse, exclusive=exclusive, dtype=dtype, out=out
    )


@takes_dtensors
def cumprod(
    input: Tensor,
    dim: int = -1,
    *,
    dtype: torch.dtype | None = None,
    exclusive: bool = False,
    reverse: bool = False,
    offsets: Tensor | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """Running products, with the dtypes of `cumsum`. A zero stays zero even where later items would overflow."""
    dtype = implied_dtype(input, out) if dtype is None else dtype
    return operations.cumprod.call(
        input=input, offsets=offsets, dim=dim, reverse=reverse, exclusive=exclusive, dtype=dtype, out=out
    )


@takes_dtensors
def logcumsumexp(
    input: Tensor,
    dim: int = -1,
    *,
    exclusive: bool = False,
    reverse: bool = False,
    offsets: Tensor | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """`input.exp().cumsum(dim).log()`, without overflow."""
    return operations.logcumsumexp.call(
        input=input, offsets=offsets, dim=dim, reverse=reverse, exclusive=exclusive, out=out
    )


@takes_dtensors
def cummax(
    input: Tensor,
    dim: int = -1,
    *,
    reverse: bool = False,
    offsets: Tensor | None = None,
    out: tuple[Tensor, Tensor] | None = None,
) -> torch.return_types.cummax:
    """Running maxima and their positions along `dim`. The last tie and the last NaN win."""
    return torch.return_types.cummax(
        operations.cummax.call(input=input, offsets=offsets, dim=dim, reverse=reverse, out=out)
    )


@takes_dtensors
def cummin(
    input: Tensor,
    dim: int = -1,
    *,
    reverse: bool = False,
    offsets: Tensor | None = None,
    out: tuple[Tensor, Tensor] | None = None,
) -> torch.return_types.cummin:
    """Running minima and their positions along `dim`. The last tie and the last NaN win."""
    return torch.return_types.cummin(
        operations.cummin.call(input=input, offsets=offsets, dim=dim, reverse=reverse, out=out)
    )


@takes_dtensors
def lengths_to_offsets(lengths: Tensor, dim: int = -1, *, dtype: torch.dtype | None = None) -> Tensor:
    """The n + 1 boundaries of n segments, from 0. int32 stays int32, and all else gives int64.

    A negative length, or a total that overflows the dtype, is an error: on a GPU, a device-side assertion.
    """
    return operations.lengths_to_offsets.call(lengths=lengths, dim=dim, dtype=dtype, checks=True)


@takes_dtensors
def linear_recurrence(
    a: Tensor | complex,
    b: Tensor,
    dim: int = -1,
    *,
    initial: Tensor | complex | None = None,
    reverse: bool = False,
    offsets: Tensor | None = None,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """`h[t] = a[t] * h[t - 1] + b[t]` along `dim`, or with `h[t + 1]` if `reverse`.

    `a` is a number or broadcasts to `b`; `initial` (default 0) broadcasts to `b` without `dim`. Where `a` is zero, no
    earlier state passes, not even inf or NaN. It restarts from `initial` at each of `offsets`. Only the result is
    rounded to `dtype`.
    """
    check_tensor(b, "b")
    # A compiled graph is specialised on the value of a number, so it takes a tensor wherever that promotes alike.
    may_vary = torch.compiler.is_compiling() and b.is_floating_point() and b.dim() > 0
    slopes, number = (
        (_on_device_of(b, a, "a"), None) if may_vary or isinstance(a, Tensor) else (None, as_number(a, "a", _OPERAND))
    )
    initial = None if initial is None else _on_device_of(b, initial, "initial")
    return operations.linear_recurrence.call(
        b=b,
        a=slopes,
        number=number,
        initial=initial,
        offsets=offsets,
        dim=dim,
        reverse=reverse,
        adjoint=False,
        dtype=dtype,
    )


@takes_dtensors
def associative_scan(
    combine: Callable[[Any, Any], Any], xs: Any, dim: int = -1, *, reverse: bool = False, offsets: Tensor | None = None
) -> Any:
    """The inclusive scan of `xs`, a tensor or a tuple of up to 8 of one shape, by your own associative operator.

    `combine(earlier, later)` joins two such states, with elementwise torch operations and Python numbers. It need not
    commute or have an identity. It is traced, and compiled into the scan kernels.
    """
    parts = associative.checked_parts(xs)
    program = tracing.trace(combine, xs, parts)
    results = operations.associative_scan.call(xs=parts, offsets=offsets, combine=program, dim=dim, reverse=reverse)
    return packed_like(xs, as_tuple(results))


def _on_device_of(b: Tensor, value: Any, name: str) -> Tensor:
    """Bring a number or a 0-d CPU tensor to `b`'s device, by arithmetic, since a copy would synchronise."""
    if isinstance(value, Tensor):
        is_scalar = value.is_cpu and not b.is_cpu and value.dim() == 0
        return b.new_ones((), dtype=value.dtype) * value if is_scalar else value
    return torch.ones((), dtype=widest_float(b), device=b.device) * as_number(value, name, _OPERAND)
