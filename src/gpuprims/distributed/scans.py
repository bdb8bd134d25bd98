"""Scans along a sharded dimension. Each rank scans its shard in the accumulator's width, and sends the state at its end
to the later ranks. A scan of the states that a rank receives gives its carry, which it puts before its own results.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gpuprims import scan
from gpuprims.distributed.layout import Arguments, Function, Layout, map_results, tensors_in
from gpuprims.distributed.lines import ranks_of_lines, whole_lines
from gpuprims.distributed.ranks import Ranks, depending_on
from gpuprims.runtime.checks import is_widened_by_autocast
from gpuprims.runtime.problem import at_least_float32, is_integral
from gpuprims.scan.combine.tracing import like


class Shards(NamedTuple):
    """The ranks of one scan."""

    layout: Layout
    dim: int
    ranks: Ranks
    reverse: bool

    def first(self, tensor: Tensor) -> Tensor:
        return Shards(self.layout, self.dim, self.ranks, not self.reverse).last(tensor)

    def last(self, tensor: Tensor) -> Tensor:
        """In the scan's order. An empty shard has none."""
        count = min(tensor.shape[self.dim], 1)
        return tensor.narrow(self.dim, 0 if self.reverse else tensor.shape[self.dim] - count, count)

    def earlier_states(self, own: Tensor) -> Tensor:
        """Those of the earlier ranks that have items, along `dim`, as their shards lie."""
        ranks, sign = self.ranks, -1 if self.reverse else 1
        leads = [sign * (rank - ranks.own) for rank in range(ranks.count)]
        sent = [int(lead > 0 and ranks.size(ranks.own) > 0) for lead in leads]
        received = [int(lead < 0 and ranks.size(rank) > 0) for rank, lead in enumerate(leads)]
        rows = own.movedim(self.dim, 0)
        return ranks.exchange(rows.repeat(sum(sent), *[1] * (rows.dim() - 1)), sent, received).movedim(0, self.dim)

    def has_any(self, states: Tensor) -> bool:
        return states.shape[self.dim] > 0


def _across_ranks(*aligned: str) -> Callable[[Callable[[Function, Arguments, Shards], Any]], Any]:
    """Makes a rule of a function from this rank's shards of the arguments to its shards of the results."""

    def decorate(scan_shards: Callable[[Function, Arguments, Shards], Any]) -> Any:
        def rule(function: Function, arguments: Arguments) -> Any:
            found = ranks_of_lines(arguments, aligned[0])
            if found is None:
                return whole_lines(function, arguments, *aligned)
            layout, dim, ranks = found
            own = layout.shard_all(arguments, **dict.fromkeys(aligned), initial=layout.around(dim, 0))
            shards = Shards(layout, dim, ranks, arguments["reverse"])
            return map_results(layout.join, scan_shards(function, own, shards))

        return rule

    return decorate


def _accumulator(dtype: torch.dtype) -> torch.dtype:
    """Of sums and products."""
    return {torch.float32: torch.float64, torch.complex64: torch.complex128}.get(dtype, at_least_float32(dtype))


