"""Sample calls of the sorts, for the tests and the commands."""

from typing import Any

import torch
from torch import Tensor

from gpuprims import sort
from gpuprims.runtime.checks import INDEX_DTYPES
from gpuprims.runtime.problem import INTEGERS
from gpuprims.runtime.samples import (
    FLAT,
    GROUP_COUNTS,
    ROWS,
    STRIDED,
    STRIDED_FLAT,
    Demo,
    Indexer,
    RandomCase,
    Sample,
    grid,
    main_dim,
    skewed_ids,
)


def _sort(x: Tensor, indexer: Indexer, segmented: bool = False, **options: Any) -> dict[str, Any]:
    return {"input": x, "dim": main_dim(x), "offsets": indexer.offsets(x) if segmented else None, **options}


def _by_key(x: Tensor, indexer: Indexer, segmented: bool = False, payload: torch.dtype | None = None) -> dict[str, Any]:
    values = x.flip(-1) if payload is None else torch.arange(x.numel(), dtype=payload, device=x.device).view(x.shape)
    return {"keys": x, "values": values, "dim": main_dim(x), "offsets": indexer.offsets(x) if segmented else None}


def _narrow_or_wide(count: int) -> Tensor:
    """int64 keys that fit 32 bits take another path."""
    return skewed_ids(count, count) << 30 * (count % 2)


def _sparse_bits(count: int) -> Tensor:
    """No interpolation fits them, so their splitters are searched."""
    words = torch.randint(2**62, (3, count))
    return words[0] & words[1] & words[2]


def _groups(count: int) -> RandomCase:
    return RandomCase(dtype=torch.int64, values=lambda size: skewed_ids(size, count), options={"num_groups": count})


_SHAPES = [*ROWS, *((1, length, rows) for rows, length in ROWS)]
_CASES = [*grid(_SHAPES), *grid(FLAT, segmented=[True]), *STRIDED]

SAMPLES = [
    Sample(
        "sort",
        sort.sort,
        _sort,
        {"descending": True},
        cases=_CASES,
        random_cases=[
            RandomCase(values=lambda count: torch.randn(count).relu()),
            RandomCase(dtype=torch.int64, values=_narrow_or_wide, options={"descending": False}),
            RandomCase(dtype=torch.int64, values=_sparse_bits),
            RandomCase((2, -1), torch.float16, torch.randn),
            RandomCase((-1, 30), options={"descending": False}),
        ],
    ),
    Sample("argsort", sort.argsort, _sort, cases=_CASES, random_cases=[RandomCase((1, 700, -1), values=torch.randn)]),
    Sample(
        "sort_values",
        sort.sort_values,
        _sort,
        cases=_CASES,
        random_cases=[
            RandomCase(dtype=torch.int32, values=lambda count: skewed_ids(count, 2**30) // 9),
            RandomCase(dtype=torch.int8),
        ],
    ),
    Sample("sort_segments", sort.sort_values, _sort, {"segmented": True}),
    Sample(
        "sort_by_key",
        sort.sort_by_key,
        _by_key,
        cases=[*grid(_SHAPES, payload=INDEX_DTYPES), *grid(FLAT, segmented=[True], payload=INDEX_DTYPES), *STRIDED],
        random_cases=[RandomCase(dtype=torch.int32, options={"segmented": True, "payload": torch.int64})],
    ),
    Sample(
        "lexsort",
        sort.lexsort,
        lambda x, indexer: {"keys": [x, x.flip(-1), x], "dim": main_dim(x)},
        cases=grid([(1000,), (2**24,), (2**32,)]),
    ),
    Sample(
        "group_by",
        sort.group_by,
        lambda x, indexer, **options: {"ids": x, **options},
        {"num_groups": 2},
        dtypes=(torch.bool, *INTEGERS),
        cases=[*grid(FLAT, num_groups=GROUP_COUNTS, index_dtype=INDEX_DTYPES), *STRIDED_FLAT],
        random_cases=[_groups(200), _groups(50_000)],
    ),
]


def demo(values: Tensor) -> Demo:
    return Demo("sort_values", sort.sort_values, lambda x: x.sort().values, (torch.randn_like(values),))
