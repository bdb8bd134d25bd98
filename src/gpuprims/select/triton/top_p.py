"""The top-p mask of long rows, by the radix select of search.py on sums of mass in place of counts."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.checks import assert_on_device
from gpuprims.runtime.problem import Launch
from gpuprims.runtime.triton import number_bits, number_from_bits
from gpuprims.select.policy import RadixSelect
from gpuprims.select.problem import MALFORMED_PROBS, TopP
from gpuprims.select.triton.search import (
    IS_MALFORMED,
    advance,
    load_tile,
    prepare_search,
    read_result,
    read_slices,
    start_task,
    tile_mask,
    tile_positions,
    to_mass,
    why_not,
)
from gpuprims.sort.triton.keys import to_keys

MAX_LENGTH = 2**32 - 1  # so that the upper words of a bin's masses fit an int64


@triton.jit(do_not_specialize=["limit", "rows", "searches", "slices", "slice_tiles"])
def mask_by_digits(
    Probs: tl.tensor,
    Limits: tl.tensor,
    limit: tl.int64,
    Mask: tl.tensor,
    States: tl.tensor,
    rows: tl.int32,
    searches: tl.int32,
    slices: tl.int32,
    slice_tiles: tl.int32,
    length: tl.tensor,
    row_stride: tl.tensor,
    inner: tl.tensor,
    SEARCH: tl.constexpr,
) -> None:
    task = start_task(States, rows, searches, slices, slice_tiles, length, SEARCH)
    State, phase, row, _, slice, first, end = task
    Row, p = Probs + row * row_stride, number_from_bits(limit, tl.float64) if Limits is None else tl.load(Limits + row)
    if phase <= SEARCH.digits:
        advance(task, Row, to_mass(p, p).to(tl.float64), p, slices, length, SEARCH)
    else:
        found, goal = read_result(State, SEARCH)
        found, goal = tl.where(p > 0, found, 0), tl.where(p > 0, goal, 0)
        found = tl.where(p == float("inf"), tl.full((), SEARCH.largest, found.dtype), found)  # which no float has
        other, all_ties = read_slices(State, slices, SEARCH)[:2]
        ties, is_malformed = tl.sum(tl.where(other < slice, all_ties, 0)), tl.full([SEARCH.items], 0, tl.int1)
        Mask += row // inner * length * inner + row % inner
        upcoming = load_tile(Row, first, end, SEARCH.items)
        while first < end:
            x, upcoming = upcoming, load_tile(Row, first + SEARCH.items, end, SEARCH.items)
            keys, inside = to_keys(x, SEARCH), tile_mask(first, end, SEARCH.items)
            is_kept, is_tie = keys < found, (inside & (keys == found)).to(tl.int32)
            own_ties = tl.sum(is_tie)
            if own_ties > 0:
                earlier = (ties + (tl.cumsum(is_tie, 0) - 1)).to(tl.float64)
                is_kept |= (is_tie != 0) & (earlier * to_mass(x, p).to(tl.float64) < goal)
            tl.store(Mask + tile_positions(first, SEARCH.items) * inner, is_kept, inside)
            is_malformed |= ~(x >= 0)
            ties += own_ties
            first += SEARCH.items
        tl.store(State + IS_MALFORMED, 1, (tl.max(is_malformed.to(tl.int32)) != 0) | (p != p))


def declines(problem: TopP, policy: RadixSelect, gpu: Gpu) -> str | None:
    return f"it takes rows of up to {MAX_LENGTH} items" if problem.length > MAX_LENGTH else why_not(problem, policy, 1)


def prepare(problem: TopP, policy: RadixSelect, gpu: Gpu) -> Launch:
    run = prepare_search(mask_by_digits, problem, policy, gpu, 1)

    def launch(probs: Tensor, limits: Any, limit: Any, mask: Tensor) -> None:
        states = run(probs, limits, number_bits(limit, torch.float64), mask)
        assert_on_device(states[:, IS_MALFORMED.value] == 0, MALFORMED_PROBS)

    return launch
