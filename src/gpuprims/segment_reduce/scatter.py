"""The torch forms of the reductions, built on `scatter_reduce`.

Each takes a `Scatter`, the items as [outer, length, inner], the value that every segment starts from, and the value of
an empty segment. It gives a tuple: the result, and then the aux result if the operator has one.
"""

import itertools
import math
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from gpuprims.bincount.reference import are_known_inside, slots_of
from gpuprims.runtime.dispatch.modes import can_read, is_eager
from gpuprims.runtime.offsets import boundaries_passed
from gpuprims.runtime.operators import highest, lowest
from gpuprims.runtime.problem import KERNEL_DTYPES, at_least_float32, is_integral, widest_float
from gpuprims.segment_reduce import products
from gpuprims.segment_reduce.boundaries import Boundaries, assert_contents
from gpuprims.vectoradd.copying import as_integers

Results = tuple[Tensor, ...]

# For the CPU; measured on an AMD EPYC.
MIN_SCATTERED_WIDTH = 16  # torch.segment_reduce is quicker on narrower rows
CACHED_ITEMS = 2**17  # are widened for each scatter
MAX_WIDENED_ITEMS = 2**18  # for each torch.segment_reduce, on average

_TOP_BIT = torch.iinfo(torch.int64).min  # int64 orders uint64 rightly once this is flipped


class Extreme(NamedTuple):
    scatter_name: str
    identity: Callable[[torch.dtype], float]


LARGEST, SMALLEST = Extreme("amax", lowest), Extreme("amin", highest)


def _widest(items: Tensor) -> torch.dtype:
    return torch.int64 if is_integral(items.dtype) else widest_float(items, items.dtype)


def select_rows(values: Tensor, ids: Tensor) -> Tensor:
    """`values[:, ids]` of a 3-D tensor, by torch's quickest CPU kernel."""
    outer, _, inner = values.shape
    if values.dtype not in KERNEL_DTYPES:
        return values[:, ids]
    return values.squeeze((0, 2)).index_select(int(outer != 1), ids).reshape(outer, len(ids), inner)


def _known_span(offsets: Tensor | None, length: int) -> slice | None:
    """The items in any segment, if the offsets are 1-D, can be read and are well formed."""
    if offsets is None or not can_read(offsets) or offsets.dim() != 1 or (offsets[1:] < offsets[:-1]).any():
        return None
    first, last = int(offsets[0]), int(offsets[-1])
    return slice(first, last) if first >= 0 and last <= length else None


