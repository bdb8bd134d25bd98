"""One rank, or the first few, of each row that fits a program's registers, by a binary search over the bits of a key.

Each step counts the keys below a guess. The row is read once, and a top-k is written in the order of its
positions, for a nested sort to finish. No program waits for another, and ties go by position.
"""

import triton
import triton.language as tl

from gpuprims.runtime.architecture import WARP_SIZE, Gpu
from gpuprims.runtime.problem import Launch, ceil_div, next_power_of_two
from gpuprims.runtime.symbolic import pin
from gpuprims.runtime.triton.launch import launcher
from gpuprims.select.policy import RowsInRegisters
from gpuprims.select.problem import Selection
from gpuprims.select.triton.sorting import then_sort
from gpuprims.sort.triton.keys import KeyOrder, load_keys

MAX_WARPS = 16  # more would leave a thread too few registers


@triton.jit(do_not_specialize=["rows", "inner", "rank", "count"])
def select_in_rows(
    X: tl.tensor,
    Values: tl.tensor,
    Indices: tl.tensor,
    rows: tl.int64,
    length: tl.tensor,
    row_stride: tl.tensor,
    inner: tl.int64,
    rank: tl.tensor,  # the last that is wanted
    count: tl.tensor,
    ORDER: tl.constexpr,
    IS_LEADING: tl.constexpr,
    PROPAGATES_NAN: tl.constexpr,
    ROWS: tl.constexpr,
    LENGTH: tl.constexpr,
) -> None:
    row, position = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None], tl.arange(0, LENGTH)[None, :]
    inside = (row < rows) & (position < length)
    keys = load_keys(X + row * row_stride + position, inside, ORDER)  # padding is never below a guess
    FETCHED: tl.constexpr = max(LENGTH // 32, 1)
    found, bit = tl.zeros([ROWS, 1], keys.dtype), tl.full((), 1 << ORDER.bits - 1, keys.dtype)
    while bit > 0:
        is_low_enough = tl.sum((keys < found | bit).to(tl.int32), 1, keep_dims=True) <= rank
        found = tl.where(is_low_enough, found | bit, found)
        bit >>= 1
    ties = rank + 1 - tl.sum((keys < found).to(tl.int32), 1, keep_dims=True)  # that lie at or before the rank
    counts = tl.cumsum(tl.where(keys < found, 1 << 16, (keys == found).to(tl.int32)), 1)  # both up to here, in one word
    if IS_LEADING:
        is_kept = (keys < found) | ((keys == found) & (counts & 0xFFFF <= ties))
        place = (counts >> 16) + tl.minimum(counts & 0xFFFF, ties) - 1
    else:
        is_kept, place = (keys == found) & (counts & 0xFFFF == ties), 0 * position
    if PROPAGATES_NAN:
        is_nan = keys == tl.full((), ORDER.nan, keys.dtype)
        first_nan = tl.min(tl.where(is_nan, position, LENGTH), 1, keep_dims=True)
        is_kept = tl.where(first_nan < length, position == first_nan, is_kept)
    first = row // inner * count * inner + row % inner
    tl.store(Indices + first + place * inner, position, is_kept & inside)

    # Fetching the values by those indices takes far fewer registers than a second scatter would.
    tl.debug_barrier()
    done = 0
    while done < count:
        at = done + tl.arange(0, FETCHED)[None, :]
        is_result = (row < rows) & (at < count)
        index = tl.load(Indices + first + at * inner, is_result, 0)
        tl.store(Values + first + at * inner, tl.load(X + row * row_stride + index, is_result), is_result)
        done += FETCHED


def declines(problem: Selection, policy: RowsInRegisters, gpu: Gpu) -> str | None:
    return f"it takes rows of up to {policy.max_length} items" if problem.length > policy.max_length else None


def prepare(problem: Selection, policy: RowsInRegisters, gpu: Gpu) -> Launch:
    padded, warp_items = pin(next_power_of_two(problem.length)), WARP_SIZE * policy.thread_items
    rows, propagates_nan = max(warp_items // padded, 1), problem.propagates_nan and problem.dtype.is_floating_point
    sizes = (problem.rows, problem.length, problem.row_stride, problem.inner, problem.first + problem.count - 1)
    mode = (KeyOrder.of(problem), problem.is_leading, propagates_nan)
    programs, warps = ceil_div(problem.rows, rows), min(rows * padded // warp_items, MAX_WARPS)
    kernel = launcher(select_in_rows, programs, warps, *sizes, problem.count, *mode, rows, padded)
    return then_sort(problem, lambda input, ranks, offsets, *outputs: kernel(input, *outputs))
