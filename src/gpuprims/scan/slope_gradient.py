"""The gradient of a recurrence's slopes: each step's adjoint times the conjugate of the state before it, summed along
dimensions over which the slopes are broadcast. The products are never stored."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from gpuprims.runtime.checks import split_at
from gpuprims.runtime.problem import TensorSpec, at_least_float32, ceil_div
from gpuprims.scan.problem import TakesComplex

CHUNK = 2048  # terms of a partial sum, at most


@dataclass
class SlopeGradient(TakesComplex):
    """Kernels are launched as `launch(adjoints, states, starts, heads, sums)`.

    The state before an item lies `shift` items from it, but at a head it is that of `starts`, [outer, inner], or 0. The
    items are also viewed as [blocks, terms, columns], and each `chunk` of the terms gives one of the sums.
    """

    dtype: torch.dtype
    length: int
    inner: int
    reverse: bool
    blocks: int
    terms: int
    columns: int
    chunk: int

    @property
    def shift(self) -> int:
        return self.inner if self.reverse else -self.inner

    @property
    def chunks(self) -> int:
        return ceil_div(self.terms, self.chunk)


def describe(
    adjoints: Tensor,
    states: Tensor,
    starts: Tensor | None,
    heads: Tensor | None,
    dim: int,
    reverse: bool,
    first_summed: int,
    end_summed: int,
    out: tuple[Tensor, ...],
) -> SlopeGradient:
    """Only this package calls it. The dimensions from `first_summed` to before `end_summed` become one, of chunks."""
    shape, dtype = tuple(states.shape), torch.promote_types(adjoints.dtype, states.dtype)
    _, length, inner = split_at(shape, dim)
    before, summed, after = shape[:first_summed], shape[first_summed:end_summed], shape[end_summed:]
    items, wide = TensorSpec.contiguous(shape, dtype), at_least_float32(dtype)
    inputs: tuple[Any, ...] = (
        items,
        items,
        None if starts is None else TensorSpec.contiguous((*shape[:dim], *shape[dim + 1 :]), wide),
        None if heads is None else TensorSpec.contiguous((length,), torch.bool),
    )
    # Chunks of whole rows are short, so that there are enough of them to fill the GPU.
    chunk = CHUNK // 16 if after else CHUNK
    sums = TensorSpec.contiguous((*before, ceil_div(math.prod(summed), chunk), *after), wide)
    extents = math.prod(before), math.prod(summed), math.prod(after)
    return SlopeGradient(states.device, inputs, (sums,), dtype, length, inner, reverse, *extents, chunk)


def reference(
    problem: SlopeGradient, adjoints: Tensor, states: Tensor, starts: Tensor | None, heads: Tensor | None
) -> Tensor:
    dtype, lines = problem.outputs[0].dtype, (-1, problem.length, problem.inner)
    is_head = torch.arange(problem.length, device=states.device) == (problem.length - 1 if problem.reverse else 0)
    is_head = (is_head if heads is None else is_head | heads)[:, None]
    start = 0 if starts is None else starts.to(dtype).reshape(-1, 1, problem.inner)
    before = torch.where(is_head, start, states.to(dtype).reshape(lines).roll(-1 if problem.reverse else 1, 1))
    products = adjoints.reshape(lines) * before.conj()
    products = products.masked_fill(is_head, 0) if starts is None else products
    terms = products.reshape(problem.blocks, problem.terms, problem.columns)
    padded = torch.nn.functional.pad(
        terms, (0, 0, 0, problem.chunks * problem.chunk - problem.terms if problem.chunks > 1 else 0)
    )
    return padded.reshape(problem.blocks, problem.chunks, -1, problem.columns).sum(2).reshape(problem.outputs[0].shape)
