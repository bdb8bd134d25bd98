"""Sample calls of the segmented reductions, for the tests and the commands."""

from typing import Any

import torch
from torch import Tensor

from gpuprims import scan, segment_reduce
from gpuprims.runtime.cuda import BOTH
from gpuprims.runtime.problem import FLOATS
from gpuprims.runtime.samples import (
    COLUMNS,
    FLAT,
    GROUP_COUNTS,
    LENGTHS,
    STRIDED,
    Demo,
    Indexer,
    RandomCase,
    Sample,
    grid,
    main_dim,
    signs,
)


def _segments(x: Tensor, indexer: Indexer, by: str = "offsets", segments: int = 4, **options: Any) -> dict[str, Any]:
    boundaries: dict[str, Any]
    if by == "indices":
        count = indexer.segment_count(x, segments)
        boundaries = {"indices": indexer.ids(x, count), "num_segments": count}
    elif by == "lengths":  # the check would synchronise with the host
        boundaries = {"lengths": indexer.offsets(x, segments).diff(), "unsafe": True}
    else:
        boundaries = {"offsets": indexer.offsets(x, segments)}
    return {"data": x, "axis": main_dim(x), **boundaries, **options}


def _graph(
    x: Tensor, indexer: Indexer, weighted: bool = False, prepared: bool = False, **options: Any
) -> dict[str, Any]:
    """As many items as `x` has rows."""
    keywords, axis = _segments(x, indexer, **options), main_dim(x)
    keywords["gather"] = indexer.ids(x, x.shape[axis])
    if weighted:  # they are part of the input, so that they have a gradient too
        keywords["weights"] = x[(0,) * axis + (slice(None),) + (0,) * (x.dim() - axis - 1)].flip(0)
    if prepared:
        ways = {name: keywords.pop(name, None) for name in ("offsets", "indices", "num_segments", "gather")}
        keywords["segments"] = segment_reduce.prepare_segments(**ways, num_rows=x.shape[axis])
    return keywords


def _expansion(x: Tensor, indexer: Indexer, by: str = "indices") -> dict[str, Any]:
    """Each row of `x` is a segment."""
    axis = main_dim(x)
    ids = indexer.ids(x, x.shape[axis])
    if by == "indices":
        return {"values": x, "axis": axis, "indices": ids, "ignore_index": 0}
    if by == "lengths":
        return {"values": x, "axis": axis, "lengths": torch.full_like(ids, 2), "output_size": 2 * x.shape[axis]}
    offsets = scan.lengths_to_offsets(ids % 3)
    return {"values": x, "axis": axis, "offsets": offsets, "output_size": 2 * x.shape[axis]}


_WAYS = ("offsets", "indices")
_IGNORING = grid(FLAT[-1:], by=["indices"], ignore_index=[0])
_CASES = [
    *grid([*COLUMNS, *((2, *shape[1:]) for shape in COLUMNS)], by=_WAYS, segments=[8]),
    # These two reach the kernels of the nested calls that turn indices and lengths into offsets.
    *grid(FLAT, by=["indices"], segments=GROUP_COUNTS),
    *grid(FLAT[-1:], by=["lengths"], segments=LENGTHS),
    *_IGNORING,
    *STRIDED,
]


def _reduction(reduce: str, options: dict[str, Any], *random_cases: RandomCase, **fields: Any) -> Sample:
    name = f"segment_{reduce}"
    return Sample(
        name,
        segment_reduce.segment_reduce,
        _segments,
        {"reduce": reduce, **options},
        cases=[*_CASES, *grid(FLAT[-1:], by=["indices"], fill_value=[0])],
        random_cases=random_cases,
        build_name=name,
        **fields,
    )


SAMPLES = [
    _reduction("sum", {}, RandomCase(), RandomCase(options={"by": "indices"})),
    _reduction(
        "mean", {"initial": 0}, RandomCase((5, -1, 3), options={"initial": None}), dtypes=FLOATS, tolerance=1e-4
    ),
    _reduction("prod", {}, RandomCase((1, -1, 4), values=signs)),
    _reduction("max", {"by": "lengths"}, RandomCase((1, -1, 64), options={"by": "offsets"}), saves_result=True),
    _reduction("min", {}, RandomCase((-1, 30, 12)), saves_result=True),
    _reduction(
        "logsumexp",
        {"by": "indices", "segments": 3},
        RandomCase((1, -1, 33)),
        dtypes=FLOATS,
        tolerance=1e-4,
        saves_result=True,
    ),
    _reduction("argmax", {}, RandomCase()),
    _reduction("argmin", {}, RandomCase((3, -1, 4), options={"by": "indices"})),
    Sample(
        "segment_softmax",
        segment_reduce.segment_softmax,
        _segments,
        dtypes=FLOATS,
        cases=_CASES,
        random_cases=[RandomCase((1, -1, 8))],
        tolerance=1e-4,
        saves_result=True,
    ),
    Sample(
        "gathered_sum",
        segment_reduce.segment_reduce,
        _graph,
        {"reduce": "sum", "weighted": True, "prepared": True},
        dtypes=FLOATS,
        cases=[*grid(COLUMNS[-3:], reduce=["sum", "mean"], by=_WAYS, weighted=BOTH, prepared=BOTH), *STRIDED],
        random_cases=[RandomCase((1, -1, 20), values=signs, options={"prepared": False, "by": "indices"})],
        build_name="segment_graphs",
    ),
    Sample(
        "gathered_max",
        segment_reduce.segment_reduce,
        _graph,
        {"reduce": "max", "fill_value": 0},
        dtypes=FLOATS,
        cases=[
            *grid(COLUMNS[-3:], reduce=["max", "min"], by=_WAYS, weighted=BOTH),
            *grid(COLUMNS[-1:], reduce=["prod", "logsumexp"], by=_WAYS),
            *_IGNORING,
            *STRIDED,
        ],
        random_cases=[RandomCase((2, -1, 8))],
        tolerance=1e-4,
        saves_result=True,
        build_name="segment_graphs",
    ),
    Sample(
        "segment_expand",
        segment_reduce.segment_expand,
        _expansion,
        cases=[*grid(COLUMNS, by=_WAYS), *grid(FLAT[-1:], by=["lengths"]), *STRIDED],
        random_cases=[RandomCase((1, -1, 3)), RandomCase(options={"by": "offsets"})],
    ),
]


def demo(values: Tensor) -> Demo:
    offsets = torch.randint(len(values) + 1, (len(values) // 20,), device=values.device).sort().values
    functions = segment_reduce.segment_reduce, torch.segment_reduce
    return Demo("segment_reduce", *functions, (values, "sum"), {"offsets": offsets})
