"""Sample calls of the compactions, for the tests and the commands. All give `size`, so none synchronises."""

from typing import Any

import torch
from torch import Tensor

from gpuprims import compact
from gpuprims.runtime.samples import STRIDED_FLAT, Demo, Indexer, RandomCase, Sample, grid, main_dim

_CASES = [*grid([(30,), (2**20,)]), *STRIDED_FLAT]


def _half(x: Tensor) -> int:
    return x.shape[main_dim(x)] // 2 + 1


def _masked(x: Tensor, indexer: Indexer) -> dict[str, Any]:
    return {"input": x, "mask": indexer.ids(x, 3) == 1, "dim": main_dim(x), "size": _half(x), "fill_value": 1}


def _nonzero(x: Tensor, indexer: Indexer) -> dict[str, Any]:
    return {"input": x, "size": _half(x)}


def _distinct(x: Tensor, indexer: Indexer, extras: int = 3) -> dict[str, Any]:
    wanted = dict.fromkeys(("return_inverse", "return_counts", "return_index")[:extras], True)
    return {"input": x, "size": _half(x), **wanted}


_DISTINCT_CASES = [*_CASES, *grid([(2**20,)], extras=[0])]

SAMPLES = [
    Sample(
        "compress",
        compact.compress,
        _masked,
        cases=[*_CASES, *grid([(1, 1000, 4), (1, 1000, 100), (3, 1000)])],
        random_cases=[RandomCase(), RandomCase((1, -1, 4), storage_offset=1), RandomCase((2, -1, 3))],
    ),
    Sample(
        "nonzero",
        compact.nonzero,
        _nonzero,
        cases=[*_CASES, *grid([(3, 1000, 2)])],
        random_cases=[RandomCase(), RandomCase((2, -1, 3), torch.bool, storage_offset=1)],
    ),
    Sample(
        "unique",
        compact.unique,
        _distinct,
        cases=[*_DISTINCT_CASES, *grid([(2**22,)], extras=[1]), *grid([(2**32,)]), *grid([(2**32,)], extras=[0])],
        random_cases=[RandomCase(), RandomCase((2**22,), options={"extras": 1})],
    ),
    Sample("unique_consecutive", compact.unique_consecutive, _distinct, cases=_DISTINCT_CASES),
]


def demo(values: Tensor) -> Demo:
    return Demo("unique", compact.unique, torch.unique, (values.long(),))
