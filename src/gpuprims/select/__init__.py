"""The largest few, order statistics and top-p sets, exactly as a stable sort would give them, without the sort."""

import torch
from torch import Tensor

from gpuprims.runtime.checks import as_integer, as_number, check_flags, check_tensor, wrap_dim
from gpuprims.runtime.dispatch.dtensors import takes_dtensors
from gpuprims.runtime.dispatch.jit_trace import untraced
from gpuprims.runtime.dispatch.modes import may_need_gradient, needs_gradient
from gpuprims.runtime.dispatch.plan import copy_to_out
from gpuprims.runtime.operators import lowest
from gpuprims.runtime.torch_internals import are_transforms_active
from gpuprims.select import operations
from gpuprims.select.problem import INTERPOLATIONS
from gpuprims.select.quantiles import as_fractions, quantiles_along

__all__ = ["kthvalue", "median", "quantile", "top_p_mask", "topk"]

Pair = tuple[Tensor, Tensor]


@takes_dtensors
def topk(
    input: Tensor,
    k: int,
    dim: int = -1,
    largest: bool = True,
    sorted: bool = True,
    *,
    offsets: Tensor | None = None,
    index_dtype: torch.dtype = torch.int64,
    out: Pair | None = None,
) -> torch.return_types.topk:
    """The first `k` of a stable sort along `dim`: ties go to the lower index, and NaN is the largest.

    With `offsets`, `dim` becomes `[segments, k]`. A short segment is padded with the index -1 and the worst value.
    """
    k = k if type(k) is int else as_integer(k, "k")
    return torch.return_types.topk(
        operations.topk.call(
            input=input, offsets=offsets, k=k, dim=dim, largest=largest, sorted=sorted, index_dtype=index_dtype, out=out
        )
    )


@takes_dtensors
def kthvalue(
    input: Tensor, k: int, dim: int = -1, keepdim: bool = False, *, out: Pair | None = None
) -> torch.return_types.kthvalue:
    """Item `k - 1` of a stable ascending sort along `dim`."""
    result = operations.kthvalue.call(input=input, k=as_integer(k, "k"), dim=dim, keepdim=keepdim, out=out)
    return torch.return_types.kthvalue(result)


@takes_dtensors
def median(
    input: Tensor, dim: int | None = None, keepdim: bool = False, *, out: Pair | Tensor | None = None
) -> Tensor | torch.return_types.median:
    """The lower median, or the first NaN: with its index along `dim`, or without `dim` the value alone."""
    if dim is not None:
        return torch.return_types.median(operations.median.call(input=input, dim=dim, keepdim=keepdim, out=out))
    check_tensor(input, "input")
    if torch.jit.is_tracing() or input.numel() > 0:  # a trace also serves later inputs, which have items
        value = operations.median_of_all.call(input=input, keepdim=keepdim)[0]
    else:  # as in torch
        value = input.sum() * torch.nan if input.is_floating_point() else input.new_full((), lowest(input.dtype))
    return _deliver(value.view([1] * input.dim()) if keepdim else value, out, input)


@takes_dtensors
def quantile(
    input: Tensor,
    q: float | Tensor,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    interpolation: str = "linear",
    out: Tensor | None = None,
) -> Tensor:
    """torch's, for any size and float dtype. A 1-D `q` makes the result's first dimension. Any NaN gives NaN."""
    check_tensor(input, "input")
    check_flags(keepdim=keepdim)
    if not input.is_floating_point():
        raise RuntimeError(f"quantile() input must hold floats, not {input.dtype}")
    if interpolation not in INTERPOLATIONS:
        raise RuntimeError(
            f"quantile() interpolation must be one of {', '.join(INTERPOLATIONS)}, not {interpolation!r}"
        )
    if untraced(input.numel) == 0:
        raise RuntimeError("quantile() input tensor must be non-empty")
    fractions, along = as_fractions(q, input), 0 if dim is None else wrap_dim(dim, input.dim())
    rows = input.flatten() if dim is None or input.dim() == 0 else input
    if may_need_gradient((input, fractions)) or are_transforms_active():
        result = quantiles_along(rows, fractions.flatten(), along, interpolation)
    else:
        result = operations.quantile.call(
            input=rows, fractions=fractions.flatten(), interpolation=interpolation, dim=along
        )
    kept = [1 if dim is None or at == along else size for at, size in enumerate(input.shape)]
    return _deliver(
        result.reshape((*fractions.shape, *(kept if keepdim else result.shape[1:]))).contiguous(), out, input
    )


def _deliver(result: Tensor, out: object, input: Tensor) -> Tensor:
    """`result`, or `out` filled with it, for a function that is composed of several ops."""
    if out is None:
        return result
    check_tensor(out, "out", input.device)
    assert isinstance(out, Tensor)
    if needs_gradient((result, out)):
        raise RuntimeError("functions with out=... arguments don't support automatic differentiation")
    if out.dtype != result.dtype:
        raise RuntimeError(f"out must have the dtype {result.dtype}, not {out.dtype}")
    copy_to_out(result, (out,), (input,))
    return out


@takes_dtensors
def top_p_mask(probs: Tensor, p: float | Tensor, dim: int = -1) -> Tensor:
    """Whether the items before each, in the stable descending order along `dim`, sum to less than `p`.

    `p` is a number, or a tensor with one for each row.
    """
    if not isinstance(p, Tensor):
        return operations.top_p_mask.call(probs=probs, limit=as_number(p, "p", "a number or a Tensor"), dim=dim)
    check_tensor(probs, "probs")
    if p.dim() == 0 and probs.dim() > 1:
        along = wrap_dim(dim, probs.dim())
        p = p.expand(*probs.shape[:along], *probs.shape[along + 1 :])
    return operations.top_p_mask.call(probs=probs, limits=p, limit=0, dim=dim)
