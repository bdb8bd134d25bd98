"""Checks a sort, and reduces it to [outer, length, inner]."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from gpuprims.runtime.case import Case, Launch, Spec
from gpuprims.runtime.checks import INDEX_DTYPES, check_flags, check_tensor, split_at, wrap_dim
from gpuprims.runtime.offsets import describe_offsets


@dataclass
class Sort(Case):
    """Kernels are launched as `launch(input, offsets, values, indices)`, with None for what is absent."""

    dtype: torch.dtype
    outer: int
    length: int
    inner: int
    descending: bool
    gives_values: bool
    index_dtype: torch.dtype | None

    @property
    def offsets(self) -> Spec | None:
        return self.inputs[1]

    @property
    def offset_count(self) -> int:
        return self.offsets.numel if self.offsets else 0

    @property
    def sign_bit(self) -> int:
        return self.dtype.is_signed << 8 * self.dtype.itemsize - 1

    @property
    def infinity_bits(self) -> int:
        """Zero for integers."""
        if not self.dtype.is_floating_point:
            return 0
        lowest_exponent_bit = int(1 / torch.finfo(self.dtype).eps)
        return self.sign_bit - lowest_exponent_bit

    def bind(self, prepare: Callable[[Any], Launch]) -> Launch:
        launch = prepare(self)
        if self.index_dtype is None:
            return lambda input, offsets, values: launch(input, offsets, values, None)
        if not self.gives_values:
            return lambda input, offsets, indices: launch(input, offsets, None, indices)
        return launch


def describe(
    input: Tensor,
    offsets: Tensor | None,
    dim: int,
    descending: bool,
    index_dtype: torch.dtype = torch.int64,
    *,
    out: tuple[Tensor, ...],
    gives_values: bool = True,
    gives_indices: bool = True,
) -> Sort:
    check_tensor(input, "input")
    check_flags(descending=descending)
    outer, length, inner = split_at(input.shape, wrap_dim(dim, input.dim()))
    if input.is_complex():
        raise NotImplementedError(f"input must be real, since {input.dtype} has no order")
    if index_dtype not in INDEX_DTYPES:
        raise RuntimeError(f"index_dtype must be torch.int32 or torch.int64, not {index_dtype}")
    if index_dtype == torch.int32 and length > 2**31:
        raise RuntimeError(f"index_dtype torch.int32 cannot index a dimension of {length} items")
    keys = Spec.contiguous(input.shape, input.dtype)
    outputs = (keys,) * gives_values + (keys._replace(dtype=index_dtype),) * gives_indices
    return Sort(
        input.device,
        (keys, describe_offsets(offsets, input.device)),
        outputs,
        input.dtype,
        outer,
        length,
        inner,
        bool(descending),
        gives_values,
        index_dtype if gives_indices else None,
    )
