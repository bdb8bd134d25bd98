"""A deterministic decoupled look-back between programs, through the tree that device/lookback.cuh explains.

States here are [1, nodes, columns]. In memory a state is WORDS int64 words, two for each part but the flags. A
32-bit part leaves its second unused:

    bits 0 to 31: half of a part    bit 32: READY    bits 33 and up: the flags

Each word thus says by itself whether it has been written, so no fence is needed.
"""

import triton
import triton.language as tl

from gpuprims.runtime.symbolic import opaque
from gpuprims.runtime.triton import from_bits, to_bits
from gpuprims.runtime.triton.forms import TritonForm, identity, pick_state, reduce, scan, select

READY = tl.constexpr(1 << 32)
FLAGS_SHIFT = tl.constexpr(33)
PAYLOAD = tl.constexpr((1 << 32) - 1)


def count_words(form: TritonForm) -> int:
    return 2 * (1 + len(form.rest_of_identity) - form.has_flags)


@opaque
def count_nodes(leaves: int, radix: int) -> int:
    return leaves and leaves + count_nodes(leaves // radix, radix)


@triton.jit
def _first_words(Nodes: tl.tensor, nodes: tl.tensor, COLUMNS: tl.constexpr, WORDS: tl.constexpr) -> tl.tensor:
    """A node's next words lie COLUMNS apart."""
    return Nodes + nodes[None, :, None].to(tl.int64) * (WORDS * COLUMNS) + tl.arange(0, COLUMNS)[None, None, :]


@triton.jit
def publish(Nodes: tl.tensor, node: tl.tensor, state: tl.tuple, OPERATOR: tl.constexpr, WORDS: tl.constexpr) -> None:
    COLUMNS: tl.constexpr = state[0].shape[2]
    Words = _first_words(Nodes, node + tl.arange(0, 1), COLUMNS, WORDS)
    flags = state[len(state) - 1].to(tl.int64) << FLAGS_SHIFT | READY if OPERATOR.has_flags else READY
    for part in tl.static_range(WORDS // 2):
        for half in tl.static_range(1 + state[part].dtype.primitive_bitwidth // 64):
            bits = to_bits(state[part]) >> 32 * half & PAYLOAD
            tl.atomic_xchg(Words + (2 * part + half) * COLUMNS, bits | flags, sem="relaxed")


@triton.jit
def _read_nodes(
    Words: tl.tensor, mask: tl.tensor, like: tl.tuple, OPERATOR: tl.constexpr, WORDS: tl.constexpr
) -> tl.tuple:
    """Their states, and whether all are ready."""
    state: tl.tuple = ()
    common = tl.full(Words.shape, -1, tl.int64)
    for part in tl.static_range(WORDS // 2):
        bits = tl.zeros(Words.shape, tl.int64)
        for half in tl.static_range(1 + like[part].dtype.primitive_bitwidth // 64):
            word = tl.load(Words + (2 * part + half) * Words.shape[2], mask, READY, volatile=True)
            bits |= (word & PAYLOAD) << 32 * half
            common &= word
        state += (from_bits(bits, like[part].dtype),)
    if OPERATOR.has_flags:
        state += ((common >> FLAGS_SHIFT).to(tl.int32),)
    return state, tl.min((common >> 32).to(tl.int32) & 1) != 0


@triton.jit
def _earlier_siblings(
    Nodes: tl.tensor,
    start: tl.tensor,
    node: tl.tensor,
    like: tl.tuple,  # the identity
    OPERATOR: tl.constexpr,
    COMMUTES: tl.constexpr,
    RADIX: tl.constexpr,
    WORDS: tl.constexpr,
) -> tl.tuple:
    """Waits for the siblings before `node`, in the level that begins at `start`, and combines them.

    RADIX times the columns must be at least the threads: two that shared a word could see it at different times.
    """
    sibling = tl.arange(0, RADIX)
    is_earlier = (sibling < node % RADIX)[None, :, None]
    Words = _first_words(Nodes, start + node - node % RADIX + sibling, like[0].shape[2], WORDS)
    state, are_ready = _read_nodes(Words, is_earlier, like, OPERATOR, WORDS)
    while not are_ready:
        # Polling without a pause would delay the very stores that it waits for.
        tl.inline_asm_elementwise("nanosleep.u32 200; mov.u32 $0, 0;", "=r", [], tl.int32, is_pure=False, pack=1)
        state, are_ready = _read_nodes(Words, is_earlier, like, OPERATOR, WORDS)
    if COMMUTES:
        state = reduce(select(is_earlier, state, like), 1, OPERATOR)
    else:
        state = pick_state(scan(state, 1, OPERATOR), (sibling == node % RADIX - 1)[None, :, None], 1)
    return state


@triton.jit
def exclusive_prefix(
    Nodes: tl.tensor,
    leaf: tl.tensor,
    leaves: tl.tensor,
    total: tl.tuple,
    OPERATOR: tl.constexpr,
    IDENTITY: tl.constexpr,
    COMMUTES: tl.constexpr,
    RADIX: tl.constexpr,
    WORDS: tl.constexpr,
) -> tl.tuple:
    """The state of all the leaves before this one, whose `total` has been published."""
    nothing = identity(total, IDENTITY, OPERATOR)
    before = nothing
    node, nodes, start = leaf, leaves, leaves * 0
    ends_parent = leaf >= 0
    while node > 0:
        if node % RADIX > 0:
            siblings = _earlier_siblings(Nodes, start, node, nothing, OPERATOR, COMMUTES, RADIX, WORDS)
            before = OPERATOR.combine(siblings, before)
        ends_parent &= node % RADIX == RADIX - 1
        start += nodes
        node, nodes = node // RADIX, nodes // RADIX
        if ends_parent:
            publish(Nodes, start + node, OPERATOR.combine(before, total), OPERATOR, WORDS)
    return before
