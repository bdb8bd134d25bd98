"""Random calls that between them reach every kernel. Each maker takes about how many items, and gives CPU arguments."""

import functools

import torch
from support import random_offsets
from torch.utils._pytree import tree_leaves

from gpuprims import bincount, scan, segment_reduce, sort, vectoradd

call = functools.partial


def _whole(*shape, dtype=torch.float32):
    """Small whole numbers add exactly in any order, and make ties."""
    return torch.randint(-9, 10, shape).to(dtype)


def _signs(*shape):
    return torch.randn(shape).sign()


def _rows(size, width):
    return size // width + 1


def _skewed(size, limit):
    """With a few that are out of range."""
    return ((limit + 2) * torch.rand(size) ** int(torch.randint(1, 9, ()))).long() - 1


def _offsets(length):
    """From one giant segment to mostly empty ones."""
    return random_offsets(length, 2 + int((2 * length) ** torch.rand(())))


def _reduce(reduce, width, dtype=torch.float32, outer=1, by_indices=False):
    def make(size):
        length = _rows(size, width * outer)
        data = (_signs if reduce == "prod" else _whole)(outer, length, width).to(dtype)
        segments = {"offsets": _offsets(length)}
        if by_indices:
            count = len(segments["offsets"])
            segments = {"indices": _skewed(length, count).clamp(0, count - 1), "num_segments": count}
        if reduce == "softmax":
            return call(segment_reduce.segment_softmax, data, axis=1, **segments)
        return call(segment_reduce.segment_reduce, data, reduce, axis=1, **segments)

    return make


def _count(bins, weights=None):
    return lambda n: call(bincount.bincount, _skewed(n, bins), weights and _whole(n, dtype=weights), length=bins)


MAKERS = {
    "cumsum": lambda n: call(scan.cumsum, _whole(n + 1)[1:]),
    "cumsum of bytes": lambda n: call(scan.cumsum, _whole(n + 1, dtype=torch.int8)[1:]),
    "cumsum of segments": lambda n: call(scan.cumsum, _whole(n), offsets=_offsets(n), exclusive=True, reverse=True),
    "cumsum of columns": lambda n: call(scan.cumsum, _whole(_rows(n, 37), 37), 0),
    "cumsum of lines": lambda n: call(scan.cumsum, _whole(9, 4 * _rows(n, 36), dtype=torch.int32), 0),
    "cumprod": lambda n: call(scan.cumprod, _signs(3, _rows(n, 3))),
    "logcumsumexp": lambda n: call(scan.logcumsumexp, _whole(n), offsets=_offsets(n)),
    "cummax": lambda n: call(scan.cummax, _whole(_rows(n, 3), 3), 0),
    "lengths_to_offsets": lambda n: call(scan.lengths_to_offsets, _whole(n).long().abs()),
    "linear_recurrence": lambda n: call(scan.linear_recurrence, torch.rand(n), _whole(n)),
    "sort": lambda n: call(sort.sort, torch.randn(n).relu(), descending=True),
    "sort of int64": lambda n: call(sort.sort, _skewed(n, n) << 30 * (n % 2)),
    "sort of short rows": lambda n: call(sort.sort, _whole(_rows(n, 30), 30)),
    "sort of columns": lambda n: call(sort.argsort, torch.randn(700, _rows(n, 700)), 0),
    "sort_values": lambda n: call(sort.sort_values, (_skewed(n, 2**30) // 9).int()),
    "sort_values of bytes": lambda n: call(sort.sort_values, _whole(n, dtype=torch.int8)),
    "sort_by_key": lambda n: call(sort.sort_by_key, _whole(n).int(), torch.arange(n), offsets=_offsets(n)),
    "group_by": lambda n: call(sort.group_by, _skewed(n, 200), 200),
    "group_by of many": lambda n: call(sort.group_by, _skewed(n, 50_000), 50_000),
    "add": lambda n: call(vectoradd.add, _whole(n + 1)[1:], _whole(n + 3)[3:], alpha=2),
    "add transposed": lambda n: call(vectoradd.add, _whole(_rows(n, 65), 65), _whole(65, _rows(n, 65)).t()),
    "add_n": lambda n: call(vectoradd.add_n, [_whole(n, dtype=torch.float16) for _ in range(3)]),
    "bincount": _count(999),
    "bincount of many bins": _count(10**6),
    "bincount along dim": lambda n: call(bincount.bincount, _skewed(n // 2 * 2, 99).view(-1, 2), length=99, dim=0),
    "bincount of weights": _count(999, torch.float32),
    "bincount of wide weights": _count(300_000, torch.float64),
    "bincount of sparse weights": _count(2**23 + 1, torch.float32),
    "segment sum": _reduce("sum", 1),
    "segment mean of outer rows": _reduce("mean", 3, outer=5),
    "segment max": _reduce("max", 64),
    "segment min of a short axis": lambda n: call(
        segment_reduce.segment_reduce, _whole(_rows(n, 360), 30, 12), "min", offsets=_offsets(30), axis=1
    ),
    "segment prod": _reduce("prod", 4),
    "segment argmin of outer rows": _reduce("argmin", 4, outer=3, by_indices=True),
    "segment logsumexp": _reduce("logsumexp", 33, by_indices=True),
    "segment softmax": _reduce("softmax", 8),
}


def results_and_gradients(backend, drawn):
    """On the CPU. Upstream values are whole too."""
    args, kwargs = backend.put((drawn.args, drawn.keywords))
    leaves = [x.requires_grad_() for x in tree_leaves(args) if torch.is_tensor(x) and x.is_floating_point()]
    with torch.no_grad():  # which takes other kernels for some
        results = tree_leaves(drawn.func(*args, **kwargs))
    first = tree_leaves(drawn.func(*args, **kwargs))[0]
    if first.requires_grad:
        upstream = (torch.arange(first.numel(), device=first.device) % 5 - 2).view(first.shape).to(first.dtype)
        results += [first.detach(), *torch.autograd.grad(first, leaves, upstream)]
    return [result.cpu() for result in results]
