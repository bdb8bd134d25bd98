"""A bitonic sort, in registers, of rows that fit one program. Each item is read from memory once and written once.

No program waits for another. The network sorts distinct integers, which makes it stable and deterministic:

    | segment's start | key | position |

A 64-bit key leaves no room for the rest, so its low bits get a round of their own, whose order the second
round keeps and carries:

    | segment's start | high bits | rank in the first round | position |
"""

import triton
import triton.language as tl
from torch import Tensor

from gpuprims.runtime.architecture import WARP_SIZE, Gpu
from gpuprims.runtime.offsets import assert_offsets
from gpuprims.runtime.problem import Launch, ceil_div, next_power_of_two
from gpuprims.runtime.symbolic import later, pin
from gpuprims.runtime.triton import count_offsets_up_to
from gpuprims.runtime.triton.launch import launcher
from gpuprims.sort.policy import Rows
from gpuprims.sort.problem import Sort
from gpuprims.sort.triton.keys import KeyOrder, load_keys
from gpuprims.sort.triton.network import sort_distinct

FIRST_ROUND_BITS = 48


@triton.jit(do_not_specialize=["rows", "length", "offset_count", "outer_stride", "inner_stride"])
def sort_rows(
    X: tl.tensor,
    Payload: tl.tensor,
    Offsets: tl.tensor,
    SortedKeys: tl.tensor,
    SortedValues: tl.tensor,
    rows: tl.tensor,
    length: tl.tensor,
    inner: tl.tensor,
    outer_stride: tl.tensor,
    item_stride: tl.tensor,
    inner_stride: tl.tensor,
    offset_count: tl.tensor,
    LOW_BITS: tl.constexpr,
    ORDER: tl.constexpr,
    WORD: tl.constexpr,
    ROW_BITS: tl.constexpr,
    POSITION_BITS: tl.constexpr,
) -> None:
    LAST: tl.constexpr = (1 << POSITION_BITS) - 1
    row = (tl.program_id(0).to(tl.int64) << ROW_BITS) + tl.arange(0, 1 << ROW_BITS)[:, None]
    position = tl.arange(0, LAST + 1)[None, :]
    inside = (row < rows) & (position < length)
    Row = X + row // inner * outer_stride + row % inner * inner_stride
    start = row // inner * length * inner + row % inner

    # Padding takes the largest key and the last segment, so its positions put it behind every item.
    order = tl.broadcast_to(position, inside.shape)
    if LOW_BITS:
        low = load_keys(Row + position.to(tl.int64) * item_stride, inside, ORDER).to(tl.int64) & 2**LOW_BITS - 1
        order = (sort_distinct(low << POSITION_BITS | position, ROW_BITS, POSITION_BITS) & LAST).to(tl.int32)
    words = (load_keys(Row + order.to(tl.int64) * item_stride, inside, ORDER) >> LOW_BITS).to(tl.int64)
    if Offsets is not None:
        passed = count_offsets_up_to(Offsets, order, 0, offset_count)
        segments = tl.load(Offsets + passed - 1, passed > 0, 0).to(tl.int64) & LAST
        words |= tl.where(inside, segments, LAST) << ORDER.bits - LOW_BITS
    words = words << POSITION_BITS | position
    if LOW_BITS:
        words = words << POSITION_BITS | order
    order = (sort_distinct(words.to(WORD), ROW_BITS, POSITION_BITS) & LAST).to(tl.int32)

    target = start + position.to(tl.int64) * inner
    if SortedKeys is not None:
        tl.store(SortedKeys + target, tl.load(Row + order.to(tl.int64) * item_stride, inside), inside)
    if Payload is not None:
        tl.store(SortedValues + target, tl.load(Payload + start + order.to(tl.int64) * inner, inside), inside)
    elif SortedValues is not None:
        tl.store(SortedValues + target, order, inside)


def declines(problem: Sort, policy: Rows, gpu: Gpu) -> str | None:
    return f"it sorts rows of up to {policy.max_length} items" if problem.length > policy.max_length else None


def prepare(problem: Sort, policy: Rows, gpu: Gpu) -> Launch:
    padded = pin(max(next_power_of_two(problem.length), 2))
    rows = max(policy.min_items // padded, 1)
    key_bits, position_bits = 8 * problem.dtype.itemsize, padded.bit_length() - 1
    word = tl.int32 if key_bits + position_bits * (2 if problem.offset_count else 1) < 32 else tl.int64
    low_bits = FIRST_ROUND_BITS if key_bits == 64 else 0
    constants = (low_bits, KeyOrder.of(problem), word, rows.bit_length() - 1, position_bits)
    sizes = (problem.rows, problem.length, problem.inner, *problem.key_strides, problem.offset_count)
    warps = rows * padded // policy.thread_items // WARP_SIZE
    kernel = launcher(sort_rows, ceil_div(problem.rows, rows), warps, *sizes, *constants)
    has_offsets, length = bool(problem.offset_count), later(problem.length)

    def launch(keys: Tensor, payload: Tensor | None, offsets: Tensor, *outputs: Tensor | None) -> None:
        if has_offsets:
            assert_offsets(offsets, length())
        kernel(keys, payload, offsets if has_offsets else None, *outputs)

    return launch
