"""Generated inputs, on the GPU. Each generator takes a shape and a dtype."""

import functools
import math
from collections.abc import Callable

import torch
from torch import Tensor

Shape = tuple[int, ...]
Generator = Callable[[Shape, torch.dtype], Tensor]


def normal(shape: Shape, dtype: torch.dtype) -> Tensor:
    """Standard normal floats; integers are 0 or 1."""
    return torch.randn(shape, dtype=dtype, device="cuda") if dtype.is_floating_point else below(2)(shape, dtype)


def below(limit: int) -> Generator:
    return lambda shape, dtype: torch.randint(limit, shape, dtype=dtype, device="cuda")


def random_bits(shape: Shape, dtype: torch.dtype) -> Tensor:
    return below(256)((*shape[:-1], shape[-1] * dtype.itemsize), torch.uint8).view(dtype)


def leaderboard(shape: Shape, dtype: torch.dtype) -> Tensor:
    """Nearly sorted, with many duplicates."""
    (size,) = shape
    return normal(shape, dtype) + (6252 + torch.arange(size, device="cuda") // math.isqrt(size))


def ascending(shape: Shape, dtype: torch.dtype) -> Tensor:
    return normal(shape, dtype).sort().values


def descending(shape: Shape, dtype: torch.dtype) -> Tensor:
    return ascending(shape, dtype).flip(-1)


def half_zeros(shape: Shape, dtype: torch.dtype) -> Tensor:
    return normal(shape, dtype).relu_()


def clusters(count: int, width: int) -> Generator:
    """Integers within `width` of one of `count` centres, and one in a thousand anywhere."""

    def generate(shape: Shape, dtype: torch.dtype) -> Tensor:
        near = random_bits((count,), dtype)[below(count)(shape, torch.int32)] + below(width)(shape, dtype)
        return torch.where(torch.rand(shape, device="cuda") < 1e-3, random_bits(shape, dtype), near)

    return generate


def few_live_bits(shape: Shape, dtype: torch.dtype) -> Tensor:
    """Every other bit of an integer, so the keys cluster at every scale."""
    return random_bits(shape, dtype) & torch.iinfo(dtype).max // 3 * 2 + 1


def packed_fields(*limits: int, width: int) -> Generator:
    """Uniform values below each limit, `width` bits apart, with the first in the highest place."""
    return lambda shape, dtype: functools.reduce(
        lambda high, low: high << width | low, (below(limit)(shape, dtype) for limit in limits)
    )


def sparse_bits(shape: Shape, dtype: torch.dtype, words: int = 4) -> Tensor:
    """The AND of that many random words. A float keeps its top two bits clear, and so is finite."""
    integer = {2: torch.int16, 4: torch.int32, 8: torch.int64}[dtype.itemsize]
    bits = functools.reduce(torch.bitwise_and, (random_bits(shape, integer) for _ in range(words)))
    return (bits & torch.iinfo(integer).max >> 1).view(dtype) if dtype.is_floating_point else bits


def tile_and_depth(shape: Shape, dtype: torch.dtype) -> Tensor:
    """A Gaussian splatting key: a zipf tile above the bits of a float32 in [1, 10)."""
    return zipf(8160)(shape, dtype) << 32 | (1 + 9 * torch.rand(shape, device="cuda")).view(torch.int32)


def evenly_spaced(count: int) -> Generator:
    return lambda shape, dtype: below(count)(shape, dtype) * (torch.iinfo(dtype).max // count)


def nested_clusters(branches: int, width: int) -> Generator:
    """Every `width` bits, a key takes one of a few random branches."""

    def generate(shape: Shape, dtype: torch.dtype) -> Tensor:
        shifts = range(2, 8 * dtype.itemsize, width)
        return sum(random_bits((branches,), dtype)[below(branches)(shape, torch.int32)] >> shift for shift in shifts)

    return generate


def probabilities(shape: Shape, dtype: torch.dtype) -> Tensor:
    return (3 * normal(shape, dtype)).softmax(-1)


def one_hot_value(limit: int, share: float) -> Generator:
    return lambda shape, dtype: below(limit)(shape, dtype).masked_fill_(
        torch.rand(shape, device="cuda") < share, limit // 3
    )


def in_order(generate: Generator) -> Generator:
    return lambda shape, dtype: generate(shape, dtype).sort().values


def hashed(generate: Generator) -> Generator:
    """Spreads int64 values over all 64 bits, one to one, by Fibonacci hashing."""
    return lambda shape, dtype: generate(shape, dtype) * (0x9E3779B97F4A7C15 - 2**64)


def zipf(limit: int) -> Generator:
    """P(k) is proportional to 1 / k, with the frequent values scattered over the range."""

    def generate(shape: Shape, dtype: torch.dtype) -> Tensor:
        cumulative = torch.arange(1, limit + 1, device="cuda").double().reciprocal().cumsum(0)
        ranks = torch.searchsorted(cumulative[:-1], torch.rand(shape, device="cuda") * cumulative[-1])
        return torch.randperm(limit, device="cuda")[ranks].to(dtype)

    return generate


def _offsets(lengths: Tensor, size: int) -> Tensor:
    ends = lengths.long().cumsum(0)
    return torch.cat([ends.new_zeros(1), ends[ends < size], ends.new_full((1,), size)])


def pile_of_segments(count: int) -> Callable[[int], Tensor]:
    """That many empty segments, all in the middle."""
    return lambda length: torch.full((count + 1,), length // 2, device="cuda")


def equal_segments(length: int) -> Callable[[int], Tensor]:
    return lambda size: _offsets(torch.full((size // length + 1,), length, device="cuda"), size)


def ragged_segments(mean: int) -> Callable[[int], Tensor]:
    return lambda size: _offsets(torch.randint(2 * mean + 1, (2 * size // mean + 9,), device="cuda"), size)


def power_law_segments(size: int) -> Tensor:
    """The mean length is near 20, and the longest of a large input over 100,000."""
    return _offsets((4 * torch.rand(size // 4 + 1, device="cuda") ** (-1 / 1.2)).clamp(max=size), size)
