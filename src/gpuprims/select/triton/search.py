"""A radix select in one launch: finds the key of a row at which the weights, summed in the order of keys, reach a goal.

An item weighs 1, or for a top-p its own value in fixed point. A search takes a phase for each digit of the key, most
significant first: each program adds the weights of its slice of the row to the digit's bins, and the last to finish
picks the digit. In the next phase they count their keys that tie with the one found, so that ties can go by position.
The last phase is the caller's, to write its result. Each phase reads the row once.

Programs are numbered phase by phase, and wait only for those of the phase before, which have started. Only integers are
added atomically, so every run gives the same result.

The state of a search is int64 words, which start as zeros:

    | header | bins | with masses, their upper words | each slice's ties | its keys below, or gap to a successor |
"""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.problem import TensorSpec, ceil_div
from gpuprims.runtime.symbolic import pin, sym_max, sym_min
from gpuprims.runtime.triton import power_of_two, private_bins
from gpuprims.runtime.triton.launch import launcher
from gpuprims.select.policy import RadixSelect
from gpuprims.select.problem import OfRows, Selection, TopP
from gpuprims.sort.triton.keys import KeyOrder, to_keys

MAX_DIGIT_BITS = 11
MAX_SLICES = tl.constexpr(1024)
MAX_SLICE_ITEMS = 2**30  # a program counts in 32 bits

# The header. The goal is a float64: what remains of it after the keys below the prefix.
ARRIVALS, PHASE, PREFIX, GOAL, NANS, IS_MALFORMED, HEADER = map(tl.constexpr, (0, 1, 2, 3, 4, 5, 16))


@dataclass(frozen=True)
class Search(KeyOrder):
    """A kernel takes it as one constexpr argument."""

    items: int  # of a tile
    has_private_bins: bool
    has_masses: bool = False
    propagates_nan: bool = False  # a row's first NaN then takes the place of the goal
    counts_below: bool = False
    finds_successor: bool = False  # the least key above the one found

    @property
    def digits(self) -> int:
        return ceil_div(self.bits, MAX_DIGIT_BITS)

    @property
    def digit_bits(self) -> int:
        return ceil_div(self.bits, self.digits)

    @property
    def bins(self) -> int:
        return 2**self.digit_bits

    @property
    def fixed_words(self) -> int:
        """Of the state, before the slices' counts."""
        return HEADER.value + self.bins * (1 + self.has_masses)


@triton.jit
def tile_positions(first: tl.tensor, ITEMS: tl.constexpr) -> tl.tensor:
    return tl.multiple_of(first, ITEMS) + tl.arange(0, ITEMS)


@triton.jit
def tile_mask(first: tl.tensor, end: tl.tensor, ITEMS: tl.constexpr) -> tl.tensor:
    return tl.arange(0, ITEMS) < tl.minimum(end - tl.multiple_of(first, ITEMS), ITEMS).to(tl.int32)


@triton.jit
def load_tile(Row: tl.tensor, first: tl.tensor, end: tl.tensor, ITEMS: tl.constexpr) -> tl.tensor:
    """Loops load one tile ahead, since a program has few warps to hide the wait."""
    return tl.load(Row + tile_positions(first, ITEMS), tile_mask(first, end, ITEMS), 0)


@triton.jit
def to_mass(x: tl.tensor, p: tl.tensor) -> tl.tensor:
    """In units that put p in [2^62, 2^63). An item of p or more ends the set whatever its size."""
    exponent = 62 + 1023 - (p.to(tl.int64, bitcast=True) >> 52 & 0x7FF)  # for a tiny p it is beyond one float64
    half, rest = power_of_two(exponent >> 1), power_of_two(exponent - (exponent >> 1))
    return (tl.minimum(x.to(tl.float64), p) * half * rest).to(tl.int64)


@triton.jit
def _add_masses(Bins: tl.tensor, low: tl.tensor, high: tl.tensor, mask: tl.tensor, BINS: tl.constexpr) -> None:
    tl.atomic_add(Bins, low, mask & (low != 0), sem="relaxed")
    tl.atomic_add(Bins + BINS, high, mask & (high != 0), sem="relaxed")


