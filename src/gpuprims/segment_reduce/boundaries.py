"""Converts between the three ways of giving segments."""

import torch
from torch import Tensor

from gpuprims import sort
from gpuprims.runtime.batching import assert_on_device, of_whole_batch
from gpuprims.runtime.checks import as_integer, check_tensor
from gpuprims.runtime.offsets import boundaries_passed, describe_boundaries
from gpuprims.runtime.operation import traceable_size
from gpuprims.scan import operations

OUTSIDE = "indices must lie in [0, num_segments)"


def to_offsets(lengths: Tensor) -> Tensor:
    """Malformed lengths make the last offset -1."""
    return operations.lengths_to_offsets.call((lengths,), (-1, torch.int64, False))


def check_lengths(lengths: Tensor, offsets: Tensor, size: int) -> None:
    """Waits for the host, as torch does, unless a CUDA graph is being captured."""
    if offsets.is_cuda and torch.cuda.is_current_stream_capturing():
        assert_on_device(offsets[..., -1] == size, "lengths must not be negative, and must sum to the size of the axis")
    elif not of_whole_batch(offsets[..., -1].cpu() == size):
        if not of_whole_batch(lengths >= 0):
            raise RuntimeError("lengths contains a negative value")
        raise RuntimeError(f"lengths must sum to the size of data along axis, which is {size}")


def count_segments(indices: Tensor, num_segments: int | None) -> int:
    if num_segments is not None:
        return as_integer(num_segments, "num_segments")
    check_tensor(indices, "indices")
    return count_indexed_segments(indices)


@traceable_size
def count_indexed_segments(indices: Tensor) -> int:
    describe_boundaries(indices, "indices", indices.device)
    return indices.max().clamp(min=0).item() + 1 if indices.numel() else 0  # type: ignore[return-value]


def assert_sorted(indices: Tensor) -> None:
    assert_on_device(indices[1:] >= indices[:-1], "indices must not decrease if indices_are_sorted")


def assert_indices(indices: Tensor, segments: int) -> None:
    assert_on_device((indices >= 0) & (indices.long() < segments), OUTSIDE)


def group(indices: Tensor, segments: int, are_sorted: bool) -> tuple[Tensor, Tensor | None]:
    """The offsets of the segments, and the order that gathers their items unless they lie together already.

    An index that is in no segment leaves its item before the first offset or after the last.
    """
    if are_sorted:
        dtype = indices.dtype if segments < 2**31 - 1 else torch.int64  # or else the indices would be widened
        return torch.searchsorted(indices, torch.arange(segments + 1, dtype=dtype, device=indices.device)), None
    order, offsets = sort.group_by(indices, segments)
    return offsets, order


def owners_of(offsets: Tensor | None, indices: Tensor | None, length: int, segments: int) -> Tensor:
    """Each item's segment, or `segments` if it has none, as [1 or outer, length]."""
    if indices is None:
        assert offsets is not None
        indices = boundaries_passed(offsets.reshape(-1, segments + 1), length) - 1
    return torch.atleast_2d(indices.long().clamp(-1, segments).remainder(segments + 1))


def end_to_end(along_rows: Tensor, rows: int, length: int) -> Tensor:
    """Positions in each of `rows` rows, or the same in all, as positions in the rows laid end to end."""
    along_rows = along_rows.reshape(-1 if along_rows.dim() > 1 else 1, along_rows.shape[-1])
    return along_rows.add(torch.arange(rows, device=along_rows.device)[:, None], alpha=length).flatten()
