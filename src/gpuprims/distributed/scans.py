"""Scans along a sharded dimension. Each rank scans its shard in the accumulator's width, and sends the state at its end
to the later ranks. A scan of the states that a rank receives gives its carry, which it puts before its own results.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gpuprims import scan
from gpuprims.distributed.layout import Arguments, Function, layout_of
from gpuprims.distributed.lines import ranks_of_lines, whole_lines
from gpuprims.distributed.ranks import Ranks, depending_on
from gpuprims.runtime.containers import map_tensors, packed_like, tensors_in
from gpuprims.runtime.problem import at_least_float32, is_integral
from gpuprims.scan.operators import SUM
from gpuprims.scan.problem import implied_dtype, recurrence_dtype


class Shards(NamedTuple):
    """The ranks that share the lines of one scan. Each has at least one item of every line."""

    dim: int
    ranks: Ranks
    reverse: bool

    def first(self, tensor: Tensor) -> Tensor:
        """The first item of each line, in the order of the scan."""
        return tensor.narrow(self.dim, -1 if self.reverse else 0, 1)

    def last(self, tensor: Tensor) -> Tensor:
        return tensor.narrow(self.dim, 0 if self.reverse else -1, 1)

    def earlier_states(self, own: Tensor) -> Tensor:
        """Sends `own` to the later ranks, and gives the states of the earlier ones, along `dim` in rank order."""
        leads = [(rank - self.ranks.own) * (-1 if self.reverse else 1) for rank in range(self.ranks.count)]
        sent, received = [int(lead > 0) for lead in leads], [int(lead < 0) for lead in leads]
        row = own.movedim(self.dim, 0)
        rows = row.expand(len(leads), *row.shape[1:])[: sum(sent)]  # a repeat of none has no second derivative
        return self.ranks.exchange(rows, sent, received).movedim(0, self.dim)

    def has_any(self, states: Tensor) -> bool:
        return states.shape[self.dim] > 0


def _across_ranks(*aligned: str) -> Callable[[Callable[[Function, Arguments, Shards], Any]], Any]:
    """Makes a rule of a function from this rank's shards of the arguments to its shards of the results."""

    def decorate(scan_shards: Callable[[Function, Arguments, Shards], Any]) -> Any:
        def rule(function: Function, arguments: Arguments) -> Any:
            found = ranks_of_lines(arguments, aligned[0])
            as_input = layout_of(arguments, arguments[aligned[0]]).conform
            # Only a line of fewer items than the square of the ranks leaves one of them empty.
            if found is None or found[2].size(found[2].count - 1) == 0:
                return map_tensors(as_input, whole_lines(function, arguments, *aligned))
            layout, dim, ranks = found
            own = layout.shard_all(arguments, **dict.fromkeys(aligned), initial=layout.around(dim, 0))
            results = scan_shards(function, own, Shards(dim, ranks, arguments["reverse"]))
            return map_tensors(lambda each: as_input(layout.join(each)), results)

        return rule

    return decorate


def _accumulator(dtype: torch.dtype) -> torch.dtype:
    """The type in which one device accumulates a sum or a recurrence."""
    return SUM.for_result(dtype).accumulator(dtype)


def _within_range(product: Tensor, factors: Tensor, dim: int) -> Tensor:
    """A product of float64 that overflows or underflows must not pass for an infinite factor, or for a zero."""
    if not product.is_floating_point():
        return product
    limits, is_ordinary = torch.finfo(product.dtype), (factors.isfinite() & (factors != 0)).all(dim, keepdim=True)
    return torch.where(is_ordinary, product.abs().clamp(limits.tiny, limits.max).copysign(product.detach()), product)


def _add_logs(carry: Tensor, own: Tensor) -> Tensor:
    """torch's derivatives can be NaN where either is -inf."""
    is_single = (carry == -math.inf) | (own == -math.inf)
    both = torch.logaddexp(torch.where(is_single, 0, carry), own.masked_fill(is_single, 0))
    return torch.where(is_single, torch.where(carry == -math.inf, own, carry), both)


# Each may overwrite its second argument, if the scan's gradient does not read that.
_COMBINE: dict[str, Function] = {
    "cumsum": lambda carry, own: own.add_(carry),
    "cumprod": torch.mul,
    "logcumsumexp": _add_logs,
}


@_across_ranks("input")
def _accumulate(function: Function, arguments: Arguments, shards: Shards) -> Tensor:
    items, combine = arguments["input"], _COMBINE[function.__name__]
    direction: Arguments = {"dim": shards.dim, "reverse": shards.reverse}
    dtype, is_product = items.dtype, function.__name__ == "cumprod"
    if "dtype" in arguments:
        dtype = arguments["dtype"] or implied_dtype(items, None) or SUM.result_dtype(dtype)
        items = items if arguments["dtype"] is None else items.to(dtype)
        wide = torch.promote_types(dtype, torch.float64) if is_product else _accumulator(dtype)
        direction["dtype"] = dtype if is_integral(dtype) else wide
    else:
        items = items.to(at_least_float32(dtype))
    own = function(items, exclusive=arguments["exclusive"], **direction)
    total = shards.last(own)
    if arguments["exclusive"]:
        total = combine(total, shards.last(items).to(own.dtype, copy=True))
    earlier = shards.earlier_states(_within_range(total, items, shards.dim) if is_product else total)
    if shards.has_any(earlier):
        carry = shards.last(function(earlier, **direction))
        if is_product:  # a zero stays zero where later items overflow
            own = own.masked_fill(own.isinf() & ((carry == 0) & items.isfinite().all(shards.dim, keepdim=True)), 1)
        own = combine(carry, own)
    return depending_on(own.to(dtype), [earlier])


