"""Sample calls of the selections, for the tests and the commands."""

from typing import Any

import torch
from torch import Tensor

from gpuprims import select
from gpuprims.runtime.cuda import BOTH
from gpuprims.runtime.problem import FLOATS
from gpuprims.runtime.samples import STRIDED, Demo, Indexer, RandomCase, Sample, grid, main_dim

_SHAPES = [(30,), (1000,), (2**20,), (2**27,), (512, 50_000), (2, 1000, 3)]
_CASES = [*grid(_SHAPES), *STRIDED]


def _along(x: Tensor, indexer: Indexer, **options: Any) -> dict[str, Any]:
    return {"input": x, "dim": main_dim(x), **options}


def _share(
    x: Tensor,
    indexer: Indexer,
    one_in: int,
    ragged: bool = False,
    few_segments: bool = False,
    copies: int = 1,
    **options: Any,
) -> dict[str, Any]:
    """k is about that share of the row."""
    x = x if copies == 1 else x.expand(copies, -1)
    keywords = _along(x, indexer, k=x.shape[main_dim(x)] // one_in + 1, **options)
    return {**keywords, "k": 3, "offsets": (Indexer() if few_segments else indexer).offsets(x)} if ragged else keywords


def _quantiles(x: Tensor, indexer: Indexer, interpolation: str = "linear") -> dict[str, Any]:
    return _along(x, indexer, q=torch.arange(1, 4, device=x.device) / 4, interpolation=interpolation)


def _nucleus(x: Tensor, indexer: Indexer) -> dict[str, Any]:
    return {"probs": x.detach().abs(), "p": 20, "dim": main_dim(x)}


SAMPLES = [
    Sample(
        "topk",
        select.topk,
        _share,
        {"one_in": 1000},
        cases=[*grid(_SHAPES, one_in=[20, 10**6], sorted=BOTH), *grid(_SHAPES, ragged=[True]), *STRIDED],
        random_cases=[
            RandomCase(),
            RandomCase((-1, 40), options={"one_in": 10}),
            RandomCase((-1, 255), options={"one_in": 17}),  # a lane then holds 8 items
            RandomCase((-1, 500), torch.float64, options={"one_in": 33}),  # and 16
            RandomCase(options={"one_in": 20, "largest": False}, storage_offset=1),
            RandomCase(options={"one_in": 10**5, "copies": 13}),  # enough items for Triton's chunks
            RandomCase((2, -1), options={"ragged": True}),
            RandomCase(options={"ragged": True, "few_segments": True}),
        ],
    ),
    Sample("kthvalue", select.kthvalue, _share, {"one_in": 3, "keepdim": True}, cases=_CASES),
    Sample("median", select.median, _along, {"keepdim": True}, cases=_CASES, random_cases=[RandomCase((3, -1, 2))]),
    Sample("median_of_all", select.median, lambda x, indexer: {"input": x}, tolerance=1e-6, saves_result=True),
    Sample("quantile", select.quantile, _quantiles, dtypes=FLOATS, cases=_CASES, tolerance=1e-6),
    Sample(
        "top_p_mask",
        select.top_p_mask,
        _nucleus,
        dtypes=FLOATS,
        cases=_CASES,
        random_cases=[
            RandomCase((3, -1)),
            RandomCase((2, -1), torch.float64, torch.rand),
            RandomCase((70, -1), torch.bfloat16, torch.rand),  # a block to each row
            RandomCase((30, -1), torch.float64, torch.ones),
        ],
    ),
]


def demo(values: Tensor) -> Demo:
    ours, theirs = (lambda x, topk=module.topk: topk(x, 50).values for module in (select, torch))
    return Demo("topk", ours, theirs, (values.view(16, -1),))
