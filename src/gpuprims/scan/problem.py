"""Checks a scan, and reduces it to [outer, length, inner].

A line is the `length` items that are scanned together, and a row is `inner` adjacent items. A step counts along a line
in the order of the scan. The slopes of a linear recurrence are its `a`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from gpuprims.runtime.checks import check_flags, check_tensor, split_at, wrap_dim
from gpuprims.runtime.offsets import Segmented, describe_offsets
from gpuprims.runtime.problem import INTEGERS, Launch, TensorSpec, at_least_float32, is_integral, result_type
from gpuprims.runtime.symbolic import later
from gpuprims.scan.operators import AFFINE, AFFINE_OR_STEP, SUM_OF_LENGTHS, ScanOperator
from gpuprims.vectoradd.copying import QuicklyCopied


@dataclass
class Scan(QuicklyCopied, Segmented):
    """Kernels are launched as `launch(input, offsets, slopes, initial, values, indices)`; slopes may be a number."""

    operator: ScanOperator
    dim: int
    outer: int
    length: int  # of the output
    inner: int
    exclusive: bool = False
    reverse: bool = False
    offsets: TensorSpec | None = None
    checks_lengths: bool = False
    # Of a recurrence. Its adjoint is h[t] = a[t - 1] * h[t - 1] + b[t].
    adjoint: bool = False
    slopes: TensorSpec | None = None
    initial: TensorSpec | None = None

    in_place_operands = 1

    @property
    def item_dtype(self) -> torch.dtype:
        assert self.inputs[0] is not None
        return self.inputs[0].dtype

    @property
    def input_rows(self) -> int:
        return self.outer * self.length

    @property
    def accumulator(self) -> torch.dtype:
        return self.operator.accumulator(self.outputs[0].dtype)

    @property
    def has_pair_state(self) -> bool:
        return self.operator.state_parts > 1

    @property
    def max_serial_steps(self) -> float:
        """How many steps may be added one after another before the accumulator's rounding shows in the result."""
        if self.accumulator != torch.float32 or self.operator.has_indices:
            return math.inf
        return 128 if self.outputs[0].dtype == torch.float32 else 4096

    @property
    def is_long(self) -> bool:
        """Whether steps need 64 bits."""
        return self.length >= 2**31 - 2**16

    @property
    def slopes_vary(self) -> bool:
        """Along a line."""
        return self.slope_strides[1] != 0

    def operator_for(self, slopes_vary: bool) -> ScanOperator:
        return self.operator

    @property
    def slope_strides(self) -> tuple[int, int, int]:
        """Along outer, length and inner. Zero only where the slopes are broadcast."""
        if self.slopes is None:
            return 0, 0, 0
        shape = (1,) * (len(self.outputs[0].shape) - len(self.slopes.shape)) + self.slopes.shape
        outer, length, inner = split_at(shape, self.dim)
        return length * inner * (outer == self.outer), inner * (length == self.length), int(inner == self.inner)

    def bind(self, prepare: Callable[[Any], Launch]) -> Launch:
        launch = prepare(self)
        return lambda input, offsets, values, indices=None: launch(input, offsets, 0, None, values, indices)


class LengthsScan(Scan):
    """An exclusive sum that appends the total, so each line of the output has one item more than the input's."""

    @property
    def input_rows(self) -> int:
        return self.outer * self.length - (self.outer == 1)

    def bind(self, prepare: Callable[[Any], Launch]) -> Launch:
        launch = prepare(self)
        if self.outer == 1:
            return lambda lengths, out: launch(lengths, None, 0, None, out, None)
        # Kernels can leave out the last row of the whole input, but not one row in each line.
        current = later(self)
        return lambda lengths, out: launch(current().padded(lengths), None, 0, None, out, None)

    def padded(self, lengths: Tensor) -> Tensor:
        return torch.nn.functional.pad(lengths.reshape(self.outer, self.length - 1, self.inner), (0, 0, 0, 1))


class Recurrence(Scan):
    def operator_for(self, slopes_vary: bool) -> ScanOperator:
        may_turn_infinite = self.slopes and self.slopes.dtype.is_floating_point and slopes_vary
        return AFFINE_OR_STEP if may_turn_infinite else AFFINE

    def bind(self, prepare: Callable[[Any], Launch]) -> Launch:
        launch = prepare(replace(self, operator=self.operator_for(self.slopes_vary)))
        return lambda b, a, number, initial, out: launch(b, None, float(number) if a is None else a, initial, out, None)


def _check_dtype(dtype: object) -> None:
    if not isinstance(dtype, torch.dtype):
        raise TypeError(f"dtype must be a torch.dtype, not {type(dtype).__name__}")


def _result_dtype(operator: ScanOperator, input: Tensor, dtype: torch.dtype | None) -> torch.dtype:
    if dtype is None:
        return operator.result_dtype(input.dtype)
    _check_dtype(dtype)
    if dtype == torch.bool:
        raise NotImplementedError("dtype must be a number type, not torch.bool")
    return dtype


