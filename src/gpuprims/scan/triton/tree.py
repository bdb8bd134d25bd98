"""Passes totals from program to program through a tree of fixed shape, as the CUDA backend's tree.cuh explains.

Runs here are [1, nodes, columns]. In memory each 32 bits of a state share an int64 with the flags.
"""

import triton
import triton.language as tl

from gpuprims.runtime.triton import from_bits, to_bits
from gpuprims.runtime.triton.operators import combine, identity, pick_run, scan

READY = tl.constexpr(1 << 32)
FLAGS_SHIFT = tl.constexpr(33)
PAYLOAD = tl.constexpr((1 << 32) - 1)


def count_nodes(leaves: int, radix: int) -> int:
    return leaves and leaves + count_nodes(leaves // radix, radix)


@triton.jit
def _words(Nodes: tl.tensor, nodes: tl.tensor, COLUMNS: tl.constexpr, WORDS: tl.constexpr) -> tl.tensor:
    slots = nodes[None, :, None, None].to(tl.int64) * COLUMNS + tl.arange(0, COLUMNS)[None, None, :, None]
    return Nodes + slots * WORDS + tl.arange(0, WORDS)[None, None, None, :]


@triton.jit
def _publish(Nodes: tl.tensor, node: tl.tensor, run: tl.tuple, WORDS: tl.constexpr) -> None:
    word = tl.arange(0, WORDS)[None, None, None, :]
    bits = tl.where(word < 2, to_bits(run[0])[:, :, :, None], to_bits(run[len(run) - 2])[:, :, :, None])
    flags = run[len(run) - 1].to(tl.int64)[:, :, :, None] << FLAGS_SHIFT | READY
    Words = _words(Nodes, node + tl.arange(0, 1), run[0].shape[2], WORDS)
    tl.atomic_xchg(Words, bits >> word % 2 * 32 & PAYLOAD | flags, sem="relaxed")


@triton.jit
def _earlier_siblings(
    Nodes: tl.tensor,
    start: tl.tensor,
    node: tl.tensor,
    like: tl.tuple,
    OPERATOR: tl.constexpr,
    HAS_HEADS: tl.constexpr,
    RADIX: tl.constexpr,
    WORDS: tl.constexpr,
) -> tl.tuple:
    """There are at least as many words as threads; two threads that shared one could see it at different times."""
    sibling = tl.arange(0, RADIX)
    is_earlier = (sibling < node % RADIX)[None, :, None, None]
    Words = _words(Nodes, start + node - node % RADIX + sibling, like[0].shape[2], WORDS)
    words = tl.load(Words, is_earlier, READY, volatile=True)
    while tl.min(words) < READY:
        # Eager polling would crowd out the very stores that it waits for.
        tl.inline_asm_elementwise("nanosleep.u32 200; mov.u32 $0, 0;", "=r", [], tl.int32, is_pure=False, pack=1)
        words = tl.load(Words, words < READY, words, volatile=True)

    word = tl.arange(0, WORDS)[None, None, None, :]
    halves = (words & PAYLOAD) << word % 2 * 32
    first = from_bits(tl.sum(tl.where(word < 2, halves, 0), 3), like[0].dtype)
    flags = (tl.min(words, 3) >> FLAGS_SHIFT).to(tl.int32)
    if len(like) == 3:
        run: tl.tuple = (first, from_bits(tl.sum(tl.where(word < 2, 0, halves), 3), like[1].dtype), flags)
    else:
        run = (first, flags)
    return pick_run(scan(run, 1, OPERATOR, HAS_HEADS), (sibling == node % RADIX - 1)[None, :, None], 1)


@triton.jit
def exchange(
    Nodes: tl.tensor,
    leaf: tl.tensor,
    leaves: tl.tensor,
    total: tl.tuple,
    OPERATOR: tl.constexpr,
    HAS_HEADS: tl.constexpr,
    RADIX: tl.constexpr,
    WORDS: tl.constexpr,
) -> tl.tuple:
    """Publish `total`, and return the run of the leaves before this one."""
    _publish(Nodes, leaf, total, WORDS)
    before = identity(total, OPERATOR)
    node, nodes, start = leaf, leaves, leaves * 0
    ends_parent = leaf >= 0
    while node > 0:
        if node % RADIX > 0:
            siblings = _earlier_siblings(Nodes, start, node, total, OPERATOR, HAS_HEADS, RADIX, WORDS)
            before = combine(siblings, before, OPERATOR)
        ends_parent &= node % RADIX == RADIX - 1
        start += nodes
        node, nodes = node // RADIX, nodes // RADIX
        if ends_parent:
            _publish(Nodes, start + node, combine(before, total, OPERATOR), WORDS)
    return before
