"""A stable sort along a sharded dimension, with exact splitters, so that each rank ends with as many items as it had.

1. Each rank sorts its shard.
2. A radix select over all ranks finds the key at the start of each shard of the result. Ties of that key are divided
   in rank order, so equal keys balance too.
3. One all-to-all moves the items. A rank receives them in rank order, so a second stable sort finishes its shard.
"""

from typing import Any

import torch
from torch import Tensor

from gpuprims import scan, segment_reduce, sort
from gpuprims.distributed.layout import Arguments, Function, layout_of
from gpuprims.distributed.lines import ranks_of_lines, whole_lines
from gpuprims.distributed.ranks import Ranks
from gpuprims.runtime import torch_internals
from gpuprims.runtime.containers import map_tensors
from gpuprims.vectoradd.copying import as_integers, gather_bits

# Each round of the select sends a count for each digit and rank. Shards this many times as long take wide digits.
MIN_ITEMS_PER_COUNT = 128
WIDE_DIGIT_BITS, NARROW_DIGIT_BITS = 8, 4


def _order_keys(items: Tensor, descending: bool) -> Tensor:
    """Signed integers that ascend in the sort's order, and tie where it does."""
    keys = items if items.itemsize > 1 else items.to(torch.int16)
    if items.is_floating_point():
        bits = as_integers(items)
        highest = torch.iinfo(bits.dtype).max
        keys = torch.where(bits < 0, -(bits & highest), bits).masked_fill_(items.isnan(), highest)
    return ~keys if descending else keys


def _exchange_counts(keys: Tensor, ranks: Ranks) -> Tensor:
    """Given this rank's sorted [lines, items], how many items each rank sends to each, as [from, lines, to]."""
    is_long = ranks.chunk >= MIN_ITEMS_PER_COUNT * ranks.count << WIDE_DIGIT_BITS
    digit_bits, key_bits = WIDE_DIGIT_BITS if is_long else NARROW_DIGIT_BITS, 8 * keys.itemsize
    targets = (torch.arange(1, ranks.count + 1, device=keys.device) * ranks.chunk).clamp(max=ranks.length)[:-1]
    digits = torch.arange(1, 1 << digit_bits, device=keys.device)
    splitters = targets.new_full((keys.shape[0], ranks.count - 1), torch.iinfo(keys.dtype).min)

    def count_below(bounds: Tensor, right: bool = False) -> Tensor:
        return torch.searchsorted(keys, bounds.flatten(1).to(keys.dtype), right=right).view(bounds.shape)

    for shift in range(key_bits - digit_bits, -1, -digit_bits):
        below = ranks.all_reduce(count_below(splitters[..., None] + (digits << shift)), "sum")
        splitters = splitters + ((below <= targets[:, None]).sum(-1) << shift)

    below, up_to = ranks.gather(torch.stack([count_below(splitters), count_below(splitters, right=True)])).unbind(1)
    ties = up_to - below
    cuts = below + (targets - below.sum(0) - scan.cumsum(ties, 0, exclusive=True)).clamp(min=0).minimum(ties)
    sizes = (ranks.length - torch.arange(ranks.count, device=keys.device) * ranks.chunk).clamp(0, ranks.chunk)
    ends = sizes[:, None, None].expand(-1, keys.shape[0], 1)
    return torch.cat([torch.zeros_like(ends), cuts, ends], -1).diff()


def _ragged_transpose(lengths: Tensor, total: int) -> Tensor:
    """The gather that reorders a ragged [outer, inner] array of runs, of these lengths, to [inner, outer]."""
    starts = scan.cumsum(lengths.flatten(), exclusive=True).view_as(lengths).t().flatten()
    offsets = scan.lengths_to_offsets(lengths.t().flatten())
    shifts = segment_reduce.segment_expand(starts - offsets[:-1], offsets=offsets, output_size=total)
    return shifts + torch.arange(total, device=lengths.device)


def _sort_shards(keys: Tensor, values: Tensor | None, descending: bool, ranks: Ranks) -> list[Tensor]:
    """Takes and gives this rank's [lines, items] of the keys, and of the values if there are any."""

    def sort_lines(keys: Tensor, values: Tensor | None = None) -> list[Tensor]:
        if values is None:
            return [sort.sort_values(keys, 1, descending)]
        return list(sort.sort_by_key(keys, values, 1, descending))

    arrays, (lines, items) = sort_lines(keys, values), keys.shape
    counts = _exchange_counts(_order_keys(arrays[0].detach(), descending).contiguous(), ranks)
    outgoing, incoming = counts[ranks.own], counts[:, :, ranks.own]
    sent, received = torch.stack([outgoing.sum(0), incoming.sum(1)]).tolist()
    for count in sent + received:
        torch_internals.check(count >= 0)
    torch_internals.check(sum(received) == lines * items)

    def reordered(arrays: list[Tensor], lengths: Tensor) -> list[Tensor]:
        if lines <= 1:
            return arrays
        positions = _ragged_transpose(lengths, lines * items)
        return [gather_bits(each, -1, positions) for each in arrays]

    arrays = reordered([each.flatten() for each in arrays], outgoing)
    arrays = [ranks.exchange(each, sent, received) for each in arrays]
    arrays = reordered(arrays, incoming)
    return sort_lines(*[each.view(lines, items) for each in arrays])


def _sort(function: Function, arguments: Arguments) -> Any:
    name = function.__name__
    aligned = ("keys", "values") if name == "sort_by_key" else ("input",)
    found = ranks_of_lines(arguments, aligned[0])
    as_input = layout_of(arguments, arguments[aligned[0]]).conform
    if found is None:
        return map_tensors(as_input, whole_lines(function, arguments, *aligned))
    layout, dim, ranks = found
    arrays = [layout.shard(arguments[each]).movedim(dim, -1) for each in aligned]
    shape = arrays[0].shape
    if "index_dtype" in arguments:
        start, dtype = ranks.start(ranks.own), torch.int32 if ranks.length < 2**31 else torch.int64
        arrays.append(torch.arange(start, start + shape[-1], dtype=dtype, device=arrays[0].device).expand(shape))
    keys, *values = [each.reshape(shape[:-1].numel(), shape[-1]) for each in arrays]
    keys = keys.detach() if name == "argsort" else keys
    arrays = _sort_shards(keys, values[0] if values else None, arguments["descending"], ranks)
    if "index_dtype" in arguments:
        arrays[1] = arrays[1].to(arguments["index_dtype"])
    results: Any = tuple([as_input(layout.join(each.view(shape).movedim(-1, dim))) for each in arrays])
    return torch.return_types.sort(results) if name == "sort" else results if name == "sort_by_key" else results[-1]


RULES = dict.fromkeys(("sort", "argsort", "sort_values", "sort_by_key"), _sort)
