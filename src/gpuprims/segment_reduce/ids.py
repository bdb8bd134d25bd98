"""Screens ids: checks that they lie in [0, limit), and gives -1 for those that do not, or are to be ignored."""

from dataclasses import dataclass

import torch
from torch import Tensor

from gpuprims import segment_reduce
from gpuprims.runtime.checks import INT64_LIMIT, assert_on_device, require
from gpuprims.runtime.offsets import describe_boundaries
from gpuprims.runtime.problem import Problem
from gpuprims.segment_reduce.boundaries import GATHER_OUT_OF_RANGE, INDEX_OUT_OF_RANGE

MESSAGES = {"indices": INDEX_OUT_OF_RANGE, "gather": GATHER_OUT_OF_RANGE}


@dataclass
class Screening(Problem):
    """Kernels are launched as `launch(ids, out)`."""

    limit: int
    ignore_index: int | None
    name: str  # of the user's argument
    unsafe: bool


def describe(
    ids: Tensor,
    limit: int,
    ignore_index: int | None,
    dtype: torch.dtype,
    name: str,
    unsafe: bool,
    out: tuple[Tensor, ...],
) -> Screening:
    spec = describe_boundaries(ids, name, ids.device)
    require(limit >= 0, lambda: f"{'num_rows' if name == 'gather' else 'num_segments'} must not be negative")
    if ignore_index is not None and not -INT64_LIMIT <= ignore_index < INT64_LIMIT:
        raise OverflowError("ignore_index does not fit int64")
    return Screening(ids.device, (spec,), (spec._replace(dtype=dtype),), limit, ignore_index, name, unsafe)


def reference(problem: Screening, ids: Tensor) -> Tensor:
    ids = ids.long()
    is_inside = (ids >= 0) & (ids < problem.limit)
    is_ignored = torch.zeros_like(is_inside) if problem.ignore_index is None else ids == problem.ignore_index
    if not problem.unsafe:
        assert_on_device(is_inside | is_ignored, MESSAGES[problem.name])
    return ids.masked_fill(is_ignored | ~is_inside, -1).to(problem.outputs[0].dtype)


def screened(
    ids: Tensor,
    name: str,
    limit: int,
    ignore_index: int | None = None,
    unsafe: bool = False,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """A copy, which a call may then take as `unsafe`. `dtype` must hold all ids below the limit."""
    return segment_reduce.operations.screen_ids.call(
        ids=ids, limit=limit, ignore_index=ignore_index, dtype=dtype or ids.dtype, name=name, unsafe=unsafe
    )
