"""A problem: a call reduced to its shapes, dtypes and options, from which a kernel is chosen and prepared."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

# Takes the operands and then the outputs, and queues the work on the current stream.
Launch = Callable[..., object]

_META = torch.device("meta")

FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
KERNEL_DTYPES = frozenset((torch.bool, *INTEGERS, *FLOATS))


def strides_in_order(shape: Sequence[int], fastest_first: Sequence[int]) -> tuple[int, ...]:
    strides, step = [0] * len(shape), 1
    for dim in fastest_first:
        strides[dim] = step
        size = shape[dim]
        step = step * (max(size, 1) if type(size) is int else torch.sym_max(size, 1))  # type: ignore[assignment]
    return tuple(strides)


class TensorSpec(NamedTuple):
    """A tensor without its memory. The fields are in the order of `empty_strided`'s arguments."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype

    @staticmethod
    def of(tensor: Tensor) -> "TensorSpec":
        return TensorSpec(tuple(tensor.shape), tensor.stride(), tensor.dtype)

    @staticmethod
    def contiguous(shape: Sequence[int], dtype: torch.dtype) -> "TensorSpec":
        return TensorSpec(tuple(shape), strides_in_order(shape, range(len(shape) - 1, -1, -1)), dtype)

    @property
    def numel(self) -> int:
        return math.prod(self.shape)

    @property
    def span(self) -> int:
        """How many items lie from its first to its last, gaps included."""
        return self.numel and 1 + sum((size - 1) * step for size, step in zip(self.shape, self.strides, strict=True))

    @property
    def is_dense(self) -> bool:
        """Whether some order of its dimensions is contiguous."""
        return self.span == self.numel and not self.may_overlap_itself

    @property
    def may_overlap_itself(self) -> bool:
        reach = 0
        for step, size in sorted(zip(self.strides, self.shape, strict=True)):
            if size > 1 and step <= reach:
                return True
            reach += (size - 1) * step
        return False

    def matches(self, tensor: Tensor) -> bool:
        if tensor.dtype != self.dtype or tensor.shape != self.shape:
            return False
        strides = tensor.stride()
        return strides == self.strides or all(
            size == 1 or mine == theirs for size, mine, theirs in zip(self.shape, self.strides, strides, strict=True)
        )

    def meta(self) -> Tensor:
        return self.empty(_META)

    def empty(self, device: torch.device) -> Tensor:
        return torch.empty_strided(self.shape, self.strides, dtype=self.dtype, device=device)


@dataclass
class Problem:
    """Each primitive extends this with its own options."""

    device: torch.device
    # How kernels want each operand; one that differs is copied first. None passes the operand as it is.
    inputs: tuple[TensorSpec | None, ...]
    # What kernels write. An `out=` that differs gets a copy of the result.
    outputs: tuple[TensorSpec, ...]

    in_place_operands: ClassVar[float] = 0  # how many leading operands may be the very memory of an output
    is_elementwise: ClassVar[bool] = False  # `out=` follows torch's elementwise rules: it casts, and may not overlap

    @property
    def dtypes(self) -> set[torch.dtype]:
        return {spec.dtype for spec in self.inputs + self.outputs if spec is not None}

    def bind(self, prepare: Callable[[Any], Launch]) -> Launch:
        """Prepare a kernel for this problem. Work that every kernel of a primitive needs goes in an override."""
        return prepare(self)

    @staticmethod
    def prepare_copy(source: TensorSpec, target: TensorSpec) -> Launch:
        """For kernels that need another layout or dtype. The launch takes such a source, and then such a target."""
        return lambda source, target: target.copy_(source)


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def next_power_of_two(value: int) -> int:
    return 1 << max(value - 1, 0).bit_length()


def previous_power_of_two(value: int) -> int:
    """At or below `value`; 0 stays 0."""
    return 1 << value.bit_length() >> 1


def at_least_float32(dtype: torch.dtype) -> torch.dtype:
    return torch.float32 if dtype in (torch.float16, torch.bfloat16) else dtype


def widest_float(like: Tensor, dtype: torch.dtype = torch.float32) -> torch.dtype:
    """float64, or complex128 if `dtype` is complex; Apple's GPUs stop at half that width."""
    return torch.promote_types(dtype, torch.float32 if like.is_mps else torch.float64)


def is_integral(dtype: torch.dtype) -> bool:
    """True of bool too."""
    return not (dtype.is_floating_point or dtype.is_complex)
