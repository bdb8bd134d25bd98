"""accelerate() under torch's topk, kthvalue, median and quantile."""

import pytest
import torch
from support import assert_equal, random
from torch.testing import assert_close

import gpuprims
from gpuprims.acceleration import override, selections


def pair(x):
    return x.new_empty(0), x.new_empty(0, dtype=torch.int64)


def with_ours(function, *args):
    with gpuprims.record_calls() as calls:
        result = function(*args)
    return result, any(call.kernel.startswith("select.") and call.backend != "torch" for call in calls)


FORMS = {
    "topk": lambda x: x.topk(2),
    "topk out": lambda x: torch.topk(x.t(), 3, 0, largest=False, out=pair(x)),
    "kthvalue": lambda x: x.kthvalue(2, 0, keepdim=True),
    "median": lambda x: x.median(),
    "median dim": lambda x: x.median(1),
    "median out": lambda x: torch.median(x, 0, out=pair(x)),
    "quantile": lambda x: x.double().quantile(0.3, interpolation="higher"),
    "quantiles": lambda x: x.quantile(x.new_tensor([0.1, 0.9]), 1, True),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form(accelerated, monkeypatch, name):
    monkeypatch.setattr(selections, "MANY_ITEMS_FOR_CUDA", 0)
    x = random((4, 5))
    with gpuprims.use_backend("torch"):
        expected = FORMS[name](x)
    actual, is_ours = with_ours(FORMS[name], accelerated.put(x))
    assert is_ours
    assert_close(actual, expected, check_device=False)
    if "out" not in name:
        leaves = accelerated.put(x).clone().requires_grad_(), x.clone().requires_grad_()
        result, is_ours = with_ours(FORMS[name], leaves[0])
        assert is_ours == ("quantile" not in name)
        (result[0] if isinstance(result, tuple) else result).sum().backward()
        with gpuprims.use_backend("torch"):
            result = FORMS[name](leaves[1])
            (result[0] if isinstance(result, tuple) else result).sum().backward()
        assert_close(leaves[0].grad, leaves[1].grad, check_device=False)


def test_small_calls_go_to_torch(accelerated, monkeypatch):
    monkeypatch.setattr(override, "MANY_ITEMS", 99)
    assert not with_ours(FORMS["topk"], accelerated.put(random((4, 5))))[1]


def test_a_quantile_under_inference_mode_transforms_and_compilation(accelerated, monkeypatch):
    monkeypatch.setattr(selections, "MANY_ITEMS_FOR_CUDA", 0)
    x = accelerated.put(torch.tensor([[1.0, 2, 4], [0, 8, 16]]))

    def middle(x):
        return x.quantile(0.75, -1)

    with torch.inference_mode():
        assert with_ours(middle, x)[1]
    # Not as one graph: torch 2.11 checks q on the host, which breaks the graph.
    for function in (middle, torch.vmap(middle), torch.compile(middle, backend="aot_eager")):
        assert_equal(function(x), [3, 12])
    assert_equal(torch.func.grad(middle)(x[0]), [0, 0.5, 0.5])
    assert_equal(torch.func.jvp(middle, (x,), (x,))[1], [3, 12])
