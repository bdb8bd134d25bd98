"""Shares each row of the input among several programs."""

from collections.abc import Callable
from dataclasses import replace

import triton
import triton.language as tl
from torch import Tensor

from gpuprims.bincount.case import Count
from gpuprims.bincount.policy import Programs
from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.case import Launch, ceil_div

MAX_PROGRAM_ITEMS = 2**30  # a program's counters are int32


def programs_per_row(case: Count, policy: Programs, gpu: Gpu) -> int:
    wanted = min(gpu.multiprocessors * policy.programs // case.outer, ceil_div(case.items, policy.items))
    return max(wanted, ceil_div(case.items, MAX_PROGRAM_ITEMS), 1)


def through_rows(case: Count, prepare: Callable[[Count], Launch]) -> Launch:
    """Prepare a kernel that counts along the innermost dimension, with copies around it for any other."""
    if case.inner == 1:
        return prepare(case)
    launch = prepare(replace(case, outer=case.outer * case.inner, inner=1))

    def as_rows(tensor: Tensor) -> Tensor:
        return tensor.view(case.outer, case.items, case.inner).mT.contiguous()

    def launch_on_copies(input: Tensor, weights: Tensor | None, out: Tensor) -> None:
        result = out.new_empty(case.outer, case.inner, case.bins)
        launch(as_rows(input), None if weights is None else as_rows(weights), result)
        out.view(result.mT.shape).copy_(result.mT)

    return launch_on_copies


@triton.jit
def own_share(row_programs: tl.tensor, ITEMS: tl.constexpr) -> tl.tuple:
    """This program's row, its first item, and the distance between its loads."""
    program = tl.program_id(0).to(tl.int64)
    return program // row_programs, program % row_programs * ITEMS, row_programs.to(tl.int64) * ITEMS


@triton.jit
def load_bins(Row: tl.tensor, at: tl.tensor, items: tl.tensor, bins: tl.tensor) -> tl.tuple:
    """The values, and which of them have a bin."""
    values = tl.load(Row + at, at < items, 0)
    if values.dtype != tl.int64:
        values = values.to(tl.int32)
    return values, (at < items) & (values >= 0) & (values < bins)
