"""Whole training steps: unchanged code under accelerate(), and the same layers ported to our functions."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import gpuprims
from benchmarks import graphs, inputs
from benchmarks.problems import Problem
from gpuprims.segment_reduce import Segments, prepare_segments, segment_expand, segment_reduce, segment_softmax

NODES, EDGES, WIDTH = 170_000, 2_000_000, 128
HEADS, HEAD_WIDTH = 8, 8


@contextlib.contextmanager
def _deterministic(is_accelerated: bool) -> Iterator[None]:
    torch.use_deterministic_algorithms(True)
    try:
        with gpuprims.accelerate() if is_accelerated else contextlib.nullcontext():
            yield
    finally:
        torch.use_deterministic_algorithms(False)


def _is_near(expected: tuple[Tensor, ...]) -> Callable[[tuple[Tensor, ...]], bool]:
    """torch's float32 gradients are the reference, so the bound is loose."""
    return lambda actual: all((a - b).norm() <= 1e-3 * b.norm() for a, b in zip(actual, expected, strict=True))


def _sage(layer: Any, x: Tensor, by_target: Segments, by_source: Segments) -> Tensor:
    return layer.lin_l(segment_reduce(x, "mean", segments=by_target, fill_value=0)) + layer.lin_r(x)


def _gat(layer: Any, x: Tensor, by_target: Segments, by_source: Segments) -> Tensor:
    x = layer.lin(x).view(-1, HEADS, HEAD_WIDTH)
    of_sources = segment_expand((x * layer.att_src).sum(-1), segments=by_source)
    of_targets = segment_expand((x * layer.att_dst).sum(-1), segments=by_target)
    attention = segment_softmax(F.leaky_relu(of_sources + of_targets, layer.negative_slope), segments=by_target)
    return segment_reduce(x, "sum", segments=by_target, weights=attention).flatten(1) + layer.bias


def _layers(name: str) -> nn.ModuleList:
    from torch_geometric.nn import GATConv, SAGEConv  # only these rows need it

    if name == "sage":
        return nn.ModuleList(SAGEConv(WIDTH, WIDTH) for _ in range(3))
    widths = (WIDTH, HEADS * HEAD_WIDTH)
    return nn.ModuleList(GATConv(width, HEAD_WIDTH, heads=HEADS, add_self_loops=False) for width in widths)


def pyg(name: str, setting: str) -> Problem:
    """`setting` is "accelerated", "deterministic", "ported", or "compiled": ported, with both sides compiled."""
    graph, layers = graphs.power_law_graph(NODES, EDGES), _layers(name).cuda()
    edges, features = torch.stack([graph.sources, graph.targets]), inputs.normal((NODES, WIDTH), torch.float32)

    def model(convolve: Callable[..., Tensor], *structure: Any) -> Tensor:
        x = features
        for layer in layers:
            x = convolve(layer, x, *structure).relu()
        return x.square().mean()

    def stepper(convolve: Callable[..., Tensor], *structure: Any) -> Callable[[], tuple[Tensor, ...]]:
        loss = torch.compile(model, fullgraph=True) if setting == "compiled" else model
        return lambda: torch.autograd.grad(loss(convolve, *structure), list(layers.parameters()))

    theirs = stepper(lambda layer, x, edges: layer(x, edges), edges)
    is_right = _is_near(theirs())
    if setting == "accelerated":
        return Problem(theirs, theirs, is_right, 0, around_ours=gpuprims.accelerate)
    if setting == "deterministic":
        around_ours, around_torch = (functools.partial(_deterministic, each) for each in (True, False))
        return Problem(theirs, theirs, is_right, 0, around_ours=around_ours, around_torch=around_torch)
    by_target = prepare_segments(offsets=graph.offsets, gather=graph.sources, num_rows=NODES)
    by_source = prepare_segments(indices=graph.sources, num_segments=NODES)
    return Problem(stepper(_sage if name == "sage" else _gat, by_target, by_source), theirs, is_right, 0)


def embedding_bag_step(make_bags: Callable[[], graphs.Graph]) -> Problem:
    bags = make_bags()
    table = inputs.normal((bags.rows, WIDTH), torch.float32).requires_grad_()
    upstream = inputs.normal((len(bags.offsets) - 1, WIDTH), torch.float32)

    def step() -> tuple[Tensor, ...]:
        result = F.embedding_bag(bags.sources, table, bags.offsets[:-1], mode="sum")
        return result, *torch.autograd.grad(result, table, upstream)

    return Problem(step, step, _is_near(step()), 0, around_ours=gpuprims.accelerate)
