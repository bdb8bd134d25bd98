"""Finds each row's segment, and evaluates the formula of spread_case.py."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.case import Launch, ceil_div, next_power_of_two
from gpuprims.runtime.triton import count_offsets_up_to, triton_dtype
from gpuprims.runtime.triton.launch import launcher
from gpuprims.segment_reduce.policy import Tiles
from gpuprims.segment_reduce.spread_case import Spread
from gpuprims.segment_reduce.triton.flattening import flat_boundaries
from gpuprims.segment_reduce.triton.grid import own_tile
from gpuprims.segment_reduce.triton.passed import prepare_passed
from gpuprims.segment_reduce.triton.products import product_of_others


@triton.jit(do_not_specialize=["rows", "segments", "slots"])
def spread_tiles(
    Scale: tl.tensor,
    Centre: tl.tensor,
    Divisor: tl.tensor,
    Items: tl.tensor,
    Upstream: tl.tensor,
    Boundaries: tl.tensor,
    Passed: tl.tensor,  # how many offsets lie at or before each tile's first row; None for indices
    Out: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    segments: tl.tensor,
    slots: tl.tensor,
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
    is_owned = inside & (segment >= 0) & (segment < segments)
    if FORMULA == "mean" and Passed is not None:
        begin, end = tl.load(Boundaries + segment, is_owned, 0), tl.load(Boundaries + segment + 1, is_owned, 1)
        divisor = tl.minimum(end, rows) - tl.maximum(begin, 0)
    if slots is not None:
        is_owned &= (segment + 1) % slots != 0
        segment -= segment // slots
    own = segment * columns + column

    if Items is None:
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
        elif FORMULA == "others":
            value = product_of_others(centre, item) * tl.load(Scale + own, is_owned, 0).to(WIDE)
        else:
            value = item * (tl.load(Upstream + at, inside, 0).to(WIDE) - centre)
    if Divisor is not None:
        divisor = tl.load(Divisor + (segment + 0 * column if FORMULA == "mean" else own), is_owned, 1)
    if Divisor is not None or FORMULA == "mean":  # Triton's float32 division is approximate
        value = tl.div_rn(value.to(WIDE), divisor.to(WIDE)) if tl.float32 == WIDE else value / divisor.to(WIDE)
    tl.store(Out + at, tl.where(is_owned, value, tl.zeros_like(value)), inside)


def declines(case: Spread, policy: Tiles, gpu: Gpu) -> str | None:
    return None


def prepare(case: Spread, policy: Tiles, gpu: Gpu) -> Launch:
    columns, dtype = min(next_power_of_two(case.inner), policy.columns), case.outputs[0].dtype
    rows = policy.items // columns
    length, slots = case.outer * case.length, case.segments + 1 if case.outer > 1 and not case.has_indices else None
    segments, tiles = case.outer * slots - 1 if slots else case.outer * case.segments, ceil_div(length, rows)
    wide = triton_dtype(case.arithmetic if dtype.is_floating_point else torch.int64)
    constants = (length, case.inner, segments, slots, case.formula, wide, rows, columns)
    kernel = launcher(spread_tiles, tiles * ceil_div(case.inner, columns), policy.warps, *constants)
    find_passed = prepare_passed(segments + 1, tiles + 1, rows)

    def launch(*arguments: Tensor) -> None:
        *operands, offsets, indices, out = arguments
        boundaries = flat_boundaries(case, offsets, indices)
        kernel(*operands, boundaries, None if case.has_indices else find_passed(boundaries), out)

    return launch
