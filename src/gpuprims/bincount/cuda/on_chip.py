"""Launches on_chip.cu."""

import functools
import itertools

import torch

from gpuprims.bincount.cuda.histogram import (
    EXACT,
    SCALED,
    Accumulator,
    accumulator_variant,
    after_exact_sums,
    choose_accumulator,
    even_window,
    histogram_parameters,
    histogram_shape,
    possible_accumulators,
    scratch_budget,
)
from gpuprims.bincount.cuda.rows import blocks_per_row, edge_type, row_shape, with_edges
from gpuprims.bincount.length import BYTE_VALUES
from gpuprims.bincount.policy import OnChip
from gpuprims.bincount.problem import Count, Histogram
from gpuprims.runtime.architecture import KIB, Gpu
from gpuprims.runtime.compiler.spec import Parameter
from gpuprims.runtime.cuda import BOTH, entry_point, specialize, with_scratch
from gpuprims.runtime.problem import Launch, ceil_div
from gpuprims.runtime.symbolic import sym_max, sym_min


def _reserved_bytes(problem: Count) -> int:
    """Of shared memory, for the reduction in binning.cuh."""
    return KIB if isinstance(problem, Histogram) else 0


def _accumulator(problem: Count, policy: OnChip, gpu: Gpu) -> Accumulator:
    return choose_accumulator(problem, prefers_exact=problem.bins <= policy.max_reads * EXACT.max_bins(gpu))


def declines(problem: Count, policy: OnChip, gpu: Gpu) -> str | None:
    if problem.inner > 1:
        return "the counted dimension is not the innermost"
    if problem.items + problem.bins < policy.min_row and problem.outer > 8 * gpu.multiprocessors:
        return "the rows are too short for a block each"
    accumulator = _accumulator(problem, policy, gpu)
    reads = ceil_div(problem.bins, accumulator.max_bins(gpu)) * accumulator.passes
    is_little_work = (
        problem.weight_dtype is not None and reads * problem.count <= policy.max_total_loads and problem.bins < 2**31
    )
    return None if reads <= policy.max_reads or is_little_work else "so many bins would take too many passes"


def _variant(accumulator: Accumulator, covers_every_value: bool) -> dict[str, Parameter]:
    return {**accumulator_variant(accumulator), "kCoversEveryValue": covers_every_value}


def prepare(problem: Count, policy: OnChip, gpu: Gpu) -> Launch:
    accumulator = _accumulator(problem, policy, gpu)
    run = _prepare_sums(problem, policy, gpu, accumulator)
    if accumulator is SCALED and problem.bins <= EXACT.max_bins(gpu) and problem.count >= policy.min_one_pass_items:
        run = after_exact_sums(problem, _prepare_sums(problem, policy, gpu, EXACT), run)
    return with_edges(problem, functools.partial(run, None))


def _prepare_sums(problem: Count, policy: OnChip, gpu: Gpu, accumulator: Accumulator) -> Launch:
    """The launch takes the flag `needs_scales` and the edges, each of which may be None, and then a Count's tensors."""
    window = even_window(problem.bins, accumulator.max_bins(gpu, _reserved_bytes(problem)))
    # A bin for every value of a byte saves the range check, whose cost shows at 16 items to a load.
    counts_bytes = problem.dtype == torch.uint8 and problem.weight_dtype is None and not isinstance(problem, Histogram)
    covers_every_value = counts_bytes and window == problem.bins
    classes = itertools.product(possible_accumulators(problem), BOTH if counts_bytes else [False])
    window = sym_max(window, BYTE_VALUES) if covers_every_value else window

    # The grid is one wave of resident blocks.
    window_bytes, block_bytes = window * accumulator.shared_bytes, gpu.shared_bytes // policy.blocks_per_sm - KIB
    is_large = problem.count * problem.item_bytes > policy.min_full_occupancy_bytes or problem.outer > 1
    blocks = gpu.multiprocessors * (policy.blocks_per_sm if window_bytes <= block_bytes and is_large else 1)
    max_scratch_bytes = scratch_budget(problem) + problem.count * (problem.item_bytes - 1)
    if problem.outputs[0].numel * accumulator.scratch_bytes > max_scratch_bytes:
        blocks = 0  # which leaves one block to each row and window, and so needs no global accumulators
    row_blocks = blocks_per_row(
        problem, blocks // ceil_div(problem.bins, window), sym_max(policy.min_block_bytes, window_bytes)
    )

    slice_bytes = problem.items * problem.item_bytes // row_blocks
    run = entry_point(
        __file__,
        gpu,
        row_shape(problem, row_blocks),
        histogram_shape(accumulator, window, sym_min(block_bytes, policy.max_replica_bytes, slice_bytes // 4)),
        variants=specialize(_variant, (accumulator, covers_every_value), classes),
        **histogram_parameters(problem),
        Edge=edge_type(problem),
        kThreads=policy.threads,
        kBlocksPerSm=policy.blocks_per_sm,
        kVectors=policy.vectors,
    )
    return with_scratch(run)
