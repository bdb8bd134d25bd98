"""The torch backend."""

import math
from typing import Any

import torch
from torch import Tensor

from gpuprims.runtime.case import at_least_float32, is_integral, widest_float
from gpuprims.runtime.offsets import assert_offsets
from gpuprims.runtime.operation import is_eager
from gpuprims.segment_reduce.boundaries import assert_indices, assert_sorted, owners_of
from gpuprims.segment_reduce.case import Reduction, Softmax, identity_of
from gpuprims.segment_reduce.products import multiply_segments, weigh
from gpuprims.segment_reduce.spread_case import Spread, evaluate

_SCATTER_NAMES = {"sum": "sum", "max": "amax", "min": "amin"}


class _Segments:
    """Works on [outer, length, inner]. One more segment takes the items that are in none."""

    def __init__(self, case: Reduction | Spread, offsets: Tensor | None, indices: Tensor | None) -> None:
        self.count = case.segments
        self.owners = owners_of(offsets, indices, case.length, case.segments)[:, :, None].expand(case.outer, -1, -1)

    def reduce(self, items: Tensor, name: str, start: Any = None) -> Tensor:
        start = identity_of(name, items.dtype) if start is None else start
        # int64 orders uint64 rightly once the top bit is flipped.
        flip = torch.iinfo(torch.int64).min if items.dtype == torch.uint64 and name in ("max", "min") else 0
        wide = items.to(torch.int64 if is_integral(items.dtype) else widest_float(items, items.dtype))
        totals = wide.new_full((items.shape[0], self.count + 1, items.shape[2]), start + flip if flip else start)
        if name == "prod":
            return multiply_segments(wide, self.owners, totals)[:, :-1]
        totals = totals.scatter_reduce(
            1, self.owners.expand(items.shape), wide ^ flip if flip else wide, _SCATTER_NAMES[name]
        )
        return totals[:, :-1] ^ flip if flip else totals[:, :-1]

    def sizes(self) -> Tensor:
        return self.reduce(torch.ones_like(self.owners), "sum")

    def spread(self, values: Tensor) -> Tensor:
        padded = torch.nn.functional.pad(values, (0, 0, 0, 1))
        return padded.gather(1, self.owners.expand(-1, -1, values.shape[2]))


def _is_winner(items: Tensor, extremes: Tensor) -> Tensor:
    return (items == extremes) | (items != items)


# torch.func differentiates the backend's own ops, and scatter_reduce's rules are wrong at ties, zeros and NaN.
def _differentiable_extreme(segments: _Segments, items: Tensor, extremes: Tensor) -> Tensor:
    wins = _is_winner(items, segments.spread(extremes))
    winners, ties = torch.where(wins, items, 0), segments.reduce(wins, "sum")
    exact = extremes - segments.reduce(winners.detach() - winners, "sum") / ties.clamp(min=1)
    return torch.where(extremes.isfinite() | (ties == 0), exact, segments.reduce(winners, "sum") / ties.clamp(min=1))


def _differentiable_product(segments: _Segments, items: Tensor, initial: float) -> Tensor:
    """The product of the items other than zeros, times that of the zeros, which is flat from three of them up."""
    is_zero, is_ordinary = items == 0, (items != 0) & items.isfinite()
    ordinary, zeros = torch.where(is_ordinary, items, 1), torch.where(is_zero, items, 0)
    ones = segments.reduce((ordinary / ordinary.detach()).log(), "sum").exp()
    count, first, second = (segments.reduce(terms, "sum") for terms in (is_zero, zeros, zeros * zeros))
    of_zeros = torch.where(count == 2, (first * first - second) / 2, first * (count == 1) + (count == 0))
    rest = segments.reduce(items.detach().masked_fill(is_zero, 1), "prod", initial)
    overflows = ~rest.isfinite() & (segments.reduce(~items.isfinite(), "sum") == 0) & math.isfinite(initial)
    return rest.masked_fill(overflows & (count > 0), 0) * ones * of_zeros


def _exp_less_peak(below: Tensor) -> Tensor:
    return below.exp() - (below == 0).to(below.dtype)


