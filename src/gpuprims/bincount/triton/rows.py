"""A grid-stride loop over each row of the input, which several programs read together."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from gpuprims.bincount.policy import Histograms
from gpuprims.bincount.problem import Count
from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.problem import Launch, TensorSpec, ceil_div
from gpuprims.runtime.symbolic import later, sym_max, sym_min

MAX_PROGRAM_ITEMS = 2**27  # so that no private bin overflows: a count has 32 bits, and a sum 96
STREAMING = tl.constexpr("evict_first")


def programs_per_row(problem: Count, policy: Histograms, slots: int, gpu: Gpu, windows: int = 1) -> int:
    min_items = max(policy.items, policy.items_per_slot * slots)
    resident = gpu.multiprocessors * policy.programs_per_sm
    wanted = sym_min(resident // (problem.outer * windows), ceil_div(problem.items, min_items))
    return sym_max(wanted, ceil_div(problem.items, MAX_PROGRAM_ITEMS), 1)


def through_rows(problem: Count, prepare: Callable[[Count], Launch]) -> Launch:
    """Prepare a kernel that counts along the innermost dimension, with transposes around it for any other."""
    if problem.inner == 1:
        return prepare(problem)
    launch = prepare(replace(problem, outer=problem.outer * problem.inner, inner=1))

    def transposed_spec(length: int, dtype: torch.dtype) -> TensorSpec:
        return TensorSpec.contiguous((problem.outer, problem.inner, length), dtype)

    def prepare_transpose(dtype: torch.dtype) -> Callable[[Tensor], Tensor]:
        given = TensorSpec.contiguous((problem.outer, problem.items, problem.inner), dtype)
        wanted = transposed_spec(problem.items, dtype)
        copy = problem.prepare_copy(given.permute(0, 2, 1), wanted)
        shape, allocate = later(given.shape), problem.allocator(wanted)

        def transpose(tensor: Tensor) -> Tensor:
            copy(tensor.view(shape()).mT, rows := allocate())
            return rows

        return transpose

    transpose_input = prepare_transpose(problem.dtype)
    transpose_weights = prepare_transpose(problem.weight_dtype) if problem.weight_dtype else lambda weights: None
    result_rows = transposed_spec(problem.bins, problem.outputs[0].dtype)
    output = TensorSpec.contiguous((problem.outer, problem.bins, problem.inner), result_rows.dtype)
    copy_back = problem.prepare_copy(result_rows.permute(0, 2, 1), output)
    output_shape, allocate_result = later(output.shape), problem.allocator(result_rows)

    def launch_on_copies(input: Tensor, weights: Any, out: Tensor) -> None:
        result = allocate_result()
        launch(transpose_input(input), transpose_weights(weights), result)
        copy_back(result.mT, out.view(output_shape()))

    return launch_on_copies


@triton.jit
def program_slice(row_programs: tl.tensor, ITEMS: tl.constexpr, windows: tl.tensor = 1) -> tl.tuple:
    """This program's row, its first item, and the distance between its loads. Neighbours take a window each."""
    program = (tl.program_id(0) // windows).to(tl.int64)
    return program // row_programs, program % row_programs * ITEMS, row_programs.to(tl.int64) * ITEMS


@triton.jit
def load_bins(
    Row: tl.tensor, at: tl.tensor, items: tl.tensor, bins: tl.tensor, EVICTION: tl.constexpr = STREAMING
) -> tl.tuple:
    """The values, and which of them have a bin."""
    values = tl.load(Row + at, at < items, 0, eviction_policy=EVICTION)
    if values.dtype != tl.int64:
        values = values.to(tl.int32)
    return values, (at < items) & (values >= 0) & (values < bins)
