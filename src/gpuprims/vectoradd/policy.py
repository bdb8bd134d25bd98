"""vectoradd's kernels in the order that they are tried. Values are measured on an H100; other GPUs inherit them."""

from dataclasses import dataclass

from gpuprims.runtime.dispatch.registry import PolicyTable, register


@dataclass(frozen=True)
class Transposed:
    threads: int
    side: int  # of a square tile, in items
    min_size: int  # of both dimensions; a narrower one would leave most of a tile idle, and the cache serves it well


@dataclass(frozen=True)
class Strided:
    threads: int
    vectors: int  # 16-byte vectors that a thread loads from each term


@dataclass(frozen=True)
class Tiled:
    warps: int
    tile_bytes: int
    min_size: int  # as for Transposed


TRANSPOSED = PolicyTable(Transposed(threads=256, side=64, min_size=16))
STRIDED = PolicyTable(Strided(threads=256, vectors=1))
TILED = PolicyTable(
    Tiled(warps=4, tile_bytes=4096, min_size=16),
    interpreter=Tiled(warps=1, tile_bytes=256, min_size=4),
)

register("vectoradd.cuda.transposed", TRANSPOSED)
register("vectoradd.cuda.strided", STRIDED)
register("vectoradd.triton.tiled", TILED)
