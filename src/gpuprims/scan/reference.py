"""The torch backend."""

from collections.abc import Callable

import torch
from torch import Tensor

from gpuprims.runtime.offsets import assert_offsets, boundaries_passed
from gpuprims.scan.case import Scan

State = tuple[Tensor, ...]  # each [outer, length, inner]
Combine = Callable[[State, State], State]


def _scan_in_pairs(state: State, heads: Tensor, combine: Combine) -> State:
    """An inclusive scan that restarts at `heads`, in linear work: scan the pairs, then fill in between them."""
    length = heads.shape[1]
    if length < 2:
        return state

    def every_second(parts: State, start: int, stop: int) -> State:
        return tuple(part[:, start:stop:2] for part in parts)

    def extend(earlier: State, start: int) -> State:
        later = every_second(state, start, length)
        joined = combine(earlier, later)
        return tuple(torch.where(heads[:, start::2], own, both) for own, both in zip(later, joined, strict=True))

    pairs = extend(every_second(state, 0, length - 1), 1)
    odd = _scan_in_pairs(pairs, heads[:, : length - 1 : 2] | heads[:, 1::2], combine)
    even = extend(tuple(part[:, : (length - 1) // 2] for part in odd), 2)
    return tuple(
        part.slice_scatter(at_odd, 1, 1, None, 2).slice_scatter(at_even, 1, 2, None, 2)
        for part, at_odd, at_even in zip(state, odd, even, strict=True)
    )


def _heads(case: Scan, offsets: Tensor) -> Tensor:
    """Where a segment starts, in the order of the scan, as [1, length, 1]."""
    assert_offsets(offsets, case.length)
    segments = boundaries_passed(offsets, case.length)
    segments = segments.flip(0) if case.reverse else segments
    return (segments != segments.roll(1)).view(1, -1, 1)


def cumsum(case: Scan, input: Tensor, offsets: Tensor | None) -> Tensor:
    dtype = case.outputs[0].dtype
    items = input.to(dtype).reshape(case.outer, case.length, case.inner)
    # Serial float32 sums would stall on long rows of 16-bit floats; Apple's GPUs have nothing wider.
    wide = torch.float32 if input.is_mps else torch.float64
    items = items.to(wide if dtype.is_floating_point else case.accumulator)
    items = items.flip(1) if case.reverse else items
    heads = None if offsets is None else _heads(case, offsets)
    if case.exclusive:
        items = torch.cat([torch.zeros_like(items[:, :1]), items[:, :-1]], 1)
        items = items if heads is None else items.masked_fill(heads, 0)
    if heads is None:
        sums = items.cumsum(1, dtype=items.dtype)
    else:
        (sums,) = _scan_in_pairs((items.clone(),), heads, lambda earlier, later: (earlier[0] + later[0],))
    return (sums.flip(1) if case.reverse else sums).to(dtype).reshape(input.shape)
