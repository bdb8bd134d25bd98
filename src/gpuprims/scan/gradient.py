"""Derivatives, in terms of the scans themselves, so they are repeatable and can be differentiated again."""

import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gpuprims import scan
from gpuprims.runtime.dispatch.gradient import Gradient
from gpuprims.runtime.dispatch.modes import is_served_on_cpu
from gpuprims.runtime.offsets import segment_heads
from gpuprims.runtime.problem import at_least_float32, is_integral, widest_float
from gpuprims.scan import cpu_gradient, pointwise


class Direction(NamedTuple):
    """The dimension, direction and segments of a scan."""

    dim: int
    reverse: bool
    offsets: Tensor | None = None

    @property
    def opposite(self) -> "Direction":
        return self._replace(reverse=not self.reverse)

    def align(self, along_dim: Tensor, like: Tensor) -> Tensor:
        return along_dim.view(-1, *[1] * (like.dim() - 1 - self.dim % like.dim()))

    def shift(self, contiguous: Tensor) -> int:
        """The distance in memory from an item to its predecessor."""
        return math.prod(contiguous.shape[self.dim :][1:]) * (1 if self.reverse else -1)

    def at_heads(self, tensor: Tensor, value: float) -> Tensor:
        """Put `value` where a segment starts."""
        if self.offsets is None:
            return tensor
        return tensor.masked_fill(
            self.align(segment_heads(self.offsets, tensor.shape[self.dim], self.reverse), tensor), value
        )

    def heads(self, like: Tensor) -> Tensor:
        """Whether a line or a segment starts there. It broadcasts to `like`."""
        length = like.shape[self.dim]
        is_first = torch.arange(length, device=like.device) == (length - 1 if self.reverse else 0)
        is_head = is_first if self.offsets is None else is_first | segment_heads(self.offsets, length, self.reverse)
        return self.align(is_head, like)

    def first(self, tensor: Tensor) -> Tensor:
        return tensor.narrow(self.dim, -1 if self.reverse else 0, 1)

    def previous(self, tensor: Tensor, fill: float, initial: Tensor | None = None) -> Tensor:
        """Each item's predecessor in its segment."""
        edge = torch.full_like(self.first(tensor), fill) if initial is None else initial.to(tensor)
        rest = tensor.narrow(self.dim, int(self.reverse), tensor.shape[self.dim] - 1)
        shifted = torch.cat([rest, edge] if self.reverse else [edge, rest], self.dim)
        return shifted if self.offsets is None else torch.where(self.heads(tensor), edge, shifted)

    def adjoint_recurrence(self, slopes: Tensor, upstream: Tensor, dtype: torch.dtype | None = None) -> Tensor:
        """r[t] = upstream[t] + slopes[t + 1] * r[t + 1], against this direction. A zero slope stops it."""
        return scan.operations.linear_recurrence.call(
            b=upstream, a=slopes, dim=self.dim, reverse=not self.reverse, adjoint=True, dtype=dtype
        )


def _as_line(tensor: Tensor) -> Tensor:
    """torch.atleast_1d takes as long as a launch."""
    return tensor if tensor.dim() else tensor[None]


def _for_input(gradient: Tensor, dtype: torch.dtype) -> Tensor:
    return gradient.real if gradient.dtype.is_complex and not dtype.is_complex else gradient


def _make_save(saves_input: bool, result_part: int | None) -> Any:
    def save(ctx: Any, result: Any, arguments: Any) -> None:
        kept = None if result_part is None else result[result_part] if isinstance(result, tuple) else result
        ctx.save_for_backward(arguments.offsets, arguments.input if saves_input else None, kept)
        ctx.dim, ctx.reverse, ctx.dtype = arguments.dim, arguments.reverse, arguments.input.dtype
        ctx.exclusive = bool(getattr(arguments, "exclusive", False))

    return save


def _cumsum_backward(ctx: Any, upstream: Tensor) -> dict[str, Tensor]:
    upstream = _for_input(upstream, ctx.dtype)
    gradient = scan.operations.cumsum.call(
        input=upstream,
        offsets=ctx.saved_tensors[0],
        dim=ctx.dim,
        reverse=not ctx.reverse,
        exclusive=ctx.exclusive,
        dtype=ctx.dtype if ctx.dtype is upstream.dtype else torch.promote_types(ctx.dtype, upstream.dtype),
    )
    return {"input": gradient}


