"""Gathered segments and expansions, on graphs and bags of embeddings."""

import functools
import warnings
from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks import inputs
from benchmarks.inputs import Generator, Shape
from benchmarks.problems import Call, Problem, agrees
from gpuprims.segment_reduce import prepare_segments, segment_expand, segment_reduce

CHECKED_COLUMNS = 8  # at each end of a row; the items of all of them would not fit in float64


class Graph(NamedTuple):
    """Its edges are sorted by target."""

    sources: Tensor
    offsets: Tensor
    rows: int

    @property
    def targets(self) -> Tensor:
        return torch.repeat_interleave(self.offsets.diff())


def power_law_graph(nodes: int, edges: int) -> Graph:
    """Both ends of an edge favour the same few nodes, which are scattered among the others."""
    ends = (nodes * torch.rand(2, edges, device="cuda") ** 2.5).long().clamp(max=nodes - 1)
    sources, targets = torch.randperm(nodes, device="cuda")[ends]
    targets, order = targets.sort()
    return Graph(sources[order], torch.searchsorted(targets, torch.arange(nodes + 1, device="cuda")), nodes)


def zipf_bags(bags: int, size: int, rows: int) -> Graph:
    return Graph(inputs.zipf(rows)((bags * size,), torch.int64), torch.arange(bags + 1, device="cuda") * size, rows)


def shuffled_bags(bags: int, size: int) -> Graph:
    """Each row is in one bag, as when a mixture of experts combines its results."""
    rows = bags * size
    return Graph(torch.randperm(rows, device="cuda"), torch.arange(bags + 1, device="cuda") * size, rows)


def _exactly(graph: Graph, reduce: str, table: Tensor, weights: Tensor | None = None) -> Tensor:
    items = table[graph.sources] if weights is None else table[graph.sources] * weights[:, None]
    slots, blank = graph.targets[:, None].expand_as(items), table.new_zeros(len(graph.offsets) - 1, table.shape[1])
    return blank.scatter_reduce(0, slots, items, {"max": "amax"}.get(reduce, reduce), include_self=False)


def gathered(
    make_graph: Callable[[], Graph],
    width: int,
    dtype: torch.dtype,
    reduce: str = "sum",
    weighted: bool = False,
    backward: bool = False,
) -> Problem:
    """torch's column is `embedding_bag`, and cuSPARSE's a CSR tensor with int32 indices times the table."""
    graph = make_graph()
    values = [inputs.normal((graph.rows, width), dtype), *[inputs.normal(graph.sources.shape, dtype)] * weighted]
    ways = {"offsets": graph.offsets, "gather": graph.sources}
    ways = {"segments": prepare_segments(**ways, num_rows=graph.rows)} if backward else ways
    upstream = inputs.normal((len(graph.offsets) - 1, width), dtype)
    moved_bytes = sum(each.nbytes for each in (*values, graph.sources, graph.offsets, upstream)) * (1 + backward)

    def ours(table: Tensor, weights: Tensor | None = None) -> Tensor:
        return segment_reduce(table, reduce, weights=weights, fill_value=0, **ways)

    def theirs(table: Tensor, weights: Tensor | None = None) -> Tensor:
        options = {"mode": reduce, "per_sample_weights": weights, "include_last_offset": True}
        return F.embedding_bag(graph.sources, table, graph.offsets, **options)

    def step(function: Callable[..., Tensor], values: list[Tensor]) -> tuple[Tensor, ...]:
        if not backward:
            return (function(*values),)
        leaves = [each.detach().requires_grad_() for each in values]
        return torch.autograd.grad(function(*leaves), leaves, upstream.to(leaves[0].dtype))

    def is_right(actual: tuple[Tensor, ...]) -> bool:
        columns = (
            slice(None)
            if backward or width <= 2 * CHECKED_COLUMNS
            else [*range(CHECKED_COLUMNS), *range(-CHECKED_COLUMNS, 0)]
        )
        wide = [values[0][:, columns].double(), *(each.double() for each in values[1:])]
        exact = step(functools.partial(_exactly, graph, reduce), wide)
        return all(map(agrees, (actual[0][:, columns], *actual[1:]), exact))

    def prepare_cusparse() -> Call:
        entries = values[1] if weighted else torch.ones_like(graph.sources, dtype=dtype)
        with warnings.catch_warnings(action="ignore"):  # that sparse tensors are in beta
            shape = (len(upstream), graph.rows)
            matrix = torch.sparse_csr_tensor(graph.offsets.int(), graph.sources.int(), entries, shape)
        return lambda: matrix @ values[0]

    peers = {"cusparse": prepare_cusparse} if reduce == "sum" and not backward else {}
    return Problem(lambda: step(ours, values), lambda: step(theirs, values), is_right, moved_bytes, other_peers=peers)


def selection(count: int, shape: Shape, dtype: torch.dtype, generate: Generator | None = None) -> Problem:
    values, ids = inputs.normal(shape, dtype), (generate or inputs.below(shape[0]))((count,), torch.int64)
    expected = values.index_select(0, ids)
    moved_bytes = values.nbytes + ids.nbytes + expected.nbytes
    ours = functools.partial(segment_expand, values, indices=ids)
    return Problem(ours, lambda: values.index_select(0, ids), expected.equal, moved_bytes)


def repetition(size: int, dtype: torch.dtype, length: int) -> Problem:
    values, lengths = inputs.random_bits((size // length,), dtype), torch.full((size // length,), length, device="cuda")
    ours = functools.partial(segment_expand, values, lengths=lengths, output_size=size)
    theirs = functools.partial(values.repeat_interleave, lengths, output_size=size)
    return Problem(ours, theirs, theirs().equal, values.nbytes + lengths.nbytes + size * dtype.itemsize)
