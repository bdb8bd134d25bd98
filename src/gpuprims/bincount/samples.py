"""Sample calls of bincount and histogram, for the tests and the commands."""

from typing import Any

import torch
from torch import Tensor

from gpuprims import bincount
from gpuprims.runtime.checks import INDEX_DTYPES
from gpuprims.runtime.problem import FLOATS, INTEGERS
from gpuprims.runtime.samples import FLAT, STRIDED_FLAT, Demo, Indexer, RandomCase, Sample, Shape, grid, skewed_ids


def _counts(x: Tensor, indexer: Indexer, bins: int = 3) -> dict[str, Any]:
    return {"input": x, "length": bins, "dim": 1 if x.dim() > 1 else None}


def _weighted(x: Tensor, indexer: Indexer, bins: int = 9, id_dtype: torch.dtype = torch.int64) -> dict[str, Any]:
    ids = (indexer.ids(x, bins + 2) - 1).to(id_dtype)  # some lie outside, at each end
    if x.dim() == 1:
        return {"input": ids, "weights": x, "length": bins}
    return {"input": ids[:, None].expand(x.shape).contiguous(), "weights": x, "length": bins, "dim": 1}


def _histogram(x: Tensor, indexer: Indexer, bins: int = 5, **options: Any) -> dict[str, Any]:
    return {"input": x, "bins": bins, "dim": 1 if x.dim() > 1 else None, **options}


def _weighted_histogram(x: Tensor, indexer: Indexer, bins: int = 5) -> dict[str, Any]:
    return _histogram(x, indexer, bins, weights=x, range=(-2, 7))


def _random_counts(bins: int, shape: Shape = (-1,)) -> RandomCase:
    return RandomCase(shape, torch.int64, lambda count: skewed_ids(count, bins), {"bins": bins})


_BINS = (8, 256, 4096, 30_000, 60_000, 2**20, 2**27, 2**31)
_ALONG_A_DIM = grid([(1, 1000, 2)])
_HISTOGRAM_CASES = [*grid([(1000,), (2**24,)], bins=[256, 2**20]), *_ALONG_A_DIM, *STRIDED_FLAT]

SAMPLES = [
    Sample(
        "bincount",
        bincount.bincount,
        _counts,
        dtypes=INTEGERS,
        cases=[*grid(FLAT, bins=_BINS), *_ALONG_A_DIM, *STRIDED_FLAT],
        random_cases=[_random_counts(999), _random_counts(10**6), _random_counts(99, (1, -1, 2))],
    ),
    Sample(
        "bincount_weights",
        bincount.bincount,
        _weighted,
        dtypes=(torch.bool, *FLOATS),
        cases=[*grid(FLAT, bins=_BINS, id_dtype=INDEX_DTYPES), *_ALONG_A_DIM, *STRIDED_FLAT],
        random_cases=[
            RandomCase(options={"bins": 999}),
            RandomCase(dtype=torch.float64, options={"bins": 300_000}),
            RandomCase(options={"bins": 2**23 + 1}),
        ],
    ),
    Sample(
        "histogram",
        bincount.histogram,
        _histogram,
        cases=_HISTOGRAM_CASES,
        random_cases=[
            RandomCase(storage_offset=1),
            RandomCase((2, -1, 2), options={"bins": 99}),
            RandomCase(options={"bins": 100_000}),
        ],
    ),
    Sample("histogram_weights", bincount.histogram, _weighted_histogram, dtypes=FLOATS, cases=_HISTOGRAM_CASES),
]


def demo(values: Tensor) -> Demo:
    return Demo("bincount", bincount.bincount, torch.bincount, (torch.randint_like(values, 256, dtype=torch.uint8),))
