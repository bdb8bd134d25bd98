"""segment_reduce's kernels in the order that they are tried. Values are measured on an H100; others inherit them."""

from dataclasses import dataclass, replace
from typing import Any

from gpuprims.runtime.architecture import INTERPRETER, MIB, SECTOR_BYTES
from gpuprims.runtime.dispatch.registry import PolicyTable, of_kind, register
from gpuprims.segment_reduce.ids import Screening
from gpuprims.segment_reduce.item_gradients import RowGradients, WeightGradients
from gpuprims.segment_reduce.operators import MEAN, SUM
from gpuprims.segment_reduce.problem import Reduction, Softmax, reduction_of
from gpuprims.segment_reduce.spread import Spread


@dataclass(frozen=True)
class MergePath:
    threads: int
    thread_bytes: int  # of a tile
    blocks_per_sm: int  # which limits the registers
    min_tiles: int  # for each multiprocessor; a small input takes smaller tiles


@dataclass(frozen=True)
class Chunks:
    threads: int
    blocks_per_sm: int  # which limits the registers
    strip_bytes: int  # the most of a row that one block takes
    share: int  # the steps of the merge path for each group of threads
    min_tiles: int  # as for MergePath
    finishes_strips_in_turn: bool = False
    cached_bytes: int = 0  # strips are twice as wide if a table's strip is then no larger


@dataclass(frozen=True)
class Dots:
    threads: int
    lane_vectors: int  # that a lane should load from a row, once the lanes span a cache line


@dataclass(frozen=True)
class Small:
    """One warp to each result."""

    max_length: int  # of the axis
    max_items: int
    max_results: int


@dataclass(frozen=True)
class FewIndices:
    """One warp to each index and column, which picks its segment's rows from all the indices."""

    max_length: int
    max_comparisons: int  # of two indices, over all the warps
    comparisons_per_segment: int  # that are allowed beyond those, since grouping takes time for each segment


@dataclass(frozen=True)
class Owners:
    threads: int
    blocks_per_sm: int
    strip_bytes: int  # of a row, that one block takes unless there are many segments
    max_length: int
    max_bytes: int  # of the items and the results
    max_waves: int  # of blocks, each of which reads all the indices


@dataclass(frozen=True)
class ShortAxis:
    """One thread to each vector of results."""

    max_length: int
    max_stride_bytes: int  # between the segments of neighbouring threads


@dataclass(frozen=True)
class Spreading:
    threads: int
    tile_bytes: int
    min_tiles: int  # as for MergePath
    strip_bytes: int = 128  # a power of two
    cached_bytes: int = 24 * MIB  # a smaller table needs no strips


@dataclass(frozen=True)
class Tiles:
    warps: int
    items: int
    columns: int  # the most that one tile spans


@dataclass(frozen=True)
class Levels(Tiles):
    ranges: int  # the most segments or blocks that one program takes
    steps: int  # that a program takes through a block
    pair_items: int = 256  # the most of a box whose states have two parts, unless one range takes more
    prefetched_lines: int = 0  # of the cache, for each range that lies in one piece
    min_rows: int = 4  # of a box of narrow rows


@dataclass(frozen=True)
class Occurring(Levels):
    max_length: int = 2**15
    min_comparisons: int = 2**24  # of one index with another, which it may make however few the segments are
    comparisons_per_segment: int = 32
    sort_warps: int = 4
    sorted_items: int = 8  # of a program
    compared_items: int = 256  # at once


OCCURRING_SEGMENTS = PolicyTable(FewIndices(max_length=2048, max_comparisons=2**23, comparisons_per_segment=32))
SHORT_AXIS = PolicyTable(ShortAxis(max_length=128, max_stride_bytes=64))
SMALL = PolicyTable(Small(max_length=2048, max_items=2**18, max_results=2**14))
OWNERS = PolicyTable(
    Owners(threads=512, blocks_per_sm=1, strip_bytes=128, max_length=2**15, max_bytes=32 * MIB, max_waves=2)
)
OWNERS_BY_OFFSETS = PolicyTable(replace(OWNERS["sm_90"], max_length=2**14, max_bytes=8 * MIB))
MERGE_PATH = PolicyTable(MergePath(threads=256, thread_bytes=128, blocks_per_sm=6, min_tiles=3))
CHUNKS = PolicyTable(Chunks(threads=128, blocks_per_sm=8, strip_bytes=512, share=128, min_tiles=4))
CHUNKS_OF_A_TABLE = PolicyTable(
    Chunks(
        threads=128,
        blocks_per_sm=8,
        strip_bytes=128,
        share=128,
        min_tiles=4,
        finishes_strips_in_turn=True,
        cached_bytes=48 * MIB,
    )
)
DOTS = PolicyTable(Dots(threads=256, lane_vectors=4))
SPREAD_NARROW_ROWS = PolicyTable(Spreading(threads=128, tile_bytes=32768, min_tiles=3))
SPREAD = PolicyTable(Spreading(threads=128, tile_bytes=8192, min_tiles=3))
TRITON_LEVELS = PolicyTable(
    Levels(warps=1, items=512, columns=128, ranges=128, steps=16, prefetched_lines=32),
    interpreter=Levels(warps=1, items=256, columns=4, ranges=32, steps=2),
)
TRITON_NARROW_LEVELS = PolicyTable(
    Levels(warps=1, items=256, columns=16, ranges=128, steps=16), interpreter=TRITON_LEVELS[INTERPRETER.key]
)
TRITON_OCCURRING = PolicyTable(
    Occurring(warps=1, items=512, columns=128, ranges=128, steps=16, min_rows=128),
    interpreter=Occurring(**vars(TRITON_LEVELS[INTERPRETER.key]), sorted_items=32, compared_items=32),
)
TRITON_SPREAD = PolicyTable(Tiles(warps=2, items=512, columns=128), interpreter=Tiles(warps=1, items=32, columns=4))
TRITON_DOTS = PolicyTable(Tiles(warps=4, items=2048, columns=128), interpreter=Tiles(warps=1, items=64, columns=4))
TRITON_IDS = PolicyTable(Tiles(warps=4, items=1024, columns=1), interpreter=Tiles(warps=1, items=32, columns=1))

