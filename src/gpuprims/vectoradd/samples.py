"""Sample calls of add and add_n, for the tests and the commands."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from gpuprims import vectoradd
from gpuprims.runtime.samples import COLUMNS, Demo, Indexer, RandomCase, Sample, grid

_OTHER_OPERANDS: dict[str, Callable[[Tensor], Tensor]] = {
    "alike": lambda x: x.flip(0),
    "transposed": lambda x: x.flip(-1).mT.contiguous().mT,
    "row": lambda x: x[..., :1, :].contiguous(),
    "column": lambda x: x[..., :1],
}


def _add(x: Tensor, indexer: Indexer, other: str = "alike") -> dict[str, Any]:
    return {"input": x, "other": _OTHER_OPERANDS[other](x), "alpha": 2}


def _add_number(x: Tensor, indexer: Indexer, number: float, is_first: bool = False) -> dict[str, Any]:
    return {"input": number, "other": x} if is_first else {"input": x, "other": number}


def _add_n(x: Tensor, indexer: Indexer, count: int = 3) -> dict[str, Any]:
    return {"tensors": [x.flip(0) if at % 2 else x for at in range(count)]}


SAMPLES = [
    Sample(
        "add",
        vectoradd.add,
        _add,
        cases=[*grid(COLUMNS, other=_OTHER_OPERANDS), *grid([(9, *shape[1:]) for shape in COLUMNS], other=["row"])],
        random_cases=[RandomCase(storage_offset=1), RandomCase((-1, 65), options={"other": "transposed"})],
    ),
    Sample(
        "add_number",
        vectoradd.add,
        _add_number,
        {"number": 0.5},
        cases=grid(COLUMNS, number=[0.5, 1, True], is_first=[False, True]),
    ),
    Sample(
        "add_n",
        vectoradd.add_n,
        _add_n,
        cases=grid([(2**20,)], count=[2, 3, 33, 40]),
        random_cases=[RandomCase(dtype=torch.float16)],
    ),
]


def demo(values: Tensor) -> Demo:
    square = values.view(math.isqrt(len(values)), -1)
    return Demo("add, transposed", vectoradd.add, torch.add, (square, square.t()))
