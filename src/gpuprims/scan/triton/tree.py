"""Passes totals from tile to tile through a tree of fixed shape, as the CUDA backend's tree.cuh explains.

Runs here are [1, nodes, columns]. In memory each 32 bits of a state share an int64 with the flags.
"""

import triton
import triton.language as tl

from gpuprims.runtime.triton import from_bits, to_bits
from gpuprims.runtime.triton.operators import combine, pick_run, scan

READY = tl.constexpr(1 << 32)
FLAGS_SHIFT = tl.constexpr(33)
PAYLOAD = tl.constexpr((1 << 32) - 1)
WORDS = tl.constexpr(2)  # of one state


def count_slots(tiles: int, radix: int) -> int:
    return tiles and tiles + count_slots(tiles // radix, radix)


@triton.jit
def _words(Slots: tl.tensor, nodes: tl.tensor, COLUMNS: tl.constexpr) -> tl.tensor:
    slots = nodes[None, :, None, None].to(tl.int64) * COLUMNS + tl.arange(0, COLUMNS)[None, None, :, None]
    return Slots + slots * WORDS + tl.arange(0, WORDS)[None, None, None, :]


@triton.jit
def _publish(Slots: tl.tensor, node: tl.tensor, run: tl.tuple, COLUMNS: tl.constexpr) -> None:
    word = tl.arange(0, WORDS)[None, None, None, :]
    payload = to_bits(run[0])[:, :, :, None] >> word * 32 & PAYLOAD
    flags = run[1].to(tl.int64)[:, :, :, None] << FLAGS_SHIFT | READY
    tl.atomic_xchg(_words(Slots, node + tl.arange(0, 1), COLUMNS), payload | flags, sem="relaxed")


@triton.jit
def _earlier_siblings(
    Slots: tl.tensor, node: tl.tensor, like: tl.tuple, RADIX: tl.constexpr, COLUMNS: tl.constexpr, HEADS: tl.constexpr
) -> tl.tuple:
    """There are at least as many words as threads; two threads that shared one could see it at different times."""
    sibling = tl.arange(0, RADIX)
    is_earlier = (sibling < node % RADIX)[None, :, None, None]
    Words = _words(Slots, node - node % RADIX + sibling, COLUMNS)
    words = tl.load(Words, is_earlier, READY, volatile=True)
    while tl.min(words) < READY:
        words = tl.load(Words, is_earlier, READY, volatile=True)

    word = tl.arange(0, WORDS)[None, None, None, :]
    state = from_bits(tl.sum((words & PAYLOAD) << word * 32, 3), like[0].dtype)
    run = scan((state, (tl.min(words, 3) >> FLAGS_SHIFT).to(tl.int32)), 1, "sum", HEADS)
    return last(run)


@triton.jit
def last(run: tl.tuple) -> tl.tuple:
    is_last = (tl.arange(0, run[0].shape[1]) == run[0].shape[1] - 1)[None, :, None]
    return pick_run(run, is_last, 1)


@triton.jit
def exchange(
    Slots: tl.tensor,
    tile: tl.tensor,
    tiles: tl.tensor,
    total: tl.tuple,
    RADIX: tl.constexpr,
    COLUMNS: tl.constexpr,
    HEADS: tl.constexpr,
) -> tl.tuple:
    """Publish `total`, and return the run of the tiles before this one."""
    _publish(Slots, tile, total, COLUMNS)
    before = tl.zeros_like(total[0]), tl.zeros_like(total[1])
    node, nodes, level_start = tile, tiles, tile * 0
    ends_parent = tile >= 0
    while node > 0:
        siblings = _earlier_siblings(
            Slots + level_start.to(tl.int64) * COLUMNS * WORDS, node, total, RADIX, COLUMNS, HEADS
        )
        before = combine(siblings, before, "sum")
        ends_parent &= node % RADIX == RADIX - 1
        level_start += nodes
        node, nodes = node // RADIX, nodes // RADIX
        if ends_parent:
            _publish(Slots, level_start + node, combine(before, total, "sum"), COLUMNS)
    return before
