"""Writes each item's bin among a histogram's edges, or -1, in one read. No program waits for another.

It guesses by interpolation, and runs a binary search only in a tile where a guess is off by more than one.
"""

import triton
import triton.language as tl

from gpuprims.bincount.policy import Programs
from gpuprims.bincount.problem import Binning
from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.problem import Launch, ceil_div
from gpuprims.runtime.triton import count_offsets_up_to
from gpuprims.runtime.triton.launch import launcher


@triton.jit
def bins_of(x: tl.tensor, mask: tl.tensor, Edges: tl.tensor, bins: tl.tensor) -> tl.tuple:
    """Each item's bin, and whether it has one."""
    low, high = tl.load(Edges), tl.load(Edges + bins)
    x = x.to(low.dtype)
    is_inside = mask & (low <= x) & (x <= high)
    place = (x - low).to(tl.float32) * (bins / (high - low).to(tl.float32))
    guess = tl.minimum(tl.where((place >= 0) & (place <= bins), place, 0).to(tl.int64), bins - 1).to(tl.int32)
    is_below = x < tl.load(Edges + guess)
    is_above = (guess + 1 < bins) & (tl.load(Edges + guess + 1) <= x)
    found = tl.maximum(guess - is_below.to(tl.int32), 0) + is_above.to(tl.int32)
    # Only the far edge of a neighbouring bin is still to be checked.
    has_moved = is_inside & (is_below | is_above)
    far = tl.load(Edges + found + is_above.to(tl.int32), has_moved, 0)
    is_wrong = has_moved & tl.where(is_above, (found + 1 < bins) & (far <= x), x < far)
    if tl.max(is_wrong.to(tl.int32)) > 0:
        found = count_offsets_up_to(Edges + 1, x, 0, bins - 1).to(tl.int32)
    return found, is_inside


@triton.jit(do_not_specialize=["bins"])
def find_bins(
    X: tl.tensor, Edges: tl.tensor, Bins: tl.tensor, count: tl.tensor, bins: tl.tensor, ITEMS: tl.constexpr
) -> None:
    at = tl.program_id(0).to(tl.int64) * ITEMS + tl.arange(0, ITEMS)
    found, is_inside = bins_of(tl.load(X + at, at < count, 0), at < count, Edges, bins)
    tl.store(Bins + at, tl.where(is_inside, found, -1), at < count)


def declines(problem: Binning, policy: Programs, gpu: Gpu) -> str | None:
    return None


def prepare(problem: Binning, policy: Programs, gpu: Gpu) -> Launch:
    count = problem.outputs[0].numel
    return launcher(find_bins, ceil_div(count, policy.items), policy.warps, count, problem.bins, policy.items)
