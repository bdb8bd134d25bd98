"""Embedding bags as gathered segments, and the gradients of embeddings as sums by id."""

from typing import Any

import torch
from torch import Tensor

from gpuprims import bincount
from gpuprims.acceleration.override import Override
from gpuprims.acceleration.scatters import MANY_IDS, are_ids_for
from gpuprims.runtime.problem import at_least_float32
from gpuprims.segment_reduce import segment_expand, segment_reduce
from gpuprims.segment_reduce.aggregation_gradient import segment_of_each_item
from gpuprims.segment_reduce.problem import WIDE_ROW_BYTES

SUM, MEAN, MAX = range(3)  # torch's modes
MANY_NUMBERS = 2**25  # gathered by a forward pass, which then repays the results that only its backward pass reads


def _by_id(rows: Tensor, ids: Tensor, count: int, padding: int, by_frequency: bool, **options: Any) -> Tensor:
    ways: dict[str, Any] = {"indices": ids, "num_segments": count, "ignore_index": None if padding < 0 else padding}
    if by_frequency:
        return segment_reduce(rows, "mean", initial=0, **ways, **options)
    return segment_reduce(rows, "sum", **ways, **options)


def _embedding_gradient(upstream: Tensor, ids: Tensor, count: int, padding: int, by_frequency: bool) -> Tensor:
    return _by_id(upstream.reshape(ids.numel(), -1), ids.flatten(), count, padding, by_frequency)


def _takes_embedding_gradient(upstream: Tensor, ids: Tensor, *_: Any) -> bool:
    has_rows = upstream.numel() == ids.numel() * upstream.shape[-1]
    return has_rows and upstream.is_floating_point() and are_ids_for(ids, upstream)


def _gradient_is_better(upstream: Tensor, ids: Tensor, *_: Any) -> bool:
    return upstream.dim() > 0 and (upstream.shape[-1] * upstream.itemsize >= WIDE_ROW_BYTES or ids.numel() >= MANY_IDS)


def _bags(
    table: Tensor,
    ids: Tensor,
    offsets: Tensor,
    by_frequency: bool = False,
    mode: int = SUM,
    sparse: bool = False,
    weights: Tensor | None = None,
    has_last_offset: bool = False,
    padding: int = -1,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The result, each item's bag, each bag's size, and the winners of a max.

    As in torch's CUDA kernel, the first bag starts at 0 and the last ends with the items, whatever the offsets say.
    """
    dtype, count = torch.promote_types(ids.dtype, offsets.dtype), len(offsets) - has_last_offset
    edges = torch.nn.functional.pad(offsets[:count].to(dtype), (0, 1), value=len(ids))
    edges[0].zero_()
    ways: dict[str, Any]
    if padding < 0:
        ways, bags, sizes = {"offsets": edges}, segment_of_each_item(edges, len(ids), dtype), edges.diff()
    else:
        bags = segment_expand(torch.arange(count, dtype=dtype, device=ids.device), offsets=edges, output_size=len(ids))
        kept = bags.masked_fill(ids == padding, -1)
        ways = {"indices": kept, "num_segments": count, "ignore_index": -1}
        sizes = bincount.bincount(kept, length=count).to(dtype)
    result = segment_reduce(table, "mean" if mode == MEAN else "sum", gather=ids, weights=weights, fill_value=0, **ways)
    return result, bags, torch.nn.functional.pad(sizes, (0, 1)) if has_last_offset else sizes, bags.new_empty(0)


def _takes_weights(weights: Tensor | None, ids: Tensor, rows: Tensor, mode: int) -> bool:
    if weights is None:
        return True
    return mode == SUM and (weights.shape, weights.dtype, weights.device) == (ids.shape, rows.dtype, rows.device)


def _takes_bags(
    table: Tensor,
    ids: Tensor,
    offsets: Tensor,
    by_frequency: bool = False,
    mode: int = SUM,
    sparse: bool = False,
    weights: Tensor | None = None,
    has_last_offset: bool = False,
    padding: int = -1,
) -> bool:
    """torch's max passes over most NaNs, where ours would not. A strided table would be copied whole."""
    if (
        not all(are_ids_for(each, table) and each.dim() == 1 for each in (ids, offsets))
        or len(offsets) <= has_last_offset
    ):
        return False
    is_table = table.dim() == 2 and table.is_floating_point() and table.is_contiguous()
    return is_table and mode in (SUM, MEAN) and _takes_weights(weights, ids, table, mode)


def _bags_are_better(table: Tensor, ids: Tensor, *_: Any) -> bool:
    return table.dim() > 0 and ids.numel() * table.shape[-1] >= MANY_NUMBERS


def _bags_gradient(
    upstream: Tensor,
    ids: Tensor,
    bags: Tensor,
    sizes: Tensor,
    winners: Tensor,
    count: int,
    by_frequency: bool,
    mode: int,
    weights: Tensor | None,
    padding: int = -1,
) -> Tensor:
    if mode == MAX:  # the winner of an empty bag is -1, and padding never wins
        return segment_reduce(upstream, "sum", indices=winners, num_segments=count, ignore_index=-1)
    if mode == MEAN:
        weights = segment_expand(sizes.to(at_least_float32(upstream.dtype)).reciprocal(), indices=bags)
    return _by_id(upstream, ids, count, padding, by_frequency, gather=bags, weights=weights)


def _takes_bags_gradient(
    upstream: Tensor,
    ids: Tensor,
    bags: Tensor,
    sizes: Tensor,
    winners: Tensor,
    count: int,
    by_frequency: bool,
    mode: int,
    weights: Tensor | None,
    padding: int = -1,
) -> bool:
    is_gradient = upstream.dim() == 2 and upstream.is_floating_point() and ids.numel() > 0
    return is_gradient and mode in (SUM, MEAN, MAX) and _takes_weights(weights, ids, upstream, mode)


_BAGS = Override(_bags, _takes_bags, is_better=_bags_are_better)

EMBEDDINGS = {
    "embedding_dense_backward": Override(_embedding_gradient, _takes_embedding_gradient, is_better=_gradient_is_better),
    "_embedding_bag": _BAGS,
    "_embedding_bag_forward_only": _BAGS,
    "_embedding_bag_dense_backward": Override(_bags_gradient, _takes_bags_gradient, is_better=_gradient_is_better),
}
