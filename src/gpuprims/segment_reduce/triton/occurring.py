"""A reduction by a few unsorted indices into many segments, whose work beyond one fill depends on the items alone.

An enumeration sort compares every index with all the others. Each place in the sorted order is then a segment for
levels.py: the first place of a run of equal indices holds the run, and the others are empty and are not written.

No program waits for another. The sort is stable, so a segment's items are joined as they are after a `group_by`.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from gpuprims.runtime import torch_internals
from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.problem import Launch, TensorSpec, ceil_div
from gpuprims.runtime.triton.launch import launcher
from gpuprims.segment_reduce.boundaries import INDEX_OUT_OF_RANGE, Boundaries
from gpuprims.segment_reduce.empty_segments import after_filling
from gpuprims.segment_reduce.policy import Occurring
from gpuprims.segment_reduce.problem import Reduction, Softmax, reduction_of
from gpuprims.segment_reduce.triton import levels


@triton.jit
def _load_ids(Indices: tl.tensor, at: tl.tensor, length: tl.tensor, segments: tl.tensor) -> tl.tensor:
    """Those that are absent or out of range are `segments`, which sorts last."""
    ids = tl.load(Indices + at, at < length, -1)
    return tl.where((ids >= 0) & (ids < segments), ids, segments).to(segments.dtype)


@triton.jit
def _sign_bit(x: tl.tensor) -> tl.tensor:
    """Adding it takes one instruction, where adding a comparison takes three."""
    BITS: tl.constexpr = x.dtype.primitive_bitwidth
    return (x.to(tl.core.get_int_dtype(BITS, False)) >> BITS - 1).to(tl.int32)


@triton.jit(do_not_specialize=["length", "segments"])
def sort_by_enumeration(
    Indices: tl.tensor,
    Order: tl.tensor,
    Offsets: tl.tensor,
    Targets: tl.tensor,  # the segment of the run that starts at each place, or -1
    Valid: tl.tensor,
    length: tl.tensor,
    segments: tl.tensor,
    ITEMS: tl.constexpr,
    OTHERS: tl.constexpr,
) -> None:
    at = tl.program_id(0) * ITEMS + tl.arange(0, ITEMS)[:, None]
    ids = _load_ids(Indices, at, length, segments)
    smaller = tl.zeros([ITEMS, OTHERS], tl.int32)
    up_to, before, first = smaller, smaller, 0
    while first < length:
        other_at = first + tl.arange(0, OTHERS)[None, :]
        others = _load_ids(Indices, other_at, length, segments)
        gap = others - ids
        smaller += _sign_bit(gap)
        up_to += _sign_bit(gap - 1)
        before += _sign_bit(gap - _sign_bit(other_at - at))
        first += OTHERS
    start, end, place = tl.sum(smaller, 1)[:, None], tl.sum(up_to, 1)[:, None], tl.sum(before, 1)[:, None]
    tl.store(Order + place, at, at < length)
    tl.store(Offsets + place + 1, tl.minimum(end, length), at < length)
    tl.store(Targets + place, tl.where((place == start) & (ids < segments), ids, -1), at < length)
    tl.store(Offsets + place, 0, place == 0)
    tl.store(Valid + 0 * at, ids < segments, (at < length) & (place == length - 1))


def declines(problem: Reduction | Softmax, policy: Occurring, gpu: Gpu) -> str | None:
    problem = reduction_of(problem)
    if problem.outer > 1:
        return "it takes the first axis"
    limit = policy.min_comparisons + policy.comparisons_per_segment * problem.segments.count
    is_few = problem.length <= policy.max_length and problem.length * problem.length <= limit
    return None if is_few else "grouping the indices would be less work"


def prepare(problem: Reduction, policy: Occurring, gpu: Gpu) -> Launch:
    length, checks = problem.length, problem.segments.checks_indices
    order, offsets = (TensorSpec.contiguous((size,), torch.int64) for size in (length, length + 1))
    runs = Boundaries(None, offsets, None, 0, length, length, order=order)
    reduce = levels.prepare_runs(problem, runs, policy)
    sizes = (length, problem.segments.count, policy.sorted_items, policy.compared_items)
    sort = launcher(sort_by_enumeration, ceil_div(length, policy.sorted_items), policy.sort_warps, *sizes)
    allocators = [problem.allocator(spec) for spec in (order, offsets, order, levels.FLAG)]

    def launch(data: Tensor, indices: Tensor, no_order: None, *others: Any) -> None:
        order, offsets, targets, valid = [allocate() for allocate in allocators]
        sort(indices, order, offsets, targets, valid)
        reduce(data, offsets, order, *others, targets)
        if checks:
            torch_internals.assert_async(valid, INDEX_OUT_OF_RANGE)

    return after_filling(launch, problem.fills)
