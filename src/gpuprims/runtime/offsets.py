"""Segment boundaries: the checks and lookups that scan, sort and segment_reduce share."""

import torch
from torch import Tensor

from gpuprims.runtime.checks import INDEX_DTYPES, assert_on_device, check_tensor
from gpuprims.runtime.dispatch.jit_trace import untraced
from gpuprims.runtime.problem import TensorSpec

MALFORMED_OFFSETS = "offsets must not decrease, and must lie between 0 and the size of the dimension"


class Segmented:
    """Mixed into a problem that has the optional 1-D `offsets=` of scans and sorts."""

    offsets: TensorSpec | None

    @property
    def offset_count(self) -> int:
        return self.offsets.numel if self.offsets else 0

    @property
    def offsets_are_wide(self) -> bool:
        return self.offsets is not None and self.offsets.dtype == torch.int64


def describe_boundaries(boundaries: Tensor, name: str, device: torch.device) -> TensorSpec:
    check_tensor(boundaries, name, device)
    if boundaries.dtype not in INDEX_DTYPES:
        raise RuntimeError(f"{name} must be int32 or int64, not {boundaries.dtype}")
    return TensorSpec.contiguous(boundaries.shape, boundaries.dtype)


def describe_offsets(offsets: Tensor | None, device: torch.device) -> TensorSpec | None:
    if offsets is None:
        return None
    spec = describe_boundaries(offsets, "offsets", device)
    if offsets.dim() != 1:
        raise RuntimeError(f"offsets must be 1-D, but has shape {spec.shape}")
    return spec


def assert_offsets(offsets: Tensor, length: int) -> None:
    if untraced(offsets.numel):
        ordered = (offsets[..., 1:] >= offsets[..., :-1]).all(-1)
        assert_on_device(ordered & (offsets[..., 0] >= 0) & (offsets[..., -1].long() <= length), MALFORMED_OFFSETS)


def boundaries_passed(offsets: Tensor, length: int) -> Tensor:
    """For each position below `length`, how many offsets of its row are at or before it."""
    positions = offsets.long().clamp(0, length)
    counts = positions.new_zeros(*offsets.shape[:-1], length + 1).scatter_add(-1, positions, torch.ones_like(positions))
    return counts[..., :-1].cumsum(-1)


def segment_heads(offsets: Tensor, length: int, reverse: bool) -> Tensor:
    """Whether each position is the first of a segment, or with `reverse` the last."""
    edges = offsets.new_zeros(length + 1, dtype=torch.bool).index_fill(0, offsets.long().clamp(0, length), True)
    return edges[1:] if reverse else edges[:-1]