_spreads, _sums_item_gradients = of_kind(Spread), of_kind(RowGradients)


def _reduces(problem: Any) -> bool:
    return isinstance(problem, (Reduction, Softmax)) and not isinstance(problem, RowGradients)


def _reduces_in_place(problem: Any) -> bool:
    return _reduces(problem) and reduction_of(problem).reads_rows_in_place


def _is_weighted_count(problem: Any) -> bool:
    """A float sum or mean by unsorted indices alone, which for scalars needs no sort."""
    if not _reduces_by_unsorted_indices(problem) or isinstance(problem, Softmax) or problem.gather or problem.weights:
        return False
    return problem.operator in (SUM, MEAN) and problem.dtype.is_floating_point


def _rereads_rows(problem: Any) -> bool:
    reduction = reduction_of(problem)
    return reduction.length > reduction.rows


def _reduces_by_unsorted_indices(problem: Any) -> bool:
    return _reduces(problem) and reduction_of(problem).segments.needs_grouping


def _is_mostly_empty(problem: Any) -> bool:
    """An empty segment's aux result is not computed then, but the gradient of a tensor of initial values reads it."""
    reduction = reduction_of(problem)
    needs_every_aux = reduction.has_initials and len(reduction.outputs) > 1
    return 0 < reduction.length < reduction.segments.count and not needs_every_aux


def _has_narrow_rows(problem: Any) -> bool:
    return reduction_of(problem).inner < 16 and not reduction_of(problem).has_wide_rows


def _has_many_results(problem: Any) -> bool:
    """So many that a thread for each beats a warp for each."""
    return reduction_of(problem).outputs[0].numel > 2**13


register("segment_reduce.cuda.counting", where=_is_weighted_count, when=lambda problem: problem.length > 2**13)
register("segment_reduce.cuda.owners", OWNERS, _reduces_by_unsorted_indices)
register("segment_reduce.cuda.direct", OCCURRING_SEGMENTS, _reduces_by_unsorted_indices, when=_is_mostly_empty)
register("segment_reduce.cuda.direct", SHORT_AXIS, _reduces, when=_has_many_results)
register("segment_reduce.cuda.direct", SMALL, _reduces)
register("segment_reduce.cuda.direct", SHORT_AXIS, _reduces)
register("segment_reduce.cuda.owners", OWNERS_BY_OFFSETS, _reduces)
register("segment_reduce.cuda.counting", where=_is_weighted_count)
register("segment_reduce.cuda.merge_path", MERGE_PATH, _reduces_in_place)
register("segment_reduce.cuda.chunks", CHUNKS_OF_A_TABLE, _reduces, when=_rereads_rows)
register("segment_reduce.cuda.chunks", CHUNKS, _reduces)
register("segment_reduce.cuda.row_gradients", CHUNKS_OF_A_TABLE, _sums_item_gradients, when=_rereads_rows)
register("segment_reduce.cuda.row_gradients", CHUNKS, _sums_item_gradients)
register("segment_reduce.cuda.weight_gradients", DOTS, of_kind(WeightGradients))
register("segment_reduce.cuda.ids", where=of_kind(Screening))
register(
    "segment_reduce.cuda.spread", SPREAD_NARROW_ROWS, _spreads, when=lambda problem: problem.row_bytes < SECTOR_BYTES
)
register("segment_reduce.cuda.spread", SPREAD, _spreads)
register("segment_reduce.triton.occurring", TRITON_OCCURRING, _reduces_by_unsorted_indices, when=_is_mostly_empty)
register("segment_reduce.triton.counting", TRITON_IDS, _is_weighted_count)
register("segment_reduce.triton.levels", TRITON_NARROW_LEVELS, of_kind(Reduction, Softmax), when=_has_narrow_rows)
register("segment_reduce.triton.levels", TRITON_LEVELS, of_kind(Reduction, Softmax))
register("segment_reduce.triton.weight_gradients", TRITON_DOTS, of_kind(WeightGradients))
register("segment_reduce.triton.ids", TRITON_IDS, of_kind(Screening))
register("segment_reduce.triton.spread", TRITON_SPREAD, _spreads)
