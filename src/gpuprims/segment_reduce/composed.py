"""The reductions that a backend may compose from its sum, max and min."""

from collections.abc import Callable

import torch
from torch import Tensor

from gpuprims.runtime.case import at_least_float32
from gpuprims.segment_reduce.case import Reduction

Reduce = Callable[[Tensor, str], Tensor]  # of [outer, length, inner] items, with no `initial`
Spread = Callable[[Tensor], Tensor]  # gives each item its segment's value


def compose(
    case: Reduction, items: Tensor, positions: Tensor, initial: float, reduce: Reduce, spread: Spread
) -> tuple[Tensor, ...]:
    if case.reduce in ("logsumexp", "softmax"):
        items = items.to(at_least_float32(items.dtype))
        peak = reduce(items.detach(), "max")
        if case.reduce == "softmax":
            return peak, reduce((items - spread(peak)).exp(), "sum")
        shift = peak.clamp(min=initial).nan_to_num(0, 0, 0)
        return ((reduce((items - spread(shift)).exp(), "sum") + (initial - shift).exp()).log() + shift,)

    name = case.reduce.removeprefix("arg")
    extreme = reduce(items, name)
    if case.counts_ties:
        extreme = getattr(torch, f"{name}imum")(extreme, extreme.new_full((), initial))
    wins = (items == spread(extreme.detach())) | (items != items)
    if case.counts_ties:
        return extreme, reduce(wins, "sum")
    first = reduce(torch.where(wins, positions[:, None], case.length), "min")
    return (first.masked_fill(first >= case.length, -1),)
