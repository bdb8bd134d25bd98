"""Real libraries' functions under accelerate(), against the same on the CPU."""

import functools

import pytest
import torch
from support import assert_equal, random
from torch.testing import assert_close

import gpuprims


def assert_matches(actual, expected):
    assert_close(actual, expected, equal_nan=True, check_device=False, rtol=1e-4, atol=1e-4)


def expected_of(function, args, kwargs):
    with gpuprims.use_backend("torch"):  # which turns accelerate() off where it serves the CPU
        return function(*args, **kwargs)


def check_library(accelerated, function, *args):
    assert_matches(accelerated.run(function, *args), expected_of(function, args, {}))


def test_torchmetrics(accelerated):
    from torchmetrics import functional as metrics

    count = accelerated.size(24, 4000)
    scores, classes = torch.rand(count).round(decimals=1), torch.randint(5, (2, count))
    check_library(accelerated, metrics.classification.binary_auroc, scores, classes[0] % 2)
    check_library(accelerated, metrics.classification.binary_average_precision, scores, classes[0] % 2)
    check_library(accelerated, metrics.classification.multiclass_confusion_matrix, *classes, 5)
    check_library(accelerated, metrics.spearman_corrcoef, scores, random(count))


@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="PyG cannot be imported without torch.jit.script")
def test_pytorch_geometric(accelerated):
    from torch_geometric import nn, utils

    nodes, count = accelerated.size((5, 20), (300, 4000))
    edges, features = torch.randint(nodes, (2, count)), random((count, 4))
    offsets = gpuprims.sort.group_by(edges[0], nodes)[1]
    check_library(accelerated, utils.cumsum, features)
    check_library(accelerated, utils.group_argsort, features[:, 0], edges[0], 0, nodes, False, False, True)
    check_library(accelerated, lambda x, ids: nn.aggr.MedianAggregation().to(x.device)(x, ids), features, edges[0])
    for reduce in ("sum", "max"):
        function = functools.partial(utils.segment, reduce=reduce)
        assert_matches(
            accelerated.run_anywhere(function, features, offsets), expected_of(function, (features, offsets), {})
        )
    assert_equal(accelerated.run_anywhere(utils.coalesce, edges), expected_of(utils.coalesce, (edges,), {}))
