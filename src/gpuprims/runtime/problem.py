"""A problem: a call reduced to its shapes, dtypes and options, from which a kernel is chosen and prepared."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from gpuprims.runtime.symbolic import later, opaque
from gpuprims.runtime.torch_internals import empty_cuda

# Takes the operands and then the outputs, and queues the work on the current stream.
Launch = Callable[..., object]

_META = torch.device("meta")

FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
COMPLEX = (torch.complex64, torch.complex128)
KERNEL_DTYPES = frozenset((torch.bool, *INTEGERS, *FLOATS))
# torch has few ops for these unsigned types.
SIGNED_TWINS = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}


def strides_in_order(shape: Sequence[int], fastest_first: Sequence[int]) -> tuple[int, ...]:
    strides, step = [0] * len(shape), 1
    for dim in fastest_first:
        strides[dim] = step
        size = shape[dim]
        step = step * (torch.sym_max(size, 1) if isinstance(size, torch.SymInt) else max(size, 1))
    return tuple(strides)


class TensorSpec(NamedTuple):
    """A tensor without its memory. The fields are in the order of `empty_strided`'s arguments."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype

    @staticmethod
    def of(tensor: "Tensor | TensorStandIn") -> "TensorSpec":
        return TensorSpec(tuple(tensor.shape), tensor.stride(), tensor.dtype)

    @staticmethod
    def contiguous(shape: Sequence[int], dtype: torch.dtype) -> "TensorSpec":
        return TensorSpec(tuple(shape), strides_in_order(shape, range(len(shape) - 1, -1, -1)), dtype)

    @staticmethod
    def contiguous_like(tensor: "Tensor | TensorStandIn") -> "TensorSpec":
        return TensorSpec.contiguous(tensor.shape, tensor.dtype)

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

    def matches(self, tensor: "Tensor | TensorStandIn") -> bool:
        if tensor.dtype != self.dtype or tensor.shape != self.shape:
            return False
        strides = tensor.stride()
        return strides == self.strides or all(
            size == 1 or mine == theirs for size, mine, theirs in zip(self.shape, self.strides, strides, strict=True)
        )

    def permute(self, *dims: int) -> "TensorSpec":
        shape, strides = (tuple([each[dim] for dim in dims]) for each in (self.shape, self.strides))
        return TensorSpec(shape, strides, self.dtype)

    def movedim(self, source: int, destination: int) -> "TensorSpec":
        dims = list(range(len(self.shape)))
        if dims:
            dims.insert(destination % len(dims), dims.pop(source))
        return self.permute(*dims)

    def is_contiguous(self) -> bool:
        return not self.numel or TensorSpec.contiguous(self.shape, self.dtype).matches(TensorStandIn(self, _META))

    def empty(self, device: torch.device) -> Tensor:
        return torch.empty_strided(self.shape, self.strides, dtype=self.dtype, device=device)


class TensorStandIn:
    """Takes a tensor's place in the planning, where its sizes may be symbolic. It has only what planning may ask."""

    layout, is_nested = torch.strided, False

    def __init__(self, spec: TensorSpec, device: torch.device) -> None:
        self.spec, self.device, self.shape, self.dtype = spec, device, spec.shape, spec.dtype
        self.is_cpu, self.is_contiguous = device.type == "cpu", spec.is_contiguous

    def dim(self) -> int:
        return len(self.shape)

    def stride(self) -> tuple[int, ...]:
        return self.spec.strides

    def permute(self, *dims: int) -> "TensorStandIn":
        return TensorStandIn(self.spec.permute(*dims), self.device)

    def is_floating_point(self) -> bool:
        return self.dtype.is_floating_point

    def is_complex(self) -> bool:
        return self.dtype.is_complex


ANY_TENSOR = (Tensor, TensorStandIn)


def result_type(first: Any, second: Any) -> torch.dtype:
    """`torch.result_type`, for stand-ins too, and under torch.compile, which cannot trace that."""
    is_compiling = torch.compiler.is_dynamo_compiling()
    replaced = ANY_TENSOR if is_compiling else TensorStandIn
    first, second = [
        torch.empty((1,) * each.dim(), dtype=each.dtype, device=_META) if isinstance(each, replaced) else each
        for each in (first, second)
    ]
    return (first * second).dtype if is_compiling else torch.result_type(first, second)


def empty_on(device: torch.device) -> Callable[..., Tensor]:
    """The quickest allocator for the device. It takes the fields of a TensorSpec."""
    return empty_cuda if device.type == "cuda" else lambda *spec: TensorSpec(*spec).empty(device)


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

    def prepare_possible_copies(self) -> None:
        """Prepares each kind of copy that other layouts of this problem could need, to list its kernels."""

    def allocator(self, spec: TensorSpec) -> Callable[[], Tensor]:
        """A function that allocates a temporary tensor, at the sizes of the running call."""
        empty, fields = empty_on(self.device), later(tuple(spec))
        return lambda: empty(*fields())


def ceil_div(dividend: int, divisor: int) -> int:
    return (dividend + (divisor - 1)) // divisor


@opaque
def next_power_of_two(value: int) -> int:
    return 1 << (value - 1).bit_length() if value > 1 else 1


def previous_power_of_two(value: int) -> int:
    """The largest that is at most `value`, or 0 for 0."""
    return 1 << value.bit_length() >> 1


def powers_of_two_up_to(limit: int) -> list[int]:
    return [1 << bits for bits in range(limit.bit_length())]


def at_least_float32(dtype: torch.dtype) -> torch.dtype:
    return torch.float32 if dtype in (torch.float16, torch.bfloat16) else dtype


def widest_float(like: Tensor, dtype: torch.dtype = torch.float32) -> torch.dtype:
    """float64, or complex128 if `dtype` is complex; Apple's GPUs stop at half that width."""
    return torch.promote_types(dtype, torch.float32 if like.is_mps else torch.float64)


def is_integral(dtype: torch.dtype) -> bool:
    """True of bool too."""
    return not (dtype.is_floating_point or dtype.is_complex)
