"""Finds the number of bins when the caller gives none. Each way waits for the device once."""

from typing import Any

import torch
from torch import Tensor

from gpuprims.runtime import torch_internals
from gpuprims.runtime.dispatch.jit_trace import traceable_size
from gpuprims.runtime.dispatch.modes import is_eager, is_plain

BYTE_VALUES = 256


def _require(condition: bool, message: str) -> None:
    if torch.compiler.is_dynamo_compiling():  # a strict export fails on the message of a check of the data
        torch_internals.check(condition)
    elif condition is not True:
        torch_internals.check(condition, lambda: message)


def extremes(input: Tensor) -> tuple[Any, Any]:
    """A second read from the idle device costs less than joining the two."""
    lowest, highest = torch.aminmax(input)
    return lowest.item(), highest.item()


@traceable_size
def count_bins(input: Tensor) -> int:
    if input.numel() == 0:
        return 0
    if not input.dtype.is_signed and input.dtype != torch.uint8:  # torch has no aminmax for these
        input = input.long()
    lowest, highest = extremes(input)
    _require(lowest >= 0, "input must be non-negative, unless length is given")
    _require(highest < 2**63 - 1, "the maximum value of input overflowed: it must be below 2^63 - 1")
    return highest + 1


def needed_length(input: Tensor, minlength: int) -> int:
    bins = count_bins(input)
    return bins.clamp(min=minlength) if isinstance(bins, Tensor) else torch.sym_max(bins, minlength)  # type: ignore[return-value]


def can_count_first(input: Tensor) -> bool:
    """Counting every possible value of a byte saves the pass that would find the largest."""
    return input.dtype == torch.uint8 and input.is_cuda and is_eager() and is_plain(input)


def trim(counts: Tensor, minlength: int) -> Tensor:
    """Drop the empty bins at the end of a count of every byte value."""
    if minlength >= BYTE_VALUES:
        return counts
    # Queuing the copy before synchronising overlaps its host time with the count.
    on_host = counts.to("cpu", non_blocking=True).numpy()
    torch.cuda.current_stream(counts.device).synchronize()
    used = on_host.nonzero()[0]
    length = max(int(used[-1]) + 1 if len(used) else 0, minlength)
    return counts if length == BYTE_VALUES else counts.resize_(length)
