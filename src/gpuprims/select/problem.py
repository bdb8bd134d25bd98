"""Checks a selection or a top-p mask, and views its input as rows of adjacent items."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from gpuprims.runtime.checks import (
    as_integer,
    check_flags,
    check_real,
    check_result_size,
    check_tensor,
    require,
    split_at,
    wrap_dim,
)
from gpuprims.runtime.offsets import describe_offsets
from gpuprims.runtime.problem import TensorSpec, strides_in_order
from gpuprims.sort.problem import Ordered, check_index_dtype, merged_stride
from gpuprims.vectoradd.copying import FastCopyProblem

MALFORMED_PROBS = "probs must not be negative or NaN, and p must not be NaN"
INTERPOLATIONS = ("linear", "midpoint", "lower", "higher", "nearest")  # in the order of quantiles.cu


@dataclass
class OfRows(FastCopyProblem, Ordered):
    """The input is [outer, length, inner]. Kernels get it with that middle dimension fastest."""

    dtype: torch.dtype
    descending: bool
    dim: int
    outer: int
    length: int
    inner: int
    row_stride: int

    has_values = True  # ties are told apart

    @property
    def rows(self) -> int:
        return self.outer * self.inner

    @property
    def row_step(self) -> int:
        """The row stride, or 0 for one row. Triton loads vectors only if it sees that every row is aligned."""
        return self.row_stride if self.rows > 1 else 0


@dataclass
class Selection(OfRows):
    """Each row has `queries`, each for `count` consecutive ranks of a stable sort of the row, or of a segment of it.

    Kernels are launched as `launch(input, ranks, offsets, values, indices)`. Each result is
    [outer, queries, count, inner].
    """

    first: int  # the first rank, unless `ranks` has one for each query
    count: int
    queries: int = 1
    is_leading: bool = False  # the first rank is 0 at any size, as in a top-k
    is_sorted: bool = True
    propagates_nan: bool = False  # a row's first NaN then stands for all its results

    @property
    def ranks(self) -> TensorSpec | None:
        return self.inputs[1]

    @property
    def offsets(self) -> TensorSpec | None:
        return self.inputs[2]


@dataclass
class Quantiles(OfRows):
    """Kernels are launched as `launch(input, fractions, out)`. The result is [queries, outer, inner]."""

    queries: int
    interpolation: str


@dataclass
class TopP(OfRows):
    """Kernels are launched as `launch(probs, limits, limit, mask)`: p is a float64 for each row, or else a number."""


def _rows(input: Tensor, name: str, dim: int | None, descending: bool) -> tuple[TensorSpec, dict[str, Any]]:
    """The layout that kernels want, and the fields of OfRows. Without `dim`, all the items are one row."""
    check_tensor(input, name)
    check_real(input.dtype, name)
    spec = TensorSpec.contiguous_like(input)
    if dim is None:
        dim, (outer, length, inner), row_stride = 0, (1, spec.numel, 1), spec.numel
    else:
        dim = wrap_dim(dim, input.dim())
        outer, length, inner = split_at(input.shape, dim)
        others, strides = [at for at in range(input.dim()) if at != dim], input.stride()
        own_stride = merged_stride([input.shape[at] for at in others], [strides[at] for at in others])
        if input.dim() and strides[dim] == 1 and own_stride is not None:
            spec, row_stride = TensorSpec.of(input), own_stride
        else:
            order = [dim, *reversed(others)][: input.dim()]
            spec, row_stride = spec._replace(strides=strides_in_order(input.shape, order)), length
    sizes = {"outer": outer, "length": length, "inner": inner, "row_stride": row_stride}
    return spec, {"device": input.device, "dtype": input.dtype, "descending": descending, "dim": dim, **sizes}


def _results(input: Tensor, dim: int, sizes: tuple[int, ...], index_dtype: torch.dtype) -> tuple[TensorSpec, ...]:
    """`sizes` take the place of `dim`."""
    shape = (*input.shape[:dim], *sizes, *input.shape[dim + 1 :])
    check_result_size(shape, "k")
    return TensorSpec.contiguous(shape, input.dtype), TensorSpec.contiguous(shape, index_dtype)


def _require_items(fields: dict[str, Any], function: str) -> None:
    if fields["length"] == 0:
        raise IndexError(f"{function}(): expected reduction dim {fields['dim']} to have non-zero size")


def describe_topk(
    input: Tensor,
    ranks: None,
    offsets: Tensor | None,
    k: int,
    dim: int,
    largest: bool,
    sorted: bool,
    index_dtype: torch.dtype,
    out: tuple[Tensor, ...],
) -> Selection:
    check_flags(largest=largest, sorted=sorted)
    spec, fields = _rows(input, "input", as_integer(dim, "dim"), bool(largest))
    k, length, edges = as_integer(k, "k"), fields["length"], describe_offsets(offsets, input.device)
    check_index_dtype(index_dtype, length - 1)
    require(k >= 0, lambda: f"selected index k out of range: it is {k}")
    sizes: tuple[int, ...]
    if edges is None:
        require(k <= length, lambda: f"selected index k out of range: it is {k}, and there are {length} items")
        queries, sizes = 1, (k,) if input.dim() or k == 0 else ()
    else:
        require(edges.numel > 0, lambda: "offsets must hold at least one boundary")
        queries, sizes = edges.numel - 1, (edges.numel - 1, k)
    outputs = _results(input, fields["dim"], sizes, index_dtype)
    return Selection(
        **fields,
        inputs=(spec, None, edges),
        outputs=outputs,
        first=0,
        count=k,
        queries=queries,
        is_leading=True,
        is_sorted=bool(sorted),
    )


def _one_rank(input: Tensor, spec: TensorSpec, fields: dict[str, Any], keepdim: bool, **options: Any) -> Selection:
    check_flags(keepdim=keepdim)
    outputs = _results(input, fields["dim"], (1,) if keepdim and input.dim() else (), torch.int64)
    return Selection(**fields, inputs=(spec, None, None), outputs=outputs, count=1, **options)


def describe_kthvalue(
    input: Tensor, ranks: None, offsets: None, k: int, dim: int, keepdim: bool, out: tuple[Tensor, ...]
) -> Selection:
    spec, fields = _rows(input, "input", as_integer(dim, "dim"), False)
    _require_items(fields, "kthvalue")
    k, message = as_integer(k, "k"), "kthvalue(): selected number k out of range for dimension {}"
    require(k >= 1, lambda: message.format(fields["dim"]))
    require(k <= fields["length"], lambda: message.format(fields["dim"]))
    return _one_rank(input, spec, fields, keepdim, first=k - 1)


def describe_median(
    input: Tensor, ranks: None, offsets: None, dim: int | None, keepdim: bool, out: tuple[Tensor, ...]
) -> Selection:
    spec, fields = _rows(input, "input", dim, False)
    _require_items(fields, "median")
    problem = _one_rank(input, spec, fields, keepdim, first=(fields["length"] - 1) // 2, propagates_nan=True)
    if dim is None:
        problem.outputs = tuple(TensorSpec((), (), each.dtype) for each in problem.outputs)
    return problem


def describe_ranks(
    input: Tensor, ranks: Tensor, offsets: None, count: int, dim: int, out: tuple[Tensor, ...]
) -> Selection:
    """Only `quantile` calls it, with a 1-D int64 tensor of ranks that have `count` items from them on."""
    spec, fields = _rows(input, "input", dim, False)
    if count > fields["length"]:
        raise RuntimeError(f"a traced quantile() needs at least {count} items along dim")
    queries = ranks.shape[0]
    inputs = (spec, TensorSpec.contiguous((queries,), torch.int64), None)
    outputs = _results(input, fields["dim"], (queries, count), torch.int64)
    return Selection(
        **fields, inputs=inputs, outputs=outputs, first=0, count=count, queries=queries, propagates_nan=True
    )


def describe_quantiles(
    input: Tensor, fractions: Tensor, interpolation: str, dim: int, out: tuple[Tensor, ...]
) -> Quantiles:
    """Only `quantile` calls it, with checked arguments."""
    (spec, fields), queries = _rows(input, "input", dim, False), fractions.shape[0]
    result = TensorSpec.contiguous((queries, *input.shape[:dim], *input.shape[dim + 1 :]), input.dtype)
    inputs = (spec, TensorSpec.contiguous((queries,), torch.float64))
    return Quantiles(**fields, inputs=inputs, outputs=(result,), queries=queries, interpolation=interpolation)


def describe_top_p(probs: Tensor, limits: Tensor | None, limit: Any, dim: int, out: tuple[Tensor, ...]) -> TopP:
    spec, fields = _rows(probs, "probs", as_integer(dim, "dim"), True)
    if not probs.is_floating_point():
        raise NotImplementedError(f"probs must hold floats, not {probs.dtype}")
    if isinstance(limit, complex):
        raise TypeError("p must be real")
    limit_spec = None
    if limits is not None:
        check_tensor(limits, "p", probs.device)
        before, after = tuple(probs.shape[: fields["dim"]]), tuple(probs.shape[fields["dim"] + 1 :])
        shape = (*before, *[1] * (limits.dim() == probs.dim() > 0), *after)
        if tuple(limits.shape) != shape or limits.is_complex():
            raise RuntimeError(
                f"p must have one real value for each row, {[*before, *after]}, not {list(limits.shape)}"
            )
        limit_spec = TensorSpec.contiguous(shape, torch.float64)
    return TopP(**fields, inputs=(spec, limit_spec), outputs=(TensorSpec.contiguous(probs.shape, torch.bool),))
