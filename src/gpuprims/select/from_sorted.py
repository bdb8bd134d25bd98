"""Reads a selection or a top-p mask off a stable sort. Tensors are [outer, length, inner] here."""

import torch
from torch import Tensor

from gpuprims.runtime.checks import assert_on_device
from gpuprims.runtime.operators import highest, lowest
from gpuprims.runtime.problem import SIGNED_TWINS
from gpuprims.select.problem import MALFORMED_PROBS, Selection, TopP


def padding_of(problem: Selection, pads_with_nan: bool) -> Tensor:
    """The value that fills out a short segment. NaN stands in for inf where the padding must sort last."""
    worst = (lowest if problem.descending else highest)(problem.dtype)
    return torch.tensor(torch.nan if pads_with_nan and worst == torch.inf else worst, dtype=problem.dtype, device="cpu")


def padded(problem: Selection, values: Tensor, is_padding: Tensor) -> Tensor:
    twin = SIGNED_TWINS.get(values.dtype)  # torch cannot fill those
    if twin is None:
        return values.masked_fill(is_padding, (lowest if problem.descending else highest)(problem.dtype))
    return values.view(twin).masked_fill(is_padding, 0 if problem.descending else -1).view(values.dtype)


def _at(rows: Tensor, places: Tensor) -> Tensor:
    twin = SIGNED_TWINS.get(rows.dtype)
    return rows[:, places] if twin is None else rows.view(twin)[:, places].view(rows.dtype)


def pick_ranks(
    problem: Selection, values: Tensor, indices: Tensor, ranks: Tensor | None, offsets: Tensor | None
) -> tuple[Tensor, Tensor]:
    """As [outer, queries * count, inner]."""
    if ranks is None and offsets is None:
        picked = tuple(each[:, problem.first : problem.first + problem.count] for each in (values, indices))
    else:
        starts = ranks if offsets is None else offsets[:-1]
        assert starts is not None
        places = starts[:, None] + torch.arange(problem.count, device=values.device)
        if problem.length == 0:
            values, indices = (each.new_zeros(problem.outer, 1, problem.inner) for each in (values, indices))
        picked = tuple(_at(each, places.flatten().clamp(0, each.shape[1] - 1)) for each in (values, indices))
        if offsets is not None:
            is_padding = (places >= offsets[1:, None]).view(-1, 1)
            picked = padded(problem, picked[0], is_padding), picked[1].masked_fill(is_padding, -1)
    if problem.propagates_nan and values.is_floating_point():
        has_nan, first_nan = values[:, -1:].isnan(), values.isnan().max(1, keepdim=True).indices
        pairs = zip((values, indices), picked, strict=True)
        picked = tuple(torch.where(has_nan, each.gather(1, first_nan), own) for each, own in pairs)
    return picked[0], picked[1]


def mask_by_sums(
    problem: TopP, values: Tensor, indices: Tensor, before: Tensor, limits: Tensor | None, limit: float
) -> Tensor:
    """`before` is the float64 sum of the values before each."""
    p = before.new_full((), limit) if limits is None else limits.reshape(problem.outer, 1, problem.inner)
    assert_on_device((values >= 0) & (p == p), MALFORMED_PROBS)
    is_kept = (before < p) | (p == torch.inf)
    return torch.zeros_like(is_kept).scatter(1, indices, is_kept)
