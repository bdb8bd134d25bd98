"""The torch forms of the reductions, built on `scatter_reduce`.

Each takes a `Scatter`, the items as [outer, length, inner], the value that every segment starts from, and the value of
an empty segment. It gives a tuple: the result, and then the aux result if the operator has one.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from gpuprims.runtime.dispatch.modes import is_eager
from gpuprims.runtime.offsets import boundaries_passed
from gpuprims.runtime.operators import highest, lowest
from gpuprims.runtime.problem import at_least_float32, is_integral, widest_float
from gpuprims.segment_reduce import products
from gpuprims.segment_reduce.boundaries import Boundaries

Results = tuple[Tensor, ...]

_TOP_BIT = torch.iinfo(torch.int64).min  # int64 orders uint64 rightly once this is flipped


class Extreme(NamedTuple):
    scatter_name: str
    identity: Callable[[torch.dtype], float]


LARGEST, SMALLEST = Extreme("amax", lowest), Extreme("amin", highest)


class Scatter:
    """Reduces by each row's segment id, in 64 bits. One more segment takes the rows that are in none.

    If it has initials, the items are followed by one more row for each segment, which its length does not count.
    """

    def __init__(self, segments: Boundaries[Tensor], outer: int, has_initials: bool = False) -> None:
        count, ids = segments.count, segments.indices
        if ids is None:
            assert segments.offsets is not None
            ids = boundaries_passed(segments.offsets.reshape(-1, count + 1), segments.length) - 1
        ids = torch.atleast_2d(ids.long().clamp(-1, count).remainder(count + 1))
        if has_initials:
            ids = torch.cat([ids, torch.arange(count, device=ids.device).expand(ids.shape[0], -1)], 1)
        self.count, self.ids, self.has_initials = count, ids[:, :, None].expand(outer, -1, -1), has_initials

    def _widened_with_starts(self, items: Tensor, start: float) -> tuple[Tensor, Tensor]:
        wide = items.to(torch.int64 if is_integral(items.dtype) else widest_float(items, items.dtype))
        return wide, wide.new_full((items.shape[0], self.count + 1, items.shape[2]), start)

    def _scatter(self, items: Tensor, name: str, start: float) -> Tensor:
        wide, starts = self._widened_with_starts(items, start)
        return starts.scatter_reduce(1, self.ids.expand(items.shape), wide, name)[:, :-1]

    def sum(self, items: Tensor, start: float = 0) -> Tensor:
        return self._scatter(items, "sum", start)

    def prod(self, items: Tensor, start: float = 1) -> Tensor:
        wide, starts = self._widened_with_starts(items, start)
        return products.multiply_segments(wide, self.ids, starts)[:, :-1]

    def extreme(self, items: Tensor, which: Extreme, start: float | None = None) -> Tensor:
        start = which.identity(items.dtype) if start is None else start
        if items.dtype == torch.uint64:
            return self._scatter(items.long() ^ _TOP_BIT, which.scatter_name, start + _TOP_BIT) ^ _TOP_BIT
        return self._scatter(items, which.scatter_name, start)

    def lengths(self) -> Tensor:
        return self.sum(torch.ones_like(self.ids), -int(self.has_initials))

    def has_segment(self) -> Tensor:
        return self.ids < self.count

    def spread(self, values: Tensor) -> Tensor:
        padded = torch.nn.functional.pad(values, (0, 0, 0, 1))
        return padded.gather(1, self.ids.expand(-1, -1, values.shape[2]))


def _may_be_differentiated(items: Tensor) -> bool:
    """torch.func differentiates the backend's own ops, and scatter_reduce's rules are wrong at ties, zeros and NaN."""
    return not is_integral(items.dtype) and not is_eager()


def total(scatter: Scatter, items: Tensor, start: float, empty: float) -> Results:
    return (scatter.sum(items, start),)


def mean(scatter: Scatter, items: Tensor, start: float, empty: float) -> Results:
    sums, lengths = scatter.sum(items, start), scatter.lengths()
    means = sums / lengths.clamp(min=1)
    return (means if scatter.has_initials else torch.where(lengths > 0, means, empty),)


def product(scatter: Scatter, items: Tensor, start: float, empty: float) -> Results:
    if not _may_be_differentiated(items):
        return (scatter.prod(items, start),)
    # The product of the items other than zeros, times that of the zeros, which is flat from three of them up.
    items = items.to(widest_float(items, items.dtype))
    is_zero, is_ordinary = items == 0, (items != 0) & items.isfinite()
    ordinary, zeros = torch.where(is_ordinary, items, 1), torch.where(is_zero, items, 0)
    ones = scatter.sum((ordinary / ordinary.detach()).log()).exp()
    count, first, second = (scatter.sum(terms) for terms in (is_zero, zeros, zeros * zeros))
    of_zeros = torch.where(count == 2, (first * first - second) / 2, first * (count == 1) + (count == 0))
    rest = scatter.prod(items.detach().masked_fill(is_zero, 1), start)
    overflows = ~rest.isfinite() & (scatter.sum(~items.isfinite()) == 0) & math.isfinite(start)
    return (rest.masked_fill(overflows & (count > 0), 0) * ones * of_zeros,)


def product_with_aux(scatter: Scatter, items: Tensor, start: float, empty: float) -> Results:
    return *product(scatter, items, start, empty), products.encode_aux(items.detach(), start, scatter.prod, scatter.sum)


def _is_winner(scatter: Scatter, items: Tensor, extremes: Tensor) -> Tensor:
    return (items == scatter.spread(extremes)) | (items != items)


def extreme(which: Extreme, scatter: Scatter, items: Tensor, start: float, empty: float) -> Results:
    if not _may_be_differentiated(items):
        return (scatter.extreme(items, which, start),)
    extremes = scatter.extreme(items.detach(), which, start)
    wins = _is_winner(scatter, items, extremes)
    winners, ties = torch.where(wins, items, 0), scatter.sum(wins)
    exact = extremes - scatter.sum(winners.detach() - winners) / ties.clamp(min=1)
    return (torch.where(extremes.isfinite() | (ties == 0), exact, scatter.sum(winners) / ties.clamp(min=1)),)


def extreme_with_ties(which: Extreme, scatter: Scatter, items: Tensor, start: float, empty: float) -> Results:
    (extremes,) = extreme(which, scatter, items, start, empty)
    return extremes, scatter.sum(_is_winner(scatter, items, extremes))


def position_of_extreme(which: Extreme, scatter: Scatter, items: Tensor, start: float, empty: float) -> Results:
    if items.dtype == torch.uint64:
        items = items.view(torch.int64) ^ _TOP_BIT
    items, length = items.long() if is_integral(items.dtype) else items, items.shape[1]
    wins = _is_winner(scatter, items, scatter.extreme(items.detach(), which))
    positions = torch.arange(length, device=items.device)[:, None]
    first = scatter.extreme(torch.where(wins, positions, length), SMALLEST)
    return (first.masked_fill(first >= length, -1),)


def _exp_less_peak(below: Tensor) -> Tensor:
    return below.exp() - (below == 0).to(below.dtype)


def _logsumexp(scatter: Scatter, items: Tensor, start: float) -> tuple[Tensor, Tensor, Tensor]:
    """The result, a finite shift, and the sum of exp(item - shift)."""
    items = items.to(at_least_float32(items.dtype))
    shift = scatter.extreme(items.detach(), LARGEST).clamp(min=start).nan_to_num(0, 0, 0)
    # The peak's own 1 stays out of the sum, where it would round small items away.
    below, start_below = items - scatter.spread(shift), start - shift
    peaks = scatter.sum(below == 0) + (start_below == 0)
    others = scatter.sum(_exp_less_peak(below)) + _exp_less_peak(start_below) + (peaks - 1)
    sums = 1 + others
    return (others.masked_fill(sums == 0, 0).log1p() + shift).masked_fill(sums == 0, -math.inf), shift, sums


def logsumexp(scatter: Scatter, items: Tensor, start: float, empty: float) -> Results:
    return _logsumexp(scatter, items, start)[:1]


def logsumexp_with_aux(scatter: Scatter, items: Tensor, start: float, empty: float) -> Results:
    result, shift, sums = _logsumexp(scatter, items, start)
    return result, (sums * (shift - result.to(items.dtype)).exp()).masked_fill(result.isinf(), 1)


def softmax_statistics(scatter: Scatter, items: Tensor, start: float, empty: float) -> Results:
    items = items.to(at_least_float32(items.dtype))
    peaks = scatter.extreme(items.detach(), LARGEST)
    return peaks, scatter.sum((items - scatter.spread(peaks)).exp())
