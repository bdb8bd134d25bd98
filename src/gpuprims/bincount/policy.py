"""bincount's kernels in the order that they are tried. Values are measured on an H100; other GPUs inherit them."""

from dataclasses import dataclass

from gpuprims.runtime.registry import register


@dataclass(frozen=True)
class Walk:
    threads: int
    vectors: int  # that a thread loads at once
    blocks: int  # for each multiprocessor
    least_block_bytes: int  # of input; a smaller share is not worth another block's counters
    table_bytes: int  # the most shared memory to spend on copies of the counters


@dataclass(frozen=True)
class Programs:
    warps: int
    items: int  # that a program loads at once
    programs: int  # for each multiprocessor
    most_bins: int = 0  # that it counts on chip
    table_bins: int = 0  # a smaller table is copied up to this size, so that fewer atomics meet


_WALK = Walk(threads=1024, vectors=4, blocks=2, least_block_bytes=16384, table_bytes=48 * 1024)
_INTERPRETED = Programs(warps=1, items=64, programs=3, most_bins=32, table_bins=16)

register("bincount.cuda.on_chip", _WALK)
register("bincount.cuda.in_memory", _WALK)
register(
    "bincount.cuda.weighted", Walk(threads=1024, vectors=2, blocks=2, least_block_bytes=16384, table_bytes=48 * 1024)
)
register("bincount.triton.counts", Programs(4, 2048, 8, most_bins=1024), interpreter=_INTERPRETED)
register("bincount.triton.weighted", Programs(4, 1024, 16, table_bins=65536), interpreter=_INTERPRETED)
