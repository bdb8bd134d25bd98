"""Checks a scan, and reduces it to [outer, length, inner].

A line is the `length` items that are scanned together, and a row is `inner` adjacent items. A step counts along a line
in the order of the scan. The slopes of a linear recurrence are its `a`.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from gpuprims.runtime.checks import check_flags, check_tensor, is_widened_by_autocast, split_at, wrap_dim
from gpuprims.runtime.offsets import Segmented, describe_offsets
from gpuprims.runtime.problem import COMPLEX, INTEGERS, Launch, TensorSpec, at_least_float32, is_integral, result_type
from gpuprims.runtime.symbolic import later
from gpuprims.scan.operators import AFFINE, AFFINE_OR_STEP, COMPLEX_AFFINE, SUM_OF_LENGTHS, ScanOperator
from gpuprims.vectoradd.copying import FastCopyProblem


class TakesComplex(FastCopyProblem):
    """A problem whose kernels take complex64 and complex128 too."""

    @property
    def dtypes(self) -> set[torch.dtype]:
        return {dtype.to_real() if dtype in COMPLEX else dtype for dtype in super().dtypes}


@dataclass
class Scan(TakesComplex, Segmented):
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
    def item_bytes(self) -> int:
        return self.item_dtype.itemsize

    @property
    def value_bytes(self) -> int:
        return self.outputs[0].dtype.itemsize

    @property
    def array_sizes(self) -> list[int]:
        """The bytes of an item in each array that a kernel streams: the input, the outputs and the slopes."""
        return [spec.dtype.itemsize for spec in (self.inputs[0], *self.outputs, self.slopes) if spec]

    @property
    def dtypes(self) -> set[torch.dtype]:
        is_complex = self.outputs[0].dtype.is_complex
        return super().dtypes | ({self.outputs[0].dtype} if is_complex and not self.operator.takes_complex else set())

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
        """Whether the slopes change from step to step of a line."""
        return self.slope_strides[1] != 0

    def operator_for(self, slopes_vary: bool) -> ScanOperator:
        return self.operator

    @property
    def slope_strides(self) -> tuple[int, int, int]:
        """The slopes' strides along outer, length and inner, which are zero only where they are broadcast."""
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


@dataclass
class Recurrence(Scan):
    computed: torch.dtype = torch.float32  # the promoted type of its operands and its result

    @property
    def accumulator(self) -> torch.dtype:
        return self.operator.accumulator(self.computed if self.computed.itemsize > 4 else self.outputs[0].dtype)

    def operator_for(self, slopes_vary: bool) -> ScanOperator:
        if self.computed.is_complex:
            return COMPLEX_AFFINE
        may_turn_infinite = self.slopes and self.slopes.dtype.is_floating_point and slopes_vary
        return AFFINE_OR_STEP if may_turn_infinite else AFFINE

    def bind(self, prepare: Callable[[Any], Launch]) -> Launch:
        launch = prepare(replace(self, operator=self.operator_for(self.slopes_vary)))
        as_slope: Callable[[Any], Any] = float
        if self.computed.is_complex:
            as_slope = functools.partial(torch.full, (), dtype=torch.complex128, device=self.device)
        return lambda b, a, number, initial, offsets, out: launch(
            b, offsets, as_slope(number) if a is None else a, initial, out, None
        )


def _check_dtype(dtype: object) -> None:
    if not isinstance(dtype, torch.dtype):
        raise TypeError(f"dtype must be a torch.dtype, not {type(dtype).__name__}")


def implied_dtype(input: Tensor, out: Tensor | None) -> torch.dtype | None:
    """The `dtype=` that autocast or `out` implies for a sum or product. None leaves it to the operator."""
    return torch.float32 if out is None and is_widened_by_autocast(input) else getattr(out, "dtype", None)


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
    # Kernels cast as they load, except to or from complex, and from floats to integers, where torch has its own rules.
    is_cast_first = (is_integral(dtype) and not is_integral(input.dtype)) or dtype.is_complex or input.is_complex()
    items = TensorSpec.contiguous(input.shape, dtype if is_cast_first else input.dtype)
    boundaries = describe_offsets(offsets, input.device)
    dtypes = (dtype, torch.int64) if operator.has_indices else (dtype,)
    outputs = tuple(items._replace(dtype=each) for each in dtypes)
    operator, extents = operator.for_result(dtype), split_at(input.shape, dim)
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
    inputs, outputs = (TensorSpec.contiguous_like(lengths),), (TensorSpec.contiguous(shape, dtype),)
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


def recurrence_dtype(b: Tensor, a: Tensor | complex, initial: Tensor | complex | None) -> torch.dtype:
    """The promoted float type of the operands."""
    dtype = result_type(b, a)
    dtype = torch.get_default_dtype() if is_integral(dtype) else dtype
    return dtype if initial is None else result_type(torch.empty(1, dtype=dtype, device="meta"), initial)


def describe_recurrence(
    b: Tensor,
    a: Tensor | None,
    number: Any,
    initial: Tensor | None,
    offsets: Tensor | None,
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
    computed = recurrence_dtype(b, (1j if isinstance(number, complex) else 1) if a is None else a, initial)
    dtype = computed if dtype is None else dtype
    _check_dtype(dtype)
    if is_integral(dtype) or not torch.can_cast(computed, dtype):
        raise RuntimeError(f"dtype must be a floating type that can hold a result of {computed}, not {dtype}")
    computed = torch.promote_types(computed, dtype)

    def read_as(tensor: Tensor) -> torch.dtype:
        return computed if computed.is_complex and not tensor.is_complex() else tensor.dtype

    slopes = state = None
    if a is not None:
        _check_broadcasts(a, "a", shape, "b")
        slopes = TensorSpec.contiguous(_slopes_shape(a, shape, dim), read_as(a))
    if initial is not None:
        state = TensorSpec.contiguous(shape[:dim] + shape[dim + 1 :], at_least_float32(computed))
        _check_broadcasts(initial, "initial", state.shape, "b without dim")
    boundaries = describe_offsets(offsets, b.device)
    inputs = (TensorSpec.contiguous(shape, read_as(b)), slopes, None, state, boundaries)
    if a is None and computed.is_complex:  # kernels take a complex number as a tensor
        slopes = TensorSpec((), (), torch.complex128)
    outputs, operator = (TensorSpec.contiguous(shape, dtype),), COMPLEX_AFFINE if computed.is_complex else AFFINE
    options: dict[str, Any] = {"adjoint": adjoint, "slopes": slopes, "initial": state, "computed": computed}
    layout = (dim, *split_at(shape, dim))
    return Recurrence(
        b.device, inputs, outputs, operator, *layout, reverse=bool(reverse), offsets=boundaries, **options
    )
