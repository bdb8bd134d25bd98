"""Masks, distinct values and histograms. Results are checked against torch's."""

import functools
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

import gpuprims
from benchmarks import inputs
from benchmarks.inputs import Generator, Shape
from benchmarks.problems import Call, Problem
from gpuprims import compact


def _equal_to_torch(ours: Call, theirs: Call, read_bytes: int) -> Problem:
    expected = tree_leaves(theirs())

    def is_right(result: Any) -> bool:
        return all(actual.equal(known) for actual, known in zip(tree_leaves(result), expected, strict=True))

    return Problem(ours, theirs, is_right, read_bytes + sum(each.nbytes for each in expected))


def _mask(length: int, share: float) -> Tensor:
    return torch.rand(length, device="cuda") < share


def nonzero(length: int, share: float) -> Problem:
    mask = _mask(length, share)
    size = int(mask.sum())
    return _equal_to_torch(lambda: compact.nonzero(mask, size=size)[0], mask.nonzero, mask.nbytes)


def compress(shape: Shape, dtype: torch.dtype, share: float) -> Problem:
    """The floor leaves out the dropped rows, if a row fills a memory sector."""
    x, mask = inputs.normal(shape, dtype), _mask(shape[0], share)
    read_bytes = x.nbytes if x[0].nbytes < 32 else int(mask.sum()) * x[0].nbytes
    return _equal_to_torch(lambda: compact.compress(x, mask), lambda: x[mask], mask.nbytes + read_bytes)


def distinct(name: str, size: int, dtype: torch.dtype, generate: Generator, gives_all: bool = True) -> Problem:
    """`name` is "unique" or "unique_consecutive"."""
    x = generate((size,), dtype)
    ours, theirs = (
        functools.partial(getattr(module, name), x, return_inverse=gives_all, return_counts=gives_all)
        for module in (compact, torch)
    )
    return _equal_to_torch(ours, theirs, x.nbytes)


def histogram(size: int, dtype: torch.dtype, bins: int, limits: tuple[float, float] | None) -> Problem:
    """torch's column is `histc`."""
    x = inputs.normal((size,), dtype)

    def is_right(result: tuple[Tensor, Tensor]) -> bool:
        counts, edges = result
        inside = x[(edges[0] <= x) & (x <= edges[-1])]
        return counts.equal(torch.bucketize(inside, edges[1:-1], right=True).bincount(minlength=bins))

    ours = functools.partial(gpuprims.bincount.histogram, x, bins, range=limits)
    return Problem(ours, lambda: x.histc(bins, *limits or ()), is_right, x.nbytes)


def confusion_matrix(size: int, classes: int) -> Problem:
    """Unchanged code under accelerate()."""
    from torchmetrics.functional.classification import multiclass_confusion_matrix  # only this row needs it

    predicted, actual = (inputs.below(classes)((size,), torch.int64) for _ in range(2))
    step = functools.partial(multiclass_confusion_matrix, predicted, actual, classes)
    return Problem(step, step, step().equal, 0, around_ours=gpuprims.accelerate)
