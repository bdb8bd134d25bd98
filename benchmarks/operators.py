"""Scans with a user's operator, beside torch's compiled prototype of the same."""

import functools

import torch
from torch import Tensor

from benchmarks import inputs
from benchmarks.inputs import Shape
from benchmarks.problems import Problem, agrees
from gpuprims import scan

Pair = tuple[Tensor, Tensor]


def _compose(earlier: Pair, later: Pair) -> Pair:
    return earlier[0] * later[0], later[0] * earlier[1] + later[1]


def affine_pair(shape: Shape, dtype: torch.dtype, dim: int) -> Problem:
    from torch._higher_order_ops import associative_scan  # which has no public name

    maps = (inputs.normal(shape, dtype) + 3).sigmoid(), inputs.normal(shape, dtype)
    theirs = torch.compile(lambda maps: associative_scan(_compose, maps, dim), fullgraph=True)
    exact = scan.linear_recurrence(*(each.double() for each in maps), dim)
    ours = functools.partial(scan.associative_scan, _compose, maps, dim)
    return Problem(ours, lambda: theirs(maps), lambda result: agrees(result[1], exact), 4 * maps[0].nbytes)


def rotating_recurrence(shape: Shape, dtype: torch.dtype, dim: int) -> Problem:
    """An LRU layer, with a complex slope for each channel. torch's column is a cumsum of the same shape."""
    b = torch.randn(shape, dtype=dtype, device="cuda")
    a = 0.99 * (1j * inputs.normal(shape[dim + 1 :], dtype.to_real())).exp()
    state, states = 0, []
    for item in b[..., :8].cdouble().unbind(dim):
        states.append(state := a[..., :8] * state + item)
    exact = torch.stack(states, dim)

    def is_right(result: Tensor) -> bool:
        return agrees(*map(torch.view_as_real, (result[..., :8], exact)))

    return Problem(lambda: scan.linear_recurrence(a, b, dim), lambda: b.cumsum(dim), is_right, 2 * b.nbytes)
