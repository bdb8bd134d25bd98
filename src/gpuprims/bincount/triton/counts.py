"""A histogram in one pass: privatised in each program when the bins are few, and otherwise by atomics on the output.

It clears the output and reads the input once. No program waits for another. Counts are integers, so they do not depend
on the order of the atomics.
"""

import torch
import triton
import triton.language as tl

from gpuprims.bincount.policy import Programs
from gpuprims.bincount.problem import Count
from gpuprims.bincount.triton.rows import load_bins, program_slice, programs_per_row, through_rows
from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.problem import Launch, next_power_of_two
from gpuprims.runtime.triton.launch import launcher


@triton.jit(do_not_specialize=["bins", "row_programs"])
def count_values(
    X: tl.tensor,
    Counts: tl.tensor,
    items: tl.tensor,
    bins: tl.tensor,
    row_programs: tl.tensor,
    ITEMS: tl.constexpr,
    COUNTERS: tl.constexpr,  # the bins of the private histogram, or 0 for none
) -> None:
    row, first, stride = program_slice(row_programs, ITEMS)
    Counts += row * bins
    counters = tl.zeros([max(COUNTERS, 1)], tl.int32)
    while first < items:
        values, counted = load_bins(X + row * items, tl.multiple_of(first, ITEMS) + tl.arange(0, ITEMS), items, bins)
        if COUNTERS:
            counters += tl.histogram(tl.where(counted, values, 0).to(tl.int32), COUNTERS, counted)
        else:
            tl.atomic_add(Counts + values, 1, counted, sem="relaxed")
        first += stride
    if COUNTERS:
        tl.atomic_add(Counts + tl.arange(0, COUNTERS), counters.to(tl.int64), counters > 0, sem="relaxed")


def declines(problem: Count, policy: Programs, gpu: Gpu) -> str | None:
    return "it takes no weights" if problem.weight_dtype else None


def prepare(problem: Count, policy: Programs, gpu: Gpu) -> Launch:
    return through_rows(problem, lambda rows: _prepare_rows(rows, policy, gpu))


def _prepare_rows(problem: Count, policy: Programs, gpu: Gpu) -> Launch:
    possible = min(problem.bins, torch.iinfo(problem.dtype).max + 1)
    counters = max(next_power_of_two(possible), 32) if possible <= policy.max_bins else 0
    row_programs = programs_per_row(problem, policy, gpu)
    constants = (problem.items, problem.bins, row_programs, policy.items, counters)
    kernel = launcher(count_values, problem.outer * row_programs, policy.warps, *constants)
    return lambda input, weights, out: kernel(input, out.zero_())
