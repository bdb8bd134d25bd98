"""torch's accumulating scatters as segment reductions. A call that is not accepted gets torch's result or error."""

import math
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from gpuprims import bincount, sort
from gpuprims.acceleration.override import Override, overlaps
from gpuprims.runtime.architecture import VECTOR_BYTES
from gpuprims.runtime.checks import INDEX_DTYPES
from gpuprims.runtime.problem import TensorSpec, at_least_float32
from gpuprims.segment_reduce import operations, segment_reduce
from gpuprims.segment_reduce.arguments import flattened, without_expansion
from gpuprims.segment_reduce.ids import screened
from gpuprims.segment_reduce.operators import OPERATORS
from gpuprims.segment_reduce.problem import WIDE_ROW_BYTES

# Narrow float rows repay their grouping from this many ids, if as many meet in each row that torch's atomics queue.
MANY_IDS, CROWDED = 2**19, 8
STALLING_TERMS = 256  # equal ones, after which a bfloat16 sum stays as it is
# An update reads and writes only the rows that it names if the target has this many numbers, and rows for each id.
LARGE_TARGET, SPARSE = 2**24, 8
# To leave the target out, up to this many numbers reset their rows first, in fewer launches than counting the ids.
MAX_RESET_NUMBERS = 2**22

_REDUCTIONS = ("sum", "mean", "prod", "amax", "amin")


def _counts(ids: Tensor, dim: int, target: Tensor) -> Tensor:
    """Of the items of each row, in a shape that broadcasts to the target's."""
    return bincount.bincount(ids, length=target.shape[dim]).view(-1, *[1] * (target.dim() - dim - 1))


def _starting_from(
    target: Tensor, dim: int, ids: Tensor, items: Tensor, reduce: str, out: Tensor | None = None
) -> Tensor:
    """`segment_reduce(..., initial=target)`, less the host's time for checks that have been made."""
    return operations.aggregate.call(
        data=items,
        initials=target,
        indices=ids,
        reduce=reduce,
        axis=dim,
        unsafe=False,
        num_segments=target.shape[dim],
        indices_are_sorted=False,
        out=out,
    )


def _reduced(target: Tensor, dim: int, ids: Tensor, items: Tensor, reduce: str, include_self: bool) -> Tensor:
    """By 1-D ids."""
    if not include_self:
        result = segment_reduce(items, reduce, indices=ids, axis=dim, num_segments=target.shape[dim]).to(target.dtype)
        return torch.where(_counts(ids, dim, target) > 0, result, target).contiguous()
    if reduce != "mean":
        result = _starting_from(target, dim, ids, items, reduce)
        return result if result.dtype == target.dtype else result.to(target.dtype)
    wide = at_least_float32(target.dtype)  # torch counts the target as an item
    sums = _starting_from(target.to(wide), dim, ids, items.to(wide), "sum")
    return sums.div_(_counts(ids, dim, target) + 1).to(target.dtype)


def _can_reduce_in_place(target: Tensor, items: Tensor, reduce: str, include_self: bool) -> bool:
    """The kernels widen integers, take their results to be aligned, and leave `initial` out of a mean's count."""
    # Without its own values a row that no id names must keep its bits, and adding nothing turns -0.0 into 0.0.
    can_reset = reduce not in ("sum", "mean") and items.numel() <= MAX_RESET_NUMBERS
    is_supported = reduce != "mean" if include_self else can_reset
    return is_supported and target.dtype.is_floating_point and target.data_ptr() % VECTOR_BYTES == 0


def _is_sparse(target: Tensor, dim: int, ids: Tensor) -> bool:
    return target.numel() >= LARGE_TARGET and target.shape[dim] >= SPARSE * len(ids)


def _update(target: Tensor, dim: int, ids: Tensor, items: Tensor, reduce: str, include_self: bool) -> None:
    """The target shares no memory with the others."""
    count = target.shape[dim]
    if ids.dim() > 1:
        whole, last = target.contiguous(), ids.dim() - 1
        ids = flattened({"indices": ids, "num_segments": count, "unsafe": False}, dim)["indices"]
        _update(whole.flatten(0, last), 0, ids, items.flatten(0, last), reduce, include_self)
        if whole is not target:
            target.copy_(whole)
    elif _is_sparse(target, dim, ids):
        # Equal ids take the slot of the first among the sorted ids, and all write that slot's result.
        ids = screened(ids, "indices", count, dtype=torch.int64)
        named = sort.sort_values(ids)
        slots = torch.searchsorted(named, ids)
        rows = _reduced(target.index_select(dim, named), dim, slots, items, reduce, include_self)
        target.index_copy_(dim, ids, rows.index_select(dim, slots))
    elif _can_reduce_in_place(target, items, reduce, include_self):
        if not include_self:
            target.index_fill_(dim, ids.long(), OPERATORS[reduce].identity(target.dtype))
        _starting_from(target, dim, ids, items, reduce, out=target)
    else:
        target.copy_(_reduced(target, dim, ids, items, reduce, include_self))


