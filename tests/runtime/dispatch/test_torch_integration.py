"""What Operation gives every primitive: autograd, tracing and subclasses, with no dispatcher for plain calls."""

import functools

import numpy
import pytest
import torch
from calls import CALLS, SAMPLES, each_call
from support import HAS_GPU, assert_equal, inf, nan, random
from torch._dynamo.utils import counters
from torch._subclasses import FakeTensorMode
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

import gpuprims
from gpuprims import bincount, scan, segment_reduce, select, sort, vectoradd
from gpuprims.runtime.dispatch.operation import OPERATIONS, forget_plans

DEVICE = "cuda" if HAS_GPU else "cpu"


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


@pytest.fixture
def quick_inductor():
    """On the CPU, most of inductor's time goes to trying vector instruction sets and to parsing their headers."""
    with torch._inductor.config.patch({"cpp.vec_isa_ok": False, "aot_inductor.compile_wrapper_opt_level": "O0"}):
        yield


@pytest.mark.long
def test_inductor_compiles_them_all(quick_inductor, pytestconfig):
    """Without a GPU it takes a third of them, unless all cases are asked for."""
    calls = list(CALLS.values())[:: 1 if HAS_GPU or pytestconfig.option.all_cases else 3]

    def everything(x):
        return torch.cat([call(x) for call in calls])

    x = random(24).to(DEVICE)
    compiled = torch.compile(everything, fullgraph=True, dynamic=True)
    assert_close(value_and_gradient(compiled, x), value_and_gradient(everything, x))


def test_compiles_out_and_calls_that_synchronise(backend):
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
def test_only_traced_calls_reach_the_dispatcher(call, monkeypatch):
    x = random(20)
    assert "torch.ops.gpuprims" in make_fx(lambda x: call(x))(x).code
    for operation in OPERATIONS.values():
        monkeypatch.setattr(operation, "_op", None)
    call(x)


class Recorder(TorchDispatchMode):
    """Keeps one call of each of our ops."""

    def __init__(self):
        super().__init__()
        self.calls = {}

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.namespace == "gpuprims":
            self.calls[op] = args
        return op(*args, **kwargs or {})


def record(*calls, device="cpu"):
    with Recorder() as recorder:
        for call in calls:
            call(random(20).to(device))
            value_and_gradient(call, random(20).to(device))
    return recorder.calls


@each_call
def test_modes_see_repeated_calls_and_their_backward_passes(call):
    def gradient(x, upstream):
        return torch.autograd.grad(call(x), x, upstream)

    x = random(20).to(DEVICE).requires_grad_()
    upstream, other = (torch.randn_like(call(x)) for _ in range(2))
    forget_plans()
    first = make_fx(gradient)(x, upstream)
    expected = gradient(x, other)
    repeated = make_fx(gradient)(x, upstream)
    assert repeated.code == first.code
    assert_close(repeated(x, other), expected)


@pytest.mark.all_cases
@pytest.mark.parametrize("saved", [torch.ops.gpuprims.cumsum.default, torch.ops.aten.mm.default], ids=str)
def test_selective_checkpointing_sees_repeated_calls(saved):
    def block(x):
        return scan.cumsum(scan.cumsum(x @ x, 1).sin(), 1, reverse=True).cos()

    contexts = functools.partial(create_selective_checkpoint_contexts, [saved])
    x = random((6, 6)).to(DEVICE)
    expected = value_and_gradient(lambda x: scan.cumsum(block(x), 1), x)
    forget_plans()  # the last cumsum then makes a plan between the forward pass and its recomputation
    checkpointed = functools.partial(checkpoint, block, use_reentrant=False, context_fn=contexts)
    assert_close(value_and_gradient(lambda x: scan.cumsum(checkpointed(x), 1), x), expected)


