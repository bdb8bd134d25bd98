"""The derivative of an associative_scan, which is one more such scan.

With y[t] = f(y[t - 1], x[t]), the adjoint of the states is the reverse linear recurrence
g[t] = upstream[t] + J[t + 1]^T g[t + 1], where J is the Jacobian of f by its earlier state. That is a scan of affine
maps, which holds only those entries of the matrix that a product of Jacobians can fill.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gpuprims import scan
from gpuprims.runtime.dispatch.gradient import Gradient
from gpuprims.runtime.dispatch.plan import as_tuple
from gpuprims.runtime.problem import is_integral
from gpuprims.runtime.torch_internals import outside_transforms
from gpuprims.scan.combine.program import Builder, as_scalars, decode, from_scalars, scalar_dtypes
from gpuprims.scan.gradient import Direction


class _Adjoint(NamedTuple):
    floats: tuple[int, ...]  # the state's scalars from which a derivative can reach a result that is used
    entries: tuple[tuple[int, int], ...]  # (source, result): a derivative can lead from the one to the other
    dtype: torch.dtype
    combine: str  # of a vector for `floats`, followed by the entries


@functools.lru_cache(256)
def _adjoint_of(combine: str, used: tuple[int, ...]) -> _Adjoint:
    program = decode(combine)
    floats = tuple([at for at, dtype in enumerate(program.dtypes) if dtype.is_floating_point])
    sources = program.float_sources()
    reaches = {(source, result) for result in floats for source in floats if source in sources[result]}
    for middle, source, result in itertools.product(floats, repeat=3):  # Warshall's transitive closure
        if (source, middle) in reaches and (middle, result) in reaches:
            reaches.add((source, result))
    # The others are left out, or their zeros would meet any infinite state of theirs.
    floats = tuple([at for at in floats if at in used or any((at, result) in reaches for result in used)])
    entries = tuple(sorted(pair for pair in reaches if pair[1] in floats))
    dtype = functools.reduce(torch.promote_types, [program.dtypes[at] for at in floats])

    places = {part: at for at, part in enumerate((*floats, *entries))}
    builder = Builder([dtype] * len(places))

    def product(source: int, earlier_part_of: Any) -> list[int]:
        """The terms of a row of the later matrix, times a vector or a column of the earlier map."""
        pairs = [((source, middle), earlier_part_of(middle)) for middle in floats]
        return [
            builder.apply("mul", len(places) + places[x], places[y]) for x, y in pairs if x in places and y in places
        ]

    def total(terms: list[int]) -> int:
        return functools.reduce(
            functools.partial(builder.apply, "add"), terms or [builder.append("constant", dtype, 0.0)]
        )

    vector = [total([len(places) + places[source], *product(source, lambda middle: middle)]) for source in floats]
    matrix = [total(product(source, lambda middle, result=result: (middle, result))) for source, result in entries]
    return _Adjoint(floats, entries, dtype, builder.finish([*vector, *matrix]).encode())


def _save(ctx: Any, result: Any, arguments: Any) -> None:
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(arguments.offsets, *arguments.xs, *as_tuple(result))
    ctx.combine, ctx.dim, ctx.reverse = arguments.combine, arguments.dim, arguments.reverse


def _variables(scalars: Sequence[Tensor], keeps_graph: bool) -> list[Tensor]:
    """New nodes of the graph, at which a partial derivative stops."""
    return [
        x.view_as(x) if keeps_graph and x.requires_grad else x.detach().requires_grad_(x.is_floating_point())
        for x in scalars
    ]


def _pull_back(
    results: Sequence[Tensor], variables: Sequence[Tensor], upstream: Sequence[Tensor], keeps_graph: bool
) -> Sequence[Tensor]:
    pairs = [(y, weight.to(y.dtype)) for y, weight in zip(results, upstream, strict=True) if y.requires_grad]
    if not pairs:
        return [torch.zeros_like(x) for x in variables]
    outputs, weights = zip(*pairs, strict=True)
    options = {"retain_graph": True, "create_graph": keeps_graph}
    gradients = torch.autograd.grad(outputs, variables, weights, allow_unused=True, **options)
    return [torch.zeros_like(x) if each is None else each for x, each in zip(variables, gradients, strict=True)]


def _backward(ctx: Any, *upstream: Tensor | None) -> dict[str, list[Tensor | None]]:
    if torch.is_inference_mode_enabled():  # in which autograd would record nothing of `combine`
        with torch.inference_mode(False), torch.no_grad():
            return _backward(ctx, *upstream)
    offsets, *saved = ctx.saved_tensors
    xs, ys = saved[: len(upstream)], saved[len(upstream) :]
    has_upstream = [
        each is not None and not is_integral(x.dtype)
        for x, each in zip(xs, upstream, strict=True)
        for _ in scalar_dtypes(x.dtype)
    ]
    used = tuple([at for at, is_used in enumerate(has_upstream) if is_used])
    if xs[0].numel() <= 1 or not used:
        return {"xs": list(upstream)}
    adjoint, direction = _adjoint_of(ctx.combine, used), Direction(ctx.dim, ctx.reverse, offsets)
    keeps_graph, items = torch.is_grad_enabled(), as_scalars(xs)

    def run(parts: Sequence[Tensor], combine: str, reverse: bool) -> tuple[Tensor, ...]:
        options = {"offsets": offsets, "combine": combine, "dim": ctx.dim, "reverse": reverse}
        return as_tuple(scan.operations.associative_scan.call(xs=parts, **options))

    # A result of 16 bits is too coarse to differentiate at.
    is_rounded = any(x.is_floating_point() and x.itemsize < 4 for x in xs)
    states = run(items, ctx.combine, ctx.reverse) if is_rounded else as_scalars(ys)
    is_head = direction.heads(items[0])
    # A head has no earlier state. Its own item stands in, since it is a state that `combine` is sure to take.
    before = [
        torch.where(is_head, x, y.roll(-1 if ctx.reverse else 1, ctx.dim)) for x, y in zip(items, states, strict=True)
    ]
    with torch.enable_grad(), outside_transforms():  # only the upstream values can be batched
        earlier, later = _variables(before, keeps_graph), _variables(items, keeps_graph)
        results = decode(ctx.combine).run(earlier, later)

    entries = {}
    for result in {result for _, result in adjoint.entries}:
        sources = [source for source, each in adjoint.entries if each == result]
        ones = results[result].new_ones(()).expand(items[0].shape)
        slopes = _pull_back([results[result]], [earlier[at] for at in sources], [ones], keeps_graph)
        for source, slope in zip(sources, slopes, strict=True):
            entries[source, result] = direction.opposite.previous(slope.to(adjoint.dtype), 0)
    given = as_scalars([torch.zeros_like(x) if each is None else each for x, each in zip(xs, upstream, strict=True)])
    maps = [*[given[at].to(adjoint.dtype) for at in adjoint.floats], *[entries[entry] for entry in adjoint.entries]]
    totals = run(maps, adjoint.combine, not ctx.reverse)[: len(adjoint.floats)]

    every_float = [at for at, item in enumerate(items) if item.is_floating_point()]
    through = _pull_back([results[at] for at in adjoint.floats], [later[at] for at in every_float], totals, keeps_graph)
    gradients, at_heads = list(items), dict(zip(adjoint.floats, totals, strict=True))
    for at, of_later in zip(every_float, through, strict=True):
        gradients[at] = torch.where(is_head, at_heads[at].to(of_later.dtype) if at in at_heads else 0, of_later)
    parts = from_scalars(gradients, [x.dtype for x in xs])
    return {"xs": [None if is_integral(part.dtype) else part for part in parts]}


ASSOCIATIVE_SCAN: Gradient = Gradient(_save, _backward)
