"""Checks a segment reduction, and reduces it to [outer, length, inner]."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from gpuprims import segment_reduce
from gpuprims.runtime.case import Launch, Spec, at_least_float32, is_integral
from gpuprims.runtime.checks import check_fits, check_flags, check_result_size, check_tensor, split_at, wrap_dim
from gpuprims.runtime.offsets import assert_offsets, describe_boundaries
from gpuprims.segment_reduce.boundaries import assert_indices, assert_sorted, check_lengths, group, to_offsets
from gpuprims.vectoradd.copying import QuicklyCopied

REDUCTIONS = {name: name for name in ("sum", "mean", "prod", "max", "min", "logsumexp", "argmax", "argmin")}
REDUCTIONS |= {"amax": "max", "amin": "min"}


def identity_of(operator: str, dtype: torch.dtype) -> float:
    if operator in ("sum", "prod"):
        return int(operator == "prod")
    is_lowest = not operator.endswith("min")
    if dtype.is_floating_point:
        return -math.inf if is_lowest else math.inf
    if dtype == torch.bool:
        return not is_lowest
    return torch.iinfo(dtype).min if is_lowest else torch.iinfo(dtype).max


@dataclass
class Reduction(QuicklyCopied):
    """Kernels are launched as `launch(data, offsets, order, initial, empty, *outputs)`.

    The offsets divide the rows `data[order]`, or `data` if there is no order. An empty segment gives `empty`.
    """

    dtype: torch.dtype
    reduce: str  # or "softmax", which gives each segment's largest item and its sum of exp(item - largest)
    outer: int
    length: int
    inner: int
    segments: int
    offset_dtype: torch.dtype
    has_rows_of_offsets: bool  # one for each of `outer`
    checks_offsets: bool
    checks_indices: bool  # by whether the offsets that come from them cover all the rows
    unsafe: bool
    gathers: bool
    indices_are_sorted: bool
    gives_weight: bool

    @property
    def operator(self) -> str:
        return "sum" if self.reduce == "mean" else self.reduce

    @property
    def gives_positions(self) -> bool:
        return self.reduce.startswith("arg")

    @property
    def multiplies_floats(self) -> bool:
        return self.reduce == "prod" and self.dtype.is_floating_point

    @property
    def is_composite(self) -> bool:
        return self.gives_weight or self.operator not in ("sum", "prod", "max", "min")

    @property
    def accumulator(self) -> torch.dtype:
        dtype = self.dtype if self.gives_positions else self.outputs[0].dtype
        if is_integral(dtype):
            return torch.int64 if dtype.itemsize == 8 else torch.int32
        # A product keeps the rounding error of every factor, where a sum's errors shrink with its tree.
        return torch.float64 if dtype.itemsize == 8 or self.reduce == "prod" else torch.float32

    def find_offsets(self, lengths: Tensor | None, offsets: Tensor | None) -> Tensor:
        if lengths is not None:
            offsets = to_offsets(lengths)
            if not self.unsafe:
                check_lengths(lengths, offsets, self.length)
        assert offsets is not None
        return offsets

    def starting_values(self, initial: float | None) -> tuple[float, float]:
        """What every segment starts from, and what an empty one gives."""
        if initial is None:
            identity = identity_of(self.operator, self.dtype)
            return identity, math.nan if self.reduce == "mean" else identity
        dtype = self.outputs[0].dtype
        check_fits(initial, dtype, "initial")
        rounded = torch.tensor(initial, dtype=dtype, device="cpu").item()
        if is_integral(dtype) and rounded != initial:
            raise RuntimeError(f"initial must be a value of {dtype}, not {initial}")
        return rounded, rounded

    def bind(self, prepare: Callable[[Any], Launch]) -> Launch:
        launch, defaults = prepare(self), self.starting_values(None)

        def reduce(
            data: Tensor, lengths: Any, offsets: Any, indices: Tensor | None, initial: Any, *outputs: Tensor
        ) -> None:
            values, order = defaults if initial is None else self.starting_values(initial), None
            if indices is not None:
                if self.checks_indices and self.indices_are_sorted:
                    assert_sorted(indices)
                offsets, order = group(indices, self.segments, self.indices_are_sorted)
            elif lengths is not None:
                offsets = self.find_offsets(lengths, None)
            launch(data, offsets, order, *values, *outputs)

        return reduce


@dataclass
class Softmax(QuicklyCopied):
    statistics: Reduction
    axis: int

    def bind(self, prepare: Callable[[Any], Launch]) -> Launch:
        case = self.statistics
        reduce, options = case.bind(prepare), ("softmax", self.axis, case.length)

        def softmax(data: Tensor, lengths: Tensor | None, offsets: Any, indices: Any, out: Tensor) -> None:
            if lengths is not None:
                offsets = case.find_offsets(lengths, None)
            peaks, sums = (spec.empty(self.device) for spec in case.outputs)
            if case.segments:
                reduce(data, None, offsets, indices, None, peaks, sums)
            elif case.checks_indices:
                assert_indices(indices, 0)
            elif case.checks_offsets:
                assert_offsets(offsets, case.length)
            segment_reduce.operations.spread.call((None, peaks, sums, data, None, offsets, indices), options, out)

        return softmax


def _check_reduction(reduce: str, data: Tensor, initial: Any) -> str:
    if not isinstance(reduce, str):
        raise TypeError(f"reduce must be a str, not {type(reduce).__name__}")
    if reduce not in REDUCTIONS:
        raise RuntimeError(f"reduce must be one of {', '.join(REDUCTIONS)}, not {reduce!r}")
    needs_floats, needs_order = reduce in ("mean", "logsumexp"), reduce not in ("sum", "mean", "prod")
    if (needs_floats and is_integral(data.dtype)) or (needs_order and data.is_complex()):
        raise NotImplementedError(f"data of {data.dtype} has no {reduce}")
    if initial is not None and reduce.startswith("arg"):
        raise RuntimeError(f"{reduce} takes no initial, which would have no position")
    if isinstance(initial, complex) and not data.is_complex():
        raise RuntimeError(f"initial must be real for data of {data.dtype}")
    return REDUCTIONS[reduce]


def _count_segments(data: Tensor, axis: int, name: str, shape: tuple[int, ...], num_segments: int | None) -> int:
    if data.dim() == 0 or len(shape) == 0:
        raise RuntimeError(f"data and {name} must have at least one dimension")
    if name == "indices":
        if shape != (data.shape[axis],):
            raise RuntimeError(f"indices must have the shape [{data.shape[axis]}] of the axis, not {list(shape)}")
        assert num_segments is not None
        torch._check(num_segments >= 0, lambda: f"num_segments must not be negative, but is {num_segments}")
        check_result_size((*data.shape[:axis], num_segments, *data.shape[axis + 1 :]), "num_segments or an index")
        return num_segments
    if num_segments is not None:
        raise RuntimeError(f"num_segments goes with indices, not with {name}")
    if len(shape) > 1 and shape[:-1] != tuple(data.shape[:axis]):
        raise RuntimeError(
            f"{name} must be 1-D, or have the shape of data before axis, {list(data.shape[:axis])}, "
            f"and one more dimension; its shape is {list(shape)}"
        )
    if name == "offsets" and shape[-1] == 0:
        raise RuntimeError("offsets must hold at least one boundary")
    return shape[-1] - int(name == "offsets")


def describe(
    data: Tensor,
    lengths: Tensor | None,
    offsets: Tensor | None,
    indices: Tensor | None,
    initial: Any,
    reduce: str,
    axis: int,
    unsafe: bool,
    num_segments: int | None,
    indices_are_sorted: bool,
    *,
    out: tuple[Tensor, ...],
    gives_weight: bool = False,
) -> Reduction:
    check_tensor(data, "data")
    check_flags(unsafe=unsafe, indices_are_sorted=indices_are_sorted)
    reduce = _check_reduction(reduce, data, initial)
    ways = {"lengths": lengths, "offsets": offsets, "indices": indices}
    given = [(name, tensor) for name, tensor in ways.items() if tensor is not None]
    if len(given) != 1:
        raise RuntimeError("exactly one of lengths, offsets and indices must be given")
    ((name, tensor),) = given
    axis, boundaries = wrap_dim(axis, data.dim(), "axis"), describe_boundaries(tensor, name, data.device)
    segments = _count_segments(data, axis, name, boundaries.shape, num_segments)

    outer, length, inner = split_at(data.shape, axis)
    is_wide = reduce.startswith("arg") or (is_integral(data.dtype) and reduce in ("sum", "prod"))
    result = Spec.contiguous(
        (*data.shape[:axis], segments, *data.shape[axis + 1 :]), torch.int64 if is_wide else data.dtype
    )
    weight = result._replace(dtype=torch.float64 if reduce == "prod" else at_least_float32(data.dtype))
    return Reduction(
        data.device,
        (
            Spec.contiguous(data.shape, data.dtype),
            None,
            *(boundaries if name == way else None for way in list(ways)[1:]),
        ),
        (result, weight) if gives_weight else (result,),
        data.dtype,
        reduce,
        outer,
        length,
        inner,
        segments,
        offset_dtype=torch.int64 if offsets is None else offsets.dtype,
        has_rows_of_offsets=len(boundaries.shape) > 1,
        checks_offsets=offsets is not None and not unsafe,
        checks_indices=indices is not None and not unsafe,
        unsafe=bool(unsafe),
        gathers=indices is not None and not indices_are_sorted,
        indices_are_sorted=bool(indices_are_sorted),
        gives_weight=gives_weight,
    )


def describe_softmax(
    data: Tensor,
    lengths: Tensor | None,
    offsets: Tensor | None,
    indices: Tensor | None,
    axis: int,
    *options: Any,
    out: tuple[Tensor, ...],
) -> Softmax:
    check_tensor(data, "data")
    if not data.is_floating_point():
        raise NotImplementedError(f"data of {data.dtype} has no softmax")
    case = describe(data, lengths, offsets, indices, None, "logsumexp", axis, *options, out=out)
    statistic = case.outputs[0]._replace(dtype=at_least_float32(data.dtype))
    statistics = replace(case, reduce="softmax", outputs=(statistic, statistic))
    return Softmax(
        data.device, case.inputs, (Spec.contiguous(data.shape, data.dtype),), statistics, wrap_dim(axis, data.dim())
    )
