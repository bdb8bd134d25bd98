"""The torch backend: by its sort, or on the CPU by torch's own selections, whose ties are then put in order."""

from typing import Any

import torch
from torch import Tensor

from gpuprims import sort
from gpuprims.runtime.dispatch.modes import can_read
from gpuprims.runtime.problem import widest_float
from gpuprims.select.from_sorted import mask_by_sums, pick_ranks
from gpuprims.select.problem import Quantiles, Selection, TopP
from gpuprims.select.quantiles import quantiles_along
from gpuprims.sort.reference import comparable, items_at

MAX_SELECTED_RANKS = 4  # one sort takes about as long as that many selections


def _is_before(keys: Tensor, bounds: Tensor, descending: bool) -> Tensor:
    low, high = (bounds, keys) if descending else (keys, bounds)
    is_before = low < high
    return is_before | (high.isnan() & ~low.isnan()) if high.is_floating_point() and high.amax().isnan() else is_before


def _find_ties(keys: Tensor, bounds: Tensor) -> tuple[Tensor, Tensor]:
    """The columns of the keys that tie with their row's bound, row after row, and where each row's begin."""
    is_tie = keys == bounds
    if bounds.isnan().any():
        is_tie |= keys.isnan() & bounds.isnan()
    (rows, length), places = keys.shape, is_tie.flatten().nonzero()[:, 0]
    return places % length, torch.searchsorted(places, torch.arange(0, rows * length, length, device=keys.device))[
        :, None
    ]


def _leading_places(keys: Tensor, count: int, descending: bool) -> Tensor:
    values, places = keys.topk(count + 1, largest=descending)  # one more shows a tie across the cut
    tied = _is_before(values[:, :-1], values[:, 1:], descending).all(1).logical_not().nonzero()[:, 0]
    values, places = values[:, :-1], places[:, :-1]
    if len(tied):
        keys, values = (keys, values) if len(tied) == len(keys) else (keys[tied], values[tied])
        own, is_before = places[tied], _is_before(values, values[:, -1:], descending)
        reach = int(own.masked_fill(is_before, 0).max()) + 1  # the first ties come no later than torch's choice
        ties, starts = _find_ties(keys[:, :reach], values[:, -1:])
        among_ties = torch.arange(count, device=keys.device) - is_before.sum(1, keepdim=True)
        chosen = torch.where(is_before, own, ties[starts + among_ties.clamp(min=0)]).sort().values
        places[tied] = chosen.gather(1, keys.gather(1, chosen).argsort(descending=descending, stable=True))
    return places


def _place_of_rank(keys: Tensor, rank: int, bounds: Tensor, has_nan: Tensor | None) -> Tensor:
    """`bounds` has each row's key of that rank. A row that `has_nan` gives its first NaN."""
    ties, starts = _find_ties(keys, bounds if has_nan is None else bounds.masked_fill(has_nan, torch.nan))
    if len(ties) == len(keys):
        return ties[:, None]
    among_ties = rank - _is_before(keys, bounds, False).sum(1, keepdim=True)
    return ties[starts + (among_ties if has_nan is None else among_ties.masked_fill(has_nan, 0))]


def _places_from(keys: Tensor, first: int, count: int, has_nan: Tensor | None) -> list[Tensor]:
    """One selection serves these consecutive ranks."""
    ranks = [min(max(first + at, 0), keys.shape[1] - 1) for at in range(count)]
    # torch's kthvalue takes quadratic time on some orders, such as a rotated sorted one.
    smallest = keys.topk(ranks[-1] + 1, largest=False, sorted=False).values
    bounds = smallest.amax(1, keepdim=True) if count == 1 else smallest.topk(ranks[-1] - ranks[0] + 1).values
    return [_place_of_rank(keys, rank, bounds.narrow(1, ranks[-1] - rank, 1), has_nan) for rank in ranks]


def _selected_places(problem: Selection, lines: Tensor, ranks: Tensor | None) -> Tensor | None:
    """As [outer, queries * count, inner], or None where a sort is as quick."""
    picks = problem.queries * problem.count
    if not (lines.numel() and 0 < picks <= (problem.length // 2 if problem.is_leading else MAX_SELECTED_RANKS)):
        return None
    keys = comparable(lines).transpose(1, 2).reshape(problem.rows, problem.length)
    if problem.is_leading:
        places = _leading_places(keys, problem.count, problem.descending)
    elif problem.propagates_nan and ranks is None and picks == 1 and problem.first == (problem.length - 1) // 2:
        # On the CPU it breaks ties by position, and gives the first NaN. It would read past the end of an expanded row.
        places = keys.contiguous().median(1).indices
    else:
        firsts = [problem.first] if ranks is None else ranks.tolist()
        has_nan = keys.amax(1, keepdim=True).isnan() if problem.propagates_nan and keys.is_floating_point() else None
        places = torch.cat([each for first in firsts for each in _places_from(keys, first, problem.count, has_nan)], 1)
    return places.view(problem.outer, problem.inner, picks).transpose(1, 2)


def select(problem: Selection, input: Tensor, ranks: Any, offsets: Any) -> tuple[Tensor, ...]:
    rows = input.reshape(problem.outer, problem.length, problem.inner)
    places = _selected_places(problem, rows, ranks) if offsets is None and can_read(input, ranks) else None
    if places is None:
        picked = pick_ranks(problem, *sort.sort(rows, 1, problem.descending, offsets=offsets), ranks, offsets)
    else:
        picked = items_at(rows, places), places
    # The copy lets go of the whole sorted input.
    return tuple(
        each.to(spec.dtype, copy=True).reshape(spec.shape) for each, spec in zip(picked, problem.outputs, strict=True)
    )


def quantile(problem: Quantiles, input: Tensor, fractions: Tensor) -> Tensor:
    return quantiles_along(input, fractions, problem.dim, problem.interpolation)


def top_p_mask(problem: TopP, probs: Tensor, limits: Any, limit: Any) -> Tensor:
    values, indices = sort.sort(probs.detach().reshape(problem.outer, problem.length, problem.inner), 1, True)
    before = torch.nn.functional.pad(values.to(widest_float(values)), (0, 0, 1, 0)).cumsum(1)[:, :-1]
    limits = None if limits is None else limits.to(before.dtype)
    return mask_by_sums(problem, values, indices, before, limits, limit).reshape(probs.shape)