def _by_segment_reduce(rows: Tensor, offsets: Tensor, dtype: torch.dtype, reduce: str, start: float) -> Tensor:
    """Widens some segments at a time, since a large copy takes fresh pages from the system."""
    if rows.dtype == dtype or rows.numel() <= MAX_WIDENED_ITEMS:
        return torch.segment_reduce(rows.to(dtype), reduce, offsets=offsets, unsafe=True, initial=start)
    step = max((len(offsets) - 1) * MAX_WIDENED_ITEMS // rows.numel(), 1)
    edges, lengths = [*offsets[:-1:step].tolist(), int(offsets[-1])], offsets.diff().split(step)
    parts = [
        torch.segment_reduce(rows[first:end].to(dtype), reduce, lengths=own, unsafe=True, initial=start)
        for (first, end), own in zip(itertools.pairwise(edges), lengths, strict=True)
    ]
    return torch.cat(parts)


def _repeat_by_cumsum(values: Tensor, offsets: Tensor, length: int) -> Tensor:
    """`repeat_interleave` of numbers in half its time: a sum of the differences of their bits, which wraps around."""
    bits = as_integers(values)
    steps = bits.new_zeros(length + 1).index_add_(0, offsets[:-1], bits.diff(prepend=bits.new_zeros(1)))
    return steps[:-1].cumsum_(0).view(values.dtype)


class Scatter:
    """Reduces by each row's segment id. It accumulates in 64 bits. One more segment takes the rows that are in none.

    If it has initials, the items are followed by one more row for each segment, which its length does not count.
    """

    def __init__(self, segments: Boundaries[Tensor], outer: int, has_initials: bool = False) -> None:
        """It checks the contents of the segments."""
        count, indices, offsets = segments.count, segments.indices, segments.offsets
        self.segments, self.count, self.outer, self.has_initials = segments, count, outer, has_initials
        self._is_readable = can_read(indices, offsets)
        self.span = _known_span(offsets, segments.length)
        # torch's kernels would follow malformed offsets out of the data. Beside indices, they divide another order.
        self._offsets = offsets if self.span and indices is None and count else None
        # Whether every item is known to be in a segment.
        if indices is None:
            self.is_complete = self._offsets is not None and self.span == slice(0, segments.length)
        else:
            self.is_complete = are_known_inside(indices, count)
        if not (self.span or (self.is_complete and segments.needs_grouping)):
            assert_contents(segments)

    @cached_property
    def _complete_ids(self) -> Tensor:
        """1-D, if every item has a segment."""
        if self._offsets is None:
            return self.segments.indices  # type: ignore[return-value]
        return torch.repeat_interleave(self._offsets.diff().long(), output_size=self.segments.length)

    @cached_property
    def ids(self) -> Tensor:
        """As [outer, items, 1]."""
        count, offsets, ids = self.count, self.segments.offsets, self.segments.indices
        if self.is_complete:
            ids = self._complete_ids
        elif ids is None:
            assert offsets is not None
            ids = boundaries_passed(offsets.reshape(-1, count + 1), self.segments.length) - 1
        ids = ids.long() if self.is_complete else slots_of(ids, count)
        ids = ids if ids.dim() > 1 else ids[None]
        if self.has_initials:
            ids = torch.cat([ids, torch.arange(count, device=ids.device).expand(ids.shape[0], -1)], 1)
        return ids[:, :, None].expand(self.outer, -1, -1)

    def _widened_with_starts(self, items: Tensor, start: float) -> tuple[Tensor, Tensor]:
        wide = items.to(_widest(items))
        return wide, wide.new_full((items.shape[0], self.count + 1, items.shape[2]), start)

    def _scatter(self, items: Tensor, name: str, start: float) -> Tensor:
        if self.outer == 1 and self._is_readable and can_read(items):
            return self._scatter_line(items[0], name, start)[None]
        wide, starts = self._widened_with_starts(items, start)
        ids = self.ids.expand(items.shape).squeeze(2)
        return starts.squeeze(2).scatter_reduce(1, ids, wide.squeeze(2), name).reshape(starts.shape)[:, :-1]

    def _scatter_line(self, rows: Tensor, name: str, start: float) -> Tensor:
        """torch's CPU kernels are quicker without dimensions of size 1. They join the items in the same order."""
        width, is_float = rows.shape[1], rows.is_floating_point()
        dtype = at_least_float32(rows.dtype) if is_float and name != "sum" else _widest(rows)
        if self._offsets is not None and is_float and 0 < width < MIN_SCATTERED_WIDTH and not self.has_initials:
            return _by_segment_reduce(rows, self._offsets, dtype, name.removeprefix("a"), start)
        totals = rows.new_full((self.count + 1, width), start, dtype=dtype)
        step = max(CACHED_ITEMS // max(width, 1), self.count, 1)  # a call on wide rows takes time for each segment
        target, ids, rows = totals.squeeze(1), self.ids[0].expand(rows.shape).squeeze(1), rows.squeeze(1)
        is_whole = rows.dtype == dtype or len(rows) <= step
        for places, block in [(ids, rows)] if is_whole else zip(ids.split(step), rows.split(step), strict=True):
            target.scatter_reduce_(0, places, block.to(dtype), name)
        return totals[:-1]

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
        if self._offsets is not None:
            return self._offsets.diff().long().view(-1, 1).expand(self.outer, -1, -1)
        if self.is_complete:
            return self._complete_ids.bincount(minlength=self.count).view(-1, 1).expand(self.outer, -1, -1)
        return self.sum(self.ids.new_ones(()).expand(self.ids.shape), -int(self.has_initials))

    def has_segment(self) -> Tensor:
        return self.segments.given.new_ones((), dtype=torch.bool) if self.is_complete else self.ids < self.count

    def spread(self, values: Tensor) -> Tensor:
        """Each item's row of `values`, or zeros."""
        if self.is_complete and not self.has_initials and self.outer and can_read(values):
            if self._offsets is not None and values.numel() == self.count and values.dtype in KERNEL_DTYPES:
                return _repeat_by_cumsum(values.flatten(), self._offsets, self.segments.length).view(1, -1, 1)
            return select_rows(values, self._complete_ids)
        padded = values if self.is_complete else torch.nn.functional.pad(values, (0, 0, 0, 1))
        if self._is_readable and can_read(values) and self.outer and self.segments.given.dim() == 1:
            return select_rows(padded, self.ids[0, :, 0])
        return padded.gather(1, self.ids.expand(-1, -1, values.shape[2]))


def _may_be_differentiated(items: Tensor) -> bool:
    """torch.func differentiates the backend's own ops, and scatter_reduce's rules are wrong at ties, zeros and NaN."""
    return not is_integral(items.dtype) and not is_eager()


def total(scatter: Scatter, items: Tensor, start: float, empty: float) -> Results:
    return (scatter.sum(items, start),)


def mean(scatter: Scatter, items: Tensor, start: float, empty: float) -> Results:
    sums, lengths = scatter.sum(items, start), scatter.lengths()
    if can_read(sums) and start == 0 and empty != empty and not (scatter.has_initials or sums.is_complex()):
        return (sums.div_(lengths),)  # an empty segment's 0 / 0 is NaN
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
    wins = items == scatter.spread(extremes)
    return wins if can_read(extremes) and not extremes.isnan().any() else wins | (items != items)


def _ones_at_winners(scatter: Scatter, items: Tensor, extremes: Tensor) -> Tensor:
    """As floats. The CPU vectorises a comparison only into its operands' dtype, and sums floats the quickest."""
    if can_read(items, extremes) and not extremes.isnan().any():
        return scatter.spread(extremes.to(items.dtype)).eq_(items)
    return _is_winner(scatter, items, extremes).to(items.dtype)


def share_among_ties(scatter: Scatter, items: Tensor, extremes: Tensor, upstream: Tensor) -> Tensor:
    """The gradient of a max or a min on the CPU, where one comparison both counts the ties and picks them."""
    wins = _ones_at_winners(scatter, items, extremes)
    ties = scatter.sum(wins).clamp(min=1).to(at_least_float32(items.dtype))
    shares = (upstream / ties).to(items.dtype)
    if not shares.sum(dtype=ties.dtype).isfinite():
        return scatter.spread(shares).masked_fill_(wins == 0, 0)
    return wins.mul_(scatter.spread(shares)).add_(0)  # which turns -0 into 0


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
    return extremes, scatter.sum(_ones_at_winners(scatter, items, extremes))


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
    shift = scatter.extreme(items.detach(), LARGEST).to(_widest(items)).clamp(min=start).nan_to_num(0, 0, 0)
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
    peaks = scatter.extreme(items.detach(), LARGEST).to(items.dtype)
    return peaks, scatter.sum((items - scatter.spread(peaks)).exp()).to(items.dtype)
