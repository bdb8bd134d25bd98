"""Times gpuprims on the CPU beside torch's own ops, on one thread."""

import argparse
import itertools
import math
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag
from torch.utils._pytree import tree_leaves

from gpuprims import bincount, compact, scan, select, sort, vectoradd
from gpuprims.segment_reduce import segment_expand, segment_reduce, segment_softmax

DTYPES = ("float32", "bfloat16", "float16", "float64", "int64")
WIDTH, ROW_LENGTH, SEGMENT_LENGTH, BINS, K = 64, 1000, 20, 256, 50
MIN_RUNS, SECONDS_PER_CALL = 2, 0.03
ROW = "{:44}{:>9}{:>10}{:>10}{:>10}{:>7}"


class Case(NamedTuple):
    name: str
    ours: Callable[..., Any]
    torch: Callable[..., Any]
    tensors: tuple[Tensor, ...]  # a backward pass gives the gradients of the floats among them
    has_gradient: bool = True


def _same_call(name: str, module: Any, x: Tensor, *options: Any, has_gradient: bool = True, **keywords: Any) -> Case:
    def call(owner: Any, x: Tensor) -> Any:
        return getattr(owner, name.split()[0])(x, *options, **keywords)

    return Case(name, partial(call, module), partial(call, torch), (x,), has_gradient)


