"""Sample calls of the scans, for the tests and the commands."""

from typing import Any

import torch
from torch import Tensor

from gpuprims import scan
from gpuprims.runtime.problem import FLOATS, INTEGERS
from gpuprims.runtime.samples import (
    COLUMNS,
    FLAT,
    ROWS,
    STRIDED,
    Case,
    Demo,
    Indexer,
    RandomCase,
    Sample,
    grid,
    main_dim,
    signs,
    small_integers,
)


def _scan(x: Tensor, indexer: Indexer, segmented: bool = False, **options: Any) -> dict[str, Any]:
    return {"input": x, "dim": main_dim(x), "offsets": indexer.offsets(x) if segmented else None, **options}


def _two_columns(x: Tensor, indexer: Indexer) -> dict[str, Any]:
    return {"input": torch.stack([x, x.flip(0)], 1), "dim": 0}


def _recurrence(
    x: Tensor, indexer: Indexer, discount: float | None = None, has_initial: bool = False, reverse: bool = False
) -> dict[str, Any]:
    dim = main_dim(x)
    initial = x.select(dim, 0) if has_initial else None
    return {"a": discount or x.sigmoid(), "b": x, "dim": dim, "initial": initial, "reverse": reverse}


_SHAPES = [*ROWS, *COLUMNS]
_BOTH_WAYS = [*grid(_SHAPES, segmented=[False], reverse=[False, True]), *STRIDED]
_INCLUSIVE_OR_NOT = [*grid(_SHAPES, segmented=[False], exclusive=[False, True], reverse=[False, True]), *STRIDED]
_RECURRENCES = [*grid(_SHAPES, has_initial=[False, True], reverse=[False, True]), *STRIDED]

SAMPLES = [
    Sample(
        "cumsum",
        scan.cumsum,
        _scan,
        cases=_INCLUSIVE_OR_NOT,
        random_cases=[
            RandomCase(storage_offset=1),
            RandomCase(dtype=torch.int8, storage_offset=1),
            RandomCase((1, -1, 37)),
            RandomCase((1, 9, -1, 4), torch.int32),
        ],
    ),
    Sample(
        "cumsum_segments",
        scan.cumsum,
        _scan,
        {"segmented": True, "exclusive": True, "reverse": True},
        cases=[*grid(FLAT), Case((1, 1000, 3)), Case((1, 30, 1024))],
    ),
    Sample("cumsum_columns", scan.cumsum, _two_columns, cases=grid([(1000,)])),
    Sample(
        "cumprod",
        scan.cumprod,
        _scan,
        {"exclusive": True},
        cases=_INCLUSIVE_OR_NOT,
        random_cases=[RandomCase((3, -1), values=signs, options={"exclusive": False})],
    ),
    Sample(
        "logcumsumexp",
        scan.logcumsumexp,
        _scan,
        {"segmented": True},
        dtypes=FLOATS,
        cases=_INCLUSIVE_OR_NOT,
        tolerance=1e-4,
        saves_result=True,
    ),
    Sample(
        "cummax",
        scan.cummax,
        _scan,
        {"reverse": True},
        cases=_BOTH_WAYS,
        random_cases=[RandomCase((1, -1, 3), options={"reverse": False})],
    ),
    Sample("cummin", scan.cummin, _scan, cases=_BOTH_WAYS),
    Sample(
        "lengths_to_offsets",
        scan.lengths_to_offsets,
        lambda x, indexer: {"lengths": x, "dim": main_dim(x)},
        dtypes=(torch.bool, *INTEGERS),
        cases=[*grid(FLAT), Case((1, 1000, 3)), Case((1, 30, 1024)), *STRIDED],
        random_cases=[RandomCase(dtype=torch.int64, values=lambda count: small_integers(count).abs())],
    ),
    Sample(
        "linear_recurrence",
        scan.linear_recurrence,
        _recurrence,
        {"has_initial": True},
        dtypes=FLOATS,
        cases=_RECURRENCES,
        random_cases=[RandomCase(values=torch.randn)],
        tolerance=1e-4,
        saves_result=True,
    ),
    Sample(
        "discounted_returns",
        scan.linear_recurrence,
        _recurrence,
        {"discount": 0.9, "reverse": True},
        dtypes=FLOATS,
        cases=_RECURRENCES,
        random_cases=[RandomCase(values=torch.randn)],
        tolerance=1e-4,
    ),
]


def demo(values: Tensor) -> Demo:
    return Demo("cumsum", scan.cumsum, torch.cumsum, (values, 0))
