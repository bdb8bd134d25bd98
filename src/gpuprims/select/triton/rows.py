"""One rank, or the first few, of each row that fits a program's registers, by a binary search over the bits of a key.

Each step counts the keys below a guess. The row is read once, and a top-k is written in the order of its
positions, for a nested sort to finish. No program waits for another, and ties go by position.
"""

import triton
import triton.language as tl
from torch import Tensor

from gpuprims.runtime.architecture import WARP_SIZE, Gpu
from gpuprims.runtime.problem import Launch, ceil_div, next_power_of_two
from gpuprims.runtime.symbolic import pin
from gpuprims.runtime.triton.launch import launcher
from gpuprims.select.policy import RowsInRegisters
from gpuprims.select.problem import Selection
from gpuprims.sort import operations as sorts
from gpuprims.sort.triton.rows import ordered_keys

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
    SIGN: tl.constexpr,
    INFINITY: tl.constexpr,
    DESCENDING: tl.constexpr,
    IS_LEADING: tl.constexpr,
    PROPAGATES_NAN: tl.constexpr,
    KEY_BITS: tl.constexpr,
    ROWS: tl.constexpr,
    LENGTH: tl.constexpr,
) -> None:
    KEY: tl.constexpr = tl.uint64 if KEY_BITS == 64 else tl.uint32
    row, position = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None], tl.arange(0, LENGTH)[None, :]
    inside = (row < rows) & (position < length)
    keys = ordered_keys(X + row * row_stride + position, inside, SIGN, INFINITY, DESCENDING).to(KEY)
    # Padding has the largest key, so it is never below a guess.
    keys = keys << KEY.primitive_bitwidth - KEY_BITS >> KEY.primitive_bitwidth - KEY_BITS
    FETCHED: tl.constexpr = max(LENGTH // 32, 1)
    found, bit = tl.zeros([ROWS, 1], KEY), tl.full((), 1 << KEY_BITS - 1, KEY)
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
        first_nan = tl.min(tl.where(keys == tl.full((), SIGN + INFINITY + 1, KEY), position, LENGTH), 1, keep_dims=True)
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
    order = (problem.sign_bit, problem.infinity_bits, problem.descending)
    sizes = (problem.rows, problem.length, problem.row_stride, problem.inner, problem.first + problem.count - 1)
    mode = (problem.is_leading, propagates_nan, 8 * problem.dtype.itemsize)
    programs, warps = ceil_div(problem.rows, rows), min(rows * padded // warp_items, MAX_WARPS)
    kernel = launcher(select_in_rows, programs, warps, *sizes, problem.count, *order, *mode, rows, padded)
    if not problem.is_sorted or problem.count == 1:
        return lambda input, ranks, offsets, *outputs: kernel(input, *outputs)
    values, indices = problem.outputs
    sort = sorts.sort_by_key.nest(
        input=values, payload=indices, dim=problem.dim, descending=problem.descending, out=problem.outputs
    )
    allocators = list(map(problem.allocator, problem.outputs))

    def launch(input: Tensor, ranks: None, offsets: None, *outputs: Tensor) -> None:
        kernel(input, *(unsorted := [allocate() for allocate in allocators]))
        sort(*unsorted, *outputs)

    return launch
