"""Random workloads over every public function, to find the corners that the fixed ones miss.

A draw is decided by its seed and number alone, so a slow one can be run again by name.
"""

import functools
import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

import gpuprims
from benchmarks import inputs, problems
from benchmarks.problems import Problem
from benchmarks.workloads import TimesTorch, Workload
from gpuprims import bincount, scan, segment_reduce, sort, vectoradd

FEWEST_ITEMS = 1000
TARGET = TimesTorch(1.05)
FLOATS = (torch.float32, torch.float32, torch.bfloat16, torch.float16, torch.float64)
IDS = (torch.int64, torch.int32)
NUMBERS = (*FLOATS, *IDS, torch.int16, torch.uint8)

LAYOUTS: dict[str, Callable[[Tensor], Tensor]] = {
    "dense": lambda x: x,
    "transposed": lambda x: x.transpose(0, -1).contiguous().transpose(0, -1),
    "sliced": lambda x: torch.cat([x[..., :1], x], -1)[..., 1:],
    "with gaps": lambda x: torch.stack([x, x], -1)[..., 0],
}
SEGMENTS = {
    "unit": inputs.equal_segments(1),
    "ragged3": inputs.ragged_segments(3),
    "ragged40": inputs.ragged_segments(40),
    "ragged2000": inputs.ragged_segments(2000),
    "powerlaw": inputs.power_law_segments,
    "giant": inputs.equal_segments(2**40),
}


def _agrees(actual: Tensor, exact: Tensor) -> bool:
    """To a few roundings of the largest item. The tests hold the tight bounds."""
    if not actual.is_floating_point():
        return actual.equal(exact.to(actual.dtype))
    slack = max(8 * torch.finfo(actual.dtype).eps, 1e-9) * exact.nan_to_num(0, 0, 0).abs().max()
    is_same = (actual == exact.to(actual.dtype)) | (actual.isnan() & exact.isnan())
    return bool((is_same | ((actual - exact).abs() <= slack)).all())


def _with_backward(function: Callable[..., Any], upstream: Tensor, first: Tensor, *others: Tensor) -> Tensor:
    leaf = first.detach().requires_grad_()
    return torch.autograd.grad(tree_leaves(function(leaf, *others))[0], leaf, upstream.to(first.dtype))[0]


@dataclass
class Draw:
    """The choices of one workload. Each goes into its name."""

    source: random.Random
    items: int
    words: list[str]

    def pick(self, options: Sequence[Any] | dict[str, Any], label: str = "{}") -> Any:
        choice = self.source.choice(list(options))
        self.words.append(label.format(choice).replace("torch.", ""))
        return options[choice] if isinstance(options, dict) else choice

    def flag(self, name: str, is_possible: bool = True) -> bool:
        is_set = self.source.random() < 0.3 and is_possible
        self.words += [name] * is_set
        return is_set

    def count(self, most: int, label: str) -> int:
        return self.pick([_log_uniform(self.source, 2, most)], label)

    def tensor(self, dtypes: Sequence[torch.dtype], rank: int | None = None) -> "Input":
        dtype, rank = self.pick(dtypes), rank or self.source.choice((1, 2, 2, 3))
        cuts = [0, *sorted(self.source.random() for _ in range(rank - 1)), 1]
        shape = self.pick([tuple(round(self.items ** (cuts[at + 1] - cuts[at])) for at in range(rank))])
        layout = self.pick(["dense"] * 5 + list(LAYOUTS))
        return Input(shape, dtype, LAYOUTS[layout], self.pick(range(rank), "dim {}"))

    def ids(self, limit: int) -> inputs.Generator:
        return self.pick(
            {
                "uniform": inputs.below(limit),
                "zipf": inputs.zipf(limit),
                "90% one value": inputs.one_hot_value(limit, 0.9),
                "sorted": lambda shape, dtype: inputs.below(limit)(shape, dtype).sort().values,
            }
        )


@dataclass
class Input:
    shape: inputs.Shape
    dtype: torch.dtype
    lay_out: Callable[[Tensor], Tensor]
    dim: int

    def make(self, generate: inputs.Generator = inputs.normal) -> Tensor:
        return self.lay_out(generate(self.shape, self.dtype))


