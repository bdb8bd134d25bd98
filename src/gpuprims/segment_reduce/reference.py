"""The torch backend."""

import math

import torch
from torch import Tensor

from gpuprims.runtime.case import is_integral, widest_float
from gpuprims.runtime.offsets import assert_offsets, boundaries_passed
from gpuprims.segment_reduce.case import Reduction

_SCATTER_NAMES = {"sum": "sum", "prod": "prod", "max": "amax", "min": "amin"}


def segment_reduce(
    case: Reduction, data: Tensor, lengths: Tensor | None, offsets: Tensor | None, initial: float | None
) -> Tensor:
    offsets = case.find_offsets(lengths, offsets)
    if case.checks_offsets:
        assert_offsets(offsets, case.length)
    offsets = offsets.reshape(-1, case.segments + 1)
    start, empty = case.starting_values(initial)

    wide = widest_float(data, data.dtype)
    items = data.to(torch.int64 if is_integral(data.dtype) else wide).reshape(case.outer, case.length, case.inner)
    # int64 orders uint64 rightly once the top bit is flipped.
    flip = torch.iinfo(torch.int64).min if case.outputs[0].dtype == torch.uint64 else 0
    if flip:
        items, start = items ^ flip, start + flip

    # The first and last slots take the items before and after all the segments.
    slots = boundaries_passed(offsets, case.length)[:, :, None].expand(items.shape)
    totals = items.new_full((case.outer, case.segments + 2, case.inner), start)
    totals = totals.scatter_reduce(1, slots, items, _SCATTER_NAMES[case.operator])[:, 1:-1]
    if case.reduce == "prod" and data.is_floating_point() and math.isfinite(start):  # zero absorbs an overflow
        nonfinite = slots.new_zeros(case.outer, case.segments + 2, case.inner).scatter_add(
            1, slots, (~items.isfinite()).long()
        )
        totals = totals.masked_fill(totals.isnan() & (nonfinite[:, 1:-1] == 0), 0)
    if case.reduce == "mean":
        counts = offsets.diff()[:, :, None]
        totals = torch.where(counts > 0, totals / counts.clamp(min=1), empty)
    return (totals ^ flip if flip else totals).to(case.outputs[0].dtype).reshape(case.outputs[0].shape)
