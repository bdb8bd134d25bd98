"""Stable sorts in the order of torch on the CPU: -inf < finite < inf < NaN, where all NaNs tie and so do both zeros."""

from collections.abc import Sequence

import torch
from torch import Tensor

from gpuprims.runtime.checks import as_integer
from gpuprims.runtime.dispatch.dtensors import takes_dtensors
from gpuprims.runtime.dispatch.jit_trace import untraced
from gpuprims.runtime.dispatch.modes import may_need_gradient
from gpuprims.runtime.problem import SIGNED_TWINS, is_integral
from gpuprims.sort import operations, problem
from gpuprims.vectoradd.copying import gather_bits

__all__ = ["argsort", "group_by", "lexsort", "sort", "sort_by_key", "sort_values"]


@takes_dtensors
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
    return torch.return_types.sort(
        operations.sort.call(
            input=input, offsets=offsets, dim=dim, descending=descending, index_dtype=index_dtype, out=out
        )
    )


@takes_dtensors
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
    return operations.argsort.call(
        input=input, offsets=offsets, dim=dim, descending=descending, index_dtype=index_dtype
    )


@takes_dtensors
def sort_values(
    input: Tensor, dim: int = -1, descending: bool = False, *, offsets: Tensor | None = None, out: Tensor | None = None
) -> Tensor:
    """The values of `sort`, faster. Each keeps its bits, but zeros and NaNs may come in any order among themselves."""
    if out is None and may_need_gradient((input,)):
        return sort(input, dim, descending, offsets=offsets).values
    return operations.sort_values.call(input=input, offsets=offsets, dim=dim, descending=descending, out=out)


@takes_dtensors
def sort_by_key(
    keys: Tensor, values: Tensor, dim: int = -1, descending: bool = False, *, offsets: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Sort `keys` stably, and move `values`, of the same shape and any dtype, with them."""
    if may_need_gradient((keys, values)):  # the gradient needs the indices
        untraced(problem.describe_by_key, keys, values, offsets, dim, descending, out=())
        sorted_keys, indices = sort(keys, dim, descending, offsets=offsets)
        if torch.jit.is_tracing() and is_integral(values.dtype):  # a trace cannot hold a view as another dtype
            return sorted_keys, operations.sort_by_key.call(
                input=keys.detach(), payload=values, offsets=offsets, dim=dim, descending=descending
            )[1]
        return sorted_keys, gather_bits(values, dim, indices)
    return operations.sort_by_key.call(input=keys, payload=values, offsets=offsets, dim=dim, descending=descending)


@takes_dtensors
def lexsort(
    keys: Sequence[Tensor] | Tensor, dim: int = -1, descending: bool = False, *, index_dtype: torch.dtype = torch.int64
) -> Tensor:
    """numpy's: the stable order by several keys of one shape, of which the last ranks first."""
    first, *others = problem.checked_keys(keys)
    untraced(problem.check_keys_along, first, others, dim, index_dtype)
    dtype = problem.quickest_index_dtype(first, dim) if others else index_dtype
    order = argsort(first.detach(), dim, descending, index_dtype=dtype)
    for key in others:
        signed = SIGNED_TWINS.get(key.dtype)
        in_order = key.view(signed).gather(dim, order).view(key.dtype) if signed else key.detach().gather(dim, order)
        order = operations.sort_by_key.call(input=in_order, payload=order, dim=dim, descending=descending)[1]
    return order.to(index_dtype)


@takes_dtensors
def group_by(ids: Tensor, num_groups: int, *, index_dtype: torch.dtype = torch.int64) -> tuple[Tensor, Tensor]:
    """Give `(order, offsets)`, where `order[offsets[g]:offsets[g + 1]]` are the ascending positions of id `g`.

    Ids outside `[0, num_groups)` belong to no group; their positions end `order`.
    """
    return operations.group_by.call(ids=ids, num_groups=as_integer(num_groups, "num_groups"), index_dtype=index_dtype)
