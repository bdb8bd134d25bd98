"""The segments of a call, in any of the three ways of giving them: their checks, and their conversion to offsets."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from gpuprims.runtime.checks import (
    as_integer,
    assert_on_device,
    check_flags,
    check_result_size,
    check_tensor,
    of_whole_batch,
    require,
    wrap_dim,
)
from gpuprims.runtime.dispatch.jit_trace import traceable_size
from gpuprims.runtime.offsets import assert_offsets, describe_boundaries
from gpuprims.runtime.problem import TensorSpec
from gpuprims.runtime.symbolic import later
from gpuprims.scan import operations as scans
from gpuprims.sort import operations as sorts

INDEX_OUT_OF_RANGE = "indices must lie in [0, num_segments)"


@dataclass(slots=True)
class Boundaries[Held]:
    """Exactly one of `lengths`, `offsets` and `indices` is given.

    It is a Tensor while a call runs. A Problem outlives the call, so it holds a TensorSpec. An autograd context holds
    None for all three, since it saves tensors apart.
    """

    lengths: Held | None
    offsets: Held | None
    indices: Held | None
    axis: int  # counted from the front
    length: int  # of the axis
    count: int  # of the segments in one outer row
    are_sorted: bool = False  # the indices
    unsafe: bool = True  # the contents are not checked

    @property
    def given(self) -> Held:
        return next(each for each in (self.lengths, self.offsets, self.indices) if each is not None)

    @property
    def needs_grouping(self) -> bool:
        return self.indices is not None and not self.are_sorted

    @property
    def checks_offsets(self) -> bool:
        return self.offsets is not None and not self.unsafe

    @property
    def checks_indices(self) -> bool:
        return self.indices is not None and not self.unsafe

    def holding[Other](
        self, lengths: Other | None, offsets: Other | None, indices: Other | None
    ) -> "Boundaries[Other]":
        return Boundaries(lengths, offsets, indices, self.axis, self.length, self.count, self.are_sorted, self.unsafe)

    def result_shape(self, shape: Sequence[int]) -> tuple[int, ...]:
        return (*shape[: self.axis], self.count, *shape[self.axis + 1 :])


def describe_segments(
    data: Tensor,
    lengths: Tensor | None,
    offsets: Tensor | None,
    indices: Tensor | None,
    axis: int,
    unsafe: bool,
    num_segments: int | None = None,
    indices_are_sorted: bool = False,
) -> Boundaries[TensorSpec]:
    """Checks all that the host can see. The spec is contiguous, as kernels want it."""
    check_flags(unsafe=unsafe, indices_are_sorted=indices_are_sorted)
    ways = {"lengths": lengths, "offsets": offsets, "indices": indices}
    given = [(name, tensor) for name, tensor in ways.items() if tensor is not None]
    if len(given) != 1:
        raise RuntimeError("exactly one of lengths, offsets and indices must be given")
    ((name, tensor),) = given
    axis, spec = wrap_dim(axis, data.dim(), "axis"), describe_boundaries(tensor, name, data.device)
    count = _check_shape(data, axis, name, spec.shape, num_segments)
    return Boundaries(
        **{way: spec if way == name else None for way in ways},
        axis=axis,
        length=data.shape[axis],
        count=count,
        are_sorted=bool(indices_are_sorted),
        unsafe=bool(unsafe),
    )


def _check_shape(data: Tensor, axis: int, name: str, shape: tuple[int, ...], num_segments: int | None) -> int:
    """Returns the number of segments."""
    if data.dim() == 0 or len(shape) == 0:
        raise RuntimeError(f"data and {name} must have at least one dimension")
    if name == "indices":
        if shape != (data.shape[axis],):
            raise RuntimeError(f"indices must have the shape [{data.shape[axis]}] of the axis, not {list(shape)}")
        assert num_segments is not None
        require(num_segments >= 0, lambda: f"num_segments must not be negative, but is {num_segments}")
        check_result_size((*data.shape[:axis], num_segments, *data.shape[axis + 1 :]), "num_segments or an index")
        return num_segments
    if num_segments is not None:
        raise RuntimeError(f"num_segments goes with indices, not with {name}")
    if len(shape) > 1 and shape[:-1] != tuple(data.shape[:axis]):
        raise RuntimeError(
            f"{name} must be 1-D, or have the shape of data before axis, {list(data.shape[:axis])}, "
            f"and one more dimension; its shape is {list(shape)}"
        )
    if name == "offsets" and shape[-1] == 0:
        raise RuntimeError("offsets must hold at least one boundary")
    return shape[-1] - int(name == "offsets")


def count_segments(indices: Tensor, num_segments: int | None) -> int:
    if num_segments is not None:
        return as_integer(num_segments, "num_segments")
    check_tensor(indices, "indices")
    return count_indexed_segments(indices)


@traceable_size
def count_indexed_segments(indices: Tensor) -> int:
    describe_boundaries(indices, "indices", indices.device)
    return indices.max().clamp(min=0).item() + 1 if indices.numel() else 0  # type: ignore[return-value]


def _check_lengths(lengths: Tensor, offsets: Tensor, size: int) -> None:
    """Synchronises, as torch does, unless a CUDA graph is being captured. Malformed lengths end the offsets with -1."""
    if offsets.is_cuda and torch.cuda.is_current_stream_capturing():
        assert_on_device(offsets[..., -1] == size, "lengths must not be negative, and must sum to the size of the axis")
    elif not of_whole_batch(offsets[..., -1].cpu() == size):
        if not of_whole_batch(lengths >= 0):
            raise RuntimeError("lengths contains a negative value")
        raise RuntimeError(f"lengths must sum to the size of data along axis, which is {size}")


def _assert_sorted(indices: Tensor) -> None:
    assert_on_device(indices[1:] >= indices[:-1], "indices must not decrease if indices_are_sorted")


def assert_contents(segments: Boundaries[Tensor]) -> None:
    """Checks offsets or indices in torch's ops, for a call in which no kernel does."""
    if segments.unsafe:
        return
    if segments.offsets is not None:
        assert_offsets(segments.offsets, segments.length)
    if (indices := segments.indices) is not None:
        if segments.are_sorted:
            _assert_sorted(indices)
        assert_on_device((indices >= 0) & (indices.long() < segments.count), INDEX_OUT_OF_RANGE)


