"""Turns lengths into offsets, which is all that the backends take."""

import torch
from torch import Tensor

from gpuprims import scan


def to_offsets(lengths: Tensor) -> Tensor:
    return scan.cumsum(torch.nn.functional.pad(lengths, (0, 1)), exclusive=True)


def check_lengths(lengths: Tensor, offsets: Tensor, size: int) -> None:
    """Waits for the host, as torch does. Negative offsets show a total that wrapped around."""
    faults = torch.stack([(lengths < 0).any(), (offsets[..., -1] != size).any() | (offsets < 0).any()])
    is_negative, misses_size = faults.tolist()
    if is_negative:
        raise RuntimeError("lengths contains a negative value")
    if misses_size:
        raise RuntimeError(f"lengths must sum to the size of data along axis, which is {size}")