Build = Callable[[], Problem]


def _log_uniform(source: random.Random, low: int, high: int) -> int:
    return round(math.exp(source.uniform(math.log(low), math.log(high))))


def _problem(ours: Callable[..., Any], theirs: Callable[..., Any], *tensors: Tensor, backward: bool = False) -> Problem:
    """Our result is checked against our torch backend's in float64."""
    results = tree_leaves(ours(*(x.to("meta") for x in tensors)))
    moved_bytes = sum(x.nbytes for x in (*tensors, *results)) * (1 + backward)
    if backward:
        upstream = inputs.normal(results[0].shape, tensors[0].dtype)
        ours, theirs = (functools.partial(_with_backward, function, upstream) for function in (ours, theirs))

    def is_right(actual: Any) -> bool:
        with gpuprims.use_backend("torch"):
            exact = ours(*(x.double() if x.is_floating_point() else x for x in tensors))
        return all(map(_agrees, tree_leaves(actual), tree_leaves(exact)))

    return Problem(lambda: ours(*tensors), lambda: theirs(*tensors), is_right, moved_bytes)


def _scan(name: str, draw: Draw) -> Build:
    x = draw.tensor(FLOATS if name in ("cumprod", "logcumsumexp") else NUMBERS)
    # A 16-bit gradient that builds on the rounded result is off by more than a few roundings.
    backward = draw.flag("backward", x.dtype in (torch.float32, torch.float64))
    ours, theirs = (functools.partial(getattr(module, name), dim=x.dim) for module in (scan, torch))
    generate = (lambda *spec: (inputs.normal(*spec) * 1e-4).exp()) if name == "cumprod" else inputs.normal
    return lambda: _problem(ours, theirs, x.make(generate), backward=backward)


def _lengths_to_offsets(draw: Draw) -> Build:
    x = draw.tensor(IDS, rank=1)
    return lambda: _problem(
        scan.lengths_to_offsets, lambda n: torch.nn.functional.pad(n.cumsum(0, dtype=n.dtype), (1, 0)), x.make()
    )


def _recurrence(draw: Draw) -> Build:
    """torch has none, so its column is the scan of a product, which moves as many bytes or more."""
    x = draw.tensor(FLOATS)
    backward = draw.flag("backward", x.dtype.itemsize > 2)
    return lambda: _problem(
        lambda a, b: scan.linear_recurrence(a, b, x.dim),
        lambda a, b: (a * b).cumsum(x.dim),
        x.make(lambda *spec: inputs.normal(*spec).sigmoid()),
        x.make(),
        backward=backward,
    )


def _sort(name: str, draw: Draw) -> Build:
    x = draw.tensor(NUMBERS)
    spreads = {"normal": inputs.normal, "half zeros": inputs.half_zeros, "sorted": inputs.ascending}
    limit = 256 if x.dtype.itemsize <= 2 else 10**6
    generate = draw.pick(spreads) if x.dtype.is_floating_point else draw.ids(limit)
    options = {"dim": x.dim, "descending": draw.flag("descending")}
    backward = draw.flag("backward", x.dtype.is_floating_point and name in ("sort", "sort_values"))
    ours, theirs = (
        functools.partial(getattr(sort, name), **options),
        functools.partial(torch.sort, stable=True, **options),
    )
    if name == "sort_by_key":
        values = Input(x.shape, draw.pick((torch.int32, torch.float64), "with {}"), x.lay_out, x.dim)
        return lambda: _problem(ours, lambda k, v: v.gather(x.dim, theirs(k).indices), x.make(generate), values.make())
    return lambda: _problem(ours, theirs, x.make(generate), backward=backward)


def _group_by(draw: Draw) -> Build:
    size, groups = draw.pick([draw.items]), draw.count(draw.items, "{} groups")
    return functools.partial(problems.group_by, size, groups, draw.ids(groups))


def _add(draw: Draw) -> Build:
    x = draw.tensor(NUMBERS)
    shape = tuple(1 if at == x.dim else size for at, size in enumerate(x.shape)) if draw.flag("broadcast") else x.shape
    return lambda: _problem(vectoradd.add, torch.add, x.make(), inputs.normal(shape, x.dtype))


