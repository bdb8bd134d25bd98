"""Lets a kernel that reduces along the first axis serve any other."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from gpuprims.runtime.problem import Launch
from gpuprims.runtime.symbolic import later
from gpuprims.segment_reduce.boundaries import end_to_end
from gpuprims.segment_reduce.problem import Reduction
from gpuprims.segment_reduce.spread import Spread


def _flat_offsets(problem: Reduction, offsets: Tensor) -> Tensor:
    """They are malformed if the given ones are, so the kernel's own check serves."""
    offsets = offsets.long()
    if not problem.segments.checks_offsets:
        offsets = offsets.clamp(0, problem.length)
    elif problem.has_rows_of_offsets:
        # Shared offsets need no help: if they leave their row, they leave the data in the first row or the last.
        offsets = offsets.where(offsets.clamp(0, problem.length) == offsets, -problem.outer * problem.length - 1)
    return end_to_end(offsets, problem.outer, problem.length)


def with_rows_end_to_end(problem: Reduction, prepare: Callable[[Reduction], Launch]) -> Launch:
    """Lays the outer rows end to end, with a gap segment for the items between each and the next."""
    if problem.outer == 1:
        return prepare(problem)
    rows, slots = problem.outer, problem.segments.count + 1
    segments = replace(problem.segments, length=rows * problem.length, count=rows * slots - 1)
    launch = prepare(replace(problem, outer=1, segments=segments, rows=rows * problem.rows))
    current = later((problem, rows, slots))

    def reduce(
        data: Any, offsets: Tensor, order: Any, gather: Any, weights: Any, initial: Any, empty: float, *outputs: Tensor
    ) -> None:
        problem, rows, slots = current()

        def with_gaps(values: Tensor) -> Tensor:
            return torch.nn.functional.pad(values.view(rows, slots - 1, problem.inner), (0, 0, 0, 1))

        data = (*data[:-1], with_gaps(data[-1])) if type(data) is tuple else data
        order = None if order is None else end_to_end(order, rows, problem.length)
        gather = None if gather is None else end_to_end(gather, rows, problem.rows)
        weights = None if weights is None else weights.flatten().repeat(rows)
        initial = with_gaps(initial) if isinstance(initial, Tensor) else initial
        results = [output.new_empty(rows, slots, problem.inner) for output in outputs]
        given_empty = -1 if problem.gives_positions else empty
        launch(data, _flat_offsets(problem, offsets), order, gather, weights, initial, given_empty, *results)
        for output, result in zip(outputs, results, strict=True):
            kept, target = result[:, :-1], output.view(rows, problem.segments.count, problem.inner)
            if not problem.gives_positions:
                target.copy_(kept)
            elif problem.length > 1:  # the -1 of an empty segment stays
                torch.fmod(kept, problem.length, out=target)
            else:
                torch.clamp(kept, max=0, out=target)
            if problem.gives_positions and problem.fills:
                target.masked_fill_(kept < 0, empty)

    return reduce


def flat_boundaries(problem: Spread, offsets: Tensor, indices: Tensor) -> Tensor:
    """Offsets get a gap after each outer row, as above. Indices get none, and those out of range go past the end."""
    if problem.outer == 1:
        return indices if problem.has_indices else offsets.view(-1)
    if not problem.has_indices:
        return end_to_end(offsets.long().clamp(0, problem.length), problem.outer, problem.length)
    is_outside = (indices < 0) | (indices.long() >= problem.segments.count)
    return end_to_end(
        indices.long().masked_fill(is_outside, problem.outer * problem.segments.count),
        problem.outer,
        problem.segments.count,
    )