def _compose(case: Reduction, segments: _Segments, items: Tensor, initial: float) -> tuple[Tensor, ...]:
    """The reductions that take several sums and extremes."""
    reduce, spread = segments.reduce, segments.spread
    if case.reduce in ("logsumexp", "softmax"):
        items = items.to(at_least_float32(items.dtype))
        peak = reduce(items.detach(), "max")
        if case.reduce == "softmax":
            return peak, reduce((items - spread(peak)).exp(), "sum")
        shift = peak.clamp(min=initial).nan_to_num(0, 0, 0)
        # The peak's own 1 stays out of the sum, where it would round small items away.
        below, initial_below = items - spread(shift), initial - shift
        peaks = reduce(below == 0, "sum") + (initial_below == 0)
        others = reduce(_exp_less_peak(below), "sum") + _exp_less_peak(initial_below) + (peaks - 1)
        total = 1 + others
        result = (others.masked_fill(total == 0, 0).log1p() + shift).masked_fill(total == 0, -math.inf)
        if not case.gives_weight:
            return (result,)
        return result, (total * (shift - result.to(case.dtype)).exp()).masked_fill(result.isinf(), 1)

    wins = _is_winner(items, spread(reduce(items.detach(), case.reduce.removeprefix("arg"))))
    positions = torch.arange(case.length, device=items.device)[:, None]
    first = reduce(torch.where(wins, positions, case.length), "min")
    return (first.masked_fill(first >= case.length, -1),)


def _reduce(
    case: Reduction, data: Tensor, *boundaries: Any, initial: Any = None
) -> tuple[_Segments, tuple[Tensor, ...]]:
    lengths, offsets, indices = boundaries
    if indices is None:
        offsets = case.find_offsets(lengths, offsets)
        if case.checks_offsets:
            assert_offsets(offsets, case.length)
    elif not case.unsafe:
        if case.indices_are_sorted:
            assert_sorted(indices)
        assert_indices(indices, case.segments)
    segments, items = _Segments(case, offsets, indices), data.reshape(case.outer, case.length, case.inner)
    start, empty = case.starting_values(initial)
    if case.is_composite and not (case.gives_weight and case.operator != "logsumexp"):
        if case.dtype == torch.uint64:
            items = items.view(torch.int64) ^ torch.iinfo(torch.int64).min
        items = items.long() if is_integral(case.dtype) else items
        return segments, _compose(case, segments, items, start)

    is_differentiated = case.operator != "sum" and not is_integral(case.dtype) and not is_eager()
    totals = segments.reduce(items.detach() if is_differentiated else items, case.operator, start)
    if is_differentiated and case.reduce == "prod":
        totals = _differentiable_product(segments, items.to(totals.dtype), start)
    elif is_differentiated:
        totals = _differentiable_extreme(segments, items, totals)
    if case.reduce == "mean":
        counts = segments.sizes()
        totals = torch.where(counts > 0, totals / counts.clamp(min=1), empty)
    if case.gives_weight and case.reduce == "prod":
        return segments, (totals, weigh(segments.reduce, items.detach(), start))
    if case.gives_weight:
        return segments, (totals, segments.reduce(_is_winner(items, segments.spread(totals)), "sum"))
    return segments, (totals,)


def reduce(case: Reduction, data: Tensor, *operands: Any) -> Tensor | tuple[Tensor, ...]:
    _, results = _reduce(case, data, *operands[:3], initial=operands[3])
    results = tuple(
        result.to(spec.dtype).reshape(spec.shape) for result, spec in zip(results, case.outputs, strict=True)
    )
    return results if case.gives_weight else results[0]


def softmax(case: Softmax, data: Tensor, *boundaries: Any) -> Tensor:
    segments, (peak, total) = _reduce(case.statistics, data, *boundaries)
    inside, items = segments.owners < segments.count, data.reshape(*segments.owners.shape[:2], case.statistics.inner)
    return evaluate("softmax", inside, None, segments.spread(peak), segments.spread(total), items, None).reshape(
        data.shape
    )


def spread(case: Spread, *operands: Any) -> Tensor:
    scale, centre, divisor, items, upstream, offsets, indices = operands
    segments = _Segments(case, offsets, indices)

    def as_items(operand: Tensor | None, size: int) -> Any:
        return None if operand is None else operand.reshape(case.outer, size, case.inner)

    divisor = segments.sizes() if case.formula == "mean" else as_items(divisor, case.segments)
    of_segments = (as_items(scale, case.segments), as_items(centre, case.segments), divisor)
    spread = [None if values is None else segments.spread(values) for values in of_segments]
    result = evaluate(
        case.formula,
        segments.owners < case.segments,
        *spread,
        as_items(items, case.length),
        as_items(upstream, case.length),
    )
    return result.reshape(case.outputs[0].shape)
