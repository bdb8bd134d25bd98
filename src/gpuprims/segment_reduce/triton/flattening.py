"""Lets a kernel that reduces along the first axis serve any other."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from gpuprims.runtime.case import Launch
from gpuprims.segment_reduce.boundaries import end_to_end
from gpuprims.segment_reduce.case import Reduction
from gpuprims.segment_reduce.spread_case import Spread


def _flat_offsets(case: Reduction, offsets: Tensor) -> Tensor:
    """They are malformed if the given ones are, so the kernel's own check serves."""
    offsets = offsets.long()
    if not case.checks_offsets:
        offsets = offsets.clamp(0, case.length)
    elif case.has_rows_of_offsets:  # shared ones that leave their row also leave the data, in the first row or the last
        offsets = offsets.where(offsets.clamp(0, case.length) == offsets, -case.outer * case.length - 1)
    return end_to_end(offsets, case.outer, case.length)


def with_rows_end_to_end(case: Reduction, prepare: Callable[[Reduction], Launch]) -> Launch:
    """Lays the outer rows end to end, with one more segment for what lies between each and the next."""
    if case.outer == 1:
        return prepare(case)
    rows, slots = case.outer, case.segments + 1
    launch = prepare(replace(case, outer=1, length=rows * case.length, segments=rows * slots - 1))

    def reduce(data: Tensor, offsets: Tensor, order: Any, initial: float, empty: float, *outputs: Tensor) -> None:
        order = None if order is None else end_to_end(order, rows, case.length)
        results = [output.new_empty(rows, slots, case.inner) for output in outputs]
        launch(data, _flat_offsets(case, offsets), order, initial, empty, *results)
        for output, result in zip(outputs, results, strict=True):
            kept, target = result[:, :-1], output.view(rows, case.segments, case.inner)
            if not case.gives_positions:
                target.copy_(kept)
            elif case.length > 1:  # the -1 of an empty segment stays
                torch.fmod(kept, case.length, out=target)
            else:
                torch.clamp(kept, max=0, out=target)

    return reduce


def flat_boundaries(case: Spread, offsets: Tensor, indices: Tensor) -> Tensor:
    """Offsets get a gap after each outer row, as above. Indices get none, and strays go past the last segment."""
    if case.outer == 1:
        return indices if case.has_indices else offsets.view(-1)
    if not case.has_indices:
        return end_to_end(offsets.long().clamp(0, case.length), case.outer, case.length)
    is_stray = (indices < 0) | (indices.long() >= case.segments)
    return end_to_end(indices.long().masked_fill(is_stray, case.outer * case.segments), case.outer, case.segments)
