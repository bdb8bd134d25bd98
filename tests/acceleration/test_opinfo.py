"""torch's own OpInfo samples: through our functions, and through every override of accelerate()."""

import random
from unittest import mock

import pytest
import torch
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves, tree_map_only

import gpuprims
from gpuprims import acceleration
from gpuprims.acceleration.overrides import OVERRIDES
from gpuprims.runtime.samples import load_samples

OURS = {each.function.__name__: each.function for each in load_samples() if hasattr(torch, each.function.__name__)}
del OURS["histogram"]  # which follows numpy
TIES_IN_ANY_ORDER = ("topk", "kthvalue", "median")
BY_ELEMENTS = ("gather", "scatter_add", "scatter_reduce")
INTERPRETED_SAMPLES = 2  # or as many more as reach each override

# For each OpInfo, the overrides whose kernels its samples must reach.
REACHED = {
    "cumsum": ["cumsum", "cumsum_", "cumsum.out"],
    "cumprod": ["cumprod", "cumprod_", "cumprod.out"],
    "logcumsumexp": ["_logcumsumexp", "_logcumsumexp.out"],
    "cummax": ["_cummax_helper"],
    "cummin": ["_cummin_helper"],
    "sort": ["sort.stable", "sort.values_stable"],
    "argsort": ["sort.stable"],
    "bincount": ["bincount"],
    "segment_reduce": ["segment_reduce", "_segment_reduce_backward"],
    "index_add": ["index_add", "index_add_", "index_add.out"],
    "scatter_add": ["scatter_add", "scatter_add_", "scatter_add.out"],
    "scatter_reduce": ["scatter_reduce.two", "scatter_reduce_.two", "scatter_reduce.two_out"],
    "index_put": ["_index_put_impl_"],
    "index_select": ["index_select", "index_select.out"],
    "gather": ["gather"],
    "repeat_interleave": ["repeat_interleave.Tensor"],
    "nn.functional.embedding": ["embedding_dense_backward"],
    "nn.functional.embedding_bag": ["_embedding_bag", "_embedding_bag_forward_only", "_embedding_bag_dense_backward"],
    "topk": ["topk", "topk.values"],
    "kthvalue": ["kthvalue", "kthvalue.values"],
    "median": ["median", "median.dim", "median.dim_values"],
    "quantile": ["quantile", "quantile.scalar"],
    "unique": ["_unique2", "unique_dim"],
    "unique_consecutive": ["unique_consecutive"],
}


def samples(name, backend, dtypes=(torch.float32, torch.int64), max_interpreted=50):
    """Each of torch's samples on the CPU, as its OpInfo and its arguments."""
    # Importing PyG replaces torch.index_select with a function that refuses 0-d tensors, and the table would keep that.
    with mock.patch.object(torch, "index_select", torch._C._VariableFunctions.index_select):
        from torch.testing._internal.common_methods_invocations import op_db  # slow to import

    for info in (info for info in op_db if info.name.lstrip("_") == name):
        supported = set(info.supported_dtypes("cpu")) & set(info.supported_dtypes(backend.device.type))
        for dtype in (each for each in dtypes if each in supported):
            for sample in info.sample_inputs("cpu", dtype):
                if sample.input.numel() > backend.size(max_interpreted, 2**20):
                    continue
                args, kwargs = (sample.input, *sample.args), sample.kwargs
                if "sort" in name:  # ours is always stable
                    args, kwargs = args[:1], dict(zip(("dim", "descending"), args[1:], strict=False)) | kwargs
                    kwargs["stable"] = True
                if name == "unique":  # ours is always sorted
                    kwargs = {**kwargs, "sorted": True}
                if kwargs.get("sparse"):  # torch has no gradient with both
                    kwargs = {**kwargs, "scale_grad_by_freq": False}
                yield info, args, kwargs
                if name in BY_ELEMENTS and args[1] == 0 and args[2].dim() == 2:  # torch has no sample of whole rows
                    yield info, (*args[:2], args[2][:, :1].expand_as(args[2]), *args[3:]), kwargs


def comparable(name, result):
    return result[0] if name in TIES_IN_ANY_ORDER and isinstance(result, tuple) else result


def assert_matches(actual, expected, case):
    options = {"equal_nan": True, "check_device": False, "rtol": 1e-4, "atol": 1e-4}
    assert_close(actual, expected, **options, msg=lambda message: f"{message}\nfor {case}")