def test_a_repeated_call_refuses_an_inference_tensor_as_out(backend):
    ordinary = backend.put(torch.ones(3))
    with torch.inference_mode():
        frozen = ordinary.clone()
        scan.cumsum(ordinary, out=ordinary)
    with torch.no_grad(), pytest.raises(RuntimeError, match="inference tensor"):
        scan.cumsum(frozen, out=frozen)
    assert_equal(frozen, [1, 1, 1])


def test_a_repeated_call_follows_the_default_dtype(backend):
    ones = backend.put(torch.ones(3, dtype=torch.int64))
    assert scan.linear_recurrence(0.5, ones).dtype == torch.float32
    torch.set_default_dtype(torch.float64)
    try:
        assert scan.linear_recurrence(0.5, ones).dtype == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("make", [numpy.array, torch.tensor])
def test_an_option_may_change_in_place(make):
    x, dim = torch.ones(1, 2), make(0)
    assert_equal(scan.cumsum(x, dim), [[1, 1]])
    dim += 1
    assert_equal(scan.cumsum(x, dim), [[1, 2]])


@each_call
def test_calls_have_their_names_in_the_profiler(call):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        call(random(20))
    assert {event.name for event in profile.events()} & {op.name() for op in record(call)}


@pytest.fixture(scope="module")
def a_call_of_each_op():
    torch.manual_seed(0)
    return record(*CALLS.values(), device=DEVICE)


@pytest.mark.parametrize("name", OPERATIONS)
def test_opcheck(name, a_call_of_each_op):
    ((op, args),) = [(op, args) for op, args in a_call_of_each_op.items() if op.name() == name]
    has_gradient = OPERATIONS[name]._apply is not None and (name != "gpuprims::segment_spread" or args[3] is None)
    args = tree_map_only(
        torch.Tensor, lambda x: x.detach().requires_grad_(has_gradient and x.is_floating_point()), args
    )
    assert set(torch.library.opcheck(op, args).values()) == {"SUCCESS"}


class Everything(torch.nn.Module):
    def forward(self, x):
        return torch.cat([call(x) for call in CALLS.values()])


@pytest.mark.parametrize("strict", [False, True])
def test_export_with_a_dynamic_size(strict):
    shapes = ({0: torch.export.Dim.DYNAMIC},)
    program = torch.export.export(Everything(), (random(20).to(DEVICE),), dynamic_shapes=shapes, strict=strict)
    x = random(27).to(DEVICE)
    assert "gpuprims.cumsum" in str(program)
    assert_close(program.module()(x), Everything()(x))


class EveryArgument(torch.nn.Module):
    """Every kind of value that a schema takes, and every op as a sample calls it. Little else, to compile little."""

    def __init__(self):
        super().__init__()
        calls = record(*CALLS.values(), device=DEVICE)
        self.recorded = [x.detach().clone() for x in tree_leaves(list(calls.values())) if isinstance(x, torch.Tensor)]
        self.calls = list(zip(calls, tree_map_only(torch.Tensor, lambda x: ..., list(calls.values())), strict=True))

    def replay(self, tensors):
        """`tensors` take the places of the ellipses."""
        tensors = list(tensors)

        def fill(value):
            if isinstance(value, (list, tuple)):
                return [fill(each) for each in value]
            return tensors.pop(0) if value is ... else value

        return [op(*fill(args)) for op, args in self.calls]

    def forward(self, x, ids, offsets, lengths, recorded):
        size, reduce = x.shape[0], segment_reduce.segment_reduce
        return (
            self.replay(recorded),
            [vectoradd.add(x, number) for number in (2, 0.1, True, -inf, nan, 2 - 0.5j, -(2**63), 2**63)],
            vectoradd.add(3, x, alpha=-0.5),
            vectoradd.add(x, x, alpha=inf),
            vectoradd.add_n([x, x, x]),
            scan.cumsum(ids, offsets=offsets, exclusive=True),
            scan.cumprod(x, 0, dtype=torch.float64, reverse=True),
            scan.linear_recurrence(0.5, ids),
            *sort.sort_by_key(ids, x),
            *sort.group_by(ids, size, index_dtype=torch.int32),
            bincount.bincount(ids, x, length=size, dim=0),
            bincount.bincount(ids),
            reduce(x, "max", offsets=offsets, initial=-inf),
            reduce(x, "sum", lengths=lengths, unsafe=True, initial=1),
            reduce(x, "argmin", indices=ids, num_segments=size),
        )

    def inputs(self, size):
        inputs = random(size), torch.randint(3, (size,)), torch.tensor([1, 4, 4, size]), torch.tensor([2, size - 2])
        return (*(tensor.to(DEVICE) for tensor in inputs), self.recorded)

    def export(self, strict):
        sized = {0: torch.export.Dim.DYNAMIC}
        shapes = (sized, sized, None, None, [None] * len(self.recorded))
        return torch.export.export(self, self.inputs(9), dynamic_shapes=shapes, strict=strict)