@triton.jit
def _fill_bins(
    State: tl.tensor, Row: tl.tensor, first: tl.tensor, end: tl.tensor, phase: tl.tensor, p: tl.tensor, S: tl.constexpr
) -> None:
    """Adds the items that have the prefix, by their next digit."""
    WORDS: tl.constexpr = 3 if S.has_masses else 1
    prefix = tl.load(State + PREFIX, volatile=True).to(S.dtype) << S.digit_bits
    shift, nans = ((S.digits - 1 - phase) * S.digit_bits).to(S.dtype), tl.full([S.items], 0, tl.int32)
    if S.has_private_bins:
        table = private_bins.new_table(S.bins, WORDS if S.has_masses else 2)
    upcoming = load_tile(Row, first, end, S.items)
    while first < end:
        x, upcoming = upcoming, load_tile(Row, first + S.items, end, S.items)
        keys = to_keys(x, S)
        digit = tl.minimum(keys >> shift ^ prefix, S.bins).to(tl.int32)
        digit = tl.where(tile_mask(first, end, S.items), digit, S.bins)
        if S.has_masses:
            masses = to_mass(x, p)
            if S.has_private_bins:
                private_bins.add_to_three_words(table + 4 * digit, masses, digit < S.bins, S.bins)
            else:
                _add_masses(State + HEADER + digit, masses & 0xFFFFFFFF, masses >> 32, digit < S.bins, S.bins)
        elif S.has_private_bins:  # the other items go to a spare bin, since a mask would compile to a branch for each
            private_bins.increment(table + 4 * digit, tl.full((), 1, tl.int1))
        else:
            tl.atomic_add(State + HEADER + digit, 1, digit < S.bins, sem="relaxed")
        if S.propagates_nan:
            nans += (keys == tl.full((), S.nan, keys.dtype)).to(tl.int32)
        first += S.items
    if S.has_private_bins:
        bin, words = private_bins.read_table(table, S.bins, WORDS, False)
        low = words[0].to(tl.uint32).to(tl.int64)
        if S.has_masses:
            high = words[1].to(tl.uint32).to(tl.int64) | words[2].to(tl.int64) << 32
            _add_masses(State + HEADER + bin, low, high, True, S.bins)
        else:
            tl.atomic_add(State + HEADER + bin, low, low != 0, sem="relaxed")
    if S.propagates_nan:
        found = tl.sum(nans).to(tl.int64)
        tl.atomic_add(State + NANS, found, (phase == 0) & (found != 0), sem="relaxed")


@triton.jit
def _pick_digit(State: tl.tensor, phase: tl.tensor, goal: tl.tensor, length: tl.tensor, S: tl.constexpr) -> None:
    """Appends it to the prefix, and clears the bins. If they do not reach the goal, all lie below it."""
    prefix, bin = tl.load(State + PREFIX, volatile=True), tl.arange(0, S.bins)
    if phase > 0:
        goal = tl.load(State + GOAL, volatile=True).to(tl.float64, bitcast=True)
    elif S.propagates_nan:
        nans = tl.load(State + NANS, volatile=True)
        goal = tl.where(nans != 0, (length - nans + 1).to(tl.float64), goal)
    weights = tl.load(State + HEADER + bin, volatile=True).to(tl.float64)
    if S.has_masses:
        weights += tl.load(State + HEADER + S.bins + bin, volatile=True).to(tl.float64) * 2.0**32
    digit = tl.min(tl.where((tl.cumsum(weights, 0) >= goal) & (weights > 0), bin, S.bins - 1))
    goal -= tl.sum(tl.where(bin < digit, weights, 0))
    tl.debug_barrier()
    tl.store(State + HEADER + tl.arange(0, S.fixed_words - HEADER), 0)
    tl.store(State + PREFIX, prefix << S.digit_bits | digit)
    tl.store(State + GOAL, goal.to(tl.int64, bitcast=True))


@triton.jit
def _count_slice(
    State: tl.tensor,
    Row: tl.tensor,
    first: tl.tensor,
    end: tl.tensor,
    slice: tl.tensor,
    slices: tl.tensor,
    S: tl.constexpr,
) -> None:
    found = tl.load(State + PREFIX, volatile=True).to(S.dtype)
    below, ties = tl.full([S.items], 0, tl.int32), tl.full([S.items], 0, tl.int32)
    gaps, upcoming = tl.full([S.items], -1, tl.int64).to(S.dtype), load_tile(Row, first, end, S.items)
    while first < end:
        x, upcoming = upcoming, load_tile(Row, first + S.items, end, S.items)
        keys, inside = to_keys(x, S), tile_mask(first, end, S.items)
        if S.counts_below:
            below += (inside & (keys < found)).to(tl.int32)
        if S.finds_successor:  # the gap to a key that is no larger wraps around, and so exceeds all others
            gaps = tl.where(inside, tl.minimum(gaps, keys - (found + 1)), gaps)
        ties += (inside & (keys == found)).to(tl.int32)
        first += S.items
    Counts = State + S.fixed_words + slice
    tl.store(Counts, tl.sum(ties))
    if S.counts_below:
        tl.store(Counts + slices, tl.sum(below))
    if S.finds_successor:
        tl.store(Counts + slices, tl.min(gaps))


