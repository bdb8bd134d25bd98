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
    holds_everywhere,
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
GATHER_OUT_OF_RANGE = "gather must lie in [0, the size of data along axis)"
ONE_WAY = "exactly one of lengths, offsets, indices and segments must be given"


@dataclass(slots=True)
class Boundaries[Held]:
    """One of `lengths`, `offsets` and `indices` is given. Prepared segments have both of the last two, and an `order`
    if the indices are not sorted: the offsets then divide the items in that order.

    Each is a Tensor while a call runs. A Problem outlives the call, so it holds a TensorSpec. An autograd context holds
    None for all, since it saves tensors apart.
    """

    lengths: Held | None
    offsets: Held | None
    indices: Held | None
    axis: int  # counted from the front
    length: int  # the number of items
    count: int  # of the segments in one outer row
    are_sorted: bool = False  # the indices
    unsafe: bool = True  # the contents are not checked
    order: Held | None = None

    @property
    def given(self) -> Held:
        return next(each for each in (self.lengths, self.offsets, self.indices) if each is not None)

    @property
    def has_indices_alone(self) -> bool:
        return self.indices is not None and self.offsets is None

    @property
    def needs_grouping(self) -> bool:
        return self.has_indices_alone and not self.are_sorted

    @property
    def checks_offsets(self) -> bool:
        return self.offsets is not None and not self.unsafe

    @property
    def checks_indices(self) -> bool:
        return self.has_indices_alone and not self.unsafe

    def holding[Other](
        self, lengths: Other | None, offsets: Other | None, indices: Other | None, order: Other | None = None
    ) -> "Boundaries[Other]":
        """The same sizes and flags, with these tensors or specs."""
        return Boundaries(
            lengths, offsets, indices, self.axis, self.length, self.count, self.are_sorted, self.unsafe, order
        )

    def result_shape(self, shape: Sequence[int]) -> tuple[int, ...]:
        return (*shape[: self.axis], self.count, *shape[self.axis + 1 :])


def check_gather(gather: Tensor | None, device: torch.device) -> None:
    if gather is not None and len(describe_boundaries(gather, "gather", device).shape) != 1:
        raise RuntimeError(f"gather must be 1-D, but has shape {list(gather.shape)}")


def describe_ids(ids: Tensor | None, name: str, length: int, device: torch.device) -> TensorSpec | None:
    """Checks an optional operand that has one id for each item."""
    if ids is None:
        return None
    spec = describe_boundaries(ids, name, device)
    if spec.shape != (length,):
        raise RuntimeError(f"{name} must have the shape [{length}] of the items, not {list(spec.shape)}")
    return spec


def describe_segments(
    data: Tensor,
    lengths: Tensor | None,
    offsets: Tensor | None,
    indices: Tensor | None,
    axis: int,
    unsafe: bool,
    num_segments: int | None = None,
    indices_are_sorted: bool = False,
    order: Tensor | None = None,
    length: int | None = None,
) -> Boundaries[TensorSpec]:
    """Checks all that the host can see. The specs are contiguous, as kernels want them.

    `length` is the number of items, if they are not the rows of `data`.
    """
    check_flags(unsafe=unsafe, indices_are_sorted=indices_are_sorted)
    given = [(name, each) for name, each in (("lengths", lengths), ("offsets", offsets)) if each is not None]
    is_prepared = offsets is not None and indices is not None and num_segments is None
    if len(given) + (indices is not None) != 1 + is_prepared:
        raise RuntimeError(ONE_WAY)
    axis = wrap_dim(axis, data.dim(), "axis")
    if data.dim() == 0:
        raise RuntimeError("data must have at least one dimension")
    length = data.shape[axis] if length is None else length
    specs = {name: describe_boundaries(tensor, name, data.device) for name, tensor in given}
    index_spec = describe_ids(indices, "indices", length, data.device)
    if specs:
        ((name, spec),) = specs.items()
        count = _count_between(data, axis, name, spec.shape, num_segments)
    else:
        assert num_segments is not None
        count = num_segments
        require(count >= 0, lambda: f"num_segments must not be negative, but is {count}")
        check_result_size((*data.shape[:axis], count, *data.shape[axis + 1 :]), "num_segments or an index")
    return Boundaries(
        specs.get("lengths"),
        specs.get("offsets"),
        index_spec,
        axis=axis,
        length=length,
        count=count,
        are_sorted=bool(indices_are_sorted),
        unsafe=bool(unsafe),
        order=describe_ids(order, "order", length, data.device),
    )


