"""Launches bands.cu."""

import torch

from gpuprims.bincount.cuda.histogram import (
    EXACT,
    choose_accumulator,
    even_window,
    histogram_parameters,
    histogram_shape,
    scratch_budget,
)
from gpuprims.bincount.policy import Bands
from gpuprims.bincount.problem import MAX_BLOCK_ITEMS, Count
from gpuprims.runtime.architecture import KIB, Gpu
from gpuprims.runtime.compiler.structs import Struct
from gpuprims.runtime.cuda import divisor, entry_point, with_scratch
from gpuprims.runtime.problem import Launch, ceil_div

MAX_BUCKETS = 2047  # and one more takes the out-of-range values
THREAD_ITEMS = 16  # of a tile that is being partitioned
RESERVED_BYTES = 10 * KIB  # of shared memory, for what either pass keeps beside its tile or its histogram
MIN_SLICE_ITEMS = 2**15
SLACK = 1.25  # so that uniformly distributed items give no bucket a second slice


def declines(problem: Count, policy: Bands, gpu: Gpu) -> str | None:
    return None


def prepare(problem: Count, policy: Bands, gpu: Gpu) -> Launch:
    # The buckets fill whole waves of blocks, and where possible each fits one block's histogram.
    bins = problem.outputs[0].numel
    prefers_exact = bins <= policy.max_exact_buckets * EXACT.max_bins(gpu, RESERVED_BYTES)
    accumulator = choose_accumulator(problem, prefers_exact)
    max_bins = accumulator.max_bins(gpu, RESERVED_BYTES)
    waves = ceil_div(bins, max_bins * gpu.multiprocessors)
    bucket_bins = ceil_div(bins, min(waves * gpu.multiprocessors, MAX_BUCKETS))
    buckets, window = ceil_div(bins, bucket_bins), even_window(bucket_bins, max_bins)

    # A bucket that is split into slices needs global accumulators. Longer slices leave fewer such buckets.
    within_budget = ceil_div(problem.count * bucket_bins * accumulator.scratch_bytes, scratch_budget(problem))
    balanced = int(SLACK * problem.count / (gpu.multiprocessors * min(waves, 2)))
    slice_items = min(max(balanced, within_budget, MIN_SLICE_ITEMS), MAX_BLOCK_ITEMS // 2)

    bits = 32 if max(problem.count, bins + 2 * bucket_bins) < 2**30 else 64
    local_bin_bytes = 1 if bucket_bins <= 2**8 else 2 if bucket_bins <= 2**16 else 4
    tile_bytes = policy.tile_threads * THREAD_ITEMS * (local_bin_bytes + problem.item_bytes - problem.dtype.itemsize)

    def divisor_in_64_bit_fields(value: int) -> Struct:
        return Struct(8, **divisor(value, bits).fields)

    sizes = Struct(
        count=problem.count,
        line_bins=problem.bins,
        bins=bins,
        buckets=buckets,
        bucket_bins=bucket_bins,
        slice_items=slice_items,
        max_split_buckets=min(buckets, problem.count // (slice_items + 1)),
        by_bucket=divisor_in_64_bit_fields(bucket_bins),
        by_plane=divisor_in_64_bit_fields(max(problem.items, 1) * problem.inner),
        by_inner=divisor_in_64_bit_fields(problem.inner),
    )
    run = entry_point(
        __file__,
        gpu,
        sizes,
        histogram_shape(accumulator, window, min(gpu.shared_bytes - RESERVED_BYTES - KIB, problem.count // buckets)),
        **histogram_parameters(problem, accumulator),
        Index=torch.uint32 if bits == 32 else torch.uint64,
        LocalBin=f"uint{8 * local_bin_bytes}_t",
        kHasLines=problem.outer * problem.inner > 1,
        kThreads=policy.threads,
        kTileThreads=policy.tile_threads // ceil_div(tile_bytes + RESERVED_BYTES, gpu.shared_bytes),
        kTileBlocksPerSm=policy.tile_blocks_per_sm,
        kThreadItems=THREAD_ITEMS,
        kCounters=MAX_BUCKETS + 1,
        kReservedBytes=RESERVED_BYTES,
    )
    return with_scratch(run)