def _is_better(target: Tensor, length: int, row_size: int, segments: int, reduce: str = "sum", lines: int = 1) -> bool:
    """For `lines` lists of `length` ids. torch's float atomics take any order, and in 16 bits they stall."""
    dtype = target.dtype
    if not dtype.is_floating_point:
        return False
    may_stall = dtype.itemsize == 2 and length >= STALLING_TERMS and reduce not in ("amax", "amin")
    is_crowded = lines * length >= MANY_IDS and length >= CROWDED * segments
    return row_size * dtype.itemsize >= WIDE_ROW_BYTES or may_stall or is_crowded


def are_ids_for(index: Tensor, values: Tensor) -> bool:
    return index.dtype in INDEX_DTYPES and index.device == values.device and index.numel() > 0


def ids_of(index: Tensor, dim: int) -> Tensor:
    """`without_expansion`, in a third of its time for the usual index: one list of ids, expanded to whole rows."""
    strides = index.stride()
    if len(strides) == 1:
        return index
    if sum(strides) == strides[dim]:
        return index.as_strided((index.shape[dim],), (strides[dim],))
    return without_expansion(index, dim)


def _are_alike(target: Tensor, dim: int, index: Tensor, source: Tensor) -> bool:
    rank = target.dim()
    is_same = source.dtype == target.dtype and source.device == target.device and source.dim() == rank
    return is_same and are_ids_for(index, target) and -rank <= dim < rank


