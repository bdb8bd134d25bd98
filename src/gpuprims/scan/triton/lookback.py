"""A deterministic decoupled look-back between programs, through the tree that device/lookback.cuh explains.

States here are [1, nodes, columns]. In memory a state is WORDS int64 words, two for each part but the flags, and as
many more as make a power of two:

    bits 0 to 31: half of a part    bit 32: READY    bits 33 and up: the flags

Each word thus says by itself whether it has been written, so no fence is needed.
"""

import triton
import triton.language as tl

from gpuprims.runtime.problem import next_power_of_two
from gpuprims.runtime.symbolic import opaque
from gpuprims.runtime.triton import from_bits, to_bits
from gpuprims.runtime.triton.forms import TritonForm, identity, pick_state, scan

READY = tl.constexpr(1 << 32)
FLAGS_SHIFT = tl.constexpr(33)
PAYLOAD = tl.constexpr((1 << 32) - 1)


def count_words(form: TritonForm) -> int:
    return next_power_of_two(2 * (1 + len(form.rest_of_identity) - form.has_flags))


@opaque
def count_nodes(leaves: int, radix: int) -> int:
    return leaves and leaves + count_nodes(leaves // radix, radix)


@triton.jit
def _words(Nodes: tl.tensor, nodes: tl.tensor, COLUMNS: tl.constexpr, WORDS: tl.constexpr) -> tl.tensor:
    slots = nodes[None, :, None, None].to(tl.int64) * COLUMNS + tl.arange(0, COLUMNS)[None, None, :, None]
    return Nodes + slots * WORDS + tl.arange(0, WORDS)[None, None, None, :]


@triton.jit
def _publish(Nodes: tl.tensor, node: tl.tensor, state: tl.tuple, OPERATOR: tl.constexpr, WORDS: tl.constexpr) -> None:
    word = tl.arange(0, WORDS)[None, None, None, :]
    bits = to_bits(state[0])[:, :, :, None]
    for part in tl.static_range(1, len(state) - OPERATOR.has_flags):
        bits = tl.where(word < 2 * part, bits, to_bits(state[part])[:, :, :, None])
    flags = state[len(state) - 1].to(tl.int64)[:, :, :, None] << FLAGS_SHIFT | READY if OPERATOR.has_flags else READY
    Words = _words(Nodes, node + tl.arange(0, 1), state[0].shape[2], WORDS)
    tl.atomic_xchg(Words, bits >> word % 2 * 32 & PAYLOAD | flags, sem="relaxed")


@triton.jit
def _earlier_siblings(
    Nodes: tl.tensor,
    start: tl.tensor,
    node: tl.tensor,
    like: tl.tuple,
    OPERATOR: tl.constexpr,
    RADIX: tl.constexpr,
    WORDS: tl.constexpr,
) -> tl.tuple:
    """Waits for the siblings before `node`, in the level that begins at `start`, and combines them.

    There must be at least as many words as threads: two threads that shared one could see it at different times.
    """
    sibling = tl.arange(0, RADIX)
    is_earlier = (sibling < node % RADIX)[None, :, None, None]
    Words = _words(Nodes, start + node - node % RADIX + sibling, like[0].shape[2], WORDS)
    words = tl.load(Words, is_earlier, READY, volatile=True)
    while tl.min(words) < READY:
        # Polling without a pause would delay the very stores that it waits for.
        tl.inline_asm_elementwise("nanosleep.u32 200; mov.u32 $0, 0;", "=r", [], tl.int32, is_pure=False, pack=1)
        words = tl.load(Words, words < READY, words, volatile=True)

    word = tl.arange(0, WORDS)[None, None, None, :]
    halves = (words & PAYLOAD) << word % 2 * 32
    state: tl.tuple = ()
    for part in tl.static_range(len(like) - OPERATOR.has_flags):
        state += (from_bits(tl.sum(tl.where(word // 2 == part, halves, 0), 3), like[part].dtype),)
    if OPERATOR.has_flags:
        state += ((tl.min(words, 3) >> FLAGS_SHIFT).to(tl.int32),)
    return pick_state(scan(state, 1, OPERATOR), (sibling == node % RADIX - 1)[None, :, None], 1)


@triton.jit
def exclusive_prefix(
    Nodes: tl.tensor,
    leaf: tl.tensor,
    leaves: tl.tensor,
    total: tl.tuple,
    OPERATOR: tl.constexpr,
    IDENTITY: tl.constexpr,
    RADIX: tl.constexpr,
    WORDS: tl.constexpr,
) -> tl.tuple:
    """Publishes this leaf's `total`, and returns the state of all the leaves before it."""
    _publish(Nodes, leaf, total, OPERATOR, WORDS)
    before = identity(total, IDENTITY, OPERATOR)
    node, nodes, start = leaf, leaves, leaves * 0
    ends_parent = leaf >= 0
    while node > 0:
        if node % RADIX > 0:
            before = OPERATOR.combine(_earlier_siblings(Nodes, start, node, total, OPERATOR, RADIX, WORDS), before)
        ends_parent &= node % RADIX == RADIX - 1
        start += nodes
        node, nodes = node // RADIX, nodes // RADIX
        if ends_parent:
            _publish(Nodes, start + node, OPERATOR.combine(before, total), OPERATOR, WORDS)
    return before
