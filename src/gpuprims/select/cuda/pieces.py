"""A top-k of long segments of any lengths. They are cut into pieces that one block each can take, and a nested top-k
picks each segment's result from those of its pieces.

Pieces count from their segment's start, so only a segment's last one has padding, which then follows all its items.
"""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from gpuprims import select
from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.offsets import assert_offsets
from gpuprims.runtime.problem import Launch, TensorSpec, ceil_div
from gpuprims.runtime.symbolic import later, sym_min
from gpuprims.scan import operations as scans
from gpuprims.select.cuda import rows
from gpuprims.select.cuda.queries import why_unfit
from gpuprims.select.from_sorted import padded
from gpuprims.select.policy import Rows
from gpuprims.select.problem import Selection

MIN_GAIN = 8  # the least factor by which the pieces' results are fewer than the items


def declines(problem: Selection, policy: Rows, gpu: Gpu) -> str | None:
    mean_length = problem.length // problem.queries
    if mean_length < rows.MIN_SEGMENT_LENGTH or MIN_GAIN * problem.count > sym_min(mean_length, policy.max_length):
        return "the segments are so short that a sort is faster"
    return why_unfit(problem)


def prepare(problem: Selection, policy: Rows, gpu: Gpu) -> Launch:
    size, segments = policy.max_length, problem.queries
    pieces, count = segments + problem.length // size, sym_min(problem.count, size // MIN_GAIN)
    edges, ends = (TensorSpec.contiguous((each + 1,), torch.int64) for each in (pieces, segments))
    shape = (problem.outer, pieces * count, problem.inner)
    values, indices = (TensorSpec.contiguous(shape, spec.dtype) for spec in problem.outputs)
    of_pieces = replace(
        problem, inputs=(problem.inputs[0], None, edges), outputs=(values, indices), queries=pieces, count=count
    )
    select_in_pieces = rows.prepare(of_pieces, policy, gpu, pads_with_nan=True)
    lengths = TensorSpec.contiguous((segments,), torch.int64)
    count_pieces = scans.lengths_to_offsets.nest(lengths=lengths, dim=0, checks=False)
    options = {"k": count, "dim": 1, "largest": problem.descending, "sorted": True, "index_dtype": torch.int64}
    select_among_them = select.operations.topk.nest(input=values, offsets=ends, **options)
    allocators, current = [problem.allocator(each) for each in (values, indices)], later((problem, pieces))

    def launch(input: Tensor, ranks: None, offsets: Tensor, *outputs: Any) -> None:
        (problem, pieces), offsets = current(), offsets.long()
        assert_offsets(offsets, problem.length)
        first_pieces = count_pieces(ceil_div(offsets.diff(), size))  # type: ignore[arg-type]
        numbers = torch.arange(pieces + 1, device=input.device)
        owners = torch.searchsorted(first_pieces[1:], numbers, right=True)
        edges = offsets[owners].add_(numbers - first_pieces[owners], alpha=size).clamp_(max=offsets[-1])
        values, indices = (allocate() for allocate in allocators)
        select_in_pieces(input, None, edges, values, indices)
        best, places = select_among_them(values, first_pieces * problem.count)
        found = indices.gather(1, places.flatten(1, 2).clamp(min=0)).view_as(places).masked_fill_(places < 0, -1)
        outputs[0].view_as(best).copy_(padded(problem, best, found < 0))
        outputs[1].view_as(found).copy_(found)

    return launch