def _forms(
    names: tuple[str, str, str], arguments: Callable[..., Any], accepts: Callable[..., bool], is_better: Any
) -> dict[str, Override]:
    """The functional, in-place and `out=` forms. `arguments` gives those of `_update`, whose target may be a view."""

    def in_place(target: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        _update(*arguments(target, *args, **kwargs))
        return target

    def functional(target: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        part, dim, ids, *others = arguments(target, *args, **kwargs)
        if part.shape == target.shape and ids.dim() == 1 and not _is_sparse(part, dim, ids):
            return _reduced(part, dim, ids, *others)
        return in_place(target.clone(memory_format=torch.contiguous_format), *args, **kwargs)

    def accepts_in_place(target: Tensor, *args: Any, **kwargs: Any) -> bool:
        return _can_write(target) and not overlaps(target, args) and accepts(target, *args, **kwargs)

    first = Override(functional, accepts, is_better=is_better)
    forms = (first, first._replace(run=in_place, accepts=accepts_in_place), first.into_out(may_be_first=True))
    return dict(zip(names, forms, strict=True))


def _can_write(target: Tensor) -> bool:
    return target.is_contiguous() or not TensorSpec.of(target).may_overlap_itself


def _index_add(target: Tensor, dim: int, index: Tensor, source: Tensor, alpha: Any = 1) -> tuple[Any, ...]:
    return target, dim % target.dim(), index, source if alpha == 1 else source * alpha, "sum", True


def _takes_index_add(target: Tensor, dim: int, index: Tensor, source: Tensor, alpha: Any = 1) -> bool:
    if not _are_alike(target, dim, index, source) or index.dim() != 1:
        return False
    shape = list(target.shape)
    shape[dim] = len(index)
    return list(source.shape) == shape and (
        alpha == 1 or (target.is_floating_point() and not isinstance(alpha, complex))
    )


def _index_add_is_better(target: Tensor, dim: int, index: Tensor, source: Tensor, alpha: Any = 1) -> bool:
    shape = tuple(target.shape)  # which is sliced several times faster than a torch.Size
    if not -len(shape) <= dim < len(shape):
        return False
    return _is_better(target, index.numel(), math.prod(shape[dim % len(shape) + 1 :]), shape[dim])


def _scatter(
    target: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str = "sum", include_self: bool = True
) -> tuple[Any, ...]:
    """The index may be smaller than the other two."""
    shape, whole = index.shape, target.shape
    dim %= len(whole)
    if shape != source.shape:
        source = source[tuple(map(slice, shape))]
    for other, size in enumerate(shape):
        if other != dim and size != whole[other]:
            target = target.narrow(other, 0, size)
    return target, dim, ids_of(index, dim), source, reduce, include_self


def _takes_scatter(
    target: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str = "sum", include_self: bool = True
) -> bool:
    if not _are_alike(target, dim, index, source) or index.dim() != target.dim() or reduce not in _REDUCTIONS:
        return False
    shape, limits = index.shape, list(target.shape)
    limits[dim] = shape[dim]
    fits = all(map(operator.le, shape, limits)) and all(map(operator.le, shape, source.shape))
    return fits and (reduce != "mean" or target.is_floating_point())


def _scatter_is_better(
    target: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str = "sum", include_self: bool = True
) -> bool:
    shape = tuple(index.shape)
    if len(shape) != target.dim() or not -len(shape) <= dim < len(shape):
        return False
    dim %= len(shape)
    lines = 1
    if index.numel() >= MANY_IDS:  # with fewer, their number decides nothing
        lines = math.prod(size for at, size in enumerate(shape) if at != dim and index.stride(at))
    return _is_better(target, shape[dim], math.prod(shape[dim + 1 :]), target.shape[dim], reduce, lines)


def _indexed_dims(indices: list[Tensor | None]) -> tuple[int, list[Any]]:
    """The first dimension that has an index, and the indices from there to the last that has one."""
    given = [at for at, index in enumerate(indices) if index is not None] or [0]
    return given[0], indices[given[0] : given[-1] + 1]


def _index_put(
    target: Tensor, indices: list[Tensor | None], values: Tensor, accumulate: bool, unsafe: bool = False
) -> Tensor:
    dim, given = _indexed_dims(indices)
    end, ids = dim + len(given), None
    for index, size in zip(given, target.shape[dim:end], strict=True):
        index = torch.where(index < 0, index.long() + size, index)
        index = screened(index, "indices", size) if len(given) > 1 else index
        ids = index if ids is None else ids * size + index
    assert ids is not None
    before, after = target.shape[:dim], target.shape[end:]
    items = values.expand(*before, *ids.shape, *after).reshape(*before, ids.numel(), *after)
    _update(target.flatten(dim, end - 1), dim, ids.flatten(), items, "sum", True)
    return target


def _takes_index_put(
    target: Tensor, indices: list[Tensor | None], values: Tensor, accumulate: bool = False, unsafe: bool = False
) -> bool:
    """Adjacent dimensions with ids of one shape, which flatten to one dimension without a copy."""
    dim, given = _indexed_dims(indices)
    if not (accumulate and given) or len(indices) > target.dim():
        return False
    if not all(index is not None and are_ids_for(index, target) and index.shape == given[0].shape for index in given):
        return False
    shape = (*target.shape[:dim], *given[0].shape, *target.shape[dim + len(given) :])
    pairs = zip(reversed(values.shape), reversed(shape), strict=False)
    broadcasts = values.dim() <= len(shape) and all(size in (1, full) for size, full in pairs)
    is_writable = _can_write(target) if len(given) == 1 else target.is_contiguous()
    is_writable = is_writable and not overlaps(target, (values, *given))
    return broadcasts and is_writable and (values.dtype, values.device) == (target.dtype, target.device)


def _index_put_is_better(
    target: Tensor, indices: list[Tensor | None], values: Tensor, accumulate: bool = False, unsafe: bool = False
) -> bool:
    """torch sorts the ids too, and then takes each run serially, so crowding need not be asked about."""
    if not accumulate:
        return False
    dim, given = _indexed_dims(indices)
    return (
        bool(given)
        and given[0] is not None
        and _is_better(target, given[0].numel(), math.prod(target.shape[dim + len(given) :]), 0)
    )


_SCATTER = (_scatter, _takes_scatter, _scatter_is_better)

SCATTERS = {
    **_forms(("index_add", "index_add_", "index_add.out"), _index_add, _takes_index_add, _index_add_is_better),
    **_forms(("scatter_add", "scatter_add_", "scatter_add.out"), *_SCATTER),
    **_forms(("scatter_reduce.two", "scatter_reduce_.two", "scatter_reduce.two_out"), *_SCATTER),
    "_index_put_impl_": Override(_index_put, _takes_index_put, is_better=_index_put_is_better),
}
