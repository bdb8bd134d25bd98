"""The elementwise steps of the derivatives. In torch's ops each takes several passes, and a kernel takes one."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from gpuprims.runtime.case import Spec, widest_float
from gpuprims.vectoradd.copying import QuicklyCopied


def _finite(totals: Tensor) -> Tensor:
    return totals.masked_fill(totals == -math.inf, 0)


def product(before: Tensor, after: Tensor) -> Tensor:
    """A zero absorbs an overflow. A second derivative needs the finite values that it multiplies."""
    return before * after.masked_fill((before == 0) & ~after.isfinite(), 0)


def decay(previous: Tensor, totals: Tensor) -> Tensor:
    """Millions of these are multiplied together, so each needs more than float32's precision."""
    return (previous - _finite(totals)).to(widest_float(totals, totals.dtype)).exp()


def share(items: Tensor, totals: Tensor, decayed: Tensor) -> Tensor:
    return (items - _finite(totals)).exp().conj() * decayed


FORMULAS: dict[str, Callable[..., Tensor]] = {"plain": torch.mul, "product": product, "decay": decay, "share": share}


@dataclass
class Pointwise(QuicklyCopied):
    """Kernels take three operands of one shape and dtype, of which the last may be None, and the output."""

    formula: str
    dtype: torch.dtype
    shift: int  # item i takes item i + shift of the flattened first operand, or any item if there is no such one


def describe(
    first: Tensor,
    second: Tensor,
    third: Tensor | None,
    formula: str,
    shift: int,
    dtype: torch.dtype,
    out: tuple[Tensor, ...],
) -> Pointwise:
    spec = Spec.contiguous(first.shape, torch.promote_types(first.dtype, second.dtype))
    inputs = (spec, spec, None if third is None else spec)
    return Pointwise(first.device, inputs, (spec._replace(dtype=dtype),), formula, spec.dtype, shift)


def reference(case: Pointwise, first: Tensor, second: Tensor, third: Tensor | None) -> Tensor:
    operands = (first.roll(-case.shift) if case.shift else first, second, *([] if third is None else [third]))
    return FORMULAS[case.formula](*operands).to(case.outputs[0].dtype)