def without_lengths(segments: Boundaries[Tensor]) -> Boundaries[Tensor]:
    """Replaces lengths by offsets. Kernels use `prepare_offsets` instead."""
    if segments.lengths is None:
        return segments
    offsets = scans.lengths_to_offsets.call(lengths=segments.lengths, dim=-1, dtype=torch.int64, checks=False)
    if not segments.unsafe:
        _check_lengths(segments.lengths, offsets, segments.length)
    return Boundaries(None, offsets, None, segments.axis, segments.length, segments.count)


def offsets_spec(segments: Boundaries[TensorSpec]) -> TensorSpec:
    """Of the offsets that are given, or that `prepare_offsets` makes."""
    return segments.offsets or TensorSpec.contiguous((*segments.given.shape[:-1], segments.count + 1), torch.int64)


def prepare_offsets(segments: Boundaries[TensorSpec]) -> Callable[[Tensor], tuple[Tensor, Tensor | None]]:
    """For a kernel's preparation, given lengths or indices. The result is a function of that tensor.

    It gives the offsets, and the order that gathers each segment's rows, or None if they lie together already. A row
    whose index is out of range falls before the first offset or after the last.
    """
    count, unsafe = segments.count, segments.unsafe
    if segments.lengths:
        scan = scans.lengths_to_offsets.nest(lengths=segments.lengths, dim=-1, dtype=torch.int64, checks=False)
        length = later(segments.length)

        def from_lengths(lengths: Tensor) -> tuple[Tensor, None]:
            offsets = scan(lengths)
            if not unsafe:
                _check_lengths(lengths, offsets, length())
            return offsets, None

        return from_lengths

    if segments.are_sorted:
        dtype = segments.given.dtype if count < 2**31 - 1 else torch.int64  # searchsorted would widen the indices
        slots = later(count + 1)

        def from_sorted_indices(indices: Tensor) -> tuple[Tensor, None]:
            if not unsafe:
                _assert_sorted(indices)
            return torch.searchsorted(indices, torch.arange(slots(), dtype=dtype, device=indices.device)), None

        return from_sorted_indices

    group_by = sorts.group_by.nest(ids=segments.indices, num_groups=count, index_dtype=torch.int64)

    def from_indices(indices: Tensor) -> tuple[Tensor, Tensor]:
        order, offsets = group_by(indices)
        return offsets, order

    return from_indices


def end_to_end(along_rows: Tensor, rows: int, length: int) -> Tensor:
    """Positions in each of `rows` rows, or the same in all, as positions in the rows laid end to end."""
    along_rows = along_rows.reshape(-1 if along_rows.dim() > 1 else 1, along_rows.shape[-1])
    return along_rows.add(torch.arange(rows, device=along_rows.device)[:, None], alpha=length).flatten()
