"""What Operation gives every primitive: autograd, tracing and subclasses, with no dispatcher for plain calls."""

import pytest
import torch
from calls import CALLS, each_call
from support import HAS_GPU, assert_equal, random
from torch._subclasses import FakeTensorMode
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from torch.testing._internal.two_tensor import TwoTensor

import gpuprims
from gpuprims import bincount, scan, segment_reduce, vectoradd

NEED_THEIR_RESULT = {
    "segment_softmax",
    "segment_indices",
    "segment_max",
    "logcumsumexp",
    "linear_recurrence",
}  # for their gradients


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


def value_and_gradient(call, x):
    x = x.detach().requires_grad_()
    result = call(x)
    return result.detach(), *torch.autograd.grad(result.sin().sum(), x)


def on_the_cpu(function, *args):
    with gpuprims.use_backend("torch"):
        return function(*args)


@each_call
def test_compiles_whole_with_dynamic_shapes(backend, call):
    compiled = torch.compile(call, fullgraph=True, dynamic=True, backend="aot_eager")
    for size, stance in [(20, "default"), (27, "fail_on_recompile")]:
        x = random(size)
        with torch.compiler.set_stance(stance):
            actual = value_and_gradient(compiled, backend.put(x))
        assert_close(actual, on_the_cpu(value_and_gradient, call, x), check_device=False)


def test_inductor_compiles_them_all():
    def everything(x):
        return torch.cat([call(x) for call in CALLS.values()])

    x = random(24).to("cuda" if HAS_GPU else "cpu")
    compiled = torch.compile(everything, fullgraph=True, dynamic=True)
    assert_close(value_and_gradient(compiled, x), value_and_gradient(everything, x))


def test_compiles_out_and_calls_that_wait_for_the_host(backend):
    def function(x, ids, out):
        vectoradd.add(x, x, out=out)
        counts = bincount.bincount(ids)
        return counts, segment_reduce.segment_reduce(x, "sum", lengths=counts)

    x, ids, out = backend.put((torch.arange(4.0), torch.tensor([0, 2, 2, 2]), torch.empty(4)))
    counts, sums = torch.compile(function, fullgraph=True, backend="aot_eager")(x, ids, out)
    assert (counts.tolist(), sums.tolist(), out.tolist()) == ([1, 0, 3], [0, 0, 6], [0, 2, 4, 6])


def test_a_compiled_function_follows_use_backend():
    graphs = []
    compiled = torch.compile(scan.cumsum, fullgraph=True, backend=lambda graph, _: graphs.append(graph.code) or graph)
    for name in ("auto", "torch"):
        with gpuprims.use_backend(name):
            compiled(torch.ones(3))
        assert repr(name) in graphs[-1]


@each_call
def test_only_traced_calls_reach_the_dispatcher(call):
    x = random(20)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        call(x)
    assert not any(event.name.startswith("gpuprims::") for event in profile.events())
    assert "torch.ops.gpuprims" in make_fx(lambda x: call(x))(x).code


@each_call
def test_inference_mode_and_parameters(backend, call):
    x = random(20)
    expected = on_the_cpu(call, x)
    with torch.inference_mode():
        assert_close(backend.run(call, x), expected)
    assert_close(call(torch.nn.Parameter(backend.put(x))).cpu(), expected)


@each_call
def test_fake_and_meta_tensors(call):
    expected = call(random(20)).shape
    assert call(torch.empty(20, device="meta")).shape == expected
    with FakeTensorMode():
        assert call(torch.empty(20)).shape == expected


@pytest.mark.parametrize("name", sorted(CALLS.keys() - NEED_THEIR_RESULT))
def test_results_may_be_changed_in_place(backend, name):
    x = backend.put(random(20)).requires_grad_()
    before = x.detach().clone()
    CALLS[name](x).mul_(0).sum().backward()
    assert_equal(x.grad, torch.zeros(20))
    assert_equal(x.detach(), before)


def test_tensors_that_are_more_than_their_memory(backend):
    z = backend.put(random(9, torch.complex64))
    assert_close(scan.cumsum(z.conj().imag), -z.imag.cumsum(0))
    assert_equal(vectoradd.add(z.real, torch._efficientzerotensor(9, device=z.device)), z.real)
    assert_close(scan.cumsum(TwoTensor(z.real, z.imag.as_strided((9,), (2,), 0))).b, z.real.cumsum(0))


@each_call
def test_forward_mode_and_torch_func(call):
    x, tangent = random(20, torch.float64), random(20, torch.float64)
    jacobian = torch.autograd.functional.jacobian(call, x)
    assert_close(torch.func.jacrev(call)(x), jacobian)
    with forward_ad.dual_level():
        assert_close(forward_ad.unpack_dual(call(forward_ad.make_dual(x, tangent))).tangent, jacobian @ tangent)
