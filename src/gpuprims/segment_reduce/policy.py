"""segment_reduce's kernels in the order that they are tried. Values are measured on an H100; others inherit them."""

from dataclasses import dataclass
from typing import Any

from gpuprims.runtime.registry import of_kind, register
from gpuprims.segment_reduce.case import Reduction, Softmax
from gpuprims.segment_reduce.spread_case import Spread


@dataclass(frozen=True)
class MergePath:
    threads: int
    thread_bytes: int
    strip_bytes: int  # of a row that is cut into strips
    blocks: int = 6  # to a multiprocessor, which limits the registers
    least_tiles: int = 3  # for each multiprocessor; a small input takes smaller tiles


@dataclass(frozen=True)
class Small:
    longest: int
    most_items: int
    most_results: int
    scale_for_rows: int  # of those two, where there are outer rows


@dataclass(frozen=True)
class ShortAxis:
    longest: int
    most_stride_bytes: int  # between the segments of neighbouring threads


@dataclass(frozen=True)
class Spreading:
    threads: int
    tile_bytes: int
    least_tiles: int = 3  # as for MergePath


@dataclass(frozen=True)
class Tiles:
    warps: int
    items: int
    columns: int  # the most that one tile spans


@dataclass(frozen=True)
class Levels(Tiles):
    ranges: int  # the most segments or blocks that one program takes
    steps: int  # that a program takes through a block


_reduces, _spreads = of_kind(Reduction, Softmax), of_kind(Spread)


def _has_many_results(case: Any) -> bool:
    """Too many for a warp each."""
    return _reduces(case) and getattr(case, "statistics", case).outputs[0].numel > 2**13


_SHORT_AXIS = ShortAxis(longest=128, most_stride_bytes=64)
_LEVELS = Levels(warps=1, items=512, columns=128, ranges=128, steps=16)

register("segment_reduce.cuda.direct", _SHORT_AXIS, _has_many_results)
register("segment_reduce.cuda.direct", Small(2048, most_items=2**17, most_results=2**14, scale_for_rows=4), _reduces)
register("segment_reduce.cuda.direct", _SHORT_AXIS, _reduces)
register("segment_reduce.cuda.merge_path", MergePath(threads=256, thread_bytes=128, strip_bytes=128), _reduces)
register("segment_reduce.cuda.spread", Spreading(128, 32768), lambda case: _spreads(case) and case.row_bytes < 32)
register("segment_reduce.cuda.spread", Spreading(128, 8192), _spreads)
register("segment_reduce.triton.levels", _LEVELS, _reduces, interpreter=Levels(1, 256, 4, ranges=32, steps=2))
register("segment_reduce.triton.spread", Tiles(warps=2, items=512, columns=128), _spreads, interpreter=Tiles(1, 32, 4))
