"""A histogram in one pass, by atomics on each program's private bins, and on the output for those that it lacks.

It clears the output and reads the input once. Bins that fill a few tables are cut into windows instead: a program for
each window reads the same items, which all but the first find in the L2 cache.

No program waits for another. Counts are integers, so they do not depend on the order of the atomics.
"""

import triton
import triton.language as tl

from gpuprims.bincount.policy import Histograms, Windows
from gpuprims.bincount.problem import Count, Histogram
from gpuprims.bincount.triton.find_bins import bins_of
from gpuprims.bincount.triton.rows import load_bins, program_slice, programs_per_row, through_rows
from gpuprims.bincount.triton.table import Table, plan_table
from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.problem import Launch, ceil_div
from gpuprims.runtime.symbolic import pin
from gpuprims.runtime.triton import private_bins
from gpuprims.runtime.triton.launch import launcher


@triton.jit(do_not_specialize=["bins", "row_programs"])
def count_values(
    X: tl.tensor,
    Edges: tl.tensor,  # None for ids
    Counts: tl.tensor,
    items: tl.tensor,
    bins: tl.tensor,
    row_programs: tl.tensor,
    ITEMS: tl.constexpr,
    SLOTS: tl.constexpr,
    IS_CACHE: tl.constexpr,
    WINDOWS: tl.constexpr,
) -> None:
    row, first, stride = program_slice(row_programs, ITEMS, WINDOWS)
    first_bin = tl.program_id(0) % WINDOWS * SLOTS
    Counts += row * bins + first_bin
    PLANE: tl.constexpr = SLOTS & -SLOTS  # a tensor's size must be a power of two
    if SLOTS:
        table = private_bins.new_table(PLANE, SLOTS // PLANE + IS_CACHE)
    while first < items:
        at = tl.multiple_of(first, ITEMS) + tl.arange(0, ITEMS)
        if Edges is None:
            values, counted = load_bins(X + row * items, at, items, bins, "" if WINDOWS > 1 else "evict_first")
        else:
            values, counted = bins_of(tl.load(X + row * items + at, at < items, 0), at < items, Edges, bins)
        if WINDOWS > 1:
            values -= first_bin
            counted &= values.to(tl.uint32) < SLOTS
        if SLOTS:
            address, is_private = private_bins.find_slots(table, values, counted, SLOTS, 1, IS_CACHE)
            private_bins.increment(address, is_private)
            counted &= ~is_private
        if IS_CACHE:
            tl.atomic_add(Counts + values, 1, counted, sem="relaxed")
        first += stride
    if SLOTS:
        for start in range(0, SLOTS, PLANE):
            bin, words = private_bins.read_table(table + 4 * start, PLANE, 1, IS_CACHE)
            tl.atomic_add(Counts + start + bin, words[0].to(tl.int64), words[0] > 0, sem="relaxed")


def _count_windows(problem: Count, policy: Histograms) -> int:
    return ceil_div(problem.possible_bins, policy.window_bins) if isinstance(policy, Windows) else 1


def declines(problem: Count, policy: Histograms, gpu: Gpu) -> str | None:
    if isinstance(policy, Windows) and _count_windows(problem, policy) * problem.item_bytes > policy.max_read_bytes:
        return "the bins take too many windows"
    return (
        "it takes edges along the innermost dimension" if isinstance(problem, Histogram) and problem.inner > 1 else None
    )


def prepare(problem: Count, policy: Histograms, gpu: Gpu) -> Launch:
    return through_rows(problem, lambda rows: _prepare_rows(rows, policy, gpu))


def _prepare_rows(problem: Count, policy: Histograms, gpu: Gpu) -> Launch:
    table, windows = plan_table(problem, policy, words=1), pin(_count_windows(problem, policy))
    if isinstance(policy, Windows):
        table = Table(policy.window_bins, False)
    row_programs = programs_per_row(problem, policy, table.slots, gpu, windows)
    items = (
        policy.items
        if table.is_cache or isinstance(problem, Histogram)
        else policy.items * max(4 // problem.dtype.itemsize, 1)
    )
    constants = (problem.items, problem.bins, row_programs, items, *table, windows)
    kernel = launcher(count_values, problem.outer * row_programs * windows, policy.warps, *constants)
    if isinstance(problem, Histogram):
        return lambda input, weights, edges, out: kernel(input, edges, out.zero_())
    return lambda input, weights, out: kernel(input, None, out.zero_())