def _count_between(data: Tensor, axis: int, name: str, shape: tuple[int, ...], num_segments: int | None) -> int:
    """Checks the shape of lengths or offsets, and returns the number of segments."""
    if len(shape) == 0:
        raise RuntimeError(f"{name} must have at least one dimension")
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


def count_segments(indices: Tensor, num_segments: int | None, ignore_index: int | None = None) -> int:
    if num_segments is not None:
        return as_integer(num_segments, "num_segments")
    check_tensor(indices, "indices")
    if ignore_index is not None:
        indices = indices.masked_fill(indices.long() == ignore_index, -1)
    return count_indexed_segments(indices)


@traceable_size
def count_indexed_segments(indices: Tensor) -> int:
    describe_boundaries(indices, "indices", indices.device)
    return indices.max().clamp(min=-1).item() + 1 if indices.numel() else 0  # type: ignore[return-value]


def offsets_of(lengths: Tensor, dtype: torch.dtype = torch.int64) -> Tensor:
    """The offsets of these lengths. The last is -1 if a length is negative or the sum overflows."""
    return scans.lengths_to_offsets.call(lengths=lengths, dim=-1, dtype=dtype, checks=False)


def assert_total(offsets: Tensor, size: int) -> None:
    """Checks on the device that the lengths from which `offsets_of` made these sum to `size`."""
    assert_on_device(offsets[..., -1] == size, "lengths must not be negative, and must sum to the number of items")


def _check_lengths(lengths: Tensor, offsets: Tensor, size: int) -> None:
    """Synchronises, as torch does, unless a CUDA graph is being captured."""
    if offsets.is_cuda and torch.cuda.is_current_stream_capturing():
        assert_total(offsets, size)
    elif not holds_everywhere(offsets[..., -1].cpu() == size):
        if not holds_everywhere(lengths >= 0):
            raise RuntimeError("lengths contains a negative value")
        raise RuntimeError(f"lengths must sum to the number of items, which is {size}")


def assert_sorted(indices: Tensor) -> None:
    assert_on_device(indices[1:] >= indices[:-1], "indices must not decrease if indices_are_sorted")


def assert_contents(segments: Boundaries[Tensor]) -> None:
    """Checks offsets or indices in torch's ops, for a call in which no kernel does."""
    if segments.unsafe:
        return
    if segments.offsets is not None:
        assert_offsets(segments.offsets, segments.length)
    elif (indices := segments.indices) is not None:
        if segments.are_sorted:
            assert_sorted(indices)
        assert_on_device((indices >= 0) & (indices.long() < segments.count), INDEX_OUT_OF_RANGE)


def without_lengths(segments: Boundaries[Tensor]) -> Boundaries[Tensor]:
    """Replaces lengths by offsets. Kernels use `prepare_offsets` instead."""
    if segments.lengths is None:
        return segments
    offsets = offsets_of(segments.lengths)
    if not segments.unsafe:
        _check_lengths(segments.lengths, offsets, segments.length)
    return Boundaries(None, offsets, None, segments.axis, segments.length, segments.count)


def offsets_spec(segments: Boundaries[TensorSpec]) -> TensorSpec:
    """The spec of the offsets that are given, or that `prepare_offsets` makes."""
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
                assert_sorted(indices)
            return torch.searchsorted(indices, torch.arange(slots(), dtype=dtype, device=indices.device)), None

        return from_sorted_indices

    group_by = sorts.group_by.nest(ids=segments.indices, num_groups=count, index_dtype=torch.int64)

    def from_indices(indices: Tensor) -> tuple[Tensor, Tensor]:
        order, offsets = group_by(indices)
        return offsets, order

    return from_indices


def end_to_end(along_rows: Tensor, rows: int, length: int) -> Tensor:
    """Positions in each of `rows` rows, or the same in all, as positions in the rows laid end to end."""
    along_rows = along_rows.flatten(0, -2) if along_rows.dim() > 1 else along_rows[None]
    return along_rows.add(torch.arange(rows, device=along_rows.device)[:, None], alpha=length).flatten()
