"""Counts in one pass: on chip when the bins are few, and otherwise with atomics on the output."""

import torch
import triton
import triton.language as tl

from gpuprims.bincount.case import Count
from gpuprims.bincount.policy import Programs
from gpuprims.bincount.triton.walk import load_bins, own_share, programs_per_row, through_rows
from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.case import Launch, next_power_of_two
from gpuprims.runtime.triton.launch import launcher


@triton.jit(do_not_specialize=["bins", "row_programs"])
def count_values(
    X: tl.tensor,
    Counts: tl.tensor,
    items: tl.tensor,
    bins: tl.tensor,
    row_programs: tl.tensor,
    ITEMS: tl.constexpr,
    COUNTERS: tl.constexpr,  # on chip; 0 for none
) -> None:
    row, first, stride = own_share(row_programs, ITEMS)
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


def declines(case: Count, policy: Programs, gpu: Gpu) -> str | None:
    return "it takes no weights" if case.weight_dtype else None


def prepare(case: Count, policy: Programs, gpu: Gpu) -> Launch:
    return through_rows(case, lambda rows: _prepare_rows(rows, policy, gpu))


def _prepare_rows(case: Count, policy: Programs, gpu: Gpu) -> Launch:
    possible = min(case.bins, torch.iinfo(case.dtype).max + 1)
    counters = max(next_power_of_two(possible), 32) if possible <= policy.most_bins else 0
    row_programs = programs_per_row(case, policy, gpu)
    constants = (case.items, case.bins, row_programs, policy.items, counters)
    kernel = launcher(count_values, case.outer * row_programs, policy.warps, *constants)
    return lambda input, weights, out: kernel(input, out.zero_())
