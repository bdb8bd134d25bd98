"""scan's kernels in the order that they are tried. Values are measured on an H100 unless they say otherwise."""

from dataclasses import dataclass, replace

from gpuprims.runtime.registry import register

MIB = 2**20


@dataclass(frozen=True)
class Rows:
    threads: int
    thread_bytes: int  # of the widest tensor
    prefetch_bytes: int  # how far ahead of its own tile a block asks the L2 cache for input
    ticket: bool = True


@dataclass(frozen=True)
class Tiles:
    warps: int
    items: int
    columns: int  # the most that one tile spans
    fan_in: int  # look-back slots that a tile reads at once


_ROWS = Rows(threads=256, thread_bytes=128, prefetch_bytes=4 * MIB)
_ROWS_BEFORE_HOPPER = replace(_ROWS, prefetch_bytes=0)  # derived: they have no bulk prefetch

register("scan.cuda.rows", _ROWS, sm_80=_ROWS_BEFORE_HOPPER, sm_89=_ROWS_BEFORE_HOPPER)
register("scan.triton.tiles", Tiles(warps=4, items=4096, columns=32, fan_in=256), interpreter=Tiles(1, 64, 4, 8))