def _add_n(draw: Draw) -> Build:
    count = draw.count(12, "{} x")
    draw.items = max(draw.items // count, FEWEST_ITEMS)
    x = draw.tensor(NUMBERS)
    return lambda: _problem(
        lambda *terms: vectoradd.add_n(terms),
        lambda *terms: functools.reduce(torch.add, terms),
        *(x.make() for _ in range(count)),
    )


def _bincount(draw: Draw) -> Build:
    x = draw.tensor((*IDS, *IDS, torch.int16, torch.uint8), rank=1)
    bins = draw.count(min(torch.iinfo(x.dtype).max, 10 * draw.items, 10**8), "{} bins")
    generate, weights = draw.ids(bins), draw.pick((None, None, torch.float32, torch.float64), "weights {}")
    return lambda: _problem(
        functools.partial(bincount.bincount, length=bins),
        functools.partial(torch.bincount, minlength=bins),
        x.make(generate),
        *([inputs.normal(x.shape, weights)] if weights else []),
    )


def _reduce_by_offsets(draw: Draw) -> Build:
    """torch's column is its max where it lacks the reduction."""
    reduce = draw.pick(("sum", "mean", "prod", "max", "min", "logsumexp", "argmax", "argmin"))
    x, segments = draw.tensor(FLOATS), draw.pick(SEGMENTS)
    backward = draw.flag("backward", not reduce.startswith("arg"))
    peer = reduce if reduce in ("sum", "mean", "prod", "min") else "max"
    generate = (lambda *spec: inputs.normal(*spec).sign()) if reduce == "prod" else inputs.normal

    def build() -> Problem:
        offsets = segments(x.shape[x.dim])
        each_row = offsets.expand(*x.shape[: x.dim], -1).contiguous()  # as torch needs them
        return _problem(
            lambda data, offsets: segment_reduce.segment_reduce(data, reduce, offsets=offsets, axis=x.dim),
            lambda data, _: torch.segment_reduce(data, peer, offsets=each_row, axis=x.dim),
            x.make(generate),
            offsets,
            backward=backward,
        )

    return build


def _reduce_by_indices(draw: Draw) -> Build:
    """Under 32 features, the sort that makes the sum repeatable costs more than torch's atomics."""
    dtype, width = draw.pick(FLOATS), draw.pick([_log_uniform(draw.source, 32, 1000)], "width {}")
    rows = draw.pick([max(draw.items // width, 2)], "{} rows")
    segments = draw.count(rows, "{} segments")
    return functools.partial(problems.index_add, (rows, width), dtype, segments, draw.ids(segments))


def _softmax(draw: Draw) -> Build:
    dtype, width = draw.pick(FLOATS), draw.pick([_log_uniform(draw.source, 1, 100)], "width {}")
    rows = draw.pick([draw.items // width], "{} rows")
    return functools.partial(problems.segment_softmax, (rows, width), dtype, draw.pick(SEGMENTS))


FUNCTIONS: dict[str, Callable[[Draw], Build]] = {
    **{name: functools.partial(_scan, name) for name in ("cumsum", "cumprod", "logcumsumexp", "cummax", "cummin")},
    "lengths_to_offsets": _lengths_to_offsets,
    "linear_recurrence": _recurrence,
    **{name: functools.partial(_sort, name) for name in ("sort", "argsort", "sort_values", "sort_by_key")},
    "group_by": _group_by,
    "add": _add,
    "add_n": _add_n,
    "bincount": _bincount,
    "segment_reduce": _reduce_by_offsets,
    "segment_reduce by indices": _reduce_by_indices,
    "segment_softmax": _softmax,
}
# The functions with the most variety come up more often.
_ROTATION = [*FUNCTIONS, "bincount", "bincount", *["segment_reduce"] * 3]


def draw_workloads(count: int, seed: int, most_items: int) -> list[Workload]:
    workloads = []
    for number in range(count):
        source, function = random.Random(f"{seed} {number}"), _ROTATION[number % len(_ROTATION)]
        draw = Draw(source, _log_uniform(source, FEWEST_ITEMS, most_items), [f"sweep/{number}:", function])
        build = FUNCTIONS[function](draw)
        workloads.append(Workload(" ".join(draw.words), TARGET, build))
    return workloads
