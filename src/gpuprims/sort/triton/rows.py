"""Sorts rows that fit a block, with a bitonic network in registers: each item is read and written once.

The network sorts distinct integers, which makes it stable:

    | segment's start | key | position |

A 64-bit key leaves no room for the rest, so its low bits get a round of their own, whose order the second
round keeps and carries:

    | segment's start | high bits | rank in the first round | position |
"""

import triton
import triton.language as tl
from torch import Tensor

from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.case import Launch, ceil_div, next_power_of_two
from gpuprims.runtime.offsets import assert_offsets
from gpuprims.runtime.triton import count_offsets_up_to, to_bits
from gpuprims.sort.case import Sort
from gpuprims.sort.policy import Rows

FIRST_ROUND_BITS = 48


@triton.jit
def _bit(bit: tl.constexpr, RANK: tl.constexpr) -> tl.tensor:
    """That bit of each position, when every bit is an axis."""
    return tl.reshape(tl.arange(0, 2), [1] * (RANK - 1 - bit) + [2] + [1] * bit)


@triton.jit
def _sort_distinct(words: tl.tensor, ROW_BITS: tl.constexpr, POSITION_BITS: tl.constexpr) -> tl.tensor:
    """tl.sort would do, but Triton's interpreter takes milliseconds for each of its items."""
    RANK: tl.constexpr = ROW_BITS + POSITION_BITS
    cube = tl.reshape(words, [2] * RANK)
    for merged_bits in tl.static_range(1, POSITION_BITS + 1):
        for bit in tl.static_range(merged_bits - 1, -1, -1):
            takes_larger = _bit(bit, RANK)
            if merged_bits < POSITION_BITS:
                takes_larger = takes_larger ^ _bit(merged_bits, RANK)
            partner = tl.sum(cube, RANK - 1 - bit, keep_dims=True) - cube  # exact even where the sum wraps
            cube = tl.where((partner > cube) == (takes_larger != 0), partner, cube)
    return tl.reshape(cube, words.shape)


@triton.jit
def _ordered_keys(
    X: tl.tensor, inside: tl.tensor, SIGN: tl.constexpr, INFINITY: tl.constexpr, DESCENDING: tl.constexpr
) -> tl.tensor:
    """Unsigned keys in torch's order. A float's lies as far from the middle of the range as its magnitude says."""
    bits = to_bits(tl.load(X, inside, 0)).to(tl.uint64)
    middle = tl.full((), SIGN, tl.uint64)
    if INFINITY == 0:
        keys = bits ^ middle
    else:
        magnitude = bits & (middle - 1)
        keys = tl.where(bits >= middle, middle - magnitude, middle + magnitude)
        keys = tl.where(magnitude > INFINITY, middle + (INFINITY + 1), keys)
    keys = keys.to(tl.int64)
    return tl.where(inside, ~keys if DESCENDING else keys, -1)


@triton.jit(do_not_specialize=["rows", "length", "offset_count"])
def sort_rows(
    X: tl.tensor,
    Offsets: tl.tensor,
    Values: tl.tensor,
    Indices: tl.tensor,
    rows: tl.tensor,
    length: tl.tensor,
    offset_count: tl.tensor,
    LOW_BITS: tl.constexpr,
    TOP_BITS: tl.constexpr,
    SIGN: tl.constexpr,
    INFINITY: tl.constexpr,
    DESCENDING: tl.constexpr,
    WORD: tl.constexpr,
    ROW_BITS: tl.constexpr,
    POSITION_BITS: tl.constexpr,
) -> None:
    LAST: tl.constexpr = (1 << POSITION_BITS) - 1
    row = (tl.program_id(0).to(tl.int64) << ROW_BITS) + tl.arange(0, 1 << ROW_BITS)[:, None]
    position = tl.arange(0, LAST + 1)[None, :]
    inside = (row < rows) & (position < length)
    start = row * length

    # Padding takes the largest key and the last segment, so its positions put it behind every item.
    order = tl.broadcast_to(position, inside.shape)
    if LOW_BITS:
        low = _ordered_keys(X + start + position, inside, SIGN, INFINITY, DESCENDING) & 2**LOW_BITS - 1
        order = (_sort_distinct(low << POSITION_BITS | position, ROW_BITS, POSITION_BITS) & LAST).to(tl.int32)
    words = _ordered_keys(X + start + order, inside, SIGN, INFINITY, DESCENDING) >> LOW_BITS & 2**TOP_BITS - 1
    if Offsets is not None:
        passed = count_offsets_up_to(Offsets, order, 0, offset_count)
        segments = tl.load(Offsets + passed - 1, passed > 0, 0).to(tl.int64) & LAST
        words |= tl.where(inside, segments, LAST) << TOP_BITS
    words = words << POSITION_BITS | position
    if LOW_BITS:
        words = words << POSITION_BITS | order
    order = (_sort_distinct(words.to(WORD), ROW_BITS, POSITION_BITS) & LAST).to(tl.int32)

    if Values is not None:
        tl.store(Values + start + position, tl.load(X + start + order, inside), inside)
    if Indices is not None:
        tl.store(Indices + start + position, order, inside)


def declines(case: Sort, policy: Rows, gpu: Gpu) -> str | None:
    if case.inner > 1:
        return "the sorted dimension is not the innermost"
    return f"it sorts rows of up to {policy.longest} items" if case.length > policy.longest else None


def prepare(case: Sort, policy: Rows, gpu: Gpu) -> Launch:
    padded = max(next_power_of_two(case.length), 2)
    rows = max(policy.least_items // padded, 1)
    key_bits, position_bits = 8 * case.dtype.itemsize, padded.bit_length() - 1
    word = tl.int32 if key_bits + position_bits * (2 if case.offset_count else 1) < 32 else tl.int64
    low_bits = FIRST_ROUND_BITS if key_bits == 64 else 0
    constants = (
        low_bits,
        key_bits - low_bits,
        case.sign_bit,
        case.infinity_bits,
        case.descending,
        word,
        rows.bit_length() - 1,
        position_bits,
    )
    sizes = (case.outer, case.length, case.offset_count)
    warps = rows * padded // policy.thread_items // 32
    kernel = sort_rows[(ceil_div(case.outer, rows),)]

    def launch(input: Tensor, offsets: Tensor, values: Tensor | None, indices: Tensor | None) -> None:
        if case.offset_count:
            assert_offsets(offsets, case.length)
        kernel(input, offsets if case.offset_count else None, values, indices, *sizes, *constants, num_warps=warps)

    return launch
