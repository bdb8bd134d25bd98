"""Launches bands.cu."""

import functools
import math
import operator
from typing import NamedTuple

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
from gpuprims.bincount.policy import Bands
from gpuprims.bincount.problem import MAX_BLOCK_ITEMS, Count
from gpuprims.runtime.architecture import KIB, Gpu
from gpuprims.runtime.compiler.spec import Parameter
from gpuprims.runtime.compiler.structs import Struct
from gpuprims.runtime.cuda import divisor, entry_point, specialize, with_scratch
from gpuprims.runtime.problem import Launch, ceil_div
from gpuprims.runtime.symbolic import sym_max, sym_min

MAX_BUCKETS = 2047  # and one more takes the out-of-range values
THREAD_ITEMS = 16  # of a tile that is being partitioned
RESERVED_BYTES = 10 * KIB  # of shared memory, for what either pass keeps beside its tile or its histogram
MIN_SLICE_ITEMS = 2**15
SLACK = 1.25  # so that uniformly distributed items give no bucket a second slice


class Widths(NamedTuple):
    index_bits: int
    local_bin_bytes: int
    has_lines: bool


# A call takes the first that is wide enough. Rare sizes share a build.
WIDTHS = [Widths(32, 2, False), Widths(32, 1, True), Widths(32, 2, True), Widths(64, 2, True), Widths(64, 4, True)]


def declines(problem: Count, policy: Bands, gpu: Gpu) -> str | None:
    return None


def prepare(problem: Count, policy: Bands, gpu: Gpu) -> Launch:
    bins = problem.outputs[0].numel
    prefers_exact = bins <= policy.max_exact_buckets * EXACT.max_bins(gpu, RESERVED_BYTES)
    accumulator = choose_accumulator(problem, prefers_exact)
    run = _prepare_sums(problem, policy, gpu, accumulator)
    if accumulator is SCALED and prefers_exact and problem.count >= policy.min_one_pass_items:
        run = after_exact_sums(problem, _prepare_sums(problem, policy, gpu, EXACT), run)
    return functools.partial(run, None)


def _prepare_sums(problem: Count, policy: Bands, gpu: Gpu, accumulator: Accumulator) -> Launch:
    """The launch takes the flag `needs_scales` or None, and then a Count's tensors."""
    # The buckets fill whole waves of blocks, and where possible each fits one block's histogram.
    bins = problem.outputs[0].numel
    max_bins = accumulator.max_bins(gpu, RESERVED_BYTES)
    waves = ceil_div(bins, max_bins * gpu.multiprocessors)
    bucket_bins = ceil_div(bins, sym_min(waves * gpu.multiprocessors, MAX_BUCKETS))
    buckets, window = ceil_div(bins, bucket_bins), even_window(bucket_bins, max_bins)

    # A bucket that is split into slices needs global accumulators. Longer slices leave fewer such buckets.
    within_budget = ceil_div(problem.count * bucket_bins * accumulator.scratch_bytes, scratch_budget(problem))
    balanced = math.floor(SLACK * problem.count / (gpu.multiprocessors * sym_min(waves, 2)))
    slice_items = sym_min(sym_max(balanced, within_budget, MIN_SLICE_ITEMS), MAX_BLOCK_ITEMS // 2)

    fits_32_bits = sym_max(problem.count, bins + 2 * bucket_bins) < 2**30
    local_bin_bytes = 1 if bucket_bins <= 2**8 else 2 if bucket_bins <= 2**16 else 4
    needed = Widths(32 if fits_32_bits else 64, local_bin_bytes, bool(problem.outer * problem.inner > 1))
    widths = next(each for each in WIDTHS if all(map(operator.ge, each, needed)))
    bits, classes = widths.index_bits, [(each, *other) for each in possible_accumulators(problem) for other in WIDTHS]

    def variant(accumulator: Accumulator, bits: int, local_bin_bytes: int, has_lines: bool) -> dict[str, Parameter]:
        staged_bytes = local_bin_bytes + problem.item_bytes - problem.dtype.itemsize
        tile_bytes = policy.tile_threads * THREAD_ITEMS * staged_bytes
        return {
            **accumulator_variant(accumulator),
            "Index": torch.uint32 if bits == 32 else torch.uint64,
            "LocalBin": f"uint{8 * local_bin_bytes}_t",
            "kHasLines": has_lines,
            "kTileThreads": policy.tile_threads // ceil_div(tile_bytes + RESERVED_BYTES, gpu.shared_bytes),
        }

    def divisor_in_64_bit_fields(value: int) -> Struct:
        return Struct(8, **divisor(value, bits).fields)

    sizes = Struct(
        count=problem.count,
        line_bins=problem.bins,
        bins=bins,
        buckets=buckets,
        bucket_bins=bucket_bins,
        slice_items=slice_items,
        max_split_buckets=sym_min(buckets, problem.count // (slice_items + 1)),
        by_bucket=divisor_in_64_bit_fields(bucket_bins),
        by_plane=divisor_in_64_bit_fields(max(problem.items, 1) * problem.inner),
        by_inner=divisor_in_64_bit_fields(problem.inner),
    )
    run = entry_point(
        __file__,
        gpu,
        sizes,
        histogram_shape(
            accumulator, window, sym_min(gpu.shared_bytes - RESERVED_BYTES - KIB, problem.count // buckets)
        ),
        variants=specialize(variant, (accumulator, *widths), classes),
        **histogram_parameters(problem),
        kThreads=policy.threads,
        kTileBlocksPerSm=policy.tile_blocks_per_sm,
        kThreadItems=THREAD_ITEMS,
        kCounters=MAX_BUCKETS + 1,
        kReservedBytes=RESERVED_BYTES,
    )
    return with_scratch(run)
