"""select's kernels in the order that they are tried. Values are measured on an H100; other GPUs inherit them."""

from dataclasses import dataclass
from typing import Any

from gpuprims.runtime.dispatch.registry import PolicyTable, of_kind, register
from gpuprims.select.problem import Quantiles, Selection, TopP


@dataclass(frozen=True)
class Rows:
    """One block to each row."""

    max_threads: int
    thread_items: int  # that a thread should have of a row
    min_length: int  # a sorting network takes shorter rows
    max_short_rows: int  # unless they are so few that the sort's further launches take longer
    max_length: int  # of a few rows, which would leave the other multiprocessors idle
    max_cached_length: int  # of any number of rows


@dataclass(frozen=True)
class WarpRows:
    """One warp to each row."""

    threads: int
    min_length: int  # a sorting network takes the top of shorter rows, several to a warp
    max_count: int
    max_rounds: int  # one for each rank up to the last that is wanted


@dataclass(frozen=True)
class SlicedRows:
    """One block to each row, or several where that would leave multiprocessors idle."""

    max_threads: int
    thread_items: int  # that a thread should have of a row
    min_length: int  # a sorting network takes shorter rows
    min_slice: int
    min_slices_length: int  # of a row, from which slices repay their extra launches


@dataclass(frozen=True)
class Sampled:
    filter_threads: int
    filter_blocks_per_sm: int  # which limits the registers
    max_tile_bytes: int
    max_samples: int
    max_last_list: int  # the most entries that are left to one block
    tenths_of_margin: int = 50  # in standard deviations; about one row in a million then takes the slow way


@dataclass(frozen=True)
class Chunks:
    warps: int
    items: int  # of one program
    min_gain: int  # the least factor by which it must shorten the row
    min_items: int  # of all rows; fewer are read several times sooner than its further kernels are launched


@dataclass(frozen=True)
class RowsInRegisters:
    max_length: int  # below 2^15
    thread_items: int


@dataclass(frozen=True)
class RadixSelect:
    warps: int
    items: int  # of a tile
    programs_per_sm: int  # in each phase
    min_length: int  # for each search of a row, whose bins would else take longer than a sort
    max_searches: int  # of a row; each reads it again
    has_private_bins: bool = True


WARP_ROWS = PolicyTable(WarpRows(threads=128, min_length=17, max_count=16, max_rounds=33))
ROWS = PolicyTable(
    Rows(
        max_threads=512, thread_items=32, min_length=65, max_short_rows=2**15, max_length=2**15, max_cached_length=2**18
    )
)
SAMPLED = PolicyTable(
    Sampled(filter_threads=256, filter_blocks_per_sm=4, max_tile_bytes=2**16, max_samples=8192, max_last_list=2**16)
)
TOP_P = PolicyTable(
    SlicedRows(max_threads=1024, thread_items=16, min_length=17, min_slice=8192, min_slices_length=49152)
)
TRITON_ROWS = PolicyTable(
    RowsInRegisters(max_length=16384, thread_items=16), interpreter=RowsInRegisters(max_length=128, thread_items=2)
)
TRITON_CHUNKS = PolicyTable(
    Chunks(warps=4, items=4096, min_gain=32, min_items=2**24),
    interpreter=Chunks(warps=1, items=64, min_gain=2, min_items=1000),
)
_INTERPRETED = RadixSelect(warps=1, items=64, programs_per_sm=4, min_length=129, max_searches=8, has_private_bins=False)
TRITON_RADIX = PolicyTable(
    RadixSelect(warps=8, items=2048, programs_per_sm=6, min_length=4096, max_searches=10), interpreter=_INTERPRETED
)
TRITON_TOP_P = PolicyTable(
    RadixSelect(warps=4, items=1024, programs_per_sm=8, min_length=2048, max_searches=1), interpreter=_INTERPRETED
)

_selects, _masks = of_kind(Selection), of_kind(TopP)


def _has_whole_rows(problem: Any) -> bool:
    return _selects(problem) and problem.offsets is None


def _has_fixed_ranks(problem: Any) -> bool:
    return _has_whole_rows(problem) and problem.ranks is None


def _is_topk(problem: Any) -> bool:
    return _has_whole_rows(problem) and problem.is_leading


register("select.cuda.warp_rows", WARP_ROWS, _has_fixed_ranks)
register("select.cuda.rows", ROWS, _selects)
register("select.cuda.pieces", ROWS, lambda problem: _selects(problem) and problem.offsets is not None)
register("select.cuda.sampled", SAMPLED, _has_whole_rows)
register("select.cuda.leading", SAMPLED, _is_topk)
register("select.cuda.top_p", TOP_P, _masks)
register("select.cuda.quantiles", where=of_kind(Quantiles))
register("select.cuda.by_sort", where=of_kind(Selection, TopP))
register("select.triton.rows", TRITON_ROWS, _has_fixed_ranks)
register("select.triton.chunks", TRITON_CHUNKS, _is_topk)
register("select.triton.radix", TRITON_RADIX, _has_whole_rows)
register("select.triton.top_p", TRITON_TOP_P, _masks)
register("select.triton.quantiles", where=of_kind(Quantiles))
register("select.triton.by_sort", where=of_kind(Selection, TopP))
