"""Launches long_rows.cu."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.cuda import with_scratch
from gpuprims.runtime.dispatch.registry import policies_of
from gpuprims.runtime.problem import Launch, TensorSpec, TensorStandIn
from gpuprims.runtime.torch_internals import empty_cuda
from gpuprims.sort.cuda.items import is_strided
from gpuprims.sort.cuda.sample_sort import declines_count, sample_sort_entry_point
from gpuprims.sort.policy import SampleSort
from gpuprims.sort.problem import Sort, describe_by_key


def declines(problem: Sort, policy: SampleSort, gpu: Gpu) -> str | None:
    # The rows that fit a block never get here: block_rows has at least as many threads.
    return declines_count(problem, policy)


def prepare(problem: Sort, policy: SampleSort, gpu: Gpu) -> Launch:
    if not is_strided(problem):
        return _prepare_rows(problem, policy, gpu)
    return problem.through_contiguous_rows(lambda rows: _prepare_rows(rows, policy, gpu))


def _prepare_rows(problem: Sort, policy: SampleSort, gpu: Gpu) -> Launch:
    sort = with_scratch(sample_sort_entry_point(__file__, problem, policy, gpu))
    if problem.dtype != torch.int64 or policy.narrowed is None:
        return lambda *arrays: sort(*arrays, None)

    # Most int64 keys fit int32, so a sort of their low halves goes first. It gives up if a key does not fit, and only
    # then does the wide sort do any work. The flag stays on the GPU, so there is no host-device synchronisation.
    halves = replace(problem, inputs=(problem.keys._replace(dtype=torch.int32), *problem.inputs[1:]))
    sort_halves = with_scratch(sample_sort_entry_point(__file__, halves, policy.narrowed, gpu, narrows=True))

    def launch(*arrays: Tensor | None) -> None:
        needs_wide_sort = empty_cuda((1,), (1,), torch.bool)
        sort_halves(*arrays, needs_wide_sort)
        sort(*arrays, needs_wide_sort)

    return launch


def prepare_conditional_sort(
    keys: TensorSpec, payload: TensorSpec, device: torch.device, gpu: Gpu
) -> Callable[..., tuple[Tensor, Tensor]]:
    """A `sort_by_key` of one long row that also takes a flag on the device, and writes nothing unless that is set."""
    operands: list[Any] = [TensorStandIn(spec, device) for spec in (keys, payload)]
    problem = describe_by_key(operands[0], operands[1], None, 0, False, out=())
    policy = policies_of("sort.cuda.long_rows", problem, gpu)[-1]  # the one for any length
    sort = with_scratch(sample_sort_entry_point(__file__, problem, policy, gpu))
    allocate_keys, allocate_values = map(problem.allocator, problem.outputs)

    def launch(keys: Tensor, payload: Tensor, is_needed: Tensor) -> tuple[Tensor, Tensor]:
        results = allocate_keys(), allocate_values()
        sort(keys, payload, None, *results, is_needed)
        return results

    return launch