def test_aot_inductor_passes_every_argument(quick_inductor, tmp_path):
    module = EveryArgument()
    inputs = module.inputs(12)
    program = module.export(strict=False)
    assert {node.target.name() for node in program.graph.nodes if "gpuprims" in str(node.target)} == set(OPERATIONS)
    package = torch._inductor.aoti_compile_and_package(program, package_path=str(tmp_path / "model.pt2"))
    assert_close(torch._inductor.aoti_load_package(package)(*inputs), module(*inputs), equal_nan=True)


def test_a_strict_export_saves_every_argument(tmp_path):
    module = EveryArgument()
    inputs = module.inputs(12)
    torch.export.save(module.export(strict=True), tmp_path / "model.pt2")
    assert_close(torch.export.load(tmp_path / "model.pt2").module()(*inputs), module(*inputs), equal_nan=True)


needs_jit_trace = pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this torch has no torch.jit.trace")


def prepared_in_pairs(x, way):
    lengths = bincount.bincount(x.argsort() // 2)
    boundaries = {way: lengths if way == "lengths" else scan.lengths_to_offsets(lengths)}
    return segment_reduce.prepare_segments(**boundaries, gather=x.argsort(), num_rows=x.shape[0])


TRACED_CALLS = CALLS | {
    "bins from the data": lambda x: bincount.bincount((x * x.shape[0]).abs().long(), x, minlength=2),
    "minlength from a size": lambda x: bincount.bincount((x > 0).long(), x, minlength=x.shape[0]),
    "length from a size": lambda x: bincount.bincount((x > 0).long(), x, length=x.shape[0]),
    "segments from the data": lambda x: segment_reduce.segment_softmax(x, indices=x.argsort() // 2),
    "groups from a size": lambda x: sort.group_by((x > 0).long(), x.shape[0])[1] * x[0],
    "alpha from a size": lambda x: vectoradd.add(x, x, alpha=x.shape[0]),
    "initial from the data": lambda x: segment_reduce.segment_reduce(
        x, "max", indices=x.argsort() // 2, initial=x.detach()[0]
    ),
    "prepared offsets": lambda x: segment_reduce.segment_reduce(x, "sum", segments=prepared_in_pairs(x, "offsets")),
    "prepared lengths": lambda x: segment_reduce.segment_reduce(x, "sum", segments=prepared_in_pairs(x, "lengths")),
    "prepared indices": lambda x: segment_reduce.segment_reduce(
        x,
        "mean",
        segments=segment_reduce.prepare_segments(indices=x.argsort() // 2, gather=x.argsort(), num_rows=x.shape[0]),
    ),
    "integers by key": lambda x: torch.mul(*sort.sort_by_key(x, (x * 9).int())),
    "out": lambda x: vectoradd.add(x.detach(), True, out=x.new_empty(0)) * x,
    "a pair as out": lambda x: x[sort.sort(x.detach(), out=(x.new_empty(0), x.new_empty(0, dtype=torch.int64)))[1]],
}


@needs_jit_trace
@pytest.mark.filterwarnings("error::torch.jit.TracerWarning", "ignore:.*torch.jit.* is deprecated")
@pytest.mark.parametrize("call", TRACED_CALLS.values(), ids=TRACED_CALLS.keys())
def test_a_jit_trace_is_right_on_new_inputs(call):
    example, x = random(20).to(DEVICE).requires_grad_(), random(27).to(DEVICE)
    call(example)  # so that there are plans
    for traced in (torch.jit.trace(call, example), torch.jit.trace(call, example.detach())):
        assert_close(value_and_gradient(traced, x), value_and_gradient(call, x))


@needs_jit_trace
@pytest.mark.filterwarnings("ignore:.*torch.jit.* is deprecated")
def test_a_jit_trace_checks_new_inputs():
    traced = torch.jit.trace(lambda ids: bincount.bincount(ids), torch.tensor([1]))
    assert traced(torch.tensor([], dtype=torch.int64)).shape == (0,)
    with pytest.raises(RuntimeError, match="input must be non-negative"):
        traced(torch.tensor([-1, 1]))


@needs_jit_trace
@pytest.mark.filterwarnings("ignore:.*torch.jit.* is deprecated")
def test_a_quantile_traced_on_one_item_is_never_wrong():
    def middle(x):
        return select.quantile(x, 0.5)

    x = torch.tensor([1.0, 2, 4, 8], device=DEVICE)
    with pytest.raises(RuntimeError, match="needs at least 2 items"):
        torch.jit.trace(middle, x[:1])
    with pytest.raises(RuntimeError, match="needs at least 2 items"):
        torch.jit.trace(middle, x)(x[:1])


@pytest.mark.parametrize("size", [2**60, 2**63 - 1, 2**63, 2**70])
@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda ids, size: bincount.bincount(ids, length=size), "length"),
        (lambda ids, size: bincount.bincount(ids.byte(), minlength=size), "minlength"),
        (lambda ids, size: bincount.bincount(ids[:, None].expand(-1, 64), length=size // 4, dim=0), "length"),
        (lambda ids, size: sort.group_by(ids, size), "num_groups"),
        (lambda ids, size: segment_reduce.segment_reduce(ids, "sum", indices=ids, num_segments=size), "num_segments"),
        (lambda ids, size: segment_reduce.segment_reduce(ids, "sum", indices=ids * min(size, 2**63 - 1)), "an index"),
        (lambda ids, size: segment_reduce.segment_softmax(ids * 1.0, indices=ids, num_segments=size), "num_segments"),
    ],
)
def test_sizes_that_overflow_are_refused(call, name, size):
    with pytest.raises(RuntimeError, match=f"{name}.* is too large"):
        call(torch.arange(2, device=DEVICE), size)


@pytest.mark.gpu
def test_reduce_overhead_replays_a_graph():
    from torch._inductor.cudagraph_trees import get_manager  # slow to import

    def function(x):
        checked = segment_reduce.segment_reduce(x, "sum", lengths=torch.full((4,), 6, device=x.device))
        return torch.cat([Everything()(x), checked])

    compiled = torch.compile(function, fullgraph=True, mode="reduce-overhead")
    counters.clear()
    for _ in range(4):
        x = random(24).cuda()
        assert_close(compiled(x), function(x))
    assert not counters["inductor"]["cudagraph_skips"]
    assert any(get_manager(0).roots.values())


@each_call
def test_vmap(backend, call):
    x = backend.put(random((20, 3)))

    def one_by_one(x):
        return torch.stack([call(example) for example in x.unbind(1)])

    assert_close(value_and_gradient(torch.vmap(call, 1), x), value_and_gradient(one_by_one, x))


@pytest.mark.parametrize("name", ["cumsum", "sort", "bincount_weights", "segment_mean", "discounted_returns"])
def test_vmap_reaches_the_kernels_and_compiles(backend, name):
    x, batched = backend.put(random((2, 3, 20))), torch.vmap(torch.vmap(CALLS[name]))
    assert gpuprims.explain(batched, x).backend == backend.name
    assert_close(torch.compile(batched, fullgraph=True, backend="aot_eager")(x), batched(x))


@pytest.mark.parametrize(
    "call",
    [
        lambda x, n: scan.cumsum(x, offsets=scan.lengths_to_offsets(n)),
        lambda x, n: sort.sort_values(x, offsets=n.cumsum(0)),
        lambda x, n: segment_reduce.segment_reduce(x, "max", lengths=n),
        lambda x, n: segment_reduce.segment_softmax(x[:3], indices=n, num_segments=5),
    ],
)
def test_vmap_over_boundaries_checks_them(call):
    x, lengths = random((2, 5)), torch.tensor([[2, 0, 3], [1, 3, 1]])
    assert_close(torch.vmap(call)(x, lengths), torch.stack(list(map(call, x, lengths))))
    with pytest.raises(RuntimeError, match=r"must|negative"):
        torch.vmap(call)(x, lengths * torch.tensor([[1], [-1]]))


@each_call
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_gradients_of_each_example_and_batched_gradients(call, dtype):
    x = random((3, 20), dtype)
    expected = torch.stack([value_and_gradient(call, example)[1] for example in x])
    assert_close(torch.vmap(torch.func.grad(lambda x: call(x).sin().sum()))(x), expected)
    jacobians = [torch.autograd.functional.jacobian(call, x[0], vectorize=vectorize) for vectorize in (False, True)]
    assert_close(*jacobians)


@pytest.mark.parametrize(
    ("reduce", "data", "initial"),
    [
        ("prod", [2, 0, 3], None),
        ("prod", [0, 0, -3], 2),
        ("max", [-inf, -inf], None),
        ("max", [3, 3, 1], 3),
        ("min", [nan, 1], None),
        ("logsumexp", [-inf, -inf], None),
    ],
)
def test_torch_func_is_right_at_special_values(reduce, data, initial):
    def function(x):
        return segment_reduce.segment_reduce(x, reduce, offsets=torch.tensor([0, len(x)]), initial=initial)[0]

    x = torch.tensor(data, dtype=torch.float64)
    expected = torch.autograd.functional.jacobian(function, x)
    assert_close(torch.func.grad_and_value(function)(x), (expected, function(x)), equal_nan=True)
    assert_close(torch.func.jacfwd(function)(x), expected)
    if reduce == "prod":
        assert_close(torch.func.hessian(function)(x), torch.autograd.functional.hessian(function, x))


def test_deterministic_mode(backend):
    x = backend.put(random(20))
    expected = value_and_gradient(Everything(), x)
    torch.use_deterministic_algorithms(True)
    try:
        assert_close(value_and_gradient(Everything(), x), expected)
    finally:
        torch.use_deterministic_algorithms(False)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["cumsum", "cumprod", "logcumsumexp", "softmax"])
def test_autocast_gives_torchs_dtypes(name):
    x, offsets = torch.ones(9, dtype=torch.float16, device="cuda"), torch.tensor([0, 9], device="cuda")
    ours = getattr(scan, name, functools.partial(segment_reduce.segment_softmax, offsets=offsets))
    with torch.autocast("cuda"):
        for function in (ours, torch.compile(ours, fullgraph=True, backend="aot_eager")):
            assert_close(function(x), getattr(torch, name)(x, 0))
    assert ours(x).dtype == torch.float16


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


@pytest.mark.parametrize("name", [name for name, sample in SAMPLES.items() if not sample.saves_result])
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


def test_a_tensor_that_outlived_its_transform(backend):
    escaped = []
    torch.func.grad(lambda x: escaped.append(x * 2) or x.sum())(backend.put(torch.ones(3)))
    assert scan.cumsum(escaped[0]).tolist() == [2, 4, 6]
