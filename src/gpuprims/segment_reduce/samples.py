"""Sample calls of the segmented reductions, for the tests and the commands."""

from typing import Any

import torch
from torch import Tensor

from gpuprims import segment_reduce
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
    offsets = torch.cat([ids[:1] * 0, (ids % 3).cumsum(0)])
    return {"values": x, "axis": axis, "offsets": offsets, "output_size": 2 * x.shape[axis]}


_CASES = [
    *grid([*COLUMNS, *((2, *shape[1:]) for shape in COLUMNS)], by=["offsets", "indices"], segments=[8]),
    # These two reach the kernels of the nested calls that turn indices and lengths into offsets.
    *grid(FLAT, by=["indices"], segments=GROUP_COUNTS),
    *grid(FLAT[-1:], by=["lengths"], segments=LENGTHS),
    *STRIDED,
]


def _reduction(reduce: str, random_case: RandomCase, options: dict[str, Any], **fields: Any) -> Sample:
    name = f"segment_{reduce}"
    return Sample(
        name,
        segment_reduce.segment_reduce,
        _segments,
        {"reduce": reduce, **options},
        cases=_CASES,
        random_cases=[random_case],
        build_name=name,
        **fields,
    )


SAMPLES = [
    _reduction("sum", RandomCase(), {}),
    _reduction(
        "mean", RandomCase((5, -1, 3), options={"initial": None}), {"initial": 0}, dtypes=FLOATS, tolerance=1e-4
    ),
    _reduction("prod", RandomCase((1, -1, 4), values=signs), {}),
    _reduction("max", RandomCase((1, -1, 64), options={"by": "offsets"}), {"by": "lengths"}, saves_result=True),
    _reduction("min", RandomCase((-1, 30, 12)), {}, saves_result=True),
    _reduction(
        "logsumexp",
        RandomCase((1, -1, 33)),
        {"by": "indices", "segments": 3},
        dtypes=FLOATS,
        tolerance=1e-4,
        saves_result=True,
    ),
    _reduction("argmax", RandomCase(), {}),
    _reduction("argmin", RandomCase((3, -1, 4), options={"by": "indices"}), {}),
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
        cases=grid(COLUMNS, by=["offsets", "indices"], weighted=BOTH, prepared=BOTH),
        random_cases=[RandomCase((1, -1, 20), values=signs, options={"prepared": False, "by": "indices"})],
        build_name="gathered_sum",
    ),
    Sample(
        "gathered_max",
        segment_reduce.segment_reduce,
        _graph,
        {"reduce": "max", "fill_value": 0},
        cases=grid(COLUMNS, by=["offsets", "indices"]),
        random_cases=[RandomCase((2, -1, 8))],
        tolerance=1e-4,
        saves_result=True,
        build_name="gathered_max",
    ),
    Sample(
        "segment_expand",
        segment_reduce.segment_expand,
        _expansion,
        cases=[*grid(COLUMNS, by=["indices", "offsets"]), *STRIDED],
        random_cases=[RandomCase((1, -1, 3)), RandomCase(options={"by": "offsets"})],
    ),
]


def demo(values: Tensor) -> Demo:
    offsets = torch.randint(len(values) + 1, (len(values) // 20,), device=values.device).sort().values
    functions = segment_reduce.segment_reduce, torch.segment_reduce
    return Demo("segment_reduce", *functions, (values, "sum"), {"offsets": offsets})
