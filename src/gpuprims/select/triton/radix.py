"""Any few ranks, or a top-k, of long rows, by the radix select of search.py.

Each query has a search of its own, and only the slice that holds its rank is read in the last phase. The second rank of
a quantile is the next tie, or else the successor. A top-k is all up to its last rank, written in the order of its
positions for a nested sort to finish.
"""

import triton
import triton.language as tl

from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.problem import Launch
from gpuprims.select.policy import RadixSelect
from gpuprims.select.problem import Selection
from gpuprims.select.triton.search import (
    NANS,
    advance,
    load_tile,
    prepare_search,
    read_result,
    read_slices,
    start_task,
    tile_mask,
    tile_positions,
    why_not,
)
from gpuprims.select.triton.sorting import then_sort
from gpuprims.sort.triton.keys import to_keys


@triton.jit
def _write_tie(
    task: tl.tuple,
    Row: tl.tensor,
    Value: tl.tensor,
    Index: tl.tensor,
    key: tl.tensor,
    which: tl.tensor,  # of the slice's items with that key, from 1; nothing is written for 0
    SEARCH: tl.constexpr,
) -> None:
    ITEMS: tl.constexpr = SEARCH.items
    first, end = task[5], task[6]
    upcoming = load_tile(Row, first, end, ITEMS)
    while (which > 0) & (first < end):
        x, upcoming = upcoming, load_tile(Row, first + ITEMS, end, ITEMS)
        is_tie = (tile_mask(first, end, ITEMS) & (to_keys(x, SEARCH) == key)).to(tl.int32)
        ties = tl.sum(is_tie)
        if which <= ties:
            position = first + tl.sum((tl.cumsum(is_tie, 0) < which.to(tl.int32)).to(tl.int32))
            tl.store(Value, tl.load(Row + position))
            tl.store(Index, position)
        which -= ties
        first += ITEMS


@triton.jit
def _write_ranks(
    task: tl.tuple,
    Row: tl.tensor,
    Values: tl.tensor,
    Indices: tl.tensor,
    inner: tl.tensor,
    slices: tl.tensor,
    SEARCH: tl.constexpr,
) -> None:
    State, slice = task[0], task[4]
    found, goal = read_result(State, SEARCH)
    other, ties, gaps = read_slices(State, slices, SEARCH)
    earlier, own = tl.sum(tl.where(other < slice, ties, 0)), tl.sum(tl.where(other == slice, ties, 0))
    wanted = goal.to(tl.int64)  # which of the row's ties, from 1
    for at in range(1 + SEARCH.finds_successor):
        key, which = found, tl.where(wanted - earlier <= own, wanted - earlier, 0)
        if SEARCH.finds_successor:
            if wanted > tl.sum(ties):  # the next rank is then the first item with the next key
                gap = tl.min(gaps.to(found.dtype))
                is_first = slice == tl.min(tl.where(gaps.to(found.dtype) == gap, other, slices))
                key, which = found + 1 + gap, is_first.to(tl.int64)
            wanted += tl.load(State + NANS, volatile=True) == 0
        _write_tie(task, Row, Values + at * inner, Indices + at * inner, key, which, SEARCH)


@triton.jit
def _write_leading(
    task: tl.tuple,
    Row: tl.tensor,
    Values: tl.tensor,
    Indices: tl.tensor,
    inner: tl.tensor,
    slices: tl.tensor,
    SEARCH: tl.constexpr,
) -> None:
    State, _, _, _, slice, first, end = task
    found, goal = read_result(State, SEARCH)
    wanted = goal.to(tl.int64)  # of the ties
    other, all_ties, all_below = read_slices(State, slices, SEARCH)
    ties, below = tl.sum(tl.where(other < slice, all_ties, 0)), tl.sum(tl.where(other < slice, all_below, 0))
    place, wanted = below + tl.minimum(ties, wanted), tl.maximum(wanted - ties, 0)
    ITEMS: tl.constexpr = SEARCH.items
    upcoming = load_tile(Row, first, end, ITEMS)
    while first < end:
        x, upcoming = upcoming, load_tile(Row, first + ITEMS, end, ITEMS)
        keys, inside = to_keys(x, SEARCH), tile_mask(first, end, ITEMS)
        is_below, is_tie = inside & (keys < found), inside & (keys == found)
        flags = is_below.to(tl.int32) << 16 | is_tie.to(tl.int32)  # both are counted in one word
        total, room = tl.sum(flags), tl.minimum(wanted, ITEMS).to(tl.int32)
        taken = tl.minimum(total & 0xFFFF, room)
        if (total >> 16) + taken > 0:
            counts = tl.cumsum(flags, 0)
            is_kept = is_below | (is_tie & (counts & 0xFFFF <= room))
            at = (place + ((counts >> 16) + tl.minimum(counts & 0xFFFF, room) - 1)) * inner
            tl.store(Values + at, x, is_kept)
            tl.store(Indices + at, tile_positions(first, ITEMS), is_kept)
        place, wanted = place + (total >> 16) + taken, wanted - taken
        first += ITEMS


@triton.jit(do_not_specialize=["rows", "searches", "slices", "slice_tiles", "rank", "count"])
def select_by_digits(
    X: tl.tensor,
    Ranks: tl.tensor,
    Values: tl.tensor,
    Indices: tl.tensor,
    States: tl.tensor,
    rows: tl.int32,
    searches: tl.int32,
    slices: tl.int32,
    slice_tiles: tl.int32,
    length: tl.tensor,
    row_stride: tl.tensor,
    inner: tl.tensor,
    SEARCH: tl.constexpr,
    rank: tl.int64,  # that is searched for, unless there are Ranks
    count: tl.int64,
) -> None:
    task = start_task(States, rows, searches, slices, slice_tiles, length, SEARCH)
    phase, row, search = task[1], task[2], task[3]
    Row = X + row * row_stride
    if phase <= SEARCH.digits:
        goal = tl.minimum(tl.maximum(rank if Ranks is None else tl.load(Ranks + search), 0), length - 1) + 1
        advance(task, Row, goal.to(tl.float64), None, slices, length, SEARCH)
    elif SEARCH.counts_below:
        start = row // inner * count * inner + row % inner
        _write_leading(task, Row, Values + start, Indices + start, inner, slices, SEARCH)
    else:
        start = (row // inner * searches + search) * count * inner + row % inner
        _write_ranks(task, Row, Values + start, Indices + start, inner, slices, SEARCH)


def declines(problem: Selection, policy: RadixSelect, gpu: Gpu) -> str | None:
    if problem.is_leading and problem.is_sorted and 2 * problem.count > problem.length:
        return "most of the row would be sorted anyway"
    return why_not(problem, policy, problem.queries)


def prepare(problem: Selection, policy: RadixSelect, gpu: Gpu) -> Launch:
    constants = (problem.count - 1 if problem.is_leading else problem.first, problem.count)
    select = prepare_search(select_by_digits, problem, policy, gpu, problem.queries, *constants)
    return then_sort(problem, lambda input, ranks, offsets, *outputs: select(input, ranks, *outputs))
