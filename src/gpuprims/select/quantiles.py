"""A quantile from the one or two items beside its rank, which is computed in float64."""

import torch
from torch import Tensor

from gpuprims.runtime.checks import as_number, assert_on_device, check_tensor
from gpuprims.runtime.problem import widest_float
from gpuprims.select import operations

_ROUNDINGS = {"lower": torch.floor, "higher": torch.ceil, "nearest": torch.round}
INTERPOLATIONS = ("linear", "midpoint", *_ROUNDINGS)
_OUT_OF_RANGE = "quantile() q values must be in the range [0, 1]"


def as_fractions(q: float | Tensor, input: Tensor) -> Tensor:
    """0-d or 1-D."""
    wide = widest_float(input)
    if not isinstance(q, Tensor):
        if not 0 <= (q := as_number(q, "q", "a number or a Tensor")) <= 1:
            raise RuntimeError(f"{_OUT_OF_RANGE}, but q is {q}")
        return input.new_full((), q, dtype=wide)
    check_tensor(q, "q", input.device)
    if q.dim() > 1 or not q.is_floating_point():
        raise RuntimeError(f"q must be a scalar or 1-D tensor of floats, not {q.dtype} {list(q.shape)}")
    assert_on_device(q.clamp(0, 1) == q, _OUT_OF_RANGE)
    return q.to(wide)


def _between(below: Tensor, above: Tensor, weight: Tensor) -> Tensor:
    """An item of no weight does not count, even if it is infinite."""
    is_inside = (weight > 0) & (weight < 1)
    is_finite = (above - below).isfinite()
    smooth = torch.lerp(torch.where(is_finite, below, 0), torch.where(is_finite, above, 0), weight)
    share = weight.detach()
    steep = torch.where(is_inside, below * (1 - share) + above * share, torch.where(share == 0, below, above))
    return torch.where(is_finite, smooth, steep)


def quantiles_along(input: Tensor, fractions: Tensor, dim: int, interpolation: str) -> Tensor:
    """The 1-D fractions take the place of `dim`."""
    last = input.shape[dim] - 1
    ranks = fractions * last
    if interpolation in _ROUNDINGS or last == 0:
        ranks = _ROUNDINGS.get(interpolation, torch.floor)(ranks.detach()).long()
        return operations.quantile_items.call(input=input, ranks=ranks, count=1, dim=dim)[0].squeeze(dim + 1)
    firsts = ranks.detach().floor().clamp(max=last - 1)
    pairs = operations.quantile_items.call(input=input, ranks=firsts.long(), count=2, dim=dim)[0]
    weights = ranks - firsts
    if interpolation == "midpoint":
        weights = (weights.detach().floor() + weights.detach().ceil()) / 2
    below, above = pairs.to(fractions.dtype).unbind(dim + 1)
    return _between(below, above, weights.view(-1, *[1] * (input.dim() - dim - 1))).to(input.dtype)
