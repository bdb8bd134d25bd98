"""bincount and histogram of sharded items. Each rank counts its own into the same bins, and the bins are summed."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gpuprims import vectoradd
from gpuprims.bincount.edges import finite_extremes, holds_edges
from gpuprims.bincount.length import needed_length
from gpuprims.distributed.layout import Arguments, Function, Layout, layout_of
from gpuprims.distributed.ranks import Ranks
from gpuprims.runtime.checks import wrap_dim


def sum_over(all_ranks: Sequence[Ranks], partial: Tensor) -> Tensor:
    for ranks in all_ranks:
        if partial.dtype == torch.int64:
            partial = ranks.all_reduce(partial, "sum")
        else:
            partial = ranks.reduce_in_order(lambda shares: vectoradd.add_n(shares.unbind()), partial)
    return partial


def _extremes_over(layout: Layout, low: Tensor, high: Tensor) -> Tensor:
    """The lowest `low` and the highest `high` of all ranks. Flipping the order of the first lets one max find both."""
    flip = torch.neg if low.is_floating_point() else torch.bitwise_not
    both = torch.stack([flip(low), high])
    for ranks in layout.ranks_along():
        both = ranks.all_reduce(both, "max")
    return torch.stack([flip(both[0]), both[1]])


def extreme_ids(layout: Layout, ids: Tensor, default: int) -> Tensor:
    """The lowest and the highest id of all ranks, as int64. A rank whose shard is empty gives `default` for both."""
    ids = ids if ids.dtype.is_signed else ids.long()
    low, high = torch.aminmax(ids if ids.numel() else ids.new_full((1,), default))
    return _extremes_over(layout, low.long(), high.long())


def _count(function: Function, arguments: Arguments) -> Any:
    layout = layout_of(arguments, arguments["input"])
    own = layout.shard_all(arguments, input=None, weights=None)
    is_histogram = function.__name__ == "histogram"
    if is_histogram and own["range"] is None and not holds_edges(own["bins"]):
        # A histogram's range ignores infinities, so two extremes give the edges of all the items.
        own["bins"] = function(_extremes_over(layout, *finite_extremes(own["input"])), own["bins"])[1]
    elif not is_histogram and own["length"] is None:
        length = needed_length(extreme_ids(layout, own["input"], 0), own["minlength"])
        own.update(length=length if math.prod(layout.shape) else own["minlength"], minlength=0)
    is_narrow = own["weights"] is not None and own["weights"].dtype == torch.float32
    result = function(**{**own, "weights": own["weights"].double()} if is_narrow else own)  # to round only once
    dim = None if arguments["dim"] is None or not layout.shape else wrap_dim(arguments["dim"], len(layout.shape))
    counts = sum_over(layout.ranks_along(dim), result[0] if is_histogram else result)
    joined = layout.join(counts.float() if is_narrow else counts, [None] if dim is None else layout.around(dim, 1))
    return (joined, layout.join(result[1], [None])) if is_histogram else joined


RULES = {"bincount": _count, "histogram": _count}