@triton.jit
def start_task(
    States: tl.tensor,
    rows: tl.tensor,
    searches: tl.tensor,
    slices: tl.tensor,
    slice_tiles: tl.tensor,
    length: tl.tensor,
    S: tl.constexpr,
) -> tl.tuple:
    """Waits for the program's phase. A row's searches are neighbours, so that they share its items in the L2 cache."""
    search, task = tl.program_id(0) % searches, tl.program_id(0) // searches
    phase, row, slice = task // slices // rows, (task // slices % rows).to(tl.int64), task % slices
    State = States + (row * searches + search) * (S.fixed_words + 2 * slices)
    while tl.atomic_add(State + PHASE, 0, sem="acquire") < phase:
        pass
    first = slice.to(tl.int64) * slice_tiles * S.items
    return State, phase, row, search, slice, first, tl.minimum(first + slice_tiles.to(tl.int64) * S.items, length)


@triton.jit
def advance(
    task: tl.tuple, Row: tl.tensor, goal: tl.tensor, p: tl.tensor, slices: tl.tensor, length: tl.tensor, S: tl.constexpr
) -> None:
    """Does a task of any phase but the last."""
    State, phase, _, _, slice, first, end = task
    if phase < S.digits:
        _fill_bins(State, Row, first, end, phase, p, S)
    else:
        _count_slice(State, Row, first, end, slice, slices, S)
    tl.debug_barrier()
    if tl.atomic_add(State + ARRIVALS, 1, sem="acq_rel") + 1 == (phase + 1) * slices:
        if phase < S.digits:
            _pick_digit(State, phase, goal, length, S)
        tl.debug_barrier()
        tl.atomic_add(State + PHASE, 1, sem="release")


@triton.jit
def read_result(State: tl.tensor, S: tl.constexpr) -> tl.tuple:
    """The key found, and what its ties must weigh to reach the goal."""
    key, goal = tl.load(State + PREFIX, volatile=True), tl.load(State + GOAL, volatile=True)
    return key.to(S.dtype), goal.to(tl.float64, bitcast=True)


@triton.jit
def read_slices(State: tl.tensor, slices: tl.tensor, S: tl.constexpr) -> tl.tuple:
    """The slices' numbers, their ties, and their keys below or gaps."""
    slice = tl.arange(0, MAX_SLICES)
    Counts = State + S.fixed_words + slice
    ties = tl.load(Counts, slice < slices, 0, volatile=True)
    return slice, ties, tl.load(Counts + slices, slice < slices, -1, volatile=True)


def why_not(problem: OfRows, policy: RadixSelect, searches: int) -> str | None:
    if searches > policy.max_searches:
        return f"it finds up to {policy.max_searches} ranks, or pairs of them, in a row"
    return "so short a row is sorted sooner" if problem.length < policy.min_length * searches else None


def _describe_search(problem: Selection | TopP, policy: RadixSelect) -> Search:
    common = {**asdict(KeyOrder.of(problem)), "items": policy.items, "has_private_bins": policy.has_private_bins}
    if isinstance(problem, TopP):
        return Search(**common, has_masses=True)
    return Search(
        **common,
        propagates_nan=problem.propagates_nan and problem.dtype.is_floating_point,
        counts_below=problem.is_leading,
        finds_successor=not problem.is_leading and pin(problem.count) == 2,
    )


def prepare_search(
    kernel: Any, problem: Selection | TopP, policy: RadixSelect, gpu: Gpu, searches: int, *constants: Any
) -> Callable[..., Tensor]:
    """The launch takes the kernel's arguments before `States`, and returns the states. `constants` are its last."""
    search = _describe_search(problem, policy)
    tiles, count = ceil_div(problem.length, policy.items), problem.rows * searches
    max_slices = sym_min(sym_max(policy.programs_per_sm * gpu.multiprocessors // count, 1), MAX_SLICES.value)
    slice_tiles = sym_min(ceil_div(tiles, max_slices), MAX_SLICE_ITEMS // policy.items)
    slices = ceil_div(tiles, slice_tiles)
    sizes = (problem.rows, searches, slices, slice_tiles, problem.length, problem.row_step, problem.inner)
    run = launcher(kernel, (search.digits + 2) * count * slices, policy.warps, *sizes, search, *constants)
    allocate = problem.allocator(TensorSpec.contiguous((count, search.fixed_words + 2 * slices), torch.int64))

    def launch(*arguments: Any) -> Tensor:
        run(*arguments, states := allocate().zero_())
        return states

    return launch