def describe(
    operator: ScanOperator,
    input: Tensor,
    offsets: Tensor | None,
    dim: int,
    reverse: bool,
    exclusive: bool = False,
    dtype: torch.dtype | None = None,
    *,
    out: tuple[Tensor, ...],
) -> Scan:
    check_tensor(input, "input")
    check_flags(exclusive=exclusive, reverse=reverse)
    dim, dtype = wrap_dim(dim, input.dim()), _result_dtype(operator, input, dtype)
    # Kernels cast as they load, except from floats to integers, where torch has its own rules for overflow.
    items = TensorSpec.contiguous(
        input.shape, dtype if is_integral(dtype) and not is_integral(input.dtype) else input.dtype
    )
    boundaries = describe_offsets(offsets, input.device)
    dtypes = (dtype, torch.int64) if operator.has_indices else (dtype,)
    outputs = tuple(items._replace(dtype=each) for each in dtypes)
    operator, extents = operator.variants.get(dtype, operator), split_at(input.shape, dim)
    return Scan(
        input.device, (items, boundaries), outputs, operator, dim, *extents, bool(exclusive), bool(reverse), boundaries
    )


def describe_lengths(
    lengths: Tensor, dim: int, dtype: torch.dtype | None, checks: bool, out: tuple[Tensor, ...]
) -> Scan:
    check_tensor(lengths, "lengths")
    if not is_integral(lengths.dtype):
        raise RuntimeError(f"lengths must hold integers, not {lengths.dtype}")
    dtype = (torch.int32 if lengths.dtype == torch.int32 else torch.int64) if dtype is None else dtype
    _check_dtype(dtype)
    if dtype not in INTEGERS or not dtype.is_signed:
        raise RuntimeError(f"dtype must be a signed integer type, not {dtype}")
    dim = wrap_dim(dim, lengths.dim())
    shape = list(lengths.shape or (1,))
    shape[dim] += 1
    inputs, outputs = (TensorSpec.contiguous(lengths.shape, lengths.dtype),), (TensorSpec.contiguous(shape, dtype),)
    extents = split_at(shape, dim)
    return LengthsScan(
        lengths.device, inputs, outputs, SUM_OF_LENGTHS, dim, *extents, exclusive=True, checks_lengths=checks
    )


def _check_broadcasts(tensor: Tensor, name: str, shape: tuple[int, ...], target: str) -> None:
    pairs = zip(reversed(tensor.shape), reversed(shape), strict=False)
    if tensor.dim() > len(shape) or any(size != 1 and size != full for size, full in pairs):
        raise RuntimeError(f"{name} of shape {list(tensor.shape)} does not broadcast to {target}, {list(shape)}")


def _slopes_shape(a: Tensor, shape: tuple[int, ...], dim: int) -> tuple[int, ...]:
    """Kernels broadcast `a` over all of outer, length or inner; within each of the three it is expanded first."""
    given = (1,) * (len(shape) - a.dim()) + tuple(a.shape)
    parts = (slice(dim), slice(dim, dim + 1), slice(dim + 1, None))
    wanted = [size for part in parts for size in (given if math.prod(given[part]) == 1 else shape)[part]]
    while len(wanted) > a.dim() and wanted[0] == 1:
        del wanted[0]
    return tuple(wanted)


def _recurrence_dtype(b: Tensor, a: Tensor | complex, initial: Tensor | None) -> torch.dtype:
    dtype = result_type(b, a)
    dtype = torch.get_default_dtype() if is_integral(dtype) else dtype
    return dtype if initial is None else result_type(torch.empty(1, dtype=dtype, device="meta"), initial)


def describe_recurrence(
    b: Tensor,
    a: Tensor | None,
    number: Any,
    initial: Tensor | None,
    dim: int,
    reverse: bool,
    adjoint: bool,
    dtype: torch.dtype | None,
    out: tuple[Tensor, ...],
) -> Scan:
    check_tensor(b, "b")
    check_flags(reverse=reverse)
    dim, shape = wrap_dim(dim, b.dim()), tuple(b.shape)
    for name, tensor in (("a", a), ("initial", initial)):
        if tensor is not None:
            check_tensor(tensor, name, b.device)
    dtype = dtype or _recurrence_dtype(b, (1j if isinstance(number, complex) else 1) if a is None else a, initial)

    slopes = state = None
    if a is not None:
        _check_broadcasts(a, "a", shape, "b")
        slopes = TensorSpec.contiguous(_slopes_shape(a, shape, dim), a.dtype)
    if initial is not None:
        state = TensorSpec.contiguous(shape[:dim] + shape[dim + 1 :], at_least_float32(dtype))
        _check_broadcasts(initial, "initial", state.shape, "b without dim")
    inputs = (TensorSpec.contiguous(shape, b.dtype), slopes, None, state)
    outputs = (TensorSpec.contiguous(shape, dtype),)
    options = {"reverse": bool(reverse), "adjoint": adjoint, "slopes": slopes, "initial": state}
    return Recurrence(b.device, inputs, outputs, AFFINE, dim, *split_at(shape, dim), **options)  # type: ignore[arg-type]