def _add_logs(carry: Tensor, own: Tensor) -> Tensor:
    """torch's gradient is NaN where both are -inf."""
    is_nothing = carry == -math.inf
    return torch.where(is_nothing, own, torch.logaddexp(carry.masked_fill(is_nothing, 0), own))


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
    dtype = items.dtype
    if "dtype" in arguments:
        implied = torch.float32 if is_widened_by_autocast(items) else torch.int64 if is_integral(dtype) else dtype
        dtype = arguments["dtype"] or implied
        items = items if arguments["dtype"] is None else items.to(dtype)
        direction["dtype"] = dtype if is_integral(dtype) else _accumulator(dtype)
    else:
        items = items.to(at_least_float32(dtype))
    own = function(items, exclusive=arguments["exclusive"], **direction)
    total = shards.last(own)
    if arguments["exclusive"]:
        total = combine(total, shards.last(items).to(own.dtype, copy=True))
    earlier = shards.earlier_states(total)
    if shards.has_any(earlier):
        own = combine(shards.last(function(earlier, **direction)), own)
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
    dim, reverse = shards.dim, shards.reverse
    slopes = a.to(b.device) if isinstance(a, Tensor) else b.new_full((), a, dtype=wide)
    slopes = slopes.view(*[1] * (b.dim() - slopes.dim()), *slopes.shape)
    slopes = slopes.expand(*slopes.shape[:dim], b.shape[dim], *slopes.shape[dim + 1 :])
    slope = shards.last(scan.cumprod(slopes, dim, dtype=wide, reverse=reverse))
    slope = slope.masked_fill(slope.isnan() & (slopes == 0).any(dim, keepdim=True), 0)  # a zero cuts off inf and NaN
    # An infinite first slope would turn a zero into NaN. The slope alone then tells the shard's last state.
    starts_infinite = shards.first(slopes).isinf()
    initial = starts_infinite.any(dim).to(b.dtype)
    intercept = shards.last(scan.linear_recurrence(a, b, dim, initial=initial, reverse=reverse, dtype=wide))
    return slope.expand_as(intercept), intercept.masked_fill(starts_infinite & slope.isinf(), 0)


def _recurrence_dtype(b: Tensor, a: Any, initial: Any) -> torch.dtype:
    """By arithmetic on no items, since torch.compile cannot trace torch.result_type."""
    a, b, initial = [
        each.new_empty((0,) * min(each.dim(), 1)) if isinstance(each, Tensor) else each for each in (a, b, initial)
    ]
    return (b * a * 1.0 * (1 if initial is None else initial)).dtype


@_across_ranks("b", "a")
def _recur(function: Function, arguments: Arguments, shards: Shards) -> Tensor:
    """The recurrence takes its carry as `initial`, so the shard is scanned twice."""
    a, b, dim = arguments["a"], arguments["b"], shards.dim
    promoted = _recurrence_dtype(b, a, arguments["initial"])
    dtype = arguments["dtype"] or promoted
    wide = _accumulator(torch.promote_types(promoted, dtype))
    earlier = shards.earlier_states(torch.stack(_affine_map(a, b, shards, wide), -1))
    if shards.has_any(earlier):
        carries = function(*earlier.unbind(-1), dim, initial=arguments["initial"], reverse=shards.reverse)
        carry = shards.last(carries).squeeze(dim)[None]  # a 0-d one would be rounded to the items' dtype
        return function(a, b[None], dim + 1, initial=carry, reverse=shards.reverse, dtype=dtype)[0]
    return depending_on(function(**arguments), [earlier])


@_across_ranks("xs")
def _scan_by_operator(function: Function, arguments: Arguments, shards: Shards) -> Any:
    xs, combine = arguments["xs"], arguments["combine"]

    def scanned(parts: Sequence[Tensor]) -> list[Tensor]:
        return tensors_in(function(combine, like(xs, tuple(parts)), shards.dim, reverse=shards.reverse))

    given = tensors_in(xs)
    own = scanned([each.to(at_least_float32(each.dtype)) if each.is_floating_point() else each for each in given])
    earlier = [shards.earlier_states(shards.last(each)) for each in own]
    if shards.has_any(earlier[0]):
        carry = [shards.last(each).expand_as(own[0]) for each in scanned(earlier)]
        own = tensors_in(combine(like(xs, tuple(carry)), like(xs, tuple(own))))
    return like(xs, tuple([depending_on(one.to(x.dtype), earlier) for one, x in zip(own, given, strict=True)]))


RULES = {
    **dict.fromkeys(_COMBINE, _accumulate),
    "cummax": _find_extremes,
    "cummin": _find_extremes,
    "linear_recurrence": _recur,
    "associative_scan": _scan_by_operator,
}
