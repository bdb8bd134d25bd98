"""A top-k along a sharded dimension: the top-k of each rank's own. They lie in rank order, so ties keep theirs."""

from typing import Any

import torch
from torch import Tensor

from gpuprims.distributed.layout import Arguments, Function
from gpuprims.distributed.lines import ranks_of_lines, whole_lines


def _topk(function: Function, arguments: Arguments) -> Any:
    found = ranks_of_lines(arguments, "input")
    if found is None:
        return whole_lines(function, arguments, "input")
    layout, dim, ranks = found
    k, largest, items = arguments["k"], arguments["largest"], layout.shard(arguments["input"]).movedim(dim, -1)
    counts = [min(k, ranks.size(rank)) for rank in range(ranks.count)]
    values, indices = function(items, counts[ranks.own], -1, largest, index_dtype=arguments["index_dtype"])

    def of_all_ranks(own: Tensor) -> Tensor:
        """Only the last shards are short, so all the padding ends up last."""
        stacked = ranks.gather(torch.nn.functional.pad(own, (0, counts[0] - counts[ranks.own])))
        return stacked.movedim(0, -2).flatten(-2)[..., : sum(counts)]

    best = function(of_all_ranks(values), k, -1, largest)
    places = of_all_ranks(indices + ranks.start(ranks.own)).gather(-1, best[1])
    return type(best)([layout.join(each.movedim(-1, dim), layout.around(dim, 1)) for each in (best[0], places)])


RULES = {"topk": _topk}
