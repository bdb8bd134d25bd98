"""Checks a call of add or add_n, and reduces both to one problem for the kernels: a sum of terms."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from gpuprims.runtime.checks import INT64_LIMIT, check_fits, check_tensor
from gpuprims.runtime.operators import at_least_32_bits
from gpuprims.runtime.problem import (
    ANY_TENSOR,
    Launch,
    Problem,
    TensorSpec,
    at_least_float32,
    is_integral,
    result_type,
    strides_in_order,
)
from gpuprims.runtime.symbolic import sym_max
from gpuprims.vectoradd.layout import Dimension, coalesce_dimensions, result_spec

MAX_TERMS = 32  # of one launch; their addresses and strides must fit the 4 KiB of a kernel's parameters


@dataclass
class Sum(Problem):
    """`first + alpha * second + third + ...`. Kernels are launched as `launch(alpha, out, *terms)`."""

    terms: tuple[TensorSpec | None, ...]  # None is a number; all after the first have one dtype

    in_place_operands = math.inf
    is_elementwise = True

    @property
    def compute_dtype(self) -> torch.dtype:
        return at_least_32_bits(self.outputs[0].dtype)

    @functools.cached_property
    def dimensions(self) -> list[Dimension]:
        return coalesce_dimensions(self.outputs[0], self.terms)

    @property
    def needs_wide_index(self) -> bool:
        """Whether offsets need 64 bits. The margin leaves room for the rest of the last item's tile."""
        return sym_max(*[spec.span for spec in (*self.outputs, *self.terms) if spec]) > 2**31 - 2**20


@dataclass
class Add(Sum):
    def bind(self, prepare: Callable[[Any], Launch]) -> Launch:
        launch, dtype = prepare(self), self.outputs[0].dtype
        scale_dtype = at_least_float32(dtype)
        first_is_number, second_is_number = (term is None for term in self.terms)

        def add(input: Any, other: Any, number: Any, alpha: Any, out: Tensor) -> None:
            if alpha != 1:
                check_fits(alpha, scale_dtype, "alpha")
            if first_is_number:
                input = _kernel_number(number if input is None else input.item(), dtype)
            if second_is_number:
                other = _kernel_number(number if other is None else other.item(), dtype)
            launch(alpha, out, input, other)

        return add


def _kernel_number(number: float, dtype: torch.dtype) -> float:
    """torch also takes an integer in the range of uint64, but kernels take only int64 or float64."""
    if isinstance(number, int) and number >= INT64_LIMIT:
        return float(number) if dtype.is_floating_point else number - 2 * INT64_LIMIT
    return number


@dataclass
class AddN(Sum):
    def bind(self, prepare: Callable[[Any], Launch]) -> Launch:
        if len(self.terms) <= MAX_TERMS:
            launch = prepare(self)
            return lambda *arguments: launch(1, arguments[-1], *arguments[:-1])

        # A longer list goes in batches, through a running total that is as wide as the arithmetic. Each batch uses
        # the whole list's dimensions, since those are what the kernel was chosen for.
        (output,) = self.outputs
        total = TensorSpec.contiguous((output.numel,), at_least_float32(output.dtype))
        sizes = [dimension.size for dimension in self.dimensions]
        strides = list(zip(*(dimension.strides for dimension in self.dimensions), strict=True))
        strides.append(strides_in_order(sizes, range(len(sizes))))
        specs, total_at = (output, *self.terms, total), len(self.terms) + 1

        def prepare_batch(tensors: list[int]) -> Launch:
            batch = replace(self, outputs=(specs[tensors[0]],), terms=tuple(specs[at] for at in tensors[1:]))  # type: ignore[arg-type]
            batch.dimensions = list(map(Dimension, sizes, zip(*(strides[at] for at in tensors), strict=True)))
            return prepare(batch)

        # A batch lists its output and then its terms, as positions in `specs`.
        starts = range(2, total_at, MAX_TERMS - 1)
        batches = [
            [
                0 if start == starts[-1] else total_at,
                1 if start == starts[0] else total_at,
                *range(start, min(start + MAX_TERMS - 1, total_at)),
            ]
            for start in starts
        ]
        launches, allocate_total = list(map(prepare_batch, batches)), self.allocator(total)

        def add_in_batches(*arguments: Tensor) -> None:
            tensors = (arguments[-1], *arguments[:-1], allocate_total())
            for batch, launch in zip(batches, launches, strict=True):
                launch(1, *(tensors[at] for at in batch))

        return add_in_batches


