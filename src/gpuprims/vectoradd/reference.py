"""The torch backend."""

from typing import Any

import torch
from torch import Tensor

from gpuprims.runtime.problem import at_least_float32
from gpuprims.vectoradd.problem import Sum


def add(problem: Sum, input: Tensor | None, other: Tensor | None, number: Any, alpha: Any) -> Tensor:
    total = torch.add(number if input is None else input, number if other is None else other, alpha=alpha)
    return total.to(problem.device)


def add_n(problem: Sum, tensors: list[Tensor]) -> Tensor:
    first, *rest = tensors
    total = first.to(at_least_float32(first.dtype), copy=not rest)
    for tensor in rest:
        total = total + tensor
    return total.to(first.dtype)
