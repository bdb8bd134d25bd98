"""The torch backend."""

import math
from typing import Any

import torch
from torch import Tensor

from gpuprims.runtime.checks import assert_on_device
from gpuprims.runtime.dispatch.modes import can_read, is_eager
from gpuprims.runtime.offsets import assert_offsets, segment_heads
from gpuprims.runtime.operators import Combine
from gpuprims.runtime.operators import State as State
from gpuprims.runtime.problem import FLOATS, INTEGERS, is_integral, widest_float
from gpuprims.scan.operators import AFFINE, AFFINE_OR_STEP, nonfinite_part
from gpuprims.scan.problem import LengthsScan, Scan


def scan_in_pairs(state: State, heads: Tensor, combine: Combine) -> State:
    """An inclusive segmented Brent-Kung scan: it scans the totals of adjacent pairs, and then fills in between them.

    Each part of `state` is [outer, length, inner], and the scan restarts wherever `heads` is true.
    """
    length = heads.shape[1]
    if length < 2:
        return tuple(part.clone() for part in state)

    def extend(earlier: State, start: int) -> State:
        later = tuple(part[:, start::2] for part in state)
        joined = combine(earlier, later)
        return tuple(torch.where(heads[:, start::2], own, both) for own, both in zip(later, joined, strict=True))

    pairs = extend(tuple(part[:, : length - 1 : 2] for part in state), 1)
    odd = scan_in_pairs(pairs, heads[:, : length - 1 : 2] | heads[:, 1::2], combine)
    even = extend(tuple(part.narrow(1, 0, (length - 1) // 2) for part in odd), 2)
    return tuple(
        part.slice_scatter(at_odd, 1, 1, None, 2).slice_scatter(at_even, 1, 2, None, 2)
        for part, at_odd, at_even in zip(state, odd, even, strict=True)
    )


def _working_dtype(problem: Scan, tensor: Tensor) -> torch.dtype:
    dtype, operator = problem.outputs[0].dtype, problem.operator
    if tensor.is_cpu and operator.torch.scan is not None and problem.offsets is None:
        if operator.has_indices and dtype in (*INTEGERS, *FLOATS) and is_eager():
            return dtype  # nothing is accumulated
        if dtype in FLOATS and dtype != torch.float64 and operator.accumulator(torch.float32) == torch.float64:
            return torch.float32  # torch's own CPU kernels accumulate it in float64
    return torch.int64 if is_integral(dtype) else widest_float(tensor, dtype)


def _arrange(problem: Scan, tensor: Tensor) -> Tensor:
    """Widen, and lay out as [outer, length, inner] in the order of the scan."""
    items = tensor.to(_working_dtype(problem, tensor)).expand(problem.outputs[0].shape)
    items = items.reshape(problem.outer, problem.length, problem.inner)
    return items.flip(1) if problem.reverse else items


def _restore(problem: Scan, results: Tensor, dtype: torch.dtype) -> Tensor:
    return (results.flip(1) if problem.reverse else results).to(dtype).reshape(problem.outputs[0].shape)


def heads_in_order(problem: Scan, offsets: Tensor | None) -> Tensor:
    """Where the offsets restart the scan, as [1, length, 1] in its own order."""
    if offsets is None:
        return torch.zeros(1, problem.length, 1, dtype=torch.bool, device=problem.device)
    assert_offsets(offsets, problem.length)
    heads = segment_heads(offsets, problem.length, problem.reverse).view(1, -1, 1)
    return heads.flip(1) if problem.reverse else heads


def _delay(items: Tensor, fill: float) -> Tensor:
    return torch.cat([torch.full_like(items[:, :1], fill), items[:, :-1]], 1)


def _scan_inclusively(problem: Scan, items: Tensor, heads: Tensor | None) -> State:
    operator = problem.operator
    if heads is None and operator.torch.scan and (items.is_cpu or not operator.torch_scan_needs_cpu):
        return operator.torch.scan(items)
    state = operator.torch.lift(items)
    if operator.has_indices:
        state += (torch.arange(problem.length, device=problem.device)[:, None].expand(items.shape).contiguous(),)
    return scan_in_pairs(state, heads_in_order(problem, None) if heads is None else heads, operator.torch.combine)


def scan(problem: Scan, input: Tensor, offsets: Tensor | None) -> Tensor | tuple[Tensor, Tensor]:
    dtype, has_indices = problem.outputs[0].dtype, problem.operator.has_indices
    items = _arrange(problem, input.to(dtype))
    # int64 orders uint64 rightly once the top bit is flipped.
    flip = torch.iinfo(torch.int64).min if has_indices and dtype == torch.uint64 else 0
    items = items ^ flip if flip else items
    heads = None if offsets is None else heads_in_order(problem, offsets)
    identity = problem.operator.identity(items.dtype)
    if problem.exclusive:
        items = _delay(items, identity)
        items = items if heads is None else items.masked_fill(heads, identity)

    results = _scan_inclusively(problem, items, heads)
    if problem.operator.torch_derivative_fails_at_identity and not is_eager() and not items.is_complex():
        # torch.func differentiates these very ops, so they get the lowest finite number in place of -inf.
        (finite,) = _scan_inclusively(problem, items.clamp(min=torch.finfo(items.dtype).min), heads)
        results = (finite.masked_fill(results[0] == identity, identity),)
    values = _restore(problem, results[0] ^ flip if flip else results[0], dtype)
    if not has_indices:
        return values
    return values, _restore(problem, problem.length - 1 - results[1] if problem.reverse else results[1], torch.int64)


def assert_lengths(problem: Scan, offsets: Tensor) -> None:
    if problem.checks_lengths:
        totals = offsets.view(problem.outer, problem.length, problem.inner)[:, -1]
        assert_on_device(totals >= 0, "lengths must not be negative, and their total must fit the dtype")


def lengths_to_offsets(problem: LengthsScan, lengths: Tensor) -> Tensor:
    dtype = problem.outputs[0].dtype
    if lengths.dim() == 1 and lengths.dtype in INTEGERS and can_read(lengths) and lengths.numel():
        shortest, longest = lengths.aminmax()
        if shortest.item() >= 0 and longest.item() * lengths.numel() <= torch.iinfo(dtype).max:
            return torch.nn.functional.pad(lengths.cumsum(0, dtype=dtype), (1, 0))
    items = _delay(problem.padded(lengths.long()), 0)
    sums = items.cumsum(1)
    is_malformed = ((items < 0) | (sums < 0) | (sums > torch.iinfo(dtype).max)).any(1, keepdim=True)
    offsets = _restore(problem, sums.masked_fill(is_malformed, -1), dtype)
    assert_lengths(problem, offsets)
    return offsets


def _compose_in_place(values: Tensor, slopes: Tensor) -> None:
    """The tree of `scan_in_pairs` for affine maps, without its copies and its care for inf and NaN."""
    length = values.shape[1]
    if length > 1:
        odd, odd_slopes = values[:, 1::2], slopes[:, 1::2]
        odd += odd_slopes * values[:, : length - 1 : 2]
        _compose_in_place(odd, odd_slopes * slopes[:, : length - 1 : 2])
        values[:, 2::2].add_(slopes[:, 2::2] * odd[:, : (length - 1) // 2])


def _finite_recurrence(values: Tensor, slopes: Tensor, start: Tensor, heads: Tensor | None) -> Tensor | None:
    """None unless it is finite. Any inf or NaN on the way reaches a result, and so their sum."""
    results = values.clone() if heads is None else torch.where(heads, slopes * start + values, values)
    results[:, :1] = slopes[:, :1] * start + values[:, :1]
    _compose_in_place(results, slopes if heads is None else slopes.masked_fill(heads, 0))
    return results if results.sum().isfinite() else None


def linear_recurrence(
    problem: Scan, b: Tensor, a: Tensor | None, number: Any, initial: Tensor | None, offsets: Tensor | None
) -> Tensor:
    values, heads = _arrange(problem, b), heads_in_order(problem, offsets)
    slopes = torch.full_like(values, number) if a is None else _arrange(problem, a)
    if problem.adjoint:
        slopes = _delay(slopes, 0) if offsets is None else _delay(slopes, 0).masked_fill(heads, 0)
    start = values.new_zeros(())
    if initial is not None and problem.initial is not None:
        start = initial.to(values).expand(problem.initial.shape).reshape(problem.outer, 1, problem.inner)
    is_readable = can_read(b, a, initial, offsets)
    if (
        is_readable
        and (finite := _finite_recurrence(values, slopes, start, None if offsets is None else heads)) is not None
    ):
        return _restore(problem, finite, problem.outputs[0].dtype)
    if slopes.is_complex():  # an infinite or NaN slope leaves no finite state, not even of zero
        values = values.masked_fill(~slopes.isfinite(), complex(math.nan, math.nan))
    maps: State = (values, slopes.contiguous(), slopes == 0)
    has_tails = not slopes.is_complex() and not (is_readable and slopes.isfinite().all())
    if has_tails:
        is_infinite = slopes.isinf()
        tails = torch.where(is_infinite, 1 + nonfinite_part(values), 0)
        maps = (values.masked_fill(is_infinite, 0), torch.where(is_infinite, slopes.sign(), maps[1]), maps[2], tails)
    starts = slice(1) if offsets is None else slice(None)  # the steps that may be heads
    first = AFFINE.torch.combine((start, start, maps[2][:, starts]), tuple(part[:, starts] for part in maps[:3]))[0]
    values = torch.cat([first[:, :1], (maps[0] if offsets is None else torch.where(heads, first, maps[0]))[:, 1:]], 1)
    results, *rest = scan_in_pairs((values, *maps[1:]), heads, (AFFINE_OR_STEP if has_tails else AFFINE).torch.combine)
    if has_tails:
        results = results * torch.where(rest[2] == 0, 1, math.inf) + rest[2]
    return _restore(problem, results, problem.outputs[0].dtype)