@pytest.mark.parametrize("name", OURS)
def test_samples_directly(backend, name):
    cases = list(samples(name, backend))[:: backend.size(3, 1)]
    assert cases
    for info, args, kwargs in cases:
        expected, weights = info.op(*args, **kwargs), kwargs.get("weights")
        if weights is not None and not weights.numel():  # torch forgets the weights' dtype
            expected = expected.to(torch.float64 if weights.dtype != torch.float32 else weights.dtype)
        actual = backend.run_anywhere(OURS[name], *args, **kwargs)
        assert_matches(comparable(name, actual), comparable(name, expected), (args, kwargs))


@pytest.fixture
def taken(accelerated, monkeypatch):
    """The overrides that have run a kernel of ours. They take all that they can, as in deterministic mode.

    That mode itself is not used, since torch then refuses some of the calls that are left to it.
    """
    names, take = set(), acceleration._Router._take

    def take_and_note(router, args, kwargs):
        with gpuprims.record_calls() as calls:
            result = take(router, args, kwargs)
        if any(call.backend != "torch" for call in calls):
            names.add(router._name.removeprefix("aten::"))
        return result

    monkeypatch.setattr(acceleration._Router, "_take", take_and_note)
    monkeypatch.setattr(acceleration, "RETRY_SECONDS", 0)
    for router in acceleration._ROUTERS.values():
        monkeypatch.setattr(router, "_override", router._override._replace(is_better=None))
        monkeypatch.setattr(router, "_next_try", 0)
    with torch.autograd.set_multithreading_enabled(False):  # so that the backend is preferred there too
        yield names


def gradients(info, args, kwargs):
    """Of every float argument."""
    args, kwargs = tree_map_only(torch.Tensor, lambda x: x.requires_grad_(x.is_floating_point()), (args, kwargs))
    leaves = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor) and each.requires_grad]
    values = tree_leaves(info.op(*args, **kwargs))[0]
    upstream = values.detach().nan_to_num().tanh() + 2  # positive, since torch is wrong at ties of segments otherwise
    return [each.to_dense() for each in torch.autograd.grad(values, leaves, upstream, materialize_grads=True)]


def every_form(name, info, arguments):
    """The results of one sample. Each call gets a copy of the input, which some of them change."""

    def fresh():
        (first, *others), kwargs = tree_map_only(torch.Tensor, torch.Tensor.detach, arguments)
        return (first.clone(), *others), kwargs

    def call(function, **more):
        args, kwargs = fresh()
        return function(*args, **kwargs, **more)

    result = call(info.op)
    results = {"functional": comparable(name, result)}
    if info.inplace_variant:
        results["in place"] = call(info.inplace_variant)
    if isinstance(result, tuple) if name == "median" else info.supports_out:
        out = tuple(each.new_empty(0) for each in tree_leaves(result))
        out = out if isinstance(result, tuple) else out[0]
        call(info.op, out=out)
        results["out"] = comparable(name, out)
    if info.supports_autograd and arguments[0][0].is_floating_point():
        results["gradients"] = gradients(info, *fresh())
    return results


def test_no_override_is_left_out():
    assert {name for names in REACHED.values() for name in names} == set(OVERRIDES)


@pytest.mark.parametrize("name", REACHED)
def test_samples_accelerated(accelerated, taken, name):
    """Against torch's own kernels on the same device."""
    # The gradient of logcumsumexp subtracts numbers near 10,000, so in float32 a rounding shows in its third digit.
    dtypes = [torch.float64] if name == "logcumsumexp" else [torch.float32, torch.int64]
    cases = list(samples(name, accelerated, dtypes, max_interpreted=125))  # the only smaller scans and sorts are 0-d
    if accelerated.is_interpreted:  # the CPU's max marks the winner of an empty bag as 0, where a GPU's gives -1
        cases = [case for case in cases if case[2].get("mode") != "max"]
    random.Random(0).shuffle(cases)
    for at, (info, *arguments) in enumerate(cases):
        if accelerated.is_interpreted and at >= INTERPRETED_SAMPLES and taken.issuperset(REACHED[name]):
            break
        arguments = accelerated.put(arguments)
        with gpuprims.use_backend("torch"):
            expected = every_form(name, info, arguments)
        assert_matches(every_form(name, info, arguments), expected, arguments)
    assert set(REACHED[name]) <= taken
