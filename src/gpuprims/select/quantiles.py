"""A quantile from the one or two items beside its rank, which is computed in float64. These ops have derivatives."""

from collections.abc import Callable

import torch
from torch import Tensor

from gpuprims import select
from gpuprims.runtime.checks import as_number, assert_on_device, check_tensor
from gpuprims.runtime.problem import TensorSpec, widest_float
from gpuprims.select.problem import Quantiles

_ROUNDINGS = {"lower": torch.floor, "higher": torch.ceil, "nearest": torch.round}
OUT_OF_RANGE = "quantile() q values must be in the range [0, 1]"


def as_fractions(q: float | Tensor, input: Tensor) -> Tensor:
    """0-d or 1-D."""
    if not isinstance(q, Tensor):
        if not 0 <= (q := as_number(q, "q", "a number or a Tensor")) <= 1:
            raise RuntimeError(f"{OUT_OF_RANGE}, but q is {q}")
        return input.new_full((), q, dtype=widest_float(input))
    check_tensor(q, "q", input.device)
    if q.dim() > 1 or not q.is_floating_point():
        raise RuntimeError(f"q must be a scalar or 1-D tensor of floats, not {q.dtype} {list(q.shape)}")
    return q


def items_for_each(length: int, interpolation: str) -> int:
    """A torch.jit trace also serves longer inputs."""
    return 1 if interpolation in _ROUNDINGS or (not torch.jit.is_tracing() and length == 1) else 2


def prepare_items(problem: Quantiles) -> Callable[[Tensor, Tensor], Tensor]:
    """For a kernel's preparation: the nested selection, from the input and the first ranks."""
    ranks, count = (
        TensorSpec.contiguous((problem.queries,), torch.int64),
        items_for_each(problem.length, problem.interpolation),
    )
    find = select.operations.quantile_items.nest(input=problem.inputs[0], ranks=ranks, count=count, dim=problem.dim)
    return lambda input, ranks: find(input, ranks)[0]


def _between(below: Tensor, above: Tensor, weight: Tensor) -> Tensor:
    """An item of no weight does not count, even if it is infinite."""
    is_inside = (weight > 0) & (weight < 1)
    is_finite = (above - below).isfinite()
    smooth = torch.lerp(torch.where(is_finite, below, 0), torch.where(is_finite, above, 0), weight)
    share = weight.detach()
    steep = torch.where(is_inside, below * (1 - share) + above * share, torch.where(share == 0, below, above))
    return torch.where(is_finite, smooth, steep)


def quantiles_along(input: Tensor, fractions: Tensor, dim: int, interpolation: str) -> Tensor:
    """The 1-D fractions make the result's first dimension."""
    assert_on_device(fractions.clamp(0, 1) == fractions, OUT_OF_RANGE)
    length = input.shape[dim]
    ranks, count = fractions.to(widest_float(input)) * (length - 1), items_for_each(length, interpolation)
    firsts = _ROUNDINGS.get(interpolation, torch.floor)(ranks.detach()).minimum(ranks.new_full((), length - count))
    items = select.operations.quantile_items.call(input=input, ranks=firsts.long(), count=count, dim=dim)[0]
    if interpolation in _ROUNDINGS:
        return items.squeeze(dim + 1).movedim(dim, 0)
    weights = ranks - firsts
    if interpolation == "midpoint":
        weights = (weights.detach().floor() + weights.detach().ceil()) / 2
    below, above = (items.select(dim + 1, at).to(ranks.dtype) for at in (0, -1))
    return _between(below, above, weights.view(-1, *[1] * (input.dim() - dim - 1))).to(input.dtype).movedim(dim, 0)