@_across_ranks("input")
def _find_extremes(function: Function, arguments: Arguments, shards: Shards) -> Any:
    own = function(**arguments)
    values, indices = own[0], own[1] + shards.ranks.start(shards.ranks.own)
    earlier, places = shards.earlier_states(shards.last(values)), shards.earlier_states(shards.last(indices))
    if shards.has_any(earlier):
        carry, rank = [shards.last(each) for each in function(earlier, shards.dim, reverse=shards.reverse)]
        is_better = carry > values if function.__name__ == "cummax" else carry < values
        wins = is_better | (carry.isnan() & ~values.isnan())
        values, indices = torch.where(wins, carry, values), torch.where(wins, places.gather(shards.dim, rank), indices)
    return type(own)((depending_on(values, [earlier]), indices))


def _affine_map(a: Any, b: Tensor, shards: Shards, wide: torch.dtype) -> tuple[Tensor, Tensor]:
    """The slope and the intercept with which a shard maps the state before it to its last one."""
    dim, reverse, widest = shards.dim, shards.reverse, torch.promote_types(wide, torch.float64)
    slopes = a.to(b.device) if isinstance(a, Tensor) else b.new_full((), a, dtype=widest)
    slopes = slopes.view(*[1] * (b.dim() - slopes.dim()), *slopes.shape)
    slopes = slopes.expand(*slopes.shape[:dim], b.shape[dim], *slopes.shape[dim + 1 :])
    slope = _within_range(shards.last(scan.cumprod(slopes, dim, dtype=widest, reverse=reverse)), slopes, dim)
    slope = slope.masked_fill(slope.isnan() & (slopes == 0).any(dim, keepdim=True), 0)  # a zero cuts off inf and NaN
    # An infinite first slope would turn a zero into NaN. The slope alone then tells the shard's last state.
    starts_infinite = shards.first(slopes).isinf()
    initial = starts_infinite.squeeze(dim).to(b.dtype)
    intercept = shards.last(scan.linear_recurrence(a, b, dim, initial=initial, reverse=reverse, dtype=wide))
    return slope.expand_as(intercept), intercept.masked_fill(starts_infinite & slope.isinf(), 0).to(widest)


@_across_ranks("b", "a")
def _recur(function: Function, arguments: Arguments, shards: Shards) -> Tensor:
    """The recurrence takes its carry as `initial`, so the shard is scanned twice."""
    a, b, dim = arguments["a"], arguments["b"], shards.dim
    promoted = recurrence_dtype(b, a, arguments["initial"])
    dtype = arguments["dtype"] or promoted
    wide = _accumulator(torch.promote_types(promoted, dtype))
    earlier = shards.earlier_states(torch.stack(_affine_map(a, b, shards, wide), -1))
    if shards.has_any(earlier):
        carries = function(*earlier.unbind(-1), dim, initial=arguments["initial"], reverse=shards.reverse)
        carry = shards.last(carries).squeeze(dim).to(wide)[None]  # a 0-d one would be rounded to the items' dtype
        states = function(a, b[None], dim + 1, initial=carry, reverse=shards.reverse, dtype=dtype)[0]
    else:
        states = function(**arguments)
    return depending_on(states, [earlier])


@_across_ranks("xs")
def _scan_by_operator(function: Function, arguments: Arguments, shards: Shards) -> Any:
    xs, combine = arguments["xs"], arguments["combine"]

    def scanned(parts: Sequence[Tensor]) -> list[Tensor]:
        return tensors_in(function(combine, packed_like(xs, tuple(parts)), shards.dim, reverse=shards.reverse))

    given = tensors_in(xs)
    own = scanned([each.to(at_least_float32(each.dtype)) if each.is_floating_point() else each for each in given])
    earlier = [shards.earlier_states(shards.last(each)) for each in own]
    if shards.has_any(earlier[0]):
        carry = [shards.last(each).expand_as(own[0]) for each in scanned(earlier)]
        own = tensors_in(combine(packed_like(xs, tuple(carry)), packed_like(xs, tuple(own))))
    return packed_like(xs, tuple([depending_on(one.to(x.dtype), earlier) for one, x in zip(own, given, strict=True)]))


RULES = {
    **dict.fromkeys(_COMBINE, _accumulate),
    "cummax": _find_extremes,
    "cummin": _find_extremes,
    "linear_recurrence": _recur,
    "associative_scan": _scan_by_operator,
}
