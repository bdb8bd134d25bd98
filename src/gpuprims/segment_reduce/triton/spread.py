"""Finds each row's segment, and evaluates the formula of spread_case.py."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.case import Launch, at_least_float32
from gpuprims.runtime.triton import count_offsets_up_to, triton_dtype
from gpuprims.segment_reduce.policy import Tiles
from gpuprims.segment_reduce.spread_case import Spread
from gpuprims.segment_reduce.triton.grid import Grid, own_tile


@triton.jit(do_not_specialize=["rows", "segments"])
def spread_tiles(
    Scale: tl.tensor,
    Centre: tl.tensor,
    Divisor: tl.tensor,
    Items: tl.tensor,
    Upstream: tl.tensor,
    Boundaries: tl.tensor,
    Passed: tl.tensor,  # None if the boundaries are indices
    Out: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    segments: tl.tensor,
    FORMULA: tl.constexpr,
    WIDE: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    tile, column = own_tile(columns, COLUMNS)
    row = tile * ROWS + tl.arange(0, ROWS)[:, None]
    inside, at = (row < rows) & (column < columns), row * columns + column
    if Passed is None:
        segment = tl.load(Boundaries + row, row < rows, -1).to(tl.int64)
    else:
        segment = count_offsets_up_to(Boundaries, row, tl.load(Passed + tile), tl.load(Passed + tile + 1)) - 1
    is_owned, own = inside & (segment >= 0) & (segment < segments), segment * columns + column

    if FORMULA == "copy":
        value = tl.load(Scale + own, is_owned, 0)
    else:
        item, centre = tl.load(Items + at, inside, 0).to(WIDE), tl.load(Centre + own, is_owned, 0).to(WIDE)
        if FORMULA == "wins":
            value = tl.load(Scale + own, is_owned, 0).to(WIDE)
            is_owned &= (item == centre) | (item != item)
        elif FORMULA == "softmax":
            value = tl.exp(item - centre)
        elif FORMULA == "weights":
            value = tl.exp(item - tl.where(item == float("-inf"), 0, centre)) * tl.load(Scale + own, is_owned, 0).to(
                WIDE
            )
        else:
            value = item * (tl.load(Upstream + at, inside, 0).to(WIDE) - centre)
    if Divisor is not None:  # Triton's float32 division is approximate
        divisor = tl.load(Divisor + (segment + 0 * column if FORMULA == "copy" else own), is_owned, 1).to(WIDE)
        value = tl.div_rn(value.to(WIDE), divisor) if tl.float32 == WIDE else value / divisor
    tl.store(Out + at, tl.where(is_owned, value, tl.zeros_like(value)), inside)


def declines(case: Spread, policy: Tiles, gpu: Gpu) -> str | None:
    return None


def prepare(case: Spread, policy: Tiles, gpu: Gpu) -> Launch:
    grid, dtype = Grid.of(case.length, case.inner, policy), case.outputs[0].dtype
    wide = triton_dtype(at_least_float32(dtype) if dtype.is_floating_point else torch.int64)
    constants = (case.length, case.inner, case.segments, case.formula, wide, grid.rows, grid.columns)

    def launch(*arguments: Tensor) -> None:
        *operands, offsets, indices, out = arguments
        boundaries = (indices, None) if case.has_indices else (offsets, grid.offsets_passed(offsets))
        spread_tiles[grid.programs](*operands, *boundaries, out, *constants, num_warps=policy.warps)

    return launch
