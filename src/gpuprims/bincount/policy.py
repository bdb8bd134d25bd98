"""bincount's kernels in the order that they are tried. Values are measured on an H100 unless they say otherwise."""

import sys
from dataclasses import dataclass
from typing import Any

from gpuprims.bincount.edges import EvenEdges
from gpuprims.bincount.problem import Binning, Count, Histogram
from gpuprims.runtime.architecture import KIB, MIB
from gpuprims.runtime.dispatch.registry import PolicyTable, of_kind, register
from gpuprims.sort.policy import SMALL_ITEMS

# Of a Triton program's private bins. Triton's own shared memory needs the rest of the 48 KiB that every GPU gives it.
TABLE_WORDS = 8192


@dataclass(frozen=True)
class RowSlices:
    threads: int
    vectors: int  # that a thread loads at once
    blocks_per_sm: int
    min_block_bytes: int  # of input; a smaller slice does not repay clearing and merging another block's counters


@dataclass(frozen=True)
class OnChip(RowSlices):
    max_replica_bytes: int  # of shared memory, for all the replicas of a block's histogram
    min_full_occupancy_bytes: int = 32 * MIB  # of input; one row of less takes only one block for each SM
    max_reads: int = 3  # of the input, over all windows and passes
    max_total_loads: int = 2**23  # weights may take any number of reads that load no more items than this in all
    min_row: int = 2048  # items plus bins
    min_one_pass_items: int = 2**22  # from which wide weights try exact sums first; derived from the extra launches


@dataclass(frozen=True)
class InMemory(RowSlices):
    small_input_items: int = 2**21  # it takes this many items whatever the number of bins
    bins_per_item: int = 16  # and any number, where there are this many bins for each


@dataclass(frozen=True)
class Bands:
    threads: int  # of a block that accumulates a bucket
    tile_threads: int  # of a block that partitions a tile
    tile_blocks_per_sm: int  # which limits the registers
    max_exact_buckets: int = 1024  # past this, the smaller accumulators of scaled sums repay their second pass
    min_one_pass_items: int = 2**23  # as for OnChip


@dataclass(frozen=True)
class Block:
    threads: int


@dataclass(frozen=True)
class Runs(Block):
    skips_needless_sort: bool = False


@dataclass(frozen=True)
class Programs:
    warps: int
    items: int  # that a program loads at once
    programs_per_sm: int


@dataclass(frozen=True)
class Histograms(Programs):
    min_private_items: int = 8192  # of a row, which repay bins in shared memory
    items_per_slot: int = 4  # that a program should have for each of those bins


@dataclass(frozen=True)
class Windows(Histograms):
    window_bins: int = 11 * 1024  # whose table leaves Triton 4 KiB
    max_read_bytes: int = 32  # for each item, over all windows


@dataclass(frozen=True)
class Sums(Histograms):
    min_common_scale_items: int = 2**21  # derived from the extra launch
    span_items: int = 2048  # that a program loads at once to find that scale


IN_MEMORY = PolicyTable(InMemory(threads=1024, vectors=4, blocks_per_sm=2, min_block_bytes=16 * KIB))
RUNS = PolicyTable(Runs(threads=256))
LARGE_RUNS = PolicyTable(Runs(threads=256, skips_needless_sort=True))
ON_CHIP_COUNTS = PolicyTable(
    OnChip(threads=1024, vectors=4, blocks_per_sm=2, min_block_bytes=16 * KIB, max_replica_bytes=48 * KIB)
)
ON_CHIP_SUMS = PolicyTable(
    OnChip(threads=1024, vectors=4, blocks_per_sm=1, min_block_bytes=16 * KIB, max_replica_bytes=200 * KIB)
)
BANDS = PolicyTable(Bands(threads=1024, tile_threads=512, tile_blocks_per_sm=2))
_INTERPRETED = Histograms(warps=1, items=64, programs_per_sm=3, min_private_items=sys.maxsize)
TRITON_FEW_COUNTS = PolicyTable(
    Histograms(warps=16, items=4096, programs_per_sm=4, items_per_slot=64), interpreter=_INTERPRETED
)
TRITON_COUNTS = PolicyTable(Histograms(warps=8, items=1024, programs_per_sm=6), interpreter=_INTERPRETED)
TRITON_WINDOWS = PolicyTable(Windows(warps=32, items=8192, programs_per_sm=2, items_per_slot=8))
TRITON_SUMS = PolicyTable(
    Sums(warps=8, items=1024, programs_per_sm=6),
    interpreter=Sums(**vars(_INTERPRETED), min_common_scale_items=256, span_items=128),
)

# These are derived, and have not been tuned.
EDGES = PolicyTable(RowSlices(threads=512, vectors=4, blocks_per_sm=4, min_block_bytes=32 * KIB))
FIND_BINS = PolicyTable(Block(threads=512))
TRITON_EDGES = PolicyTable(
    Programs(warps=4, items=1024, programs_per_sm=8), interpreter=Programs(warps=1, items=64, programs_per_sm=3)
)


def _counts(problem: Any) -> bool:
    return isinstance(problem, Count) and problem.weight_dtype is None


def _sums(problem: Any) -> bool:
    return isinstance(problem, Count) and problem.weight_dtype is not None


def _of_ids(problem: Any) -> bool:
    return type(problem) is Count


def _counts_ids(problem: Any) -> bool:
    return _of_ids(problem) and _counts(problem)


def _sums_by_ids(problem: Any) -> bool:
    return _of_ids(problem) and _sums(problem)


def _has_sparse_bins(problem: Count) -> bool:
    return problem.bins > 2**23


# These come first where the bins are too many, or too sparsely filled, to be worth privatising.
register("bincount.cuda.in_memory", IN_MEMORY, _counts, lambda problem: problem.bins > max(8192, problem.items // 16))
register(
    "bincount.cuda.runs",
    LARGE_RUNS,
    _sums_by_ids,
    lambda problem: _has_sparse_bins(problem) and problem.count > SMALL_ITEMS,
)
register("bincount.cuda.runs", RUNS, _sums_by_ids, _has_sparse_bins)
register("bincount.cuda.on_chip", ON_CHIP_COUNTS, _counts)
register("bincount.cuda.on_chip", ON_CHIP_SUMS, _sums)
register("bincount.cuda.in_memory", IN_MEMORY, _counts)
register("bincount.cuda.bands", BANDS, _of_ids)
register("bincount.cuda.by_bins", where=of_kind(Histogram))
register("bincount.cuda.find_bins", FIND_BINS, of_kind(Binning))
register("bincount.cuda.edges", EDGES, of_kind(EvenEdges))
register("bincount.triton.counts", TRITON_FEW_COUNTS, _counts_ids, lambda problem: problem.possible_bins <= TABLE_WORDS)
register("bincount.triton.counts", TRITON_WINDOWS, _counts_ids, lambda problem: problem.items >= 2**22)
register("bincount.triton.counts", TRITON_COUNTS, _counts)
register("bincount.triton.weighted", TRITON_SUMS, _sums_by_ids)
register("bincount.triton.by_bins", where=of_kind(Histogram))
register("bincount.triton.find_bins", TRITON_EDGES, of_kind(Binning))
register("bincount.triton.edges", TRITON_EDGES, of_kind(EvenEdges))
