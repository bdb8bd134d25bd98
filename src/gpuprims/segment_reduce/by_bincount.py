"""A sum of scalars by unsorted indices as a weighted bincount, which needs no sort."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from gpuprims.bincount import operations as counting
from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.problem import Launch, TensorSpec
from gpuprims.segment_reduce.ids import Screening
from gpuprims.segment_reduce.operators import Epilogue
from gpuprims.segment_reduce.problem import Reduction


def declines(problem: Reduction, policy: Any, gpu: Gpu) -> str | None:
    return None if problem.outer * problem.inner == 1 and problem.length > 0 else "it takes one column of items"


def prepare_with(problem: Reduction, prepare_check: Callable[[Screening], Launch]) -> Launch:
    """The backend's check is launched without an output."""
    segments, indices = problem.segments, problem.segments.given
    is_mean, fills = problem.operator.epilogue is Epilogue.MEAN, problem.fills
    bins = {"input": indices, "length": segments.count}
    sum_bins = counting.bincount.nest(**bins, weights=TensorSpec.contiguous(indices.shape, problem.dtype))
    count_bins = counting.bincount.nest(**bins) if is_mean or fills else None
    sum_into, check = None, None
    if problem.dtype.itemsize >= 4 and not count_bins:  # the bins are then of the result's dtype
        weights, result = (TensorSpec.contiguous((size,), problem.dtype) for size in (problem.length, segments.count))
        sum_into = counting.bincount.nest(**bins, weights=weights, out=result)
    if segments.checks_indices:  # a bincount passes over values outside its bins
        checked = Screening(problem.device, (indices,), (indices,), segments.count, None, "indices", unsafe=False)
        check = prepare_check(checked)

    def launch(data: Tensor, indices: Tensor, *others: Any) -> None:
        *_, initial, empty, out = others
        data, out = data.view(-1), out.view(-1)
        has_initials = isinstance(initial, Tensor)  # which may be `out` itself
        sums = sum_into(indices, data, out) if sum_into and not has_initials else sum_bins(indices, data)
        if check:
            check(indices, None)
        if has_initials or initial != 0:
            sums.add_(initial.view(-1) if has_initials else initial)
        if count_bins:
            counts = count_bins(indices)
            sums = sums.div_(counts.clamp(min=1)) if is_mean else sums
            sums = sums.masked_fill_(counts == 0, empty) if fills else sums
        if sums is not out:
            out.copy_(sums)

    return launch
