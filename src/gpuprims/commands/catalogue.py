"""For each public function, calls on meta tensors that reach the kernels of its usual uses with one dtype."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from gpuprims import bincount, scan, segment_reduce, sort, vectoradd
from gpuprims.runtime.case import INTEGERS, Case, at_least_float32
from gpuprims.runtime.checks import INDEX_DTYPES
from gpuprims.segment_reduce import operations
from gpuprims.vectoradd.case import describe_add
from gpuprims.vectoradd.copying import as_integers

LENGTHS = (7, 30, 200, 1000, 6000, 50_000, 2**18, 2**21, 2**24, 2**27)
WIDTHS = (1, 2, 3, 4, 8, 16, 64, 100, 1024)
GROUPS = (*(2**bits for bits in range(4, 12)), 2**16, 2**24)
MOST_ITEMS = 2**30


def _tensor(shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    return torch.empty(shape, dtype=dtype, device="meta")


def _boundaries(count: int = 9) -> Tensor:
    return _tensor((count,), torch.int64)


def _rows(dtype: torch.dtype) -> Iterator[Tensor]:
    shapes = itertools.product((1, 64, 2**14), LENGTHS)
    return (_tensor(shape, dtype) for shape in shapes if shape[0] * shape[1] <= MOST_ITEMS)


def _columns(dtype: torch.dtype) -> Iterator[Tensor]:
    return (_tensor(shape, dtype) for shape in itertools.product((30, 1000, 2**20), WIDTHS))


def _with_backward(function: Callable[..., Any], *inputs: Tensor) -> None:
    function(*inputs)
    if inputs[-1].is_floating_point():
        result = function(*(x.detach().requires_grad_(x.is_floating_point()) for x in inputs))
        result = result[0] if isinstance(result, tuple) else result
        if result.requires_grad:
            result.backward(torch.empty_like(result))


def copies(dtype: torch.dtype) -> Iterator[Case]:
    """Of large strided inputs, which any function may make. `out=` picks their kernel, and a traced call lacks it."""
    cube = as_integers(_tensor((128, 128, 128), dtype))
    for view in (cube[..., ::2], cube[..., 1:], cube[:, 1:, 1:], cube.view(-1, 128).t(), cube.mT):
        yield describe_add(view, None, 0, 1, out=(_tensor(view.shape, view.dtype),))


def _scans(function: Callable[..., Any], dtype: torch.dtype, only_floats: bool = False) -> None:
    if dtype.is_floating_point or not only_floats:
        for x, dim in [*((x, 1) for x in _rows(dtype)), *((x, 0) for x in _columns(dtype))]:
            _with_backward(functools.partial(function, dim=dim), x)


def _scan_modes(name: str, dtype: torch.dtype) -> None:
    modes = [{}, {"reverse": True}, *[{"exclusive": True}] * (name in ("cumsum", "cumprod"))]
    for mode in modes:
        _scans(functools.partial(getattr(scan, name), **mode), dtype, only_floats=name == "logcumsumexp")


def _recurrence(x: Tensor, dim: int, is_tensor: bool, reverse: bool, has_initial: bool) -> Tensor:
    initial = x.select(dim, 0) if has_initial else None
    return scan.linear_recurrence(x if is_tensor else 0.5, x, dim, reverse=reverse, initial=initial)


def _recurrences(dtype: torch.dtype) -> None:
    for is_tensor, reverse, has_initial in itertools.product((False, True), repeat=3):
        function = functools.partial(_recurrence, is_tensor=is_tensor, reverse=reverse, has_initial=has_initial)
        _scans(function, dtype, only_floats=True)


def _lengths_to_offsets(dtype: torch.dtype) -> None:
    for length in LENGTHS if dtype in INTEGERS else ():
        scan.lengths_to_offsets(_tensor((length,), dtype))


def _sorts(function: Callable[..., Any], dtype: torch.dtype) -> None:
    for x in _rows(dtype):
        function(x)
        function(x.t().contiguous(), dim=0)
        function(x[0], offsets=_boundaries())


def _sorts_by_key(dtype: torch.dtype) -> None:
    for values in INDEX_DTYPES:
        _sorts(lambda x, values=values, **options: sort.sort_by_key(x, _tensor(x.shape, values), **options), dtype)


def _group_by(dtype: torch.dtype) -> None:
    for count, groups, index in itertools.product(LENGTHS if dtype in INTEGERS else (), GROUPS, INDEX_DTYPES):
        sort.group_by(_tensor((count,), dtype), groups, index_dtype=index)


def _adds(dtype: torch.dtype) -> None:
    for x in _columns(dtype):
        for other in (x, x[0], x[:, :1], x.t().contiguous().t(), 1):
            vectoradd.add(x, other)
        vectoradd.add(_tensor((9, *x.shape), dtype), _tensor((9, 1, x.shape[1]), dtype))


def _adds_of_many(dtype: torch.dtype) -> None:
    for count in range(2, 17):
        vectoradd.add_n([_tensor((2**20,), dtype)] * count)


def _bincounts(dtype: torch.dtype) -> None:
    """A float dtype is that of the weights, of int32 or int64 values."""
    values = INDEX_DTYPES if dtype.is_floating_point else [dtype] * (dtype != torch.bool)
    for value, count, bins in itertools.product(values, LENGTHS, (8, 256, 4096, 30_000, 60_000, 2**20, 2**27)):
        weights = _tensor((count,), dtype) if dtype.is_floating_point else None
        bincount.bincount(_tensor((count,), value), weights, length=bins)


def _ways(x: Tensor) -> list[dict[str, Any]]:
    return [{"offsets": _boundaries()}, {"indices": _boundaries(len(x)), "num_segments": 8}]


def _segment_reductions(reduce: str, dtype: torch.dtype) -> None:
    if not dtype.is_floating_point and reduce in ("mean", "logsumexp"):
        return
    _group_by(torch.int64)
    _lengths_to_offsets(torch.int64)
    if reduce == "mean":  # its gradient counts the indices
        _bincounts(torch.int64)
    for x in _columns(dtype):
        for way in _ways(x):
            _with_backward(functools.partial(segment_reduce.segment_reduce, reduce=reduce, **way), x)
            along_middle = functools.partial(segment_reduce.segment_reduce, reduce=reduce, axis=1, **way)
            _with_backward(along_middle, _tensor((2, *x.shape), dtype))


def _segment_softmaxes(dtype: torch.dtype) -> None:
    for x in _columns(dtype) if dtype.is_floating_point else ():
        for way, outer in itertools.product(_ways(x), (1, 2)):
            rows, peaks = _tensor((outer, *x.shape), dtype), _tensor((outer, 8, x.shape[1]), at_least_float32(dtype))
            _with_backward(functools.partial(segment_reduce.segment_softmax, axis=1, **way), rows)
            # The forward kernel makes this call as it launches.
            operands = (None, peaks, peaks, rows, None, way.get("offsets"), way.get("indices"))
            operations.spread.call(operands, ("softmax", 1, len(x)))
    _segment_reductions("sum", at_least_float32(dtype))


CATALOGUE: dict[str, Callable[[torch.dtype], None]] = {
    **{
        name: functools.partial(_scan_modes, name) for name in ("cumsum", "cumprod", "logcumsumexp", "cummax", "cummin")
    },
    "linear_recurrence": _recurrences,
    "lengths_to_offsets": _lengths_to_offsets,
    **{name: functools.partial(_sorts, getattr(sort, name)) for name in ("sort", "argsort", "sort_values")},
    "sort_by_key": _sorts_by_key,
    "group_by": _group_by,
    "add": _adds,
    "add_n": _adds_of_many,
    "bincount": _bincounts,
    **{
        f"segment_{reduce}": functools.partial(_segment_reductions, reduce)
        for reduce in ("sum", "mean", "prod", "max", "min", "logsumexp", "argmax", "argmin")
    },
    "segment_softmax": _segment_softmaxes,
}
