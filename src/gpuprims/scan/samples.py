"""Sample calls of the scans, for the tests and the commands."""

from typing import Any

import torch
from torch import Tensor

from gpuprims import scan
from gpuprims.runtime.problem import COMPLEX, FLOATS, INTEGERS, KERNEL_DTYPES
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


def _per_channel(x: Tensor, indexer: Indexer) -> dict[str, Any]:
    """A packed batch, whose slopes are shared along each line."""
    dim = main_dim(x)
    return {"a": x.narrow(dim, 0, 1).sigmoid(), "b": x, "dim": dim, "offsets": indexer.offsets(x)}


def _compose_affine_maps(earlier: tuple[Tensor, Tensor], later: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
    return earlier[0] * later[0], later[0] * earlier[1] + later[1]


def _affine_maps(x: Tensor, indexer: Indexer) -> dict[str, Any]:
    return {"combine": _compose_affine_maps, "xs": (x.sigmoid(), x), "dim": main_dim(x)}


_SHAPES = [*ROWS, *COLUMNS]
_BOTH_WAYS = [*grid(_SHAPES, segmented=[False], reverse=[False, True]), *STRIDED]
_INCLUSIVE_OR_NOT = [*grid(_SHAPES, segmented=[False], exclusive=[False, True], reverse=[False, True]), *STRIDED]
_RECURRENCES = [*grid(_SHAPES, has_initial=[False, True], reverse=[False, True]), *STRIDED]

SAMPLES = [
    Sample(
        "cumsum",
        scan.cumsum,
        _scan,
        dtypes=(*KERNEL_DTYPES, *COMPLEX),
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
        dtypes=(*KERNEL_DTYPES, *COMPLEX),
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
        dtypes=(*FLOATS, *COMPLEX),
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
    Sample(
        "packed_recurrence",
        scan.linear_recurrence,
        _per_channel,
        dtypes=(*FLOATS, *COMPLEX),
        cases=grid([(1000,), (2, 1000, 3), (1, 30, 1024)]),
        random_cases=[RandomCase((2, -1, 3), values=torch.randn)],
        tolerance=1e-3,
        saves_result=True,
    ),
    Sample(
        "associative_scan",
        scan.associative_scan,
        _affine_maps,
        dtypes=FLOATS,
        cases=grid([(1000,), (2, 1000, 3), (1, 30, 1024)]),
        random_cases=[RandomCase(values=torch.randn), RandomCase((1, -1, 5), values=torch.randn, storage_offset=1)],
        tolerance=1e-4,
        saves_result=True,
        can_be_built_ahead=False,
    ),
]


def demo(values: Tensor) -> Demo:
    return Demo("cumsum", scan.cumsum, torch.cumsum, (values, 0))
