"""Checks a sort, and reduces it to [outer, length, inner]."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from gpuprims.runtime.checks import (
    INDEX_DTYPES,
    as_integer,
    check_flags,
    check_real,
    check_result_size,
    check_tensor,
    require,
    split_at,
    wrap_dim,
)
from gpuprims.runtime.dispatch.modes import is_eager
from gpuprims.runtime.offsets import Segmented, describe_offsets
from gpuprims.runtime.problem import INTEGERS, Launch, Problem, TensorSpec, is_integral
from gpuprims.vectoradd.copying import FastCopyProblem


class Ordered:
    """Mixed into a problem whose kernels map items to unsigned keys."""

    dtype: torch.dtype
    descending: bool
    has_values: bool  # whether the order of ties shows

    @property
    def sign_bit(self) -> int:
        return self.dtype.is_signed << 8 * self.dtype.itemsize - 1

    @property
    def infinity_bits(self) -> int:
        """The bit pattern of +inf, or 0 for an integer dtype."""
        if not self.dtype.is_floating_point:
            return 0
        lowest_exponent_bit = int(1 / torch.finfo(self.dtype).eps)
        return self.sign_bit - lowest_exponent_bit


@dataclass
class Sort(FastCopyProblem, Segmented, Ordered):
    """Kernels are launched as `launch(keys, payload, offsets, sorted_keys, sorted_values)`, with None if absent.

    The values are the payload if there is one, and else the indices. All but `keys` are contiguous.
    """

    dim: int
    outer: int
    length: int
    inner: int
    descending: bool
    gives_keys: bool
    index_dtype: torch.dtype | None

    @property
    def keys(self) -> TensorSpec:
        assert self.inputs[0] is not None
        return self.inputs[0]

    @property
    def payload(self) -> TensorSpec | None:
        return self.inputs[1]

    @property
    def offsets(self) -> TensorSpec | None:  # type: ignore[override]
        return self.inputs[2]

    @property
    def dtype(self) -> torch.dtype:  # type: ignore[override]
        return self.keys.dtype

    @property
    def rows(self) -> int:
        return self.outer * self.inner

    @property
    def has_values(self) -> bool:  # type: ignore[override]
        return self.payload is not None or self.index_dtype is not None

    @property
    def item_words(self) -> int:
        """The registers that a key takes while it is sorted, with its place in the tile if there are values."""
        return self.dtype.itemsize // 4 + 1 if self.has_values else max(self.dtype.itemsize // 4, 1)

    @property
    def key_strides(self) -> tuple[int, ...]:
        """The strides of the keys as [outer, length, inner]; empty if their layout has no such view."""
        shape, strides, _ = self.keys
        parts = (slice(self.dim), slice(self.dim, self.dim + 1), slice(self.dim + 1, None))
        merged = [merged_stride(shape[part], strides[part]) for part in parts]
        return () if None in merged else tuple(merged)  # type: ignore[arg-type]

    @property
    def copied_specs(self) -> tuple[TensorSpec | None, ...]:
        return self.inputs + self.outputs

    def bind(self, prepare: Callable[[Any], Launch]) -> Launch:
        launch = prepare(self) if self.key_strides else self.through_contiguous_rows(prepare)
        if not self.has_values:
            return lambda keys, payload, offsets, sorted_keys: launch(keys, None, offsets, sorted_keys, None)
        if not self.gives_keys:
            return lambda keys, payload, offsets, indices: launch(keys, None, offsets, None, indices)
        return launch

    def through_contiguous_rows(self, prepare: Callable[["Sort"], Launch]) -> Launch:
        """Prepare a kernel that takes only contiguous rows, with copies around it where this problem has other ones."""
        keys = TensorSpec.contiguous((self.rows, self.length), self.dtype)
        rows = replace(self, inputs=(keys, *self.inputs[1:]), dim=1, outer=self.rows, inner=1)
        launch = prepare(rows)
        if self.inner == 1 and self.key_strides == rows.key_strides:
            return launch

        keys_as_rows = self._prepare_as_rows(self.keys)
        if self.inner == 1:  # all other tensors are rows already
            return lambda keys, *others: launch(keys_as_rows(keys), *others)

        payload_as_rows = self._prepare_as_rows(self.payload)
        result_specs = [self._spec_as_rows(spec) for spec in self.outputs]
        copies_back = [
            self.prepare_copy(result.movedim(-1, self.dim), output)
            for result, output in zip(result_specs, self.outputs, strict=True)
        ]
        allocators = list(map(self.allocator, result_specs))

        def launch_on_copies(keys: Tensor, payload: Tensor | None, offsets: Tensor | None, *outputs: Any) -> None:
            results = [allocate() for allocate in allocators]
            sorted_keys = results[0] if self.gives_keys else None
            sorted_values = results[-1] if self.has_values else None
            launch(keys_as_rows(keys), payload_as_rows(payload), offsets, sorted_keys, sorted_values)
            present = [output for output in outputs if output is not None]
            for copy_back, result, output in zip(copies_back, results, present, strict=True):
                copy_back(result.movedim(-1, self.dim), output)

        return launch_on_copies

    def _spec_as_rows(self, spec: TensorSpec) -> TensorSpec:
        return TensorSpec.contiguous(spec.movedim(self.dim, -1).shape, spec.dtype)

    def _prepare_as_rows(self, spec: TensorSpec | None) -> Callable[[Any], Any]:
        """A function from such an input to a tensor whose memory holds its rows one after another."""
        if spec is None or (moved := spec.movedim(self.dim, -1)).is_contiguous():
            return lambda tensor: tensor
        wanted = self._spec_as_rows(spec)
        allocate, copy = self.allocator(wanted), self.prepare_copy(moved, wanted)

        def as_rows(tensor: Tensor) -> Tensor:
            rows = allocate()
            copy(tensor.movedim(self.dim, -1), rows)
            return rows

        return as_rows


@dataclass
class GroupBy(Problem):
    """Kernels are launched as `launch(ids, order, offsets)`. The ids are contiguous, and int32 or int64."""

    count: int
    groups: int
    id_dtype: torch.dtype
    index_dtype: torch.dtype


def merged_stride(shape: Sequence[int], strides: Sequence[int]) -> int | None:
    """The stride of these dimensions as one."""
    dims = [(size, stride) for size, stride in zip(shape, strides, strict=True) if size > 1]
    if any(outer != size * stride for (_, outer), (size, stride) in itertools.pairwise(dims)):
        return None
    return dims[-1][1] if dims else 1


def check_index_dtype(index_dtype: torch.dtype, largest_index: int) -> None:
    if index_dtype not in INDEX_DTYPES:
        raise RuntimeError(f"index_dtype must be torch.int32 or torch.int64, not {index_dtype}")
    if index_dtype == torch.int32:
        require(largest_index < 2**31, lambda: f"index_dtype torch.int32 cannot hold the position {largest_index}")


def quickest_index_dtype(input: Tensor, dim: int) -> torch.dtype:
    """The narrowest type for positions that the user never sees. A traced graph may later meet any length."""
    return torch.int32 if is_eager() and (not input.dim() or input.shape[dim] <= 2**31) else torch.int64


def checked_keys(keys: Any) -> Sequence[Tensor]:
    """The keys of a lexsort, as a sequence. A tensor holds them along its first dimension."""
    if isinstance(keys, Tensor) and keys.dim():
        keys = keys.unbind()
    if not isinstance(keys, (tuple, list)) or not keys:
        raise TypeError("keys must be a sequence of at least one Tensor")
    for key in keys:
        check_tensor(key, "each of keys", keys[0].device if isinstance(keys[0], Tensor) else None)
    return keys


def check_keys_along(first: Tensor, others: Sequence[Tensor], dim: int, index_dtype: torch.dtype) -> None:
    for key in others:
        if key.shape != first.shape:
            raise ValueError(f"all keys must have one shape, not {tuple(first.shape)} and {tuple(key.shape)}")
    check_index_dtype(index_dtype, split_at(first.shape, wrap_dim(dim, first.dim()))[1] - 1)


def describe(
    input: Tensor,
    payload: Tensor | None,
    offsets: Tensor | None,
    dim: int,
    descending: bool,
    index_dtype: torch.dtype = torch.int64,
    *,
    out: tuple[Tensor, ...],
    gives_keys: bool = True,
    gives_indices: bool = True,
    name: str = "input",
) -> Sort:
    check_tensor(input, name)
    check_flags(descending=descending)
    dim = wrap_dim(dim, input.dim())
    outer, length, inner = split_at(input.shape, dim)
    check_real(input.dtype, name)
    check_index_dtype(index_dtype, length - 1)
    sorted_keys = TensorSpec.contiguous_like(input)
    payload_spec = None if payload is None else sorted_keys._replace(dtype=payload.dtype)
    sorted_values = sorted_keys._replace(dtype=index_dtype) if gives_indices else payload_spec
    return Sort(
        input.device,
        (TensorSpec.of(input), payload_spec, describe_offsets(offsets, input.device)),
        (sorted_keys,) * gives_keys + ((sorted_values,) if sorted_values else ()),
        dim,
        outer,
        length,
        inner,
        bool(descending),
        gives_keys,
        index_dtype if gives_indices else None,
    )


def describe_by_key(
    keys: Tensor, values: Tensor, offsets: Tensor | None, dim: int, descending: bool, *, out: tuple[Tensor, ...]
) -> Sort:
    check_tensor(keys, "keys")
    check_tensor(values, "values", keys.device)
    if values.shape != keys.shape:
        raise RuntimeError(f"values must have the keys' shape {tuple(keys.shape)}, not {tuple(values.shape)}")
    return describe(keys, values, offsets, dim, descending, out=out, gives_indices=False, name="keys")


def describe_groups(ids: Tensor, num_groups: int, index_dtype: torch.dtype, *, out: tuple[Tensor, ...]) -> GroupBy:
    check_tensor(ids, "ids")
    if ids.dim() != 1:
        raise RuntimeError(f"ids must be 1-D, but has shape {tuple(ids.shape)}")
    if not is_integral(ids.dtype):
        raise RuntimeError(f"ids must be integers, not {ids.dtype}")
    groups, count = as_integer(num_groups, "num_groups"), ids.shape[0]
    require(groups >= 0, lambda: f"num_groups must not be negative, but is {groups}")
    check_result_size((groups + 1,), "num_groups")
    check_index_dtype(index_dtype, count)
    id_dtype = torch.int32 if ids.dtype in (torch.bool, *INTEGERS[:-1]) else torch.int64
    outputs = (TensorSpec.contiguous((count,), index_dtype), TensorSpec.contiguous((groups + 1,), index_dtype))
    return GroupBy(
        ids.device, (TensorSpec.contiguous(ids.shape, id_dtype),), outputs, count, groups, id_dtype, index_dtype
    )
