"""An associative operator as one value, and the operators that scans and segment reductions share.

On every backend an operator is three functions. `lift` makes a state of one item, `combine` joins the states of two
adjacent ranges, and `result` reads a state. Kernels call those, and know no operator's name. A primitive adapts a
shared operator with `dataclasses.replace`, and defines those that it alone has beside its own code.
"""

import importlib
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from gpuprims.runtime.problem import at_least_float32, is_integral

if TYPE_CHECKING:
    from gpuprims.runtime.triton.forms import TritonForm

State = tuple[Tensor, ...]
Combine = Callable[[State, State], State]


def lowest(dtype: torch.dtype) -> float:
    return False if dtype == torch.bool else torch.iinfo(dtype).min if is_integral(dtype) else -math.inf


def highest(dtype: torch.dtype) -> float:
    return True if dtype == torch.bool else torch.iinfo(dtype).max if is_integral(dtype) else math.inf


def at_least_32_bits(dtype: torch.dtype) -> torch.dtype:
    if is_integral(dtype):
        return torch.int64 if dtype.itemsize == 8 else torch.int32
    return at_least_float32(dtype)


def imported(module: str, name: str) -> Callable[[], Any]:
    """Refers to a Triton form without importing its module, and so triton, before a Triton kernel asks for it."""
    return lambda: getattr(importlib.import_module(module), name)


@dataclass(frozen=True, kw_only=True)
class TorchForm:
    """An operator in torch's ops. The first part of a state is its result."""

    combine: Combine
    lift: Callable[[Tensor], State] = lambda items: (items,)
    # Shortcuts, where torch has the operator itself.
    scan: Callable[[Tensor], State] | None = None  # of the items, inclusive, along dimension 1
    scatter_name: str | None = None  # the `reduce` of Tensor.scatter_reduce


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Operator:
    name: str  # for records and for the schemas of ops; no kernel branches on it
    identity: Callable[[torch.dtype], float]  # the item of a dtype that changes no result
    accumulator: Callable[[torch.dtype], torch.dtype] = at_least_32_bits  # from the dtype of the result
    state_parts: int = 1  # how many numbers of about the accumulator's size a CUDA state holds
    commutes: bool = False

    cuda: str  # a C++ type as operators.cuh describes, in terms of the build's types, such as Accumulator
    triton: Callable[[], "TritonForm"]
    torch: TorchForm

    def __repr__(self) -> str:
        return self.name

    def cuda_over(self, accumulator: str) -> str:
        """The C++ type with another accumulator than the build's own."""
        return re.sub(r"\bAccumulator\b", accumulator, self.cuda)


_TRITON = "gpuprims.runtime.triton.operators"

SUM = Operator(
    name="sum",
    identity=lambda dtype: 0,
    commutes=True,
    cuda="Sum<Accumulator>",
    triton=imported(_TRITON, "SUM"),
    torch=TorchForm(
        combine=lambda earlier, later: (earlier[0] + later[0],),
        scan=lambda items: (items.cumsum(1),),
        scatter_name="sum",
    ),
)

# Of integers. Each primitive has its own way to keep a product of floats from overflowing.
PROD = Operator(
    name="prod",
    identity=lambda dtype: 1,
    commutes=True,
    cuda="Prod<Accumulator>",
    triton=imported(_TRITON, "PROD"),
    torch=TorchForm(
        combine=lambda earlier, later: (earlier[0] * later[0],),
        scan=lambda items: (items.cumprod(1),),
        scatter_name="prod",
    ),
)

LOGSUMEXP = Operator(
    name="logsumexp",
    identity=lambda dtype: -math.inf,
    state_parts=2,
    commutes=True,
    cuda="LogSumExp<Accumulator>",
    triton=imported(_TRITON, "LOGSUMEXP"),
    torch=TorchForm(
        combine=lambda earlier, later: (torch.logaddexp(earlier[0], later[0]),),
        scan=lambda items: (items.logcumsumexp(1),),
    ),
)
