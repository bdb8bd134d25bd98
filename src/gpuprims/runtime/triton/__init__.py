"""What the Triton kernels share."""

import struct

import numpy
import torch
import triton
import triton.language as tl

LINE_BYTES = tl.constexpr(128)


def triton_dtype(dtype: torch.dtype) -> tl.dtype:
    return tl.int1 if dtype == torch.bool else getattr(tl, str(dtype).removeprefix("torch."))


def number_bits(number: float, dtype: torch.dtype) -> int:
    """A kernel takes Python floats as float32, so a number of any `dtype` travels as the bits of an int64."""
    if dtype == torch.float32 and isinstance(number, int):  # by way of float64 it would round twice
        number = float(numpy.int64(number).astype(numpy.float32))
    return struct.unpack("q", struct.pack("d", number))[0] if dtype.is_floating_point else int(number)


@triton.jit
def count_tiles(size: tl.tensor, TILE: tl.constexpr) -> tl.tensor:
    """For a positive size. tl.cdiv overflows just below 2^31."""
    return (size - 1) // TILE + 1


@triton.jit
def to_bits(x: tl.tensor) -> tl.tensor:
    """The bits of `x`, in the low end of an int64."""
    return x.to(tl.core.get_int_dtype(x.dtype.primitive_bitwidth, False), bitcast=True).to(tl.int64)


@triton.jit
def from_bits(bits: tl.tensor, DTYPE: tl.constexpr) -> tl.tensor:
    return bits.to(tl.core.get_int_dtype(DTYPE.primitive_bitwidth, False)).to(DTYPE, bitcast=True)


@triton.jit
def number_from_bits(bits: tl.tensor, DTYPE: tl.constexpr) -> tl.tensor:
    bits = bits.to(tl.int64)
    if DTYPE.is_floating():
        bits = bits.to(tl.float64, bitcast=True)
    return bits.to(DTYPE)


@triton.jit
def power_of_two(exponent: tl.tensor) -> tl.tensor:
    """As float64, from its bits. The exponent must lie in [-1022, 1023]."""
    return ((exponent.to(tl.int64) + 1023) << 52).to(tl.float64, bitcast=True)


@triton.jit
def pick(x: tl.tensor, chosen: tl.tensor, AXIS: tl.constexpr) -> tl.tensor:
    """The one item along `AXIS` where `chosen` holds, bit for bit; the axis stays, with size 1."""
    return from_bits(tl.sum(tl.where(chosen, to_bits(x), 0), AXIS, keep_dims=True), x.dtype)


@triton.jit
def prefetch(X: tl.tensor, first: tl.tensor, count: tl.tensor, lines: tl.tensor) -> None:
    """Asks the L2 cache for these lines of `count` items from `first`. Those past the last item repeat its line.

    It is inline PTX, which the interpreter cannot run.
    """
    LINE_ITEMS: tl.constexpr = 8 * LINE_BYTES // max(X.dtype.element_ty.primitive_bitwidth, 8)
    CODE: tl.constexpr = "{.reg .pred p; setp.ne.b32 p, $2, 0; @p prefetch.global.L2 [$1];}"
    operands = (X + first + tl.minimum(lines * LINE_ITEMS, count - 1), (count > 0).to(tl.int32))
    tl.inline_asm_elementwise(CODE, "=r,l,r", operands, tl.int32, is_pure=False, pack=1)


@triton.jit
def count_offsets_up_to(Offsets: tl.tensor, positions: tl.tensor, low: tl.tensor, high: tl.tensor) -> tl.tensor:
    """A binary search: how many offsets are at or before each position, given that the answer is in [low, high]."""
    count = tl.zeros_like(positions).to(tl.int64) + low
    width = high.to(tl.int64) - low
    while width > 0:
        step = (width + 1) // 2
        count = tl.where(tl.load(Offsets + count + (step - 1)) <= positions, count + step, count)
        width -= step
    return count
