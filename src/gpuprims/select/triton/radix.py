"""Any few ranks, or a top-k, of long rows, by the radix select of search.py.

Each rank has a search of its own, and only the slice that holds it is read in the last phase. A top-k is all up to its
last rank, written in the order of its positions for a nested sort to finish.
"""

import triton
import triton.language as tl

from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.problem import Launch
from gpuprims.select.policy import RadixSelect
from gpuprims.select.problem import Selection
from gpuprims.select.triton.search import (
    advance,
    count_before,
    load_tile,
    prepare_search,
    read_result,
    start_task,
    tile_positions,
    why_not,
)
from gpuprims.select.triton.sorting import then_sort
from gpuprims.sort.triton.keys import to_keys


@triton.jit
def _write_rank(
    task: tl.tuple, Row: tl.tensor, Value: tl.tensor, Index: tl.tensor, slices: tl.tensor, SEARCH: tl.constexpr
) -> None:
    State, _, _, _, slice, first, end = task
    found, goal = read_result(State, SEARCH)
    wanted = goal.to(tl.int64)  # which of the ties, from 1
    left = tl.where(wanted <= count_before(State, slice + 1, slices, SEARCH)[1], wanted, 0)
    left -= count_before(State, slice, slices, SEARCH)[1]
    while (left > 0) & (first < end):
        x, inside = load_tile(Row, first, end, SEARCH.items)
        is_tie = (inside & (to_keys(x, SEARCH) == found)).to(tl.int32)
        ties = tl.sum(is_tie)
        if left <= ties:
            position = first + tl.sum((tl.cumsum(is_tie, 0) < left.to(tl.int32)).to(tl.int32))
            tl.store(Value, tl.load(Row + position))
            tl.store(Index, position)
        left -= ties
        first += SEARCH.items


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
    below, ties = count_before(State, slice, slices, SEARCH)
    place, wanted = below + tl.minimum(ties, wanted), tl.maximum(wanted - ties, 0)
    ITEMS: tl.constexpr = SEARCH.items // 2  # a scatter takes twice the registers
    while first < end:
        x, inside = load_tile(Row, first, end, ITEMS)
        keys = to_keys(x, SEARCH)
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
    rank: tl.int64,  # the last that is wanted, unless there are Ranks
    count: tl.int64,
    IS_LEADING: tl.constexpr,
) -> None:
    task = start_task(States, rows, searches, slices, slice_tiles, length, SEARCH)
    phase, row, search = task[1], task[2], task[3]
    Row = X + row * row_stride
    if phase <= SEARCH.digits:
        last = rank if Ranks is None else tl.load(Ranks + search // count) + search % count
        advance(
            task, Row, (tl.minimum(tl.maximum(last, 0), length - 1) + 1).to(tl.float64), None, slices, length, SEARCH
        )
    elif IS_LEADING:
        start = row // inner * count * inner + row % inner
        _write_leading(task, Row, Values + start, Indices + start, inner, slices, SEARCH)
    else:
        start = (row // inner * searches + search) * inner + row % inner
        _write_rank(task, Row, Values + start, Indices + start, slices, SEARCH)


def _searches(problem: Selection) -> int:
    return 1 if problem.is_leading else problem.queries * problem.count


def declines(problem: Selection, policy: RadixSelect, gpu: Gpu) -> str | None:
    if problem.is_leading and problem.is_sorted and 2 * problem.count > problem.length:
        return "most of the row would be sorted anyway"
    return why_not(problem, policy, _searches(problem))


def prepare(problem: Selection, policy: RadixSelect, gpu: Gpu) -> Launch:
    constants = (problem.first + problem.count - 1, problem.count, problem.is_leading)
    select = prepare_search(select_by_digits, problem, policy, gpu, _searches(problem), *constants)
    return then_sort(problem, lambda input, ranks, offsets, *outputs: select(input, ranks, *outputs))
