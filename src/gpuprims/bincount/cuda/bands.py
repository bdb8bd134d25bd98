"""Launches bands.cu."""

import functools

import torch

from gpuprims.bincount.case import MOST_BLOCK_ITEMS, Count
from gpuprims.bincount.cuda.table import EXACT, even_window, kind_of, pack_table, room_for_totals, table_types
from gpuprims.bincount.policy import Bands
from gpuprims.runtime.architecture import KIB, Gpu
from gpuprims.runtime.case import Launch, ceil_div
from gpuprims.runtime.cuda import divisor, entry_point, pack, with_scratch

MOST_BANDS = 2047
TILE_ITEMS = 16  # of a thread
RESERVED_BYTES = 10 * KIB  # of shared memory, for the runs that a block collects
LEAST_SLICE = 32 * KIB  # items
SLACK = 1.25  # an even spread of the items gives no band a second slice


def declines(case: Count, policy: Bands, gpu: Gpu) -> str | None:
    return None


def prepare(case: Count, policy: Bands, gpu: Gpu) -> Launch:
    bins = case.outputs[0].numel
    kind = kind_of(case, exact_pays=bins <= policy.most_exact_bands * EXACT.most_bins(gpu, RESERVED_BYTES))
    most_bins = kind.most_bins(gpu, RESERVED_BYTES)
    waves = ceil_div(bins, most_bins * gpu.multiprocessors)
    band_bins = ceil_div(bins, min(waves * gpu.multiprocessors, MOST_BANDS))
    bands, window = ceil_div(bins, band_bins), even_window(band_bins, most_bins)

    # A band of several slices has totals in scratch.
    affordable = ceil_div(case.count * band_bins * kind.total_bytes, room_for_totals(case))
    even = int(SLACK * case.count / (gpu.multiprocessors * min(waves, 2)))
    slice_items = min(max(even, affordable, LEAST_SLICE), MOST_BLOCK_ITEMS // 2)
    shared_bands = min(bands, case.count // (slice_items + 1))

    bits = 32 if max(case.count, bins + 2 * band_bins) < 2**30 else 64
    place_bytes = 1 if band_bins <= 2**8 else 2 if band_bins <= 2**16 else 4
    tile_bytes = policy.tile_threads * TILE_ITEMS * (place_bytes + case.item_bytes - case.dtype.itemsize)
    run = entry_point(
        __file__,
        gpu,
        **table_types(case, kind),
        Index=torch.uint32 if bits == 32 else torch.uint64,
        Local=f"uint{8 * place_bytes}_t",
        kHasLines=case.outer * case.inner > 1,
        kThreads=policy.threads,
        kBlocks=1,
        kTileThreads=policy.tile_threads // ceil_div(tile_bytes + RESERVED_BYTES, gpu.shared_bytes),
        kTileBlocks=policy.tile_blocks,
    )
    divisors = [field for by in (band_bins, max(case.items, 1) * case.inner, case.inner) for field in divisor(by, bits)]
    sizes = pack(case.count, case.bins, bins, bands, band_bins, slice_items, shared_bands, *divisors)
    table = pack_table(kind, window, min(gpu.shared_bytes - RESERVED_BYTES - KIB, case.count // bands))
    return with_scratch(functools.partial(run, sizes, table))
