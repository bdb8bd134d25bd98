"""The scan of a tuple of tensors by a program: its problem, and its torch backend."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from gpuprims.runtime.checks import check_flags, check_tensor, split_at, wrap_dim
from gpuprims.runtime.offsets import describe_offsets
from gpuprims.runtime.operators import TorchForm, imported
from gpuprims.runtime.problem import Launch, TensorSpec
from gpuprims.scan.combine.program import Program, as_scalars, decode, from_scalars, scalar_dtypes
from gpuprims.scan.operators import ScanOperator
from gpuprims.scan.problem import Scan
from gpuprims.scan.reference import heads_in_order, scan_in_pairs

MAX_PARTS = 8  # of a user's state
MAX_KERNEL_SCALARS = 20  # which the gradient of four floats takes


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class GeneratedOperator(ScanOperator):
    program: Program


class TupleScan(Scan):
    """Kernels take a tuple of tensors for the input, and another for the values."""

    operator: GeneratedOperator
    in_place_operands = 0

    @property
    def program(self) -> Program:
        return self.operator.program

    @property
    def parts(self) -> tuple[torch.dtype, ...]:
        return tuple([spec.dtype for spec in self.outputs])

    @property
    def item_bytes(self) -> int:
        return sum(dtype.itemsize for dtype in self.parts)

    @property
    def value_bytes(self) -> int:
        return self.item_bytes

    @property
    def array_sizes(self) -> list[int]:
        return [dtype.itemsize for dtype in self.parts]

    @property
    def max_serial_steps(self) -> float:
        return 4096 if torch.float32 in self.program.dtypes else math.inf

    def bind(self, prepare: Callable[[Any], Launch]) -> Launch:
        launch, count = prepare(self), len(self.outputs)
        return lambda *tensors: launch(tensors[:count], tensors[count], 0, None, tensors[count + 1 :], None)


def checked_parts(xs: Any) -> list[Tensor]:
    parts = list(xs) if isinstance(xs, (tuple, list)) else [xs]
    if not 0 < len(parts) <= MAX_PARTS:
        raise ValueError(f"xs must be a tensor, or a tuple of 1 to {MAX_PARTS}, but has {len(parts)}")
    for part in parts:
        check_tensor(part, "xs", getattr(parts[0], "device", None))
    return parts


@functools.lru_cache(256)
def _operator_of(combine: str) -> ScanOperator:
    program = decode(combine)
    return GeneratedOperator(
        program=program,
        name="generated",
        identity=lambda dtype: 0,  # it has none, so its forms flag a state without items
        accumulator=lambda dtype: torch.float32,
        state_parts=len(program.dtypes) + 1,
        casts_items=False,
        takes_complex=True,
        cuda="WithoutIdentity<Combine>",
        triton=functools.cache(lambda: imported("gpuprims.scan.combine.triton", "form_of")()(program)),
        torch=TorchForm(combine=program.run),
    )


def describe(
    xs: Sequence[Tensor], offsets: Tensor | None, combine: str, dim: int, reverse: bool, out: tuple[Tensor, ...]
) -> TupleScan:
    check_flags(reverse=reverse)
    program, shape, device = decode(combine), xs[0].shape, xs[0].device
    for x in xs:
        check_tensor(x, "xs", device)
        if x.shape != shape:
            raise RuntimeError(f"all of xs must have one shape, not {list(shape)} and {list(x.shape)}")
    if tuple([scalar for x in xs for scalar in scalar_dtypes(x.dtype)]) != program.dtypes:
        raise RuntimeError("xs must have the dtypes for which combine was traced")
    dim, boundaries = wrap_dim(dim, len(shape)), describe_offsets(offsets, device)
    specs = tuple([TensorSpec.contiguous(shape, x.dtype) for x in xs])
    layout = (dim, *split_at(shape, dim))
    options: dict[str, Any] = {"reverse": bool(reverse), "offsets": boundaries}
    return TupleScan(device, (*specs, boundaries), specs, _operator_of(combine), *layout, **options)


def reference(problem: TupleScan, xs: Sequence[Tensor], offsets: Tensor | None) -> tuple[Tensor, ...]:
    def in_order(lines: Tensor) -> Tensor:
        return lines.flip(1) if problem.reverse else lines

    state = tuple([in_order(x.reshape(problem.outer, problem.length, problem.inner)) for x in as_scalars(xs)])
    state = scan_in_pairs(state, heads_in_order(problem, offsets), problem.program.run)
    return tuple([in_order(part).reshape(xs[0].shape) for part in from_scalars(state, problem.parts)])
