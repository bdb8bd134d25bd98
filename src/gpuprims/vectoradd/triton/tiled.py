"""A tiled elementwise sum of terms with any strides, in one pass.

A program takes a tile of two dimensions: the output's fastest, and either the one along which a transposed term is
contiguous or the next fastest. Triton sees which strides are 1, and reads each term along its own rows.

Each term is read once and the output is written once. Programs never wait for each other, and each result is summed
from left to right, so it is deterministic.
"""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.problem import Launch, ceil_div, next_power_of_two
from gpuprims.runtime.triton import count_tiles, number_bits, number_from_bits, triton_dtype
from gpuprims.runtime.triton.launch import launcher
from gpuprims.vectoradd.layout import at_least_two, transposed_dimension
from gpuprims.vectoradd.policy import Tiled
from gpuprims.vectoradd.problem import Sum


@triton.jit
def _offsets(coordinates: tl.tuple, strides: tl.tuple) -> tl.tensor:
    offsets = coordinates[0] * strides[0]
    for dim in tl.static_range(1, len(coordinates)):
        offsets = offsets + coordinates[dim] * strides[dim]
    return offsets


@triton.jit
def _add(
    Tensors: tl.tuple,
    strides: tl.tuple,
    coordinates: tl.tuple,
    mask: tl.tensor,
    numbers: tl.tuple,
    NUMBERS: tl.constexpr,
    COMPUTE: tl.constexpr,
    WIDTH: tl.constexpr,
    HEIGHT: tl.constexpr,
) -> None:
    for at in tl.static_range(1, len(Tensors)):
        if NUMBERS >> at & 1:
            number = number_from_bits(numbers[1 if at == 1 else 2], COMPUTE)
            term = tl.broadcast_to(number, HEIGHT, WIDTH)
        else:
            term = tl.load(Tensors[at] + _offsets(coordinates, strides[at]), mask).to(COMPUTE)
        if at == 1:
            total = term
        elif COMPUTE.is_floating():  # one rounding, as in torch
            total = tl.fma(tl.broadcast_to(number_from_bits(numbers[0], COMPUTE), HEIGHT, WIDTH), term, total)
        else:
            total += number_from_bits(numbers[0], COMPUTE) * term
    if Tensors[0].dtype.element_ty == tl.int1:
        total = total != 0
    tl.store(Tensors[0] + _offsets(coordinates, strides[0]), total, mask)


@triton.jit(do_not_specialize=["alpha", "first_number", "second_number"])
def add_tiled(
    Tensors: tl.tuple,  # the output, then the terms
    alpha: tl.int64,
    first_number: tl.int64,
    second_number: tl.int64,
    strides: tl.tuple,
    sizes: tl.tuple,
    NUMBERS: tl.constexpr,  # bit i says that a number stands in for Tensors[i]
    COMPUTE: tl.constexpr,
    INDEX: tl.constexpr,
    WIDTH: tl.constexpr,
    HEIGHT: tl.constexpr,
) -> None:
    tile = tl.program_id(0).to(INDEX)
    tiles_along, tiles_across = count_tiles(sizes[0], WIDTH), count_tiles(sizes[1], HEIGHT)
    left, top = tile % tiles_along * WIDTH, tile // tiles_along % tiles_across * HEIGHT
    x = left + tl.arange(0, WIDTH)[None, :]
    y = top + tl.arange(0, HEIGHT)[:, None]
    coordinates: tl.tuple = (x, y)
    batch = tile // tiles_along // tiles_across
    for dim in tl.static_range(2, len(sizes)):
        coordinates = coordinates + (batch % sizes[dim],)  # noqa: RUF005  (Triton 3.6 cannot unpack)
        batch = batch // sizes[dim]

    # A mask would keep the loads of odd sizes from being vectors, so full tiles are not masked.
    numbers = (alpha, first_number, second_number)
    if (left + WIDTH <= sizes[0]) & (top + HEIGHT <= sizes[1]):
        _add(Tensors, strides, coordinates, None, numbers, NUMBERS, COMPUTE, WIDTH, HEIGHT)
    else:
        mask = (x < sizes[0]) & (y < sizes[1])
        _add(Tensors, strides, coordinates, mask, numbers, NUMBERS, COMPUTE, WIDTH, HEIGHT)


def declines(problem: Sum, policy: Tiled, gpu: Gpu) -> str | None:
    return None


def prepare(problem: Sum, policy: Tiled, gpu: Gpu) -> Launch:
    dimensions = at_least_two(problem.dimensions)
    items = policy.tile_bytes // problem.outputs[0].dtype.itemsize
    if across := transposed_dimension(dimensions, policy.min_size):
        dimensions.insert(1, dimensions.pop(across))
        width = height = next_power_of_two(math.isqrt(items))
    else:
        width = items if dimensions[1].size == 1 else min(items, next_power_of_two(dimensions[0].size))
        height = items // width
    sizes = tuple(dimension.size for dimension in dimensions)
    strides = tuple(zip(*(dimension.strides for dimension in dimensions), strict=True))
    programs = ceil_div(sizes[0], width) * ceil_div(sizes[1], height) * math.prod(sizes[2:])
    dtype, is_bool = problem.compute_dtype, problem.outputs[0].dtype == torch.bool
    numbers = sum(1 << at for at, term in enumerate(problem.terms, 1) if term is None)
    constants = (numbers, triton_dtype(dtype), tl.int64 if problem.needs_wide_index else tl.int32, width, height)
    kernel = launcher(add_tiled, programs, policy.warps, strides, sizes, *constants)

    def launch(alpha: float, out: Tensor, *terms: Tensor | float) -> None:
        tensors = tuple(term if isinstance(term, Tensor) else out for term in (out, *terms))
        values = (0 if isinstance(term, Tensor) else term for term in (alpha, terms[0], terms[-1]))
        bits = (number_bits(bool(number) if is_bool else number, dtype) for number in values)
        kernel(tensors, *bits)

    return launch