def _from_inclusive(rule: Callable[..., Tensor], identity: float) -> Callable[..., dict[str, Tensor]]:
    """An exclusive scan is the inclusive one of each item's predecessor, so one rule serves both."""

    def backward(ctx: Any, upstream: Tensor) -> dict[str, Tensor]:
        offsets, input, result = ctx.saved_tensors
        if not input.numel():
            return {"input": torch.zeros_like(input)}
        direction, items = Direction(ctx.dim, ctx.reverse, offsets), _as_line(input.to(upstream.dtype))
        items = direction.previous(items, identity) if ctx.exclusive else items
        gradient = rule(direction, items, result, _as_line(upstream))
        gradient = direction.opposite.previous(gradient, 0) if ctx.exclusive else gradient
        return {"input": _for_input(gradient, ctx.dtype).view(input.shape)}

    return backward


def _cumprod_rule(direction: Direction, items: Tensor, _: None, upstream: Tensor) -> Tensor:
    """The product before each item, times what follows it. There is no division, so zeros are no trouble."""
    if direction.offsets is None and is_served_on_cpu(upstream, items) and not torch.is_grad_enabled():
        gradient = cpu_gradient.of_cumprod(items, upstream, direction.dim, direction.reverse)
        if gradient is not None:
            return gradient
    items, wide = items.conj(), widest_float(items, items.dtype)  # either factor alone may leave the result's range
    before = scan.cumprod(
        items, direction.dim, dtype=wide, exclusive=True, reverse=direction.reverse, offsets=direction.offsets
    )
    after = direction.adjoint_recurrence(direction.at_heads(items, 0), upstream, wide)
    if torch.is_grad_enabled():
        return pointwise.product(before, after)
    return scan.operations.gradient_step.call(first=before, second=after, formula="product", shift=0, dtype=items.dtype)


def _logcumsumexp_rule(direction: Direction, items: Tensor, result: Tensor, upstream: Tensor) -> Tensor:
    """exp(item - its own total), times the upstream values as they decay from later totals to that one."""
    totals = _as_line(result)
    if items.dtype != at_least_float32(items.dtype):  # the rounded result is too coarse to take differences of
        items = items.float()
        totals = scan.logcumsumexp(items, direction.dim, reverse=direction.reverse, offsets=direction.offsets)
    if torch.is_grad_enabled():
        decays = pointwise.decay(direction.previous(totals, -math.inf), totals)
    else:  # the decay at a line's first item is never read
        shift, wide = direction.shift(totals), widest_float(items, items.dtype)
        decays = scan.operations.gradient_step.call(
            first=totals, second=totals, formula="decay", shift=shift, dtype=wide
        )
    decayed = direction.adjoint_recurrence(direction.at_heads(decays, 0).conj(), upstream, items.dtype)
    if torch.is_grad_enabled():
        return pointwise.softmax_weighted(items, totals, decayed)
    return scan.operations.gradient_step.call(
        first=items, second=totals, third=decayed, formula="softmax_weighted", shift=0, dtype=items.dtype
    )


def _extreme_backward(ctx: Any, upstream: Tensor, _: Tensor) -> dict[str, Tensor]:
    """Each winner gets the sum over the consecutive steps that it won; a GPU's scatter would add them in any order."""
    indices = ctx.saved_tensors[2]
    if indices.numel() <= 1:
        return {"input": upstream}
    if is_served_on_cpu(upstream, indices) and not torch.is_grad_enabled():
        return {"input": cpu_gradient.of_extreme(indices, upstream, ctx.dim)}
    direction = Direction(ctx.dim, ctx.reverse)
    is_beaten = indices != direction.align(torch.arange(indices.shape[ctx.dim], device=indices.device), indices)
    return {"input": direction.adjoint_recurrence(is_beaten, upstream).masked_fill_(is_beaten, 0)}


def _save_recurrence(ctx: Any, result: Tensor, arguments: Any) -> None:
    ctx.needs_a, ctx.needs_initial = (x is not None and x.requires_grad for x in (arguments.a, arguments.initial))
    # A result that `dtype` has narrowed is too coarse for the slopes' gradient, so its states are computed again.
    ctx.is_rounded = (
        ctx.needs_a
        and arguments.dtype is not None
        and result.itemsize < max(arguments.a.itemsize, arguments.b.itemsize)
    )
    kept = arguments.b if ctx.is_rounded else result if ctx.needs_a else None
    ctx.save_for_backward(arguments.a, arguments.initial, arguments.offsets, kept)
    ctx.number, ctx.dim, ctx.reverse = arguments.number, arguments.dim, arguments.reverse
    ctx.adjoint, ctx.dtype = arguments.adjoint, arguments.b.dtype


def _longest_broadcast(slopes: Tensor, shape: torch.Size) -> tuple[int, int]:
    """The adjacent dimensions with the most items over which the slopes are broadcast; an empty range if none."""
    given, runs = (1,) * (len(shape) - slopes.dim()) + tuple(slopes.shape), [(0, 0)]
    for is_broadcast, dims in itertools.groupby(range(len(shape)), lambda dim: bool(given[dim] == 1)):
        if is_broadcast:
            first, *rest = dims
            runs.append((first, first + len(rest) + 1))
    return max(runs, key=lambda run: math.prod(shape[run[0] : run[1]]))