def _check_alpha_type(alpha: Any, dtype: torch.dtype) -> None:
    if isinstance(alpha, bool) and dtype != torch.bool:
        raise RuntimeError("Boolean alpha only supported for Boolean results.")
    if isinstance(alpha, float | complex | torch.SymFloat) and is_integral(dtype):
        raise RuntimeError("For integral input tensors, argument alpha must not be a floating point number.")
    if isinstance(alpha, complex) and not dtype.is_complex:
        raise RuntimeError("For non-complex input tensors, argument alpha must not be a complex number.")


def _as_written(result: TensorSpec, out: tuple[Tensor, ...]) -> TensorSpec:
    """Kernels write through any strides, so they take those of an `out=` that is otherwise the result."""
    if out and isinstance(out[0], ANY_TENSOR):
        given = TensorSpec.of(out[0])
        if (given.shape, given.dtype) == (result.shape, result.dtype) and not given.may_overlap_itself:
            return given
    return result


def _as_read(tensor: Tensor, result: TensorSpec) -> TensorSpec:
    """Kernels widen 16-bit floats to float32 themselves; rarer mixes are cast first, to keep the builds few."""
    if result.dtype in (tensor.dtype, at_least_float32(tensor.dtype)):
        return TensorSpec.of(tensor)
    return result_spec([tensor], False, result.dtype)


def describe_add(input: Tensor | None, other: Tensor | None, number: Any, alpha: Any, out: tuple[Tensor, ...]) -> Add:
    named = {name: tensor for name, tensor in (("input", input), ("other", other)) if tensor is not None}
    tensors = list(named.values())
    # A 0-d CPU tensor may join tensors on any device, as a number.
    placed = [
        tensor for tensor in (*tensors, *out) if isinstance(tensor, ANY_TENSOR) and (tensor.dim() or not tensor.is_cpu)
    ]
    device = (placed or tensors)[0].device
    for name, tensor in named.items():
        check_tensor(tensor, name, None if tensor.is_cpu and not tensor.dim() else device)

    kind = {torch.SymInt: 0, torch.SymFloat: 0.0, torch.SymBool: False}.get(type(number), number)
    dtype = result_type(kind if input is None else input, kind if other is None else other)
    _check_alpha_type(alpha, dtype)
    result = result_spec(tensors, len(tensors) == 1, dtype)
    terms = tuple(_as_read(t, result) if t is not None and t.device == device else None for t in (input, other))
    return Add(device, terms, (_as_written(result, out),), terms)


def describe_add_n(tensors: list[Tensor], out: tuple[Tensor, ...]) -> AddN:
    first = tensors[0]
    check_tensor(first, "tensors[0]")
    for at, tensor in enumerate(tensors):
        check_tensor(tensor, f"tensors[{at}]", first.device)
        if tensor.shape != first.shape or tensor.dtype != first.dtype:
            raise RuntimeError(
                f"tensors must have one shape and dtype, but tensors[0] is {first.dtype} {list(first.shape)} "
                f"and tensors[{at}] is {tensor.dtype} {list(tensor.shape)}"
            )
    terms = tuple(map(TensorSpec.of, tensors))
    return AddN(first.device, terms, (_as_written(result_spec(tensors, False, first.dtype), out),), terms)
