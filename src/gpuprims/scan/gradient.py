"""Derivatives, in terms of the scans themselves, so they are repeatable and can be differentiated again."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gpuprims import scan
from gpuprims.runtime.case import at_least_float32, widest_float
from gpuprims.runtime.offsets import segment_heads
from gpuprims.runtime.operation import Gradient
from gpuprims.scan import pointwise_case


class Direction(NamedTuple):
    """The way that a scan ran."""

    dim: int
    reverse: bool
    offsets: Tensor | None = None

    @property
    def opposite(self) -> "Direction":
        return self._replace(reverse=not self.reverse)

    def align(self, along_dim: Tensor, like: Tensor) -> Tensor:
        return along_dim.view(-1, *[1] * (like.dim() - 1 - self.dim % like.dim()))

    def shift(self, contiguous: Tensor) -> int:
        """From an item to its predecessor."""
        return math.prod(contiguous.shape[self.dim :][1:]) * (1 if self.reverse else -1)

    def at_heads(self, tensor: Tensor, value: float) -> Tensor:
        """Put `value` where a segment starts."""
        if self.offsets is None:
            return tensor
        return tensor.masked_fill(
            self.align(segment_heads(self.offsets, tensor.shape[self.dim], self.reverse), tensor), value
        )

    def first(self, tensor: Tensor) -> Tensor:
        return tensor.narrow(self.dim, -1 if self.reverse else 0, 1)

    def previous(self, tensor: Tensor, fill: float, initial: Tensor | None = None) -> Tensor:
        """Each item's predecessor in its segment."""
        edge = torch.full_like(self.first(tensor), fill) if initial is None else initial.to(tensor)
        rest = tensor.narrow(self.dim, int(self.reverse), tensor.shape[self.dim] - 1)
        return self.at_heads(torch.cat([rest, edge] if self.reverse else [edge, rest], self.dim), fill)

    def gather_back(self, slopes: Tensor, upstream: Tensor, dtype: torch.dtype | None = None) -> Tensor:
        """r[t] = upstream[t] + slopes[t + 1] * r[t + 1], against this direction. A zero slope stops it."""
        options = (self.dim, not self.reverse, True, dtype)
        return scan.operations.linear_recurrence.call((upstream, slopes, None, None), options)


def _as_line(tensor: Tensor) -> Tensor:
    """torch.atleast_1d takes as long as a launch."""
    return tensor if tensor.dim() else tensor[None]


def _for_input(gradient: Tensor, dtype: torch.dtype) -> Tensor:
    return gradient if dtype.is_complex else gradient.real


def _saving(saves_input: bool, result_part: int | None) -> Any:
    def save(
        ctx: Any, result: Any, input: Tensor, offsets: Tensor | None, dim: int, reverse: bool, *options: Any
    ) -> None:
        kept = None if result_part is None else result[result_part] if isinstance(result, tuple) else result
        ctx.save_for_backward(offsets, input if saves_input else None, kept)
        ctx.dim, ctx.reverse, ctx.exclusive, ctx.dtype = dim, reverse, bool(options and options[0]), input.dtype

    return save


def _cumsum_backward(ctx: Any, upstream: Tensor) -> tuple[Tensor]:
    upstream = _for_input(upstream, ctx.dtype)
    options = (ctx.dim, not ctx.reverse, ctx.exclusive, torch.promote_types(ctx.dtype, upstream.dtype))
    return (scan.operations.cumsum.call((upstream, ctx.saved_tensors[0]), options),)


def _from_inclusive(rule: Callable[..., Tensor], identity: float) -> Callable[..., tuple[Tensor]]:
    """An exclusive scan is the inclusive one of each item's predecessor, so one rule serves both."""

    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor]:
        offsets, input, result = ctx.saved_tensors
        if not input.numel():
            return (torch.zeros_like(input),)
        direction, items = Direction(ctx.dim, ctx.reverse, offsets), _as_line(input.to(upstream.dtype))
        items = direction.previous(items, identity) if ctx.exclusive else items
        gradient = rule(direction, items, result, _as_line(upstream))
        gradient = direction.opposite.previous(gradient, 0) if ctx.exclusive else gradient
        return (_for_input(gradient, ctx.dtype).view(input.shape),)

    return backward


def _cumprod_rule(direction: Direction, items: Tensor, _: None, upstream: Tensor) -> Tensor:
    """The product before each item, times what follows it. There is no division, so zeros are no trouble."""
    items, wide = items.conj(), widest_float(items, items.dtype)  # either factor alone may leave the result's range
    before = scan.cumprod(
        items, direction.dim, dtype=wide, exclusive=True, reverse=direction.reverse, offsets=direction.offsets
    )
    after = direction.gather_back(direction.at_heads(items, 0), upstream, wide)
    if torch.is_grad_enabled():
        return pointwise_case.product(before, after)
    return scan.operations.pointwise.call((before, after, None), ("product", 0, items.dtype))