def _slope_gradient(
    adjoints: Tensor, states: Tensor, direction: Direction, initial: Tensor | None, a: Tensor
) -> Tensor:
    """Each adjoint times the conjugate of the state before it. Autograd sums what is left to sum, to `a`'s shape."""
    dim = direction.dim % states.dim()
    starts = None if initial is None else initial.expand(states.select(dim, 0).shape)
    if torch.is_grad_enabled():
        return adjoints * direction.previous(states, 0, None if starts is None else starts.unsqueeze(dim)).conj()
    first, end = _longest_broadcast(a, states.shape)
    if end == first and direction.offsets is None and not states.is_complex():
        # One flat pass is wrong only at each line's first step.
        shift, dtype = direction.shift(states), torch.promote_types(adjoints.dtype, states.dtype)
        product = scan.operations.gradient_step.call(
            first=states, second=adjoints, formula="multiply", shift=shift, dtype=dtype
        )
        edge = direction.first(product)
        edge.zero_() if starts is None else edge.copy_(direction.first(adjoints) * starts.unsqueeze(dim))
        return product
    heads = None if direction.offsets is None else direction.heads(states).view(-1)
    options = {"dim": dim, "reverse": direction.reverse, "first_summed": first, "end_summed": end}
    chunks = scan.operations.slope_sums.call(adjoints=adjoints, states=states, starts=starts, heads=heads, **options)
    sums = chunks.sum(first) if end > first else chunks
    return sums.view(*states.shape[:first], *[1] * (end - first), *states.shape[end:])


def _recurrence_backward(ctx: Any, upstream: Tensor) -> dict[str, Tensor | None]:
    """The recurrence and its adjoint are each other's derivative."""
    a, initial, offsets, result = ctx.saved_tensors
    needs_a, needs_initial = ctx.needs_a, ctx.needs_initial
    if not upstream.numel():
        zeros = {name: torch.zeros_like(x) for name, x in (("a", a), ("initial", initial)) if x is not None}
        return {"b": _for_input(upstream, ctx.dtype), **zeros}
    number = ctx.number.conjugate() if isinstance(ctx.number, complex) else ctx.number
    slopes = None if a is None else a.conj()
    # The sum over a broadcast `a` or `initial` could overflow a narrower type than its own.
    is_wider = any(needed and x.itemsize > upstream.itemsize for needed, x in ((needs_a, a), (needs_initial, initial)))
    dtype = at_least_float32(upstream.dtype) if is_wider else upstream.dtype
    dtype = dtype if is_integral(ctx.dtype) else torch.promote_types(dtype, ctx.dtype)
    if ctx.is_rounded:
        forward = {"offsets": offsets, "dim": ctx.dim, "reverse": ctx.reverse, "adjoint": ctx.adjoint}
        result = scan.operations.linear_recurrence.call(b=result, a=a, initial=initial, **forward)
    options = {"offsets": offsets, "dim": ctx.dim, "reverse": not ctx.reverse, "adjoint": not ctx.adjoint}
    to_b = scan.operations.linear_recurrence.call(b=upstream, a=slopes, number=number, dtype=dtype, **options)

    direction, lines = Direction(ctx.dim, ctx.reverse, offsets), _as_line(to_b)
    to_a = to_initial = None
    if needs_a and ctx.adjoint:
        to_a = _slope_gradient(_as_line(result), lines, direction.opposite, None, a).conj()
    elif needs_a:
        to_a = _slope_gradient(lines, _as_line(result), direction, initial, a)
    if needs_initial and offsets is None:
        first_slopes = number if slopes is None else direction.first(slopes.expand(lines.shape))
        to_initial = (first_slopes * direction.first(lines)).squeeze(ctx.dim)
    elif needs_initial:
        to_initial = torch.where(direction.heads(lines), (number if slopes is None else slopes) * lines, 0).sum(ctx.dim)
    return {
        "b": _for_input(to_b, ctx.dtype),
        "a": None if to_a is None else _for_input(to_a, a.dtype),
        "initial": None if to_initial is None else _for_input(to_initial, initial.dtype),
    }


CUMSUM: Gradient = Gradient(_make_save(False, None), _cumsum_backward)
CUMPROD: Gradient = Gradient(_make_save(True, None), _from_inclusive(_cumprod_rule, 1))
LOGCUMSUMEXP: Gradient = Gradient(_make_save(True, 0), _from_inclusive(_logcumsumexp_rule, -math.inf))
EXTREME: Gradient = Gradient(_make_save(False, 1), _extreme_backward)
RECURRENCE: Gradient = Gradient(_save_recurrence, _recurrence_backward)
