"""vectoradd's kernels in the order that they are tried. Values are measured on an H100; other GPUs inherit them."""

from dataclasses import dataclass

from gpuprims.runtime.registry import register


@dataclass(frozen=True)
class Transposed:
    threads: int
    side: int  # of a square tile, in items
    least_size: int  # narrower dimensions would leave most of a tile idle, and the cache serves them well


@dataclass(frozen=True)
class Strided:
    threads: int
    vectors: int  # of 16 bytes, for each thread and term


@dataclass(frozen=True)
class Tiled:
    warps: int
    tile_bytes: int
    least_size: int  # as for Transposed


register("vectoradd.cuda.transposed", Transposed(threads=256, side=64, least_size=16))
register("vectoradd.cuda.strided", Strided(threads=256, vectors=1))
register("vectoradd.triton.tiled", Tiled(warps=4, tile_bytes=4096, least_size=16), interpreter=Tiled(1, 256, 4))
