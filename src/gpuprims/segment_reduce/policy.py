"""segment_reduce's kernels in the order that they are tried. Values are measured on an H100; others inherit them."""

from dataclasses import dataclass

from gpuprims.runtime.registry import register


@dataclass(frozen=True)
class MergePath:
    threads: int
    thread_bytes: int
    lanes: int  # the most threads that lie across one row


@dataclass(frozen=True)
class Tiles:
    warps: int
    items: int
    columns: int  # the most that one tile spans


register("segment_reduce.cuda.merge_path", MergePath(threads=256, thread_bytes=128, lanes=16))
register("segment_reduce.triton.tiles", Tiles(warps=4, items=2048, columns=32), interpreter=Tiles(1, 32, 4))
