"""compact's kernels in the order that they are tried. Values are measured on an H100; other GPUs inherit them."""

from dataclasses import dataclass
from typing import Any

from gpuprims.compact.problem import Compress, Nonzero, Runs
from gpuprims.runtime.dispatch.registry import PolicyTable, of_kind, register


@dataclass(frozen=True)
class Tiles:
    threads: int = 256
    blocks_per_sm: int = 5  # which limits the registers
    thread_bytes: int = 128  # of flags or items, of which a thread takes at most 32
    max_steps: int = 4  # in each of which a thread takes that many
    min_tiles: int = 8  # for each multiprocessor; a small input takes fewer steps
    max_row_bytes: int = 32  # that compress copies itself; wider rows would leave too few tiles
    min_sorted_inverse: int = 2**22  # items


@dataclass(frozen=True)
class Programs:
    warps: int
    items: int  # of a tile
    max_slices: int  # one for each program; a power of two
    narrow_inverses: range  # the lengths at which a permuted inverse is scattered as int32


TILES = PolicyTable(Tiles())
TRITON_TILES = PolicyTable(
    Programs(warps=8, items=2048, max_slices=2048, narrow_inverses=range(2**22, 2**24)),
    interpreter=Programs(warps=1, items=32, max_slices=4, narrow_inverses=range(64, 128)),
)


def _permutes_only_the_inverse(problem: Any) -> bool:
    if not isinstance(problem, Runs) or (order := problem.inputs[1]) is None:
        return False
    gives_inverse, _, gives_first = problem.gives
    return gives_inverse and not gives_first and order.dtype.itemsize == 4


register("compact.cuda.nonzero", TILES, of_kind(Nonzero))
register("compact.cuda.compress", TILES, of_kind(Compress))
register("compact.cuda.by_positions", where=of_kind(Compress))
register("compact.cuda.sorted_inverse", TILES, _permutes_only_the_inverse)
register("compact.cuda.runs", TILES, of_kind(Runs))
register("compact.triton.tiles", TRITON_TILES)
register("compact.triton.by_positions", where=of_kind(Compress))
