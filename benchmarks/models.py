"""Other libraries' models, unchanged, which the tests and the benchmarks run with and without accelerate().

A model is made on a device. Given a size, it draws a batch and gives a step: its results, and then its gradients.
Each library is imported by the models that need it.
"""

import dataclasses
import functools
import random
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from benchmarks.problems import Problem, unchanged

Step = Callable[[], tuple[Tensor, ...]]
OfSize = Callable[[int], Step]

WIDTH = 64  # of a node's or a token's features, which makes rows that accelerate() always takes
DEGREE, GRAPH_NODES = 10, 25  # edges for each node, and nodes for each graph that is pooled
CLASSES = 10
NEW_SIZES = 45  # of a row in which no shape repeats; all their batches are in memory at once


class Model(NamedTuple):
    make: Callable[[torch.device], OfSize]
    small: int  # a size at which the host's time is all that counts
    large: int
    has_changing_shapes: bool = True  # from one step to the next, in ordinary use


def _graph_network(make_layer: Callable[[Any], nn.Module], device: torch.device, pools: bool = False) -> OfSize:
    """Two layers, sized by their nodes. The activation is smooth, so that a rounding cannot switch a gradient off."""
    from torch_geometric import nn as geometric

    layers = nn.ModuleList(make_layer(geometric) for _ in range(2)).to(device)
    parameters = list(layers.parameters())

    def of_size(nodes: int) -> Step:
        features = torch.randn(nodes, WIDTH, device=device, requires_grad=True)
        edges = (nodes * torch.rand(2, DEGREE * nodes, device=device) ** 2).long().clamp(max=nodes - 1)
        graphs = torch.arange(nodes, device=device) // GRAPH_NODES

        def step() -> tuple[Tensor, ...]:
            x = features
            for layer in layers:
                x = layer(x, edges).tanh()
            if pools:  # a rounding could change the winner of a max of sums, so that is taken of the features
                sums, means = geometric.global_add_pool(x, graphs), geometric.global_mean_pool(x, graphs)
                x = torch.cat([sums, means, geometric.global_max_pool(features, graphs)], 1)
            return x.detach(), *torch.autograd.grad(x.square().sum(), [features, *parameters])

        return step

    return of_size


def _gin(geometric: Any) -> nn.Module:
    return geometric.GINConv(nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WIDTH)))


def _pyg(make_layer: Callable[[Any], nn.Module], pools: bool = False) -> Model:
    return Model(functools.partial(_graph_network, make_layer, pools=pools), small=1000, large=200_000)


def _mixtral(device: torch.device, **options: str) -> OfSize:
    """Sized by the length of its two sequences. It is in float32, where the router's scores do not tie."""
    from transformers import MixtralConfig, MixtralForCausalLM

    config = MixtralConfig(
        vocab_size=1000,
        hidden_size=4 * WIDTH,
        intermediate_size=8 * WIDTH,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        num_local_experts=8,
        num_experts_per_tok=2,
        output_router_logits=True,
        use_cache=False,
        **options,
    )
    model = MixtralForCausalLM(config).to(device)
    parameters = list(model.parameters())

    def of_size(length: int) -> Step:
        tokens = torch.randint(config.vocab_size, (2, length), device=device)

        def step() -> tuple[Tensor, ...]:
            result = model(input_ids=tokens, labels=tokens)
            return result.logits.detach(), result.loss.detach(), *torch.autograd.grad(result.loss, parameters)

        return step

    return of_size


def _binary(size: int, device: torch.device) -> tuple[Tensor, ...]:
    """Scores with many ties, and labels that follow them loosely."""
    scores = torch.rand(size, device=device).round(decimals=3)
    return scores, (torch.rand(size, device=device) < scores**2).long()


def _multiclass(size: int, device: torch.device) -> tuple[Tensor, ...]:
    logits = torch.randn(size, CLASSES, device=device)
    return logits, (logits + torch.randn_like(logits)).argmax(1)


def _regression(size: int, device: torch.device) -> tuple[Tensor, ...]:
    actual = torch.randn(size, device=device)
    return (actual + torch.randn_like(actual)).round(decimals=2), actual


def _metric(name: str, draw: Callable[[int, torch.device], tuple[Tensor, ...]], **options: Any) -> Model:
    """Sized by its samples. With more of them, torch's own float32 sums would be too far off to compare with."""

    def make(device: torch.device) -> OfSize:
        import torchmetrics

        metric = getattr(torchmetrics, name)(**options).to(device)

        def step(*batch: Tensor) -> tuple[Tensor, ...]:
            metric.reset()
            metric.update(*batch)
            return (metric.compute(),)

        return lambda size: functools.partial(step, *draw(size, device))

    return Model(make, small=1000, large=2**20, has_changing_shapes=False)


MODELS = {
    "PyG GCN": _pyg(lambda geometric: geometric.GCNConv(WIDTH, WIDTH)),
    "PyG SAGE": _pyg(lambda geometric: geometric.SAGEConv(WIDTH, WIDTH)),
    "PyG SAGE max": _pyg(lambda geometric: geometric.SAGEConv(WIDTH, WIDTH, aggr="max")),
    "PyG GAT": _pyg(lambda geometric: geometric.GATConv(WIDTH, WIDTH // 4, heads=4)),
    "PyG GIN": _pyg(_gin),
    "PyG GIN pooled": _pyg(_gin, pools=True),
    "torchmetrics AUROC": _metric("AUROC", _binary, task="binary"),
    "torchmetrics average precision": _metric("AveragePrecision", _binary, task="binary"),
    "torchmetrics calibration": _metric("CalibrationError", _binary, task="binary"),
    "torchmetrics confusion matrix": _metric("ConfusionMatrix", _multiclass, task="multiclass", num_classes=CLASSES),
    "torchmetrics top-3 accuracy": _metric("Accuracy", _multiclass, task="multiclass", num_classes=CLASSES, top_k=3),
    "torchmetrics Spearman": _metric("SpearmanCorrCoef", _regression),
    "transformers Mixtral": Model(_mixtral, small=32, large=4096),
    "transformers Mixtral expert loop": Model(
        functools.partial(_mixtral, experts_implementation="eager"), small=32, large=4096
    ),
}


def steps(name: str, size: int, is_fresh: bool = False, device: str = "cuda") -> Problem:
    of_size = MODELS[name].make(torch.device(device))
    sizes = random.Random(0).sample(range(size + 1, size + 1 + NEW_SIZES), NEW_SIZES) if is_fresh else []
    return dataclasses.replace(unchanged(of_size(size)), neighbours=[unchanged(of_size(each)) for each in sizes])
