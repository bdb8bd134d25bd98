"""Checks a segment reduction, and reduces it to [outer, length, inner]."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from gpuprims.runtime.case import Case, Launch, Spec, is_integral
from gpuprims.runtime.checks import check_fits, check_flags, check_tensor, split_at, wrap_dim
from gpuprims.runtime.offsets import describe_boundaries
from gpuprims.segment_reduce.boundaries import check_lengths, to_offsets

REDUCTIONS = {"sum": "sum", "mean": "mean", "prod": "prod", "max": "max", "amax": "max", "min": "min", "amin": "min"}


@dataclass
class Reduction(Case):
    """Kernels are launched as `launch(data, offsets, initial, empty, out)`; an empty segment gives `empty`."""

    dtype: torch.dtype
    reduce: str
    outer: int
    length: int
    inner: int
    segments: int
    offset_dtype: torch.dtype
    checks_lengths: bool
    checks_offsets: bool

    @property
    def operator(self) -> str:
        return "sum" if self.reduce == "mean" else self.reduce

    @property
    def accumulator(self) -> torch.dtype:
        dtype = self.outputs[0].dtype
        if is_integral(dtype):
            return torch.int64 if dtype.itemsize == 8 else torch.int32
        # A product keeps the rounding error of every factor, where a sum's errors shrink with its tree.
        return torch.float64 if dtype.itemsize == 8 or self.reduce == "prod" else torch.float32

    @property
    def identity(self) -> float:
        if self.operator in ("sum", "prod"):
            return int(self.operator == "prod")
        if self.dtype.is_floating_point:
            return -math.inf if self.reduce == "max" else math.inf
        if self.dtype == torch.bool:
            return self.reduce == "min"
        return torch.iinfo(self.dtype).min if self.reduce == "max" else torch.iinfo(self.dtype).max

    def find_offsets(self, lengths: Tensor | None, offsets: Tensor | None) -> Tensor:
        if lengths is not None:
            offsets = to_offsets(lengths)
            if self.checks_lengths:
                check_lengths(lengths, offsets, self.length)
        assert offsets is not None
        return offsets

    def starting_values(self, initial: float | None) -> tuple[float, float]:
        """What every segment starts from, and what an empty one gives."""
        if initial is None:
            return self.identity, math.nan if self.reduce == "mean" else self.identity
        dtype = self.outputs[0].dtype
        check_fits(initial, dtype, "initial")
        rounded = torch.tensor(initial, dtype=dtype, device="cpu").item()
        if is_integral(dtype) and rounded != initial:
            raise RuntimeError(f"initial must be a value of {dtype}, not {initial}")
        return rounded, rounded

    def bind(self, prepare: Callable[[Any], Launch]) -> Launch:
        launch, defaults = prepare(self), self.starting_values(None)

        def reduce(data: Tensor, lengths: Tensor | None, offsets: Tensor | None, initial: Any, out: Tensor) -> None:
            values = defaults if initial is None else self.starting_values(initial)
            launch(data, self.find_offsets(lengths, offsets), *values, out)

        return reduce


def declines_layout(case: Reduction) -> str | None:
    return "the segments do not lie along the outermost dimension" if case.outer > 1 else None


def describe(
    data: Tensor,
    lengths: Tensor | None,
    offsets: Tensor | None,
    initial: Any,
    reduce: str,
    axis: int,
    unsafe: bool,
    out: tuple[Tensor, ...],
) -> Reduction:
    check_tensor(data, "data")
    check_flags(unsafe=unsafe)
    if not isinstance(reduce, str):
        raise TypeError(f"reduce must be a str, not {type(reduce).__name__}")
    if reduce not in REDUCTIONS:
        raise RuntimeError(f"reduce must be one of {', '.join(REDUCTIONS)}, not {reduce!r}")
    reduce = REDUCTIONS[reduce]
    if (reduce == "mean" and is_integral(data.dtype)) or (reduce in ("max", "min") and data.is_complex()):
        raise NotImplementedError(f"data of {data.dtype} has no {reduce}")
    if isinstance(initial, complex) and not data.is_complex():
        raise RuntimeError(f"initial must be real for data of {data.dtype}")
    if (lengths is None) == (offsets is None):
        raise RuntimeError("exactly one of lengths and offsets must be given")

    axis = wrap_dim(axis, data.dim(), "axis")
    name, given = ("lengths", lengths) if offsets is None else ("offsets", offsets)
    assert given is not None
    boundaries = describe_boundaries(given, name, data.device)
    if data.dim() == 0 or given.dim() == 0:
        raise RuntimeError(f"data and {name} must have at least one dimension")
    if given.dim() > 1 and boundaries.shape[:-1] != tuple(data.shape[:axis]):
        raise RuntimeError(
            f"{name} must be 1-D, or have the shape of data before axis, {list(data.shape[:axis])}, "
            f"and one more dimension; its shape is {list(boundaries.shape)}"
        )
    segments = boundaries.shape[-1] - int(offsets is not None)
    if segments < 0:
        raise RuntimeError("offsets must hold at least one boundary")

    dtype = torch.int64 if is_integral(data.dtype) and reduce in ("sum", "prod") else data.dtype
    return Reduction(
        data.device,
        (Spec.contiguous(data.shape, data.dtype), None, None if offsets is None else boundaries),
        (Spec.contiguous((*data.shape[:axis], segments, *data.shape[axis + 1 :]), dtype),),
        data.dtype,
        reduce,
        *split_at(data.shape, axis),
        segments,
        offset_dtype=torch.int64 if offsets is None else offsets.dtype,
        checks_lengths=offsets is None and not unsafe,
        checks_offsets=offsets is not None and not unsafe,
    )
