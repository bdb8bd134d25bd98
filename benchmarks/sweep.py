"""Random workloads over every public function, to find the corners that the fixed ones miss.

A draw is decided by its seed and number alone, so a slow one can be run again by name.
"""

import functools
import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from benchmarks import compactions, graphs, inputs, problems
from benchmarks.problems import Problem, of_functions
from benchmarks.workloads import NoSlower, TimesTorch, Workload
from gpuprims import bincount, scan, segment_reduce, select, sort, vectoradd

FEWEST_ITEMS = 1000
TARGET = TimesTorch(1.05)
NEIGHBOURS = 90  # of a draw in which no shape repeats; all are in memory at once
FLOATS = (torch.float32, torch.float32, torch.bfloat16, torch.float16, torch.float64)
IDS = (torch.int64, torch.int32)
NUMBERS = (*FLOATS, *IDS, torch.int16, torch.uint8)
SHARES = (0.01, 0.5, 0.99)  # of a mask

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


@dataclass
class Draw:
    """The choices of one workload. Each goes into its name."""

    source: random.Random
    items: int
    words: list[str]
    growth: int = 0  # of the longest dimension; it changes no choice

    def pick(self, options: Sequence[Any] | dict[str, Any], label: str = "{}") -> Any:
        choice = self.source.choice(list(options))
        self.words.append(label.format(choice).replace("torch.", ""))
        return options[choice] if isinstance(options, dict) else choice

    def flag(self, name: str, is_possible: bool = True) -> bool:
        is_set = self.source.random() < 0.3 and is_possible
        self.words += [name] * is_set
        return is_set

    def count(self, most: int, label: str) -> int:
        return self.pick([min(_log_uniform(self.source, 2, most), most)], label)

    def tensor(self, dtypes: Sequence[torch.dtype], rank: int | None = None) -> "Input":
        dtype, rank = self.pick(dtypes), rank or self.source.choice((1, 2, 2, 3))
        cuts = [0, *sorted(self.source.random() for _ in range(rank - 1)), 1]
        shape = self.pick([tuple(round(self.items ** (cuts[at + 1] - cuts[at])) for at in range(rank))])
        shape = tuple(size + self.growth * (at == shape.index(max(shape))) for at, size in enumerate(shape))
        layout = self.pick(["dense"] * 5 + list(LAYOUTS))
        return Input(shape, dtype, LAYOUTS[layout], self.pick(range(rank), "dim {}"))

    def ids(self, limit: int) -> inputs.Generator:
        return self.pick(
            {
                "uniform": inputs.below(limit),
                "zipf": inputs.zipf(limit),
                "90% one value": inputs.one_hot_value(limit, 0.9),
                "sorted": inputs.in_order(inputs.below(limit)),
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


def _scan(name: str, draw: Draw) -> Build:
    x = draw.tensor(FLOATS if name in ("cumprod", "logcumsumexp") else NUMBERS)
    # A 16-bit gradient that builds on the rounded result is off by more than a few roundings.
    backward = draw.flag("backward", x.dtype in (torch.float32, torch.float64))
    ours, theirs = (functools.partial(getattr(module, name), dim=x.dim) for module in (scan, torch))
    generate = (lambda *spec: (inputs.normal(*spec) * 1e-4).exp()) if name == "cumprod" else inputs.normal
    return lambda: of_functions(ours, theirs, x.make(generate), backward=backward)


def _lengths_to_offsets(draw: Draw) -> Build:
    x = draw.tensor(IDS, rank=1)
    return lambda: of_functions(
        scan.lengths_to_offsets, lambda n: torch.nn.functional.pad(n.cumsum(0, dtype=n.dtype), (1, 0)), x.make()
    )


def _recurrence(draw: Draw) -> Build:
    """torch has none, so its column is the scan of a product, which moves as many bytes or more."""
    x = draw.tensor(FLOATS)
    backward = draw.flag("backward", x.dtype.itemsize > 2)
    return lambda: of_functions(
        lambda a, b: scan.linear_recurrence(a, b, x.dim),
        lambda a, b: (a * b).cumsum(x.dim),
        x.make(lambda *spec: inputs.normal(*spec).sigmoid()),
        x.make(),
        backward=backward,
    )


def _structured_keys(draw: Draw, dtype: torch.dtype) -> inputs.Generator:
    """Keys that no smooth distribution fits."""
    sparse = functools.partial(inputs.sparse_bits, words=draw.source.randint(2, 5))
    if dtype.is_floating_point:
        return sparse
    fields = draw.source.randint(2, 4)
    width = 8 * dtype.itemsize // fields
    limits = [_log_uniform(draw.source, 2, 2 ** min(width - 1, 20)) for _ in range(fields)]
    return draw.pick(
        {
            "sparse bits": sparse,
            "packed fields": inputs.packed_fields(*limits, width=width),
            "evenly spaced": inputs.evenly_spaced(_log_uniform(draw.source, 2, 10**5)),
            "every other bit": inputs.few_live_bits,
            "nested clusters": inputs.nested_clusters(draw.source.randint(2, 9), draw.source.randint(3, 12)),
        }
    )


def _sort(name: str, draw: Draw) -> Build:
    x = draw.tensor(NUMBERS)
    spreads = {"normal": inputs.normal, "half zeros": inputs.half_zeros, "sorted": inputs.ascending}
    limit = 256 if x.dtype.itemsize <= 2 else 10**6
    generate = draw.pick(spreads) if x.dtype.is_floating_point else draw.ids(limit)
    if draw.flag("structured", x.dtype.itemsize >= 4):
        generate = _structured_keys(draw, x.dtype)
    options = {"dim": x.dim, "descending": draw.flag("descending")}
    backward = draw.flag("backward", x.dtype.is_floating_point and name in ("sort", "sort_values"))
    ours, theirs = (
        functools.partial(getattr(sort, name), **options),
        functools.partial(torch.sort, stable=True, **options),
    )
    if name == "sort_by_key":
        values = Input(x.shape, draw.pick((torch.int32, torch.float64), "with {}"), x.lay_out, x.dim)
        return lambda: of_functions(
            ours, lambda k, v: v.gather(x.dim, theirs(k).indices), x.make(generate), values.make()
        )
    return lambda: of_functions(ours, theirs, x.make(generate), backward=backward)


def _lexsort(draw: Draw) -> Build:
    size, dtypes = draw.pick([draw.items]), [draw.pick(IDS) for _ in range(draw.source.randint(2, 4))]
    return functools.partial(problems.lexsort, size + draw.growth, dtypes, draw.ids(draw.count(10**6, "below {}")))


def _topk(draw: Draw) -> Build:
    x = draw.tensor(NUMBERS)
    k = draw.count(max(x.shape[x.dim] - draw.growth, 1), "k {}")
    ours, theirs = (functools.partial(module.topk, k=k, dim=x.dim) for module in (select, torch))
    return lambda: of_functions(ours, theirs, x.make())


def _median(draw: Draw) -> Build:
    x = draw.tensor(NUMBERS)
    return lambda: of_functions(*(functools.partial(module.median, dim=x.dim) for module in (select, torch)), x.make())


def _group_by(draw: Draw) -> Build:
    size, groups = draw.pick([draw.items]), draw.count(draw.items, "{} groups")
    return functools.partial(problems.group_by, size + draw.growth, groups, draw.ids(groups))


def _add(draw: Draw) -> Build:
    x = draw.tensor(NUMBERS)
    shape = tuple(1 if at == x.dim else size for at, size in enumerate(x.shape)) if draw.flag("broadcast") else x.shape
    return lambda: of_functions(vectoradd.add, torch.add, x.make(), inputs.normal(shape, x.dtype))


def _add_n(draw: Draw) -> Build:
    count = draw.count(12, "{} x")
    draw.items = max(draw.items // count, FEWEST_ITEMS)
    x = draw.tensor(NUMBERS)
    return lambda: of_functions(
        lambda *terms: vectoradd.add_n(terms),
        lambda *terms: functools.reduce(torch.add, terms),
        *(x.make() for _ in range(count)),
    )


def _bincount(draw: Draw) -> Build:
    x = draw.tensor((*IDS, *IDS, torch.int16, torch.uint8), rank=1)
    bins = draw.count(min(torch.iinfo(x.dtype).max, 10 * draw.items, 10**8), "{} bins")
    generate, weights = draw.ids(bins), draw.pick((None, None, torch.float32, torch.float64), "weights {}")
    return lambda: of_functions(
        functools.partial(bincount.bincount, length=bins),
        functools.partial(torch.bincount, minlength=bins),
        x.make(generate),
        *([inputs.normal(x.shape, weights)] if weights else []),
    )


def _histogram(draw: Draw) -> Build:
    size, dtype = draw.pick([draw.items]), draw.pick((torch.float32, torch.float64))
    bins, limits = draw.count(min(draw.items, 10**6), "{} bins"), draw.pick((None, (-3, 3)), "range {}")
    return functools.partial(compactions.histogram, size + draw.growth, dtype, bins, limits)


def _nonzero(draw: Draw) -> Build:
    size, share = draw.pick([draw.items]), draw.pick(SHARES, "{} set")
    return functools.partial(compactions.nonzero, size + draw.growth, share)


def _compress(draw: Draw) -> Build:
    dtype, width = draw.pick(NUMBERS), draw.pick([_log_uniform(draw.source, 1, 1000)], "width {}")
    rows = draw.pick([max(draw.items // width, 2)], "{} rows")
    return functools.partial(compactions.compress, (rows + draw.growth, width), dtype, draw.pick(SHARES, "{} kept"))


def _distinct(name: str, draw: Draw) -> Build:
    size, dtype = draw.pick([draw.items]), draw.pick((*IDS, torch.float32))
    ids, gives_all = draw.ids(draw.count(min(10 * draw.items, 10**8), "below {}")), draw.flag("inverse and counts")

    def generate(shape: inputs.Shape, dtype: torch.dtype) -> Tensor:
        return ids(shape, torch.int64).to(dtype)

    return functools.partial(compactions.distinct, name, size + draw.growth, dtype, generate, gives_all)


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
        return of_functions(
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
    return functools.partial(problems.index_add, (rows + draw.growth, width), dtype, segments, draw.ids(segments))


def _gather(draw: Draw) -> Build:
    dtype, width = draw.pick(FLOATS), draw.pick([_log_uniform(draw.source, 1, 1000)], "width {}")
    edges = draw.pick([max(draw.items // width, 2)], "{} edges")
    graph = functools.partial(graphs.power_law_graph, draw.count(edges, "{} nodes"), edges + draw.growth)
    reduce = draw.pick(("sum", "max"))
    backward = draw.flag("backward", dtype.itemsize > 2)
    return functools.partial(
        graphs.gathered, graph, width, dtype, reduce, draw.flag("weighted", reduce == "sum"), backward
    )


def _expand(draw: Draw) -> Build:
    dtype, width = draw.pick(NUMBERS), draw.pick([_log_uniform(draw.source, 1, 1000)], "width {}")
    count = draw.pick([max(draw.items // width, 2)], "{} ids")
    rows = draw.count(count, "{} rows")
    return functools.partial(graphs.selection, count + draw.growth, (rows, width), dtype, draw.ids(rows))


def _softmax(draw: Draw) -> Build:
    dtype, width = draw.pick(FLOATS), draw.pick([_log_uniform(draw.source, 1, 100)], "width {}")
    rows = draw.pick([draw.items // width], "{} rows")
    return functools.partial(problems.segment_softmax, (rows + draw.growth, width), dtype, draw.pick(SEGMENTS))


FUNCTIONS: dict[str, Callable[[Draw], Build]] = {
    **{name: functools.partial(_scan, name) for name in ("cumsum", "cumprod", "logcumsumexp", "cummax", "cummin")},
    "lengths_to_offsets": _lengths_to_offsets,
    "linear_recurrence": _recurrence,
    **{name: functools.partial(_sort, name) for name in ("sort", "argsort", "sort_values", "sort_by_key")},
    "lexsort": _lexsort,
    "group_by": _group_by,
    "topk": _topk,
    "median": _median,
    "add": _add,
    "add_n": _add_n,
    "bincount": _bincount,
    "segment_reduce": _reduce_by_offsets,
    "segment_reduce by indices": _reduce_by_indices,
    "segment_softmax": _softmax,
    "segment_reduce gathered": _gather,
    "segment_expand": _expand,
    "histogram": _histogram,
    "nonzero": _nonzero,
    "compress": _compress,
    **{name: functools.partial(_distinct, name) for name in ("unique", "unique_consecutive")},
}
# The functions with the most variety come up more often.
_ROTATION = [*FUNCTIONS, "bincount", "bincount", *["segment_reduce"] * 3]

# torch's calls for these reach no op that accelerate() takes.
_NEVER_INTERCEPTED = ("add", "add_n", "histogram", "nonzero", "compress")
_ACCELERATED_ROTATION = [name for name in _ROTATION if name not in _NEVER_INTERCEPTED]


def _matches_torch(actual: Any, expected: Any) -> bool:
    """Loosely, since torch's long sums drift, and in 16 bits stall. Indices are left out, as ties may differ."""
    actual, expected = tree_leaves(actual)[0], tree_leaves(expected)[0]
    if actual.is_floating_point() and actual.itemsize == 2:
        return (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    return problems.is_near(actual, expected, tolerance=1e-2)


def _accelerated(build: Build) -> Problem:
    problem = build()
    return problems.unchanged(problem.torch, _matches_torch, problem.moved_bytes)


def _draw(seed: int, number: int, most_items: int, is_accelerated: bool, growth: int = 0) -> tuple[str, Build]:
    rotation = _ACCELERATED_ROTATION if is_accelerated else _ROTATION
    source, function = random.Random(f"{seed} {number}"), rotation[number % len(rotation)]
    draw = Draw(source, _log_uniform(source, FEWEST_ITEMS, most_items), [f"sweep/{number}:", function], growth)
    build = FUNCTIONS[function](draw)
    return " ".join(draw.words), functools.partial(_accelerated, build) if is_accelerated else build


def _never_repeating(draw: Callable[[int], tuple[str, Build]]) -> Problem:
    first, *neighbours = (draw(growth)[1]() for growth in range(NEIGHBOURS + 1))
    return replace(first, neighbours=neighbours)


def draw_workloads(
    count: int, seed: int, most_items: int, is_fresh: bool = False, is_accelerated: bool = False
) -> list[Workload]:
    """If `is_accelerated`, each compares torch's own call under accelerate() with the same call without it."""
    workloads, target = [], NoSlower() if is_accelerated else TARGET
    for number in range(count):
        draw = functools.partial(_draw, seed, number, most_items, is_accelerated)
        name, build = draw()
        build = functools.partial(_never_repeating, draw) if is_fresh else build
        workloads.append(Workload(name, target, build, is_wall_time=is_fresh or is_accelerated))
    return workloads
