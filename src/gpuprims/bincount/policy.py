"""bincount's kernels in the order that they are tried. Values are measured on an H100; other GPUs inherit them."""

from dataclasses import dataclass

from gpuprims.runtime.architecture import KIB
from gpuprims.runtime.registry import register


@dataclass(frozen=True)
class Walk:
    threads: int
    vectors: int  # that a thread loads at once
    blocks: int  # for each multiprocessor
    least_block_bytes: int  # of input; a smaller share is not worth another block's counters


@dataclass(frozen=True)
class OnChip(Walk):
    table_bytes: int  # the most shared memory to spend on copies of the table
    least_bytes_for_blocks: int = 2**25  # of input; less takes one block to a multiprocessor
    most_reads: int = 3  # of the input, as the bins take more tables and passes
    few_items: int = 2**23  # that may be read in all, however many tables the weights take
    least_row: int = 2048  # items and bins


@dataclass(frozen=True)
class InMemory(Walk):
    few_items: int = 2**21
    bins_per_item: int = 16  # from which on it takes any number of items


@dataclass(frozen=True)
class Bands:
    threads: int
    tile_threads: int
    tile_blocks: int  # to a multiprocessor, which limits the registers
    most_exact_bands: int = 1024  # past this, the smaller tables of scaled sums pay for their second pass


@dataclass(frozen=True)
class Runs:
    threads: int


@dataclass(frozen=True)
class Programs:
    warps: int
    items: int  # that a program loads at once
    programs: int  # for each multiprocessor
    most_bins: int = 0  # that it counts on chip
    table_bins: int = 0  # a smaller table is copied up to this size, so that fewer atomics meet


_INTERPRETED = Programs(warps=1, items=64, programs=3, most_bins=32, table_bins=16)

_IN_MEMORY = InMemory(1024, 4, 2, 16 * KIB)

# These two come first where the bins are too many, or too empty, to be worth a table.
register("bincount.cuda.in_memory", _IN_MEMORY, lambda case: case.bins > max(8192, case.items // 16))
register("bincount.cuda.runs", Runs(threads=512), lambda case: case.bins > 2**23)
register("bincount.cuda.on_chip", OnChip(1024, 4, 2, 16 * KIB, 48 * KIB), lambda case: case.weight_dtype is None)
register("bincount.cuda.on_chip", OnChip(1024, 4, 1, 16 * KIB, 200 * KIB), lambda case: case.weight_dtype is not None)
register("bincount.cuda.in_memory", _IN_MEMORY)
register("bincount.cuda.bands", Bands(threads=1024, tile_threads=512, tile_blocks=2))
register("bincount.triton.counts", Programs(4, 2048, 8, most_bins=1024), interpreter=_INTERPRETED)
register("bincount.triton.weighted", Programs(4, 1024, 16, table_bins=65536), interpreter=_INTERPRETED)
