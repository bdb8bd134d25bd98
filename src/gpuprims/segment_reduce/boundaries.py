"""Turns lengths into offsets, which is all that the backends take."""

import torch
from torch import Tensor

from gpuprims.scan import operations


def to_offsets(lengths: Tensor) -> Tensor:
    """Malformed lengths make the last offset -1."""
    return operations.lengths_to_offsets.call((lengths,), (-1, torch.int64, False))


def check_lengths(lengths: Tensor, offsets: Tensor, size: int) -> None:
    """Waits for the host, as torch does."""
    if (offsets[..., -1].cpu() != size).any():
        if (lengths < 0).any():
            raise RuntimeError("lengths contains a negative value")
        raise RuntimeError(f"lengths must sum to the size of data along axis, which is {size}")
