"""Loads, scans and stores one box of boxes.py.

tl.associative_scan shuffles between lanes for every few items, which only a cheap operator can afford. So a box is cut
into runs of consecutive steps, with a tensor for each step of the runs. A thread reduces its run serially, only the
runs' totals are scanned, and the thread then scans its run from the total before it.
"""

import hashlib
from dataclasses import dataclass
from typing import Any

import triton
import triton.language as tl

from gpuprims.runtime.triton.forms import gather_state, identity, pick_state, reduce, scan, select
from gpuprims.scan.triton.arrays import interleave_steps, load_items, store_items
from gpuprims.scan.triton.heads import mark_heads


@dataclass(frozen=True)
class ScanTraits:
    """A scan's options, as one constexpr argument."""

    identity: float
    commutes: bool
    cast: Any  # the type that items take before they are widened, if any
    has_indices: bool
    overflow_result: int | None
    accumulator: Any
    step: Any  # a type that holds any step
    strides: tuple[int, ...] | None  # of items of several numbers, as arrays.py describes
    exclusive: bool
    reverse: bool
    is_recurrence: bool
    adjoint: bool

    def __repr__(self) -> str:
        """Triton puts it into the names of functions."""
        return f"scan_{hashlib.sha256(repr(vars(self)).encode()).hexdigest()[:24]}"


@triton.jit
def widened(items: tl.tensor, SCAN: tl.constexpr) -> tl.tensor:
    """An operator over several numbers widens them itself."""
    if SCAN.strides is None:
        items = items.to(SCAN.accumulator)
    return items


@triton.jit
def locate(row: tl.tensor, step: tl.tensor, column: tl.tensor, sizes: tl.tuple, SCAN: tl.constexpr) -> tl.tuple:
    """The items' places in memory, whether they exist, and their positions along the line."""
    outer, length, inner = sizes
    position = (length - 1 - step if SCAN.reverse else step).to(tl.int64)
    return (row * length + position) * inner + column, (row < outer) & (column < inner) & (step < length), position


@triton.jit
def load_runs(
    X: tl.tensor,
    Slopes: tl.tensor,
    slope: tl.tensor,
    slope_strides: tl.tuple,
    row: tl.tensor,
    first_step: tl.tensor,
    column: tl.tensor,
    sizes: tl.tuple,
    head_bits: tl.tensor,
    SCAN: tl.constexpr,
    RUN: tl.constexpr,
    EVICTION: tl.constexpr,
) -> tl.tuple:
    """Items and extras for each step. An exclusive scan reads each item a step late, and an adjoint each slope."""
    STRIDES: tl.constexpr = SCAN.strides
    BACK: tl.constexpr = 1 if SCAN.reverse else -1
    items: tl.tuple = ()
    extras: tl.tuple = ()
    for turn in tl.static_range(RUN):
        step = first_step + turn
        at, inside, position = locate(row, step, column, sizes, SCAN)
        if SCAN.exclusive:
            loaded = load_items(X, at + BACK * sizes[2], inside & (step > 0), STRIDES, EVICTION)
        else:
            loaded = load_items(X, at, inside, STRIDES, EVICTION)
        if SCAN.cast is not None:
            loaded = loaded.to(SCAN.cast)
        items += (widened(loaded, SCAN),)
        if SCAN.adjoint:  # a head's slope belongs to no step of its line
            inside &= step > 0
            if head_bits is not None:
                inside &= head_bits >> turn & 1 == 0
        if Slopes is not None:
            own = (
                row * slope_strides[0] + column * slope_strides[2] + (position + BACK * SCAN.adjoint) * slope_strides[1]
            )
            extras += (widened(load_items(Slopes, own, inside, STRIDES, ""), SCAN),)
        elif SCAN.adjoint:
            extras += (tl.where(inside, slope, 0),)
        else:
            extras += (tl.broadcast_to(step if SCAN.has_indices else slope, at.shape),)
    return items, extras


@triton.jit
def lift_runs(
    items: tl.tuple,
    extras: tl.tuple,
    first_step: tl.tensor,
    head_bits: tl.tensor,
    start: tl.tuple,  # the state before each head of a recurrence
    OPERATOR: tl.constexpr,
    SCAN: tl.constexpr,
) -> tl.tuple:
    states: tl.tuple = ()
    for turn in tl.static_range(len(items)):
        state = OPERATOR.lift(items[turn], extras[turn])
        is_head = head_bits >> turn & 1 != 0 if head_bits is not None else first_step + turn == 0
        if SCAN.exclusive:
            state = select(is_head, identity(state, SCAN.identity, OPERATOR), state)
        if head_bits is not None:
            if start is not None:
                state = select(is_head, OPERATOR.combine(start, state), state)
            state = mark_heads(state, is_head)
        states += (state,)
    return states


@triton.jit
def scan_runs(
    states: tl.tuple, carry: tl.tuple, OPERATOR: tl.constexpr, STORES: tl.constexpr, COMMUTES: tl.constexpr
) -> tl.tuple:
    """The inclusive state of each step if they are to be stored, and the next carry."""
    total = states[0]
    scanned: tl.tuple = ()
    for turn in tl.static_range(1, len(states)):
        total = OPERATOR.combine(total, states[turn])
    RUNS: tl.constexpr = total[0].shape[1]
    if COMMUTES and not STORES:
        last = OPERATOR.combine(carry, reduce(total, 1, OPERATOR))
    else:
        run, through = tl.arange(0, RUNS)[None, :, None], OPERATOR.combine(carry, scan(total, 1, OPERATOR))
        last = pick_state(through, run == RUNS - 1, 1)
        if STORES and len(states) > 1:
            state = carry
            if RUNS > 1:
                state = select(run == 0, carry, gather_state(through, tl.maximum(run - 1, 0), 1))
            for turn in tl.static_range(len(states) - 1):
                state = OPERATOR.combine(state, states[turn])
                scanned += (state,)
        scanned += (through,)
    return scanned, last


@triton.jit
def store_runs(
    Y: tl.tensor,
    Indices: tl.tensor,
    states: tl.tuple,
    place: tl.tuple,
    length: tl.tensor,
    OPERATOR: tl.constexpr,
    SCAN: tl.constexpr,
) -> None:
    STRIDES: tl.constexpr = SCAN.strides
    values: tl.tuple = ()
    winners: tl.tuple = ()
    for turn in tl.static_range(len(states)):
        value = OPERATOR.result(states[turn])
        if SCAN.overflow_result is not None:
            value = tl.where(value == value.to(Y.dtype.element_ty), value, SCAN.overflow_result)
        values += (value.to(Y.dtype.element_ty) if SCAN.strides is None else value,)
        if Indices is not None:
            winners += (length - 1 - states[turn][1] if SCAN.reverse else states[turn][1],)
    store_items(Y, place[0], interleave_steps(values, STRIDES), place[1], STRIDES)
    if Indices is not None:
        tl.store(Indices + place[0], interleave_steps(winners, None), place[1])