def _along_rows(x: Tensor, label: str) -> list[Case]:
    def by_key(keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        keys, order = keys.sort(stable=True)
        return keys, values.gather(-1, order)

    def lexsort(minor: Tensor, major: Tensor) -> Tensor:
        order = minor.argsort(stable=True)
        return order.gather(-1, major.gather(-1, order).argsort(stable=True))

    near_one = (x * 1e-4).exp() if x.is_floating_point() else x
    return [
        _same_call(f"cumsum {label}", scan, x, -1),
        _same_call(f"cumprod {label}", scan, near_one, -1),
        _same_call(f"logcumsumexp {label}", scan, x, -1),
        _same_call(f"cummax {label}", scan, x, -1),
        _same_call(f"sort {label}", sort, x, stable=True),
        _same_call(f"argsort {label}", sort, x, stable=True, has_gradient=False),
        Case(f"sort_values {label}", sort.sort_values, lambda x: x.sort().values, (x,), False),
        Case(f"sort_by_key {label}", sort.sort_by_key, by_key, (x, x.flip(-1)), False),
        Case(f"lexsort {label}", lambda *keys: sort.lexsort(keys), lexsort, (x, x.flip(-1)), False),
        _same_call(f"topk {label}", select, x, K),
        _same_call(f"kthvalue {label}", select, x, x.shape[-1] // 3),
        _same_call(f"median {label}", select, x, -1),
        _same_call(f"quantile {label}", select, x, 0.3, -1),
        _same_call(f"nonzero {label}", compact, x.relu(), has_gradient=False),
        Case(f"compress {label}", compact.compress, lambda x, mask: x[mask], (x, torch.rand(len(x)) < 0.5)),
        _same_call(f"add {label}", vectoradd, x, x.flip(-1)),
    ]


def _counts(x: Tensor) -> list[Case]:
    def group_by(ids: Tensor) -> tuple[Tensor, Tensor]:
        return ids.argsort(stable=True), ids.bincount(minlength=BINS).cumsum(0)

    ids, extras = torch.randint(BINS, x.shape), {"return_inverse": True, "return_counts": True}
    runs, limits = x.sort().values.mul(100).round(), {"range": (-3.0, 3.0)}
    cases = [
        _same_call("median of all", select, x),
        _same_call("unique", compact, x, has_gradient=False),
        _same_call("unique with inverse, counts", compact, x, **extras, has_gradient=False),
        _same_call("unique of few values", compact, ids.to(x.dtype), has_gradient=False),
        _same_call("unique_consecutive", compact, runs, has_gradient=False),
        _same_call("unique_consecutive with inverse, counts", compact, runs, **extras, has_gradient=False),
        Case("bincount weighted", bincount.bincount, torch.bincount, (ids, x), False),
        _same_call("histogram", bincount, x, BINS, has_gradient=False),
        _same_call("histogram in range", bincount, x, BINS, **limits, has_gradient=False),
    ]
    of_ids = [
        Case("group_by", partial(sort.group_by, num_groups=BINS), group_by, (ids,)),
        _same_call("bincount", bincount, ids),
        _same_call("bincount of bytes", bincount, ids.byte()),
        Case(
            "bincount length", partial(bincount.bincount, length=BINS), partial(torch.bincount, minlength=BINS), (ids,)
        ),
    ]
    return cases if x.is_floating_point() else cases + of_ids


def _segments(x: Tensor, label: str) -> list[Case]:
    count = max(len(x) // SEGMENT_LENGTH, 1)
    ids, gather = torch.randint(count, (len(x),)), torch.randint(len(x), (len(x),))
    lengths = ids.bincount(minlength=count)
    offsets, shape = torch.cat([lengths.new_zeros(1), lengths.cumsum(0)]), (count, *x.shape[1:])
    of_elements = ids.view(-1, *[1] * (x.dim() - 1)).expand(x.shape)

    def scatter(x: Tensor, reduce: str) -> Tensor:
        return x.new_zeros(shape).scatter_reduce(0, of_elements, x, reduce, include_self=False)

    def softmax(x: Tensor) -> Tensor:
        powers = (x - scatter(x.detach(), "amax").index_select(0, ids)).exp()
        return powers / x.new_zeros(shape).index_add(0, ids, powers).index_select(0, ids)

    def bag(x: Tensor, weights: Tensor | None = None, *, mode: str) -> Tensor:
        table = x.view(len(x), -1)
        return embedding_bag(gather, table, offsets, mode=mode, per_sample_weights=weights, include_last_offset=True)

    def gathered(x: Tensor, weights: Tensor | None = None, *, mode: str) -> Tensor:
        return segment_reduce(x, mode, offsets=offsets, gather=gather, weights=weights)

    by_ids, values, pairs = {"indices": ids, "num_segments": count}, x[:count], {}
    for reduce in ("sum", "mean", "max"):
        ours = partial(segment_reduce, reduce=reduce)
        for way, given in (("offsets", offsets), ("lengths", lengths)):
            theirs = partial(torch.segment_reduce, reduce=reduce, **{way: given})
            pairs[f"segment {reduce} by {way}"] = partial(ours, **{way: given}), theirs, (x,)
        theirs = partial(scatter, reduce=reduce.replace("max", "amax"))
        pairs[f"segment {reduce} by indices"] = partial(ours, **by_ids), theirs, (x,)
        pairs[f"segment {reduce} gathered"] = partial(gathered, mode=reduce), partial(bag, mode=reduce), (x,)
    weights = torch.rand(len(x)).to(x.dtype)
    pairs["segment sum weighted"] = partial(gathered, mode="sum"), partial(bag, mode="sum"), (x, weights)
    pairs["segment_softmax"] = partial(segment_softmax, **by_ids), softmax, (x,)
    repeat, take = (
        partial(torch.repeat_interleave, repeats=lengths, dim=0),
        partial(torch.index_select, dim=0, index=ids),
    )
    pairs["segment_expand by lengths"] = partial(segment_expand, lengths=lengths), repeat, (values,)
    pairs["segment_expand by indices"] = partial(segment_expand, indices=ids), take, (values,)
    return [Case(f"{name} {label}", *rest) for name, rest in pairs.items()]


def _with_backward(case: Case) -> Case:
    def both_passes(function: Callable[..., Any], *tensors: Tensor) -> Any:
        result = tree_leaves(function(*tensors))[0]
        return torch.autograd.grad(result, [each for each in tensors if each.requires_grad], result.detach())

    leaves = tuple(each.detach().requires_grad_(each.is_floating_point()) for each in case.tensors)
    return Case(f"{case.name}, backward", partial(both_passes, case.ours), partial(both_passes, case.torch), leaves)


def cases(items: int, dtype: torch.dtype) -> list[Case]:
    torch.manual_seed(0)
    x = torch.randn(items).to(dtype) if dtype.is_floating_point else torch.randint(-(2**40), 2**40, (items,))

    def rows(length: int) -> Tensor:
        return x[: items // length * length].view(-1, length)

    forward = [*_along_rows(x, "1-D"), *_along_rows(rows(ROW_LENGTH), "rows"), *_counts(x)]
    forward += [*_segments(x, "1-D"), *_segments(rows(WIDTH), "rows")]
    return forward + [_with_backward(case) for case in forward if case.has_gradient and dtype.is_floating_point]


def _is_defined(case: Case) -> bool:
    """Some ops take only some dtypes. These calls also warm up both sides."""
    try:
        case.torch(*case.tensors)
    except RuntimeError:
        return False
    try:
        case.ours(*case.tensors)
    except NotImplementedError:
        return False
    return True


def cpu_time(function: Callable[..., Any], tensors: Sequence[Tensor]) -> float:
    """The least of several runs, in microseconds of this process's time, so other programs disturb it little."""
    times: list[float] = []
    while len(times) < MIN_RUNS or sum(times) < SECONDS_PER_CALL:
        start = time.process_time()
        function(*tensors)
        times.append(time.process_time() - start)
    return min(times) * 1e6


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.cpu", description=__doc__)
    parser.add_argument("names", nargs="*", help="run the cases whose name contains one of these (default: all)")
    parser.add_argument("--items", nargs="+", type=float, default=[1e6], help="of each input (default: 1e6)")
    parser.add_argument("--dtypes", nargs="+", choices=DTYPES, default=["float32"], help="(default: float32)")
    options = parser.parse_args(arguments)
    if not all(ROW_LENGTH <= items < math.inf for items in options.items):
        parser.error(f"--items must be at least {ROW_LENGTH}")

    torch.set_num_threads(1)
    print(ROW.format("microseconds", "dtype", "items", "gpuprims", "torch", "ratio"))
    for dtype, items in itertools.product(options.dtypes, map(int, options.items)):
        for case in cases(items, getattr(torch, dtype)):
            if any(name in case.name for name in options.names or [""]) and _is_defined(case):
                ours, theirs = (cpu_time(function, case.tensors) for function in (case.ours, case.torch))
                print(
                    ROW.format(case.name, dtype, items, round(ours), round(theirs), f"{ours / theirs:.1f}"), flush=True
                )
    return 0


if __name__ == "__main__":
    sys.exit(main())
