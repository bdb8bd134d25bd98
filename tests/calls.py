"""One call of each public function, on a 1-D float tensor, for the tests of what they all promise."""

import pytest
import torch

from gpuprims import bincount, scan, segment_reduce, sort, vectoradd


def _ids(x, count):
    return torch.arange(x.shape[0], device=x.device) * 7 % count


def _offsets(x):
    return torch.arange(5, device=x.device) ** 2 * x.shape[0] // 16


CALLS = {
    "add": lambda x: vectoradd.add(x, x.flip(0), alpha=2),
    "add_number": lambda x: vectoradd.add(x, 0.5),
    "add_n": lambda x: vectoradd.add_n([x, x.flip(0), x]),
    "cumsum": lambda x: scan.cumsum(x),
    "cumsum_segments": lambda x: scan.cumsum(x, offsets=_offsets(x), exclusive=True, reverse=True),
    "cumsum_columns": lambda x: scan.cumsum(torch.stack([x, x * 2], 1), 0).flatten(),
    "cumprod": lambda x: scan.cumprod(x, exclusive=True),
    "logcumsumexp": lambda x: scan.logcumsumexp(x, offsets=_offsets(x)),
    "cummax": lambda x: scan.cummax(x, reverse=True).values,
    "lengths_to_offsets": lambda x: scan.lengths_to_offsets(x > 0)[1:] * x,
    "linear_recurrence": lambda x: scan.linear_recurrence(x.sigmoid(), x, initial=x[0]),
    "discounted_returns": lambda x: scan.linear_recurrence(0.9, x, reverse=True),
    "sort": lambda x: sort.sort(x, descending=True).values,
    "sort_values": lambda x: sort.sort_values(x),
    "argsort": lambda x: x[sort.argsort(x)],
    "sort_segments": lambda x: sort.sort_values(x, offsets=_offsets(x)),
    "sort_by_key": lambda x: sort.sort_by_key(_ids(x, 11), x)[1],
    "group_by": lambda x: x[sort.group_by((x > 0).long(), 2)[0]],
    "bincount": lambda x: bincount.bincount((x > 0).long(), length=3) * x[0],
    "bincount_weights": lambda x: bincount.bincount(_ids(x, 11), x, length=9),
    "segment_mean": lambda x: segment_reduce.segment_reduce(x, "mean", offsets=_offsets(x), initial=0),
    "segment_prod": lambda x: segment_reduce.segment_reduce(x, "prod", offsets=_offsets(x)),
    "segment_softmax": lambda x: segment_reduce.segment_softmax(x, offsets=_offsets(x)),
    "segment_indices": lambda x: segment_reduce.segment_reduce(x, "logsumexp", indices=_ids(x, 3), num_segments=3),
    "segment_max": lambda x: segment_reduce.segment_reduce(x, "max", lengths=_offsets(x).diff(), unsafe=True),
}

each_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS.keys())
