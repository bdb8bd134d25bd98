"""A merge sort of a few rows that are too long for one program, in fewer launches than torch's radix sort.

A first kernel sorts each tile with the bitonic network, as words of | key | position |. Each further one merges several
runs at once: an item's place is the sum of its ranks in them, which binary searches find. That is too much work for a
large sort. No program waits for another, and no two words tie, so the sort is stable and deterministic.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.problem import Launch, TensorSpec, ceil_div, next_power_of_two
from gpuprims.runtime.symbolic import sym_min
from gpuprims.runtime.triton import count_tiles
from gpuprims.runtime.triton.launch import launcher
from gpuprims.sort.policy import Merges
from gpuprims.sort.problem import Sort
from gpuprims.sort.triton.keys import KeyOrder, load_keys
from gpuprims.sort.triton.network import sort_distinct

POSITION_BITS = tl.constexpr(31)


@triton.jit
def _own_tile(length: tl.tensor, ITEMS: tl.constexpr) -> tl.tuple:
    """Where its row starts, and its first position."""
    tiles = count_tiles(length, ITEMS)
    return tl.program_id(0) // tiles * length, tl.program_id(0) % tiles * ITEMS


@triton.jit(do_not_specialize=["length"])
def sort_tiles(X: tl.tensor, Words: tl.tensor, length: tl.int32, ORDER: tl.constexpr, TILE_BITS: tl.constexpr) -> None:
    WORD: tl.constexpr = tl.int32 if ORDER.bits + TILE_BITS < 32 else tl.int64
    start, first = _own_tile(length, 1 << TILE_BITS)
    at = tl.arange(0, 1 << TILE_BITS)
    keys = load_keys(X + start + first + at, first + at < length, ORDER)
    words = sort_distinct(keys.to(WORD) << TILE_BITS | at, 0, TILE_BITS).to(tl.int64)
    words = words >> TILE_BITS << POSITION_BITS | first + (words & 2**TILE_BITS - 1)
    tl.store(Words + start + first + at, words, first + at < length)


@triton.jit(do_not_specialize=["length", "run"])
def merge_runs(
    Words: tl.tensor,
    Merged: tl.tensor,  # None in the last round, which writes the results
    X: tl.tensor,
    Payload: tl.tensor,
    SortedKeys: tl.tensor,
    SortedValues: tl.tensor,
    length: tl.int32,
    run: tl.int32,  # a power of two
    WAYS: tl.constexpr,
    ITEMS: tl.constexpr,
) -> None:
    start, first = _own_tile(length, ITEMS)
    at, group = first + tl.arange(0, ITEMS), first // (run * WAYS) * (run * WAYS)
    words = tl.load(Words + start + at, at < length, 0)
    # The searches of a thread's runs take each step together, so that their loads overlap.
    ends: tl.tuple = ()
    for way in tl.static_range(WAYS):
        ends += (tl.zeros_like(at) + (group + way * run),)
    step, place = run, tl.zeros_like(at) + group
    while step > 0:
        size = tl.maximum(step // 2, 1)
        moved: tl.tuple = ()
        for way in tl.static_range(WAYS):
            probe = ends[way] + (size - 1)
            is_below = tl.load(Words + start + probe, probe < length, 2**63 - 1) < words
            moved += (tl.where(is_below, probe + 1, ends[way]),)
        ends, step = moved, step // 2
    for way in tl.static_range(WAYS):
        place += ends[way] - (group + way * run)

    position = (words & 2**POSITION_BITS - 1).to(tl.int32)
    if Merged is not None:
        tl.store(Merged + start + place, words, at < length)
    if SortedKeys is not None:
        tl.store(SortedKeys + start + place, tl.load(X + start + position), at < length)
    if Payload is not None:
        tl.store(SortedValues + start + place, tl.load(Payload + start + position), at < length)
    elif SortedValues is not None:
        tl.store(SortedValues + start + place, position, at < length)


def declines(problem: Sort, policy: Merges, gpu: Gpu) -> str | None:
    return f"it sorts up to {policy.max_items} items" if problem.keys.numel > policy.max_items else None


def prepare(problem: Sort, policy: Merges, gpu: Gpu) -> Launch:
    return problem.through_contiguous_rows(lambda rows: _prepare_rows(rows, policy))


def _prepare_rows(problem: Sort, policy: Merges) -> Launch:
    def each_row(kernel: Any, items: int, warps: int, *constants: Any) -> Launch:
        return launcher(kernel, problem.rows * ceil_div(problem.length, items), warps, problem.length, *constants)

    sort = each_row(sort_tiles, policy.tile, policy.tile_warps, KeyOrder.of(problem), policy.tile.bit_length() - 1)
    runs = [policy.tile]
    while runs[-1] * policy.ways < problem.length:
        runs.append(runs[-1] * policy.ways)
    ways = [sym_min(next_power_of_two(ceil_div(problem.length, run)), policy.ways) for run in runs]
    *merges, finish = (
        each_row(merge_runs, policy.items, policy.warps, *each, policy.items) for each in zip(runs, ways, strict=True)
    )
    allocate = problem.allocator(TensorSpec.contiguous((problem.keys.numel,), torch.int64))

    def launch(keys: Tensor, payload: Any, offsets: Any, *outputs: Any) -> None:
        sort(keys, words := allocate())
        for merge in merges:
            merge(words, words := allocate(), None, None, None, None)
        finish(words, None, keys, payload, *outputs)

    return launch
