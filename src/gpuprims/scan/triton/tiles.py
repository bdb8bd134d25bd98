"""Scans [outer, length, inner] along its middle dimension in one pass.

A program takes a box of the three dimensions. Where one box cannot span the length, the boxes of a chain pass their
totals on through tree.py, and are handed out by a counter, so that each waits only for boxes that are running.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.case import Launch, ceil_div, next_power_of_two
from gpuprims.runtime.offsets import assert_offsets
from gpuprims.runtime.triton import count_offsets_up_to, triton_dtype
from gpuprims.runtime.triton.operators import combine, lift, scan
from gpuprims.scan.case import Scan
from gpuprims.scan.policy import Tiles
from gpuprims.scan.triton import tree

COUNTER_WORDS = tl.constexpr(2)  # keeps the slots after it aligned


@triton.jit
def _segment_heads(Offsets: tl.tensor, count: tl.tensor, edges: tl.tensor) -> tl.tensor:
    """Whether an offset equals each of `edges`."""
    low = count_offsets_up_to(Offsets, tl.min(edges) - 1, 0, count)
    high = count_offsets_up_to(Offsets, tl.max(edges), low, count)
    passed = count_offsets_up_to(Offsets, edges, low, high)
    return tl.load(Offsets + passed - 1, passed > 0, -1) == edges


@triton.jit(do_not_specialize=["outer", "tiles", "chains", "chain_slots", "offset_count"])
def scan_tiles(
    X: tl.tensor,
    Offsets: tl.tensor,
    Y: tl.tensor,
    Scratch: tl.tensor,
    outer: tl.tensor,
    length: tl.tensor,
    inner: tl.tensor,
    tiles: tl.tensor,
    chains: tl.tensor,
    chain_slots: tl.tensor,
    offset_count: tl.tensor,
    ACCUMULATOR: tl.constexpr,
    EXCLUSIVE: tl.constexpr,
    REVERSE: tl.constexpr,
    ROWS: tl.constexpr,
    STEPS: tl.constexpr,
    COLUMNS: tl.constexpr,
    RADIX: tl.constexpr,
) -> None:
    box = tl.program_id(0) if Scratch is None else tl.atomic_add(Scratch, 1, sem="relaxed").to(tl.int32)
    strips = tl.cdiv(inner, COLUMNS).to(tl.int32) if inner != 1 else 1
    strip, tile, slab = box % strips, box // strips % tiles, box // strips // tiles

    # Load.
    row = slab.to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None, None]
    step = tile.to(tl.int64) * STEPS + tl.arange(0, STEPS)[None, :, None]
    column = strip.to(tl.int64) * COLUMNS + tl.arange(0, COLUMNS)[None, None, :]
    position = length - 1 - step if REVERSE else step
    inside = (row < outer) & (step < length) & (column < inner)
    at = (row * length + position) * inner + column
    items = tl.load(X + at, inside, 0).to(Y.dtype.element_ty).to(ACCUMULATOR)
    HEADS: tl.constexpr = Offsets is not None
    heads = tl.zeros(items.shape, tl.int1)
    if HEADS:
        heads |= _segment_heads(Offsets, offset_count, position + REVERSE)

    # Scan the box, and put the earlier boxes of its chain before it.
    run = scan(lift(items, heads), 1, "sum", HEADS)
    if Scratch is not None:
        Slots = Scratch + COUNTER_WORDS + (slab * strips + strip).to(tl.int64) * chain_slots * COLUMNS * tree.WORDS
        before = tree.exchange(Slots, tile, tiles, tree.last(run), RADIX, COLUMNS, HEADS)
    if EXCLUSIVE:
        previous = tl.broadcast_to(tl.arange(0, STEPS)[None, :, None] - 1, items.shape)
        state = tl.where(heads | (previous < 0), 0, tl.gather(run[0], tl.maximum(previous, 0), 1))
        run = state, run[1]
    if Scratch is not None:
        run = combine(before, run, "sum")
    tl.store(Y + at, run[0], inside)


def declines(case: Scan, policy: Tiles, gpu: Gpu) -> str | None:
    return None


def prepare(case: Scan, policy: Tiles, gpu: Gpu) -> Launch:
    columns = min(next_power_of_two(case.inner), policy.columns)
    steps = min(max(next_power_of_two(case.length), 2), policy.items // columns)
    rows = policy.items // columns // steps
    radix = max(policy.fan_in // tree.WORDS.value // columns, 2)
    tiles = ceil_div(case.length, steps)
    chains = ceil_div(case.outer, rows) * ceil_div(case.inner, columns)
    chain_slots = tree.count_slots(tiles, radix)
    words = COUNTER_WORDS.value + chains * chain_slots * columns * tree.WORDS.value
    offset_count = case.offsets.numel if case.offsets else 0
    sizes = (case.outer, case.length, case.inner, tiles, chains, chain_slots, offset_count)
    constants = (triton_dtype(case.accumulator), case.exclusive, case.reverse, rows, steps, columns, radix)
    kernel = scan_tiles[(chains * tiles,)]

    def launch(input: Tensor, offsets: Tensor, out: Tensor) -> None:
        if offset_count:
            assert_offsets(offsets, case.length)
        scratch = torch.zeros(words, dtype=torch.int64, device=case.device) if tiles > 1 else None
        kernel(input, offsets if offset_count else None, out, scratch, *sizes, *constants, num_warps=policy.warps)

    return launch
