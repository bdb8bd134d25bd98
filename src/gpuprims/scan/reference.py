"""The torch backend."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from gpuprims.runtime.batching import assert_on_device
from gpuprims.runtime.case import is_integral, widest_float
from gpuprims.runtime.offsets import assert_offsets, segment_heads
from gpuprims.runtime.operation import is_eager
from gpuprims.scan.case import Scan

State = tuple[Tensor, ...]  # each [outer, length, inner]
Combine = Callable[[State, State], State]

IDENTITIES = {"sum": 0, "prod": 1, "logsumexp": -math.inf}


def scan_in_pairs(state: State, heads: Tensor, combine: Combine) -> State:
    """An inclusive scan that restarts at `heads`, in linear work: scan the pairs, then fill in between them."""
    length = heads.shape[1]
    if length < 2:
        return tuple(part.clone() for part in state)

    def extend(earlier: State, start: int) -> State:
        later = tuple(part[:, start::2] for part in state)
        joined = combine(earlier, later)
        return tuple(torch.where(heads[:, start::2], own, both) for own, both in zip(later, joined, strict=True))

    pairs = extend(tuple(part[:, : length - 1 : 2] for part in state), 1)
    odd = scan_in_pairs(pairs, heads[:, : length - 1 : 2] | heads[:, 1::2], combine)
    even = extend(tuple(part[:, : (length - 1) // 2] for part in odd), 2)
    return tuple(
        part.slice_scatter(at_odd, 1, 1, None, 2).slice_scatter(at_even, 1, 2, None, 2)
        for part, at_odd, at_even in zip(state, odd, even, strict=True)
    )


def _multiply(earlier: State, later: State) -> State:
    """The second part says whether an item is inf or NaN; short of that, zero absorbs an overflow."""
    product, is_nonfinite = earlier[0] * later[0], earlier[1] | later[1]
    return product.masked_fill(product.isnan() & ~is_nonfinite, 0), is_nonfinite


def _compose(earlier: State, later: State) -> State:
    """Maps h -> slope * h + value, as (value, slope, whether a slope was zero).

    A cut still multiplies a finite state, so that torch.func sees its derivative.
    """
    state, (value, slope, is_cut) = earlier[0], later
    state = state.masked_fill(is_cut & ~state.isfinite(), 0)
    # A state of zero outlasts a slope that overflowed, and an infinite one a slope that underflowed.
    factor = slope.masked_fill((is_cut & ~slope.isfinite()) | ((state == 0) & slope.isinf()), 0)
    if not slope.is_complex():
        factor = torch.where((slope == 0) & state.isinf(), 1 - 2 * slope.signbit(), factor)
    return factor * state + value, earlier[1] * slope, earlier[2] | is_cut


def _nonfinite(x: Tensor) -> Tensor:
    return x.detach().masked_fill(x.isfinite(), 0)


def _compose_with_tails(earlier: State, later: State) -> State:
    """After an infinite slope a map is h -> inf * (slope * h + value) + tail; before one, its fourth part is 0."""
    value, slope, is_cut = _compose(earlier[:3], later[:3])
    is_infinite = (earlier[3] != 0) & ~later[2]
    sign = torch.ones_like(slope).copysign(later[1].detach())
    tail = (sign * earlier[3] + _nonfinite(later[0]) + _nonfinite(later[3])).masked_fill(later[1].isnan(), math.nan)
    pairs = ((sign * earlier[0], value), (sign * earlier[1], slope), (is_cut, is_cut), (tail, later[3]))
    return tuple(torch.where(is_infinite, *pair) for pair in pairs)


def _extreme(is_as_good: Callable[[Tensor, Tensor], Tensor]) -> Combine:
    def combine(earlier: State, later: State) -> State:
        wins = is_as_good(later[0], earlier[0]) | later[0].isnan()
        return torch.where(wins, later[0], earlier[0]), torch.where(wins, later[1], earlier[1])

    return combine


_COMBINE: dict[str, Combine] = {
    "sum": lambda earlier, later: (earlier[0] + later[0],),
    "prod": _multiply,
    "logsumexp": lambda earlier, later: (torch.logaddexp(earlier[0], later[0]),),
    "cummax": _extreme(torch.ge),
    "cummin": _extreme(torch.le),
}
_UNSEGMENTED: dict[str, Callable[[Tensor], State]] = {
    "sum": lambda items: (items.cumsum(1),),
    "prod": lambda items: (items.cumprod(1),),
    "logsumexp": lambda items: (items.logcumsumexp(1),),
    "cummax": lambda items: tuple(items.cummax(1)),
    "cummin": lambda items: tuple(items.cummin(1)),
}


def _arrange(case: Scan, tensor: Tensor) -> Tensor:
    """Widen, and lay out as [outer, length, inner] in the order of the scan."""
    dtype = case.outputs[0].dtype
    wide = torch.int64 if is_integral(dtype) else widest_float(tensor, dtype)
    if tensor.is_cpu and dtype == torch.float32 and case.operator in ("sum", "prod") and case.offsets is None:
        wide = dtype  # the CPU's own kernels accumulate it in float64
    items = tensor.to(wide).expand(case.outputs[0].shape).reshape(case.outer, case.length, case.inner)
    return items.flip(1) if case.reverse else items


def _restore(case: Scan, results: Tensor, dtype: torch.dtype) -> Tensor:
    return (results.flip(1) if case.reverse else results).to(dtype).reshape(case.outputs[0].shape)


def _no_heads(case: Scan) -> Tensor:
    return torch.zeros(1, case.length, 1, dtype=torch.bool, device=case.device)


def _delay(items: Tensor, fill: float) -> Tensor:
    return torch.cat([torch.full_like(items[:, :1], fill), items[:, :-1]], 1)


def _scan_inclusively(case: Scan, items: Tensor, heads: Tensor | None) -> State:
    if heads is None:
        return _UNSEGMENTED[case.operator](items)
    state: State = (items, ~items.isfinite()) if case.operator == "prod" else (items,)
    if len(case.outputs) > 1:
        state = (items, torch.arange(case.length, device=case.device)[:, None].expand(items.shape).contiguous())
    return scan_in_pairs(state, heads, _COMBINE[case.operator])


def scan(case: Scan, input: Tensor, offsets: Tensor | None) -> Tensor | tuple[Tensor, Tensor]:
    dtype, has_indices = case.outputs[0].dtype, len(case.outputs) > 1
    items = _arrange(case, input.to(dtype))
    # int64 orders uint64 rightly once the top bit is flipped.
    flip = torch.iinfo(torch.int64).min if has_indices and dtype == torch.uint64 else 0
    items = items ^ flip if flip else items
    heads = None
    if offsets is not None:
        assert_offsets(offsets, case.length)
        heads = segment_heads(offsets, case.length, case.reverse).view(1, -1, 1)
        heads = heads.flip(1) if case.reverse else heads
    elif case.operator == "prod" and not input.is_cpu:  # a GPU's cumprod lets an overflow turn a zero into NaN
        heads = _no_heads(case)
    if case.exclusive:
        items = _delay(items, IDENTITIES[case.operator])
        items = items if heads is None else items.masked_fill(heads, IDENTITIES[case.operator])

    results = _scan_inclusively(case, items, heads)
    if case.operator == "logsumexp" and not is_eager() and not items.is_complex():
        # torch.func differentiates these very ops, whose own derivatives are NaN at -inf.
        (finite,) = _scan_inclusively(case, items.clamp(min=torch.finfo(items.dtype).min), heads)
        results = (finite.masked_fill(results[0] == -math.inf, -math.inf),)
    values = _restore(case, results[0] ^ flip if flip else results[0], dtype)
    if not has_indices:
        return values
    return values, _restore(case, case.length - 1 - results[1] if case.reverse else results[1], torch.int64)


def assert_lengths(case: Scan, offsets: Tensor) -> None:
    if case.checks_lengths:
        totals = offsets.view(case.outer, case.length, case.inner)[:, -1]
        assert_on_device(totals >= 0, "lengths must not be negative, and their total must fit the dtype")


def lengths_to_offsets(case: Scan, lengths: Tensor) -> Tensor:
    dtype = case.outputs[0].dtype
    items = _delay(case.padded(lengths.long()), 0)
    sums = items.cumsum(1)
    is_malformed = ((items < 0) | (sums < 0) | (sums > torch.iinfo(dtype).max)).any(1, keepdim=True)
    offsets = _restore(case, sums.masked_fill(is_malformed, -1), dtype)
    assert_lengths(case, offsets)
    return offsets


def linear_recurrence(case: Scan, b: Tensor, a: Tensor | None, number: Any, initial: Tensor | None) -> Tensor:
    values = _arrange(case, b)
    slopes = torch.full_like(values, number) if a is None else _arrange(case, a)
    slopes = _delay(slopes, 0) if case.adjoint else slopes
    start = values.new_zeros(())
    if initial is not None and case.initial is not None:
        start = initial.to(values).expand(case.initial.shape).reshape(case.outer, 1, case.inner)
    maps: State = (values, slopes.contiguous(), slopes == 0)
    # On the CPU it costs no synchronisation to learn that the tails are not needed.
    has_tails = not slopes.is_complex() and not (b.is_cpu and is_eager() and slopes.isfinite().all())
    if has_tails:
        is_infinite = slopes.isinf()
        tails = torch.where(is_infinite, 1 + _nonfinite(values), 0)
        maps = (values.masked_fill(is_infinite, 0), torch.where(is_infinite, slopes.sign(), maps[1]), maps[2], tails)
    first = _compose((start, start, maps[2][:, :1]), tuple(part[:, :1] for part in maps[:3]))[0]
    maps = (torch.cat([first, maps[0][:, 1:]], 1), *maps[1:])
    results, *rest = scan_in_pairs(maps, _no_heads(case), _compose_with_tails if has_tails else _compose)
    if has_tails:
        results = results * torch.where(rest[2] == 0, 1, math.inf) + rest[2]
    return _restore(case, results, case.outputs[0].dtype)
