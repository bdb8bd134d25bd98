"""Top-k, order statistics and top-p masks. Results are checked against a stable sort."""

import functools

import torch
from torch import Tensor

import gpuprims
from benchmarks import inputs
from benchmarks.inputs import Generator, Shape
from benchmarks.problems import Problem, agrees
from gpuprims import select

QUANTILES, NUCLEUS = (0.01, 0.5, 0.99), 0.9375


def topk(shape: Shape, dtype: torch.dtype, k: int, generate: Generator = inputs.normal, dim: int = -1) -> Problem:
    x = generate(shape, dtype)
    expected = [each.narrow(dim, 0, k).clone() for each in x.sort(dim=dim, descending=True, stable=True)]
    ours, theirs = (functools.partial(module.topk, x, k, dim) for module in (select, torch))
    moved_bytes = x.nbytes + sum(each.nbytes for each in expected)
    return Problem(ours, theirs, lambda result: all(map(torch.equal, result, expected)), moved_bytes)


def median(shape: Shape, dtype: torch.dtype, generate: Generator = inputs.normal) -> Problem:
    x = generate(shape, dtype)
    if len(shape) == 1:
        return Problem(lambda: select.median(x), x.median, x.median().equal, x.nbytes)
    expected = x.sort(stable=True).indices[..., (shape[-1] - 1) // 2].clone()
    return Problem(
        lambda: select.median(x, -1), lambda: x.median(-1), lambda result: expected.equal(result[1]), x.nbytes
    )


def quantiles(size: int, dtype: torch.dtype) -> Problem:
    x, q = inputs.normal((size,), dtype), torch.tensor(QUANTILES, dtype=dtype, device="cuda")
    exact = x.double().quantile(q.double())
    return Problem(lambda: select.quantile(x, q), lambda: x.quantile(q), lambda result: agrees(result, exact), x.nbytes)


def _mask_by_sort(probs: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    values, order = probs.sort(descending=True, stable=True)
    is_kept = values.cumsum(-1, dtype=dtype) - values < NUCLEUS
    return torch.empty_like(is_kept).scatter_(-1, order, is_kept)


def top_p(shape: Shape, dtype: torch.dtype) -> Problem:
    """torch's column is a sort, a cumsum and a scatter."""
    probs = inputs.probabilities(shape, dtype)
    ours, expected = functools.partial(select.top_p_mask, probs, NUCLEUS), _mask_by_sort(probs, torch.float64)
    return Problem(ours, lambda: _mask_by_sort(probs), expected.equal, probs.nbytes + expected.nbytes)


def sampler(shape: Shape, k: int) -> Problem:
    """Unchanged code under accelerate()."""
    logits = inputs.normal(shape, torch.float32)

    def step() -> Tensor:
        return logits.topk(k).values.softmax(-1).cumsum(-1)

    exact = step().double()
    return Problem(step, step, lambda result: agrees(result, exact), logits.nbytes, around_ours=gpuprims.accelerate)
