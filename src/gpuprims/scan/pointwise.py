"""The elementwise steps of the derivatives. In torch's ops each takes several passes, and a kernel takes one."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gpuprims.runtime.operators import imported
from gpuprims.runtime.problem import TensorSpec, widest_float
from gpuprims.vectoradd.copying import FastCopyProblem


def _finite(totals: Tensor) -> Tensor:
    return totals.masked_fill(totals == -math.inf, 0)


def product(before: Tensor, after: Tensor) -> Tensor:
    """A zero absorbs an overflow. A second derivative needs the finite values that it multiplies."""
    return before * after.masked_fill((before == 0) & ~after.isfinite(), 0)


def decay(previous: Tensor, totals: Tensor) -> Tensor:
    """Millions of these are multiplied together, so each needs more than float32's precision."""
    return (previous - _finite(totals)).to(widest_float(totals, totals.dtype)).exp()


def softmax_weighted(items: Tensor, totals: Tensor, decayed: Tensor) -> Tensor:
    return (items - _finite(totals)).exp().conj() * decayed


class Formula(NamedTuple):
    torch: Callable[..., Tensor]
    cuda: str  # a struct in cuda/pointwise.cu
    triton: Callable[[], Any]


_TRITON = "gpuprims.scan.triton.pointwise"

# By the name that the registered op takes.
FORMULAS = {
    "multiply": Formula(torch.mul, "Multiply", imported(_TRITON, "multiply")),
    "product": Formula(product, "Product", imported(_TRITON, "product")),
    "decay": Formula(decay, "Decay", imported(_TRITON, "decay")),
    "softmax_weighted": Formula(softmax_weighted, "SoftmaxWeighted", imported(_TRITON, "softmax_weighted")),
}


@dataclass
class Pointwise(FastCopyProblem):
    """Kernels take three operands of one shape and dtype, of which the last may be None, and the output."""

    formula: Formula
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
    spec = TensorSpec.contiguous(first.shape, torch.promote_types(first.dtype, second.dtype))
    inputs = (spec, spec, None if third is None else spec)
    return Pointwise(first.device, inputs, (spec._replace(dtype=dtype),), FORMULAS[formula], spec.dtype, shift)


def reference(problem: Pointwise, first: Tensor, second: Tensor, third: Tensor | None) -> Tensor:
    operands = (first.roll(-problem.shift) if problem.shift else first, second, *([] if third is None else [third]))
    return problem.formula.torch(*operands).to(problem.outputs[0].dtype)
