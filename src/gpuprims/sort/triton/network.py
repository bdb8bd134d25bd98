"""A bitonic sorting network in registers."""

import triton
import triton.language as tl


@triton.jit
def _bit(bit: tl.constexpr, RANK: tl.constexpr) -> tl.tensor:
    """That bit of each position, when every bit is an axis."""
    return tl.reshape(tl.arange(0, 2), [1] * (RANK - 1 - bit) + [2] + [1] * bit)


@triton.jit
def sort_distinct(words: tl.tensor, ROW_BITS: tl.constexpr, POSITION_BITS: tl.constexpr) -> tl.tensor:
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
