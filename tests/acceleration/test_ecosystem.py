"""torch's own OpInfo samples, and real libraries' calls, against the same on the CPU."""

import functools

import pytest
import torch
from support import assert_equal, random
from torch.testing import assert_close

import gpuprims
from gpuprims.runtime.samples import load_samples

OURS = {each.function.__name__: each.function for each in load_samples() if hasattr(torch, each.function.__name__)}
del OURS["histogram"]  # which follows numpy
TIES_IN_ANY_ORDER = (torch.return_types.topk, torch.return_types.kthvalue, torch.return_types.median)
each_op = pytest.mark.parametrize("name", OURS)


def samples(name, backend):
    """Each of torch's samples on the CPU, as its function and its arguments."""
    from torch.testing._internal.common_methods_invocations import op_db  # slow to import

    for info in (info for info in op_db if info.name.lstrip("_") == name):
        for dtype in {torch.float32, torch.int64} & set(info.supported_dtypes("cpu")):
            for sample in info.sample_inputs("cpu", dtype):
                if sample.input.numel() > backend.size(50, 2**20):
                    continue
                args, kwargs = (sample.input, *sample.args), sample.kwargs
                if "sort" in name:  # ours is always stable
                    args, kwargs = args[:1], dict(zip(("dim", "descending"), args[1:], strict=False)) | kwargs
                    kwargs["stable"] = True
                if name == "unique":  # ours is always sorted
                    kwargs = {**kwargs, "sorted": True}
                yield info.op, args, kwargs


def assert_matches(actual, expected):
    if isinstance(expected, TIES_IN_ANY_ORDER):
        actual, expected = actual.values, expected.values
    assert_close(actual, expected, equal_nan=True, check_device=False, rtol=1e-4, atol=1e-4)


def expected_of(function, args, kwargs):
    with gpuprims.use_backend("torch"):  # which turns accelerate() off where it serves the CPU
        return function(*args, **kwargs)


@each_op
def test_opinfo_samples_directly(backend, name):
    cases = list(samples(name, backend))[:: backend.size(3, 1)]
    assert cases
    for function, args, kwargs in cases:
        expected, weights = function(*args, **kwargs), kwargs.get("weights")
        if weights is not None and not weights.numel():  # torch forgets the weights' dtype
            expected = expected.to(torch.float64 if weights.dtype != torch.float32 else weights.dtype)
        assert_matches(backend.run_anywhere(OURS[name], *args, **kwargs), expected)


@each_op
def test_opinfo_samples_accelerated(accelerated, name):
    def with_gradient(function, x, *args, **kwargs):
        x = x.detach().requires_grad_(x.is_floating_point() and "unique" not in name)
        result = function(x, *args, **kwargs)
        values = result[0] if isinstance(result, tuple) else result
        return result, torch.autograd.grad(values, x, torch.ones_like(values)) if values.requires_grad else ()

    cases = list(samples(name, accelerated))
    assert cases
    for function, args, kwargs in cases:
        call = functools.partial(with_gradient, function)
        assert_matches(accelerated.run_anywhere(call, *args, **kwargs), expected_of(call, args, kwargs))


@pytest.mark.parametrize("name", ["index_add", "scatter_add", "scatter_reduce", "index_put", "index_select", "gather"])
def test_opinfo_samples_of_scatters_and_gathers(deterministic, name):
    # torch's own deterministic index_add raises on a GPU for a 0-d target, which is left to it.
    cases = [case for case in samples(name, deterministic) if name != "index_add" or case[1][0].dim()]
    assert cases
    for function, args, kwargs in cases[:: deterministic.size(3, 1)]:
        assert_matches(deterministic.run_anywhere(function, *args, **kwargs), expected_of(function, args, kwargs))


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
