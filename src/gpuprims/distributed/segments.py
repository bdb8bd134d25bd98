"""Segments of sharded data. Where 1-D indices are sharded, each rank reduces its own items into all the segments, and
the partial results are reduced in rank order. In the other cases a rank gets whole segments.
"""

import math
from typing import Any

import torch
from torch import Tensor

from gpuprims import bincount, segment_reduce
from gpuprims.distributed.counts import extreme_ids, sum_over
from gpuprims.distributed.layout import Arguments, Function, Layout, layout_of, mesh_of
from gpuprims.distributed.lines import replicated
from gpuprims.distributed.ranks import Ranks
from gpuprims.runtime.checks import wrap_dim
from gpuprims.runtime.dispatch.modes import needs_gradient
from gpuprims.runtime.problem import at_least_float32, is_integral
from gpuprims.segment_reduce.arguments import resolve, resolve_gather
from gpuprims.segment_reduce.boundaries import count_segments

_EXTREMES = ("max", "min", "amax", "amin")


def _shard(layout: Layout, arguments: Arguments, main: str, axis: int, has_items: bool) -> Arguments:
    """The layout has the items along `axis`, and so has the main operand if `has_items`."""
    rows, indices, weights = layout.around(axis, 1), arguments["indices"], arguments.get("weights")
    return layout.shard_all(
        arguments,
        **{main: None if has_items else rows},
        indices=[axis] if indices is None or indices.dim() == 1 else [*rows[: indices.dim()]],
        gather=[axis],
        weights=() if weights is None else range(axis, axis + weights.dim()),
        initial=rows,
        lengths=rows[: axis + 1],
        offsets=rows[: axis + 1],
    )


def _layout_of_items(arguments: Arguments, data: Tensor, axis: int, has_items: bool) -> Layout:
    indices = arguments["indices"]
    layout = Layout(mesh_of(arguments), (*data.shape[:axis], indices.shape[0], *data.shape[axis + 1 :]))
    return layout.following(data, None if has_items else layout.around(axis, 1)).following(indices, [axis])


def _has_flat_indices(arguments: Arguments) -> bool:
    return arguments["indices"] is not None and arguments["indices"].dim() == 1


def _whole_segments(function: Function, arguments: Arguments, main: str = "data") -> Any:
    axis, segments = wrap_dim(arguments["axis"], arguments[main].dim(), "axis"), arguments["segments"]
    boundaries = [arguments[name] for name in ("indices", "lengths", "offsets")]
    # Sizes that are read from boundaries of several dimensions could differ between the ranks.
    reads_size = arguments.get("output_size" if arguments["indices"] is None else "num_segments", 0) is None
    has_rows = any(each is not None and each.dim() > 1 for each in boundaries)
    if (has_rows and reads_size) or (segments is not None and segments.offsets.dim() > 1):
        return replicated(function, arguments)
    layout = layout_of(arguments, arguments[main]).whole_along(axis)
    return layout.join(function(**_shard(layout, arguments, main, axis, False)))


def _expand(function: Function, arguments: Arguments) -> Any:
    if not _has_flat_indices(arguments):
        return _whole_segments(function, arguments, "values")
    axis = wrap_dim(arguments["axis"], arguments["values"].dim(), "axis")
    layout = _layout_of_items(arguments, arguments["values"], axis, False)
    return layout.join(function(**{**_shard(layout, arguments, "values", axis, False), "output_size": None}))


class _WithGradientOf(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, value: Tensor, other: Tensor) -> Tensor:
        return value.clone()

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[None, Tensor]:
        return None, upstream


def _reduce_shares(shares: Tensor, reduce: str, initial: float | None = None) -> Tensor:
    offsets = torch.arange(2, device=shares.device) * shares.shape[0]
    return segment_reduce.segment_reduce(shares, reduce, offsets=offsets, initial=initial, unsafe=True)[0]


def _extremes_with_ties(own: Arguments, axis: int, ranks: Ranks, initial: float | None) -> Tensor:
    """Items that tie share the gradient equally, so a rank's part of it follows the number that it holds."""
    data, reduce = own["data"], own["reduce"]
    options = [own[name] for name in ("unsafe", "num_segments", "indices_are_sorted", "ignore_index")]
    operands = resolve(None, None, own["indices"], None, *options)
    operands = resolve_gather(operands, data.shape[axis], None, own["gather"], own["unsafe"])
    partials = segment_reduce.operations.aggregate_with_aux.call(
        data=data, weights=own["weights"], reduce=reduce, axis=axis, **operands
    )

    def reduce_shares(values: Tensor, ties: Tensor) -> Tensor:
        result = _reduce_shares(values.detach(), reduce, initial)
        ties = ties * ((values == result) | values.isnan())
        return _WithGradientOf.apply(result, (values * (ties / ties.sum(0).clamp(min=1)).to(values.dtype)).sum(0))

    return ranks.reduce_in_order(reduce_shares, *partials)


def _reduce(function: Function, arguments: Arguments) -> Any:
    data, reduce, initial, fill_value = [arguments[name] for name in ("data", "reduce", "initial", "fill_value")]
    if not _has_flat_indices(arguments) or isinstance(initial, Tensor) or reduce in ("argmax", "argmin"):
        return _whole_segments(function, arguments)
    axis, has_items = wrap_dim(arguments["axis"], data.dim(), "axis"), arguments["gather"] is None
    layout = _layout_of_items(arguments, data, axis, has_items).sharded_once_along(axis)
    if axis not in layout.dims:
        return _whole_segments(function, arguments)
    (ranks,), own = layout.ranks_along(axis), _shard(layout, arguments, "data", axis, has_items)
    ids, ignored = own["indices"], own["ignore_index"]
    ids = ids if ignored is None else ids.masked_fill(ids.long() == ignored, -1)
    if own["num_segments"] is None:
        own["num_segments"] = count_segments(extreme_ids(layout, ids, -1), None)
    own.update(initial=None, fill_value=None)

    if data.is_floating_point() and reduce not in _EXTREMES:  # as wide as on one device
        wide = torch.float64 if reduce == "prod" else at_least_float32(data.dtype)
        own.update({name: own[name].to(wide) for name in ("data", "weights") if own[name] is not None})
    if reduce in ("sum", "mean"):
        result = sum_over([ranks], function(**{**own, "reduce": "sum"}))
        result = result if initial is None else result + (int(initial) if is_integral(data.dtype) else initial)
    elif reduce in _EXTREMES and needs_gradient((own["data"], own["weights"])):
        result = _extremes_with_ties(own, axis, ranks, initial)
    else:
        result = ranks.reduce_in_order(lambda shares: _reduce_shares(shares, reduce, initial), function(**own))

    if reduce == "mean" or fill_value is not None:
        counts = sum_over([ranks], bincount.bincount(ids, length=own["num_segments"]))
        counts = counts.view(-1, *[1] * (data.dim() - 1 - axis))
        if reduce == "mean":
            result = result / counts.clamp(min=1)
            fill_value = math.nan if fill_value is None and initial is None else fill_value
        result = result if fill_value is None else result.masked_fill(counts == 0, fill_value)
    return layout.join(result.to(data.dtype) if data.is_floating_point() else result, layout.around(axis, 1))


RULES = {"segment_reduce": _reduce, "segment_softmax": _whole_segments, "segment_expand": _expand}