def _logcumsumexp_rule(direction: Direction, items: Tensor, result: Tensor, upstream: Tensor) -> Tensor:
    """Each item's share of its own total, times the upstream values as they decay from later totals to that one."""
    totals = _as_line(result)
    if items.dtype != at_least_float32(items.dtype):  # the rounded result is too coarse to take differences of
        items = items.float()
        totals = scan.logcumsumexp(items, direction.dim, reverse=direction.reverse, offsets=direction.offsets)
    if torch.is_grad_enabled():
        decays = pointwise_case.decay(direction.previous(totals, -math.inf), totals)
    else:  # the decay at a line's first item is never read
        options = ("decay", direction.shift(totals), widest_float(items, items.dtype))
        decays = scan.operations.pointwise.call((totals, totals, None), options)
    decayed = direction.gather_back(direction.at_heads(decays, 0).conj(), upstream, items.dtype)
    if torch.is_grad_enabled():
        return pointwise_case.share(items, totals, decayed)
    return scan.operations.pointwise.call((items, totals, decayed), ("share", 0, items.dtype))


def _extreme_backward(ctx: Any, upstream: Tensor, _: Tensor) -> tuple[Tensor]:
    """Each winner gets the sum over the run of steps that it won; a scatter would add them in any order."""
    indices = ctx.saved_tensors[2]
    if indices.numel() <= 1:
        return (upstream,)
    direction = Direction(ctx.dim, ctx.reverse)
    is_beaten = indices != direction.align(torch.arange(indices.shape[ctx.dim], device=indices.device), indices)
    return (direction.gather_back(is_beaten, upstream).masked_fill_(is_beaten, 0),)


def _save_recurrence(
    ctx: Any,
    result: Tensor,
    b: Tensor,
    a: Tensor | None,
    number: Any,
    initial: Tensor | None,
    dim: int,
    reverse: bool,
    adjoint: bool,
    _: torch.dtype | None,
) -> None:
    ctx.save_for_backward(a, initial, result if ctx.needs_input_grad[1] else None)
    ctx.number, ctx.dim, ctx.reverse, ctx.adjoint, ctx.dtype = number, dim, reverse, adjoint, b.dtype


def _times_previous(factors: Tensor, states: Tensor, direction: Direction, initial: Tensor | None) -> Tensor:
    if torch.is_grad_enabled():
        return factors * direction.previous(states, 0, initial)
    # One flat pass needs no shifted copy. It is wrong only at each line's first step.
    options = ("plain", direction.shift(states), torch.promote_types(factors.dtype, states.dtype))
    product = scan.operations.pointwise.call((states, factors, None), options)
    edge = direction.first(product)
    edge.zero_() if initial is None else edge.copy_(direction.first(factors) * initial)
    return product


def _recurrence_backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
    """The recurrence and its adjoint are each other's derivative."""
    a, initial, result = ctx.saved_tensors
    _, needs_a, _, needs_initial = ctx.needs_input_grad[:4]
    if not upstream.numel():
        return _for_input(upstream, ctx.dtype), *(
            None if x is None else torch.zeros_like(x) for x in (a, None, initial)
        )
    number = ctx.number.conjugate() if isinstance(ctx.number, complex) else ctx.number
    slopes = None if a is None else a.conj()
    # The sum over a broadcast `a` or `initial` could overflow a narrower type than its own.
    is_wider = any(needed and x.itemsize > upstream.itemsize for needed, x in ((needs_a, a), (needs_initial, initial)))
    options = (
        ctx.dim,
        not ctx.reverse,
        not ctx.adjoint,
        at_least_float32(upstream.dtype) if is_wider else upstream.dtype,
    )
    to_b = scan.operations.linear_recurrence.call((upstream, slopes, number, None), options)

    direction, lines = Direction(ctx.dim, ctx.reverse), _as_line(to_b)
    to_a = to_initial = None
    if needs_a and ctx.adjoint:
        to_a = _times_previous(_as_line(result).conj(), lines, direction.opposite, None)
    elif needs_a:
        start = None if initial is None else initial.conj().expand(lines.select(ctx.dim, 0).shape).unsqueeze(ctx.dim)
        to_a = _times_previous(lines, _as_line(result).conj(), direction, start)
    if needs_initial:
        first_slopes = number if slopes is None else direction.first(slopes.expand(lines.shape))
        to_initial = _for_input((first_slopes * direction.first(lines)).squeeze(ctx.dim), initial.dtype)
    return _for_input(to_b, ctx.dtype), None if to_a is None else _for_input(to_a, a.dtype), None, to_initial


CUMSUM: Gradient = Gradient(_saving(False, None), _cumsum_backward)
CUMPROD: Gradient = Gradient(_saving(True, None), _from_inclusive(_cumprod_rule, 1))
LOGCUMSUMEXP: Gradient = Gradient(_saving(True, 0), _from_inclusive(_logcumsumexp_rule, -math.inf))
EXTREME: Gradient = Gradient(_saving(False, 1), _extreme_backward)
RECURRENCE: Gradient = Gradient(_save_recurrence, _recurrence_backward)
