"""accelerate(), through torch's own functions."""

import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support import assert_equal, assert_same_bits, nan, random
from torch.autograd import forward_ad
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves

import gpuprims
from gpuprims.acceleration import override

CUDA_ONLY = pytest.mark.parametrize(
    "acceleration_backend", [pytest.param("cuda", marks=pytest.mark.gpu)], indirect=True
)


def served_by_us(function, *args):
    with gpuprims.record_calls() as calls:
        result = function(*args)
    return result, any(not call.name.startswith("aten::") for call in calls)


def why_left_to_torch(function, *args):
    """The reason for each op of torch's that the record shows."""
    with gpuprims.record_calls() as calls:
        function(*args)
    left = [call for call in calls if call.name.startswith("aten::")]
    assert all(call.backend == "torch" and call.reasons[0] in str(calls) for call in left)
    return {call.name: call.reasons[0] for call in left}


def pair(x):
    return x.new_empty(0), x.new_empty(0, dtype=torch.int64)


def lengths(x):
    return torch.tensor([1, 0, len(x) - 1], device=x.device)


FORMS = {
    "cumsum": lambda x: x.cumsum(1),
    "cumsum dtype": lambda x: (x > 0).cumsum(0, dtype=torch.int32),
    "cumsum in place": lambda x: x.cumsum_(0),
    "cumsum out": lambda x: torch.cumsum(x, 1, out=x.new_zeros(len(x), 2 * x.shape[1])[:, ::2]),
    "cumprod": lambda x: x.cumprod(-1),
    "cumprod in place": lambda x: x.cumprod_(1),
    "cumprod out": lambda x: torch.cumprod(x, 1, out=x.new_empty(0)),
    "logcumsumexp": lambda x: x.logcumsumexp(1),
    "logcumsumexp out": lambda x: torch.logcumsumexp(x, 1, out=x.new_empty(0)),
    "cummax": lambda x: x.cummax(1),
    "cummin out": lambda x: torch.cummin(x, 1, out=pair(x)),
    "sort": lambda x: x.sort(),
    "sort of gaps": lambda x: x[:, None, ::2].sort(dim=0, descending=True, stable=True),
    "sort out": lambda x: torch.sort(x, out=pair(x)),
    "sort onto itself": lambda x: torch.sort(x, out=(x, torch.empty_like(x, dtype=torch.int64))),
    "argsort": lambda x: x.argsort(1),
    "bincount": lambda x: (x[0] > 0).long().bincount(minlength=3),
    "bincount weights": lambda x: (x[0] > 0).long().bincount(x[1]),
    "segment_reduce": lambda x: torch.segment_reduce(x.contiguous(), "sum", lengths=lengths(x), initial=1),
    "segment_reduce given both": lambda x: torch.segment_reduce(
        x.contiguous(), "max", lengths=lengths(x), offsets=lengths(x).cumsum(0)
    ),
}


@pytest.mark.parametrize("is_transposed", [False, True], ids=["contiguous", "transposed"])
@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS.keys())
def test_every_form_keeps_values_dtypes_and_strides(accelerated, form, is_transposed):
    x = random((6, 6)).t() if is_transposed else random((6, 6))
    x = accelerated.put(x)
    actual, is_ours = served_by_us(form, x.clone())
    with gpuprims.use_backend("torch"):
        expected, was_ours = served_by_us(form, x.clone())
    assert is_ours
    assert not was_ours
    assert_close(actual, expected)
    assert [each.stride() for each in tree_leaves(actual)] == [each.stride() for each in tree_leaves(expected)]


@pytest.mark.parametrize("reduce", ["sum", "mean", "prod", "amax", "min"])
def test_backward_of_segments(accelerated, reduce):
    def gradient(x):
        result = torch.segment_reduce(x.requires_grad_(), reduce, lengths=lengths(x))
        return served_by_us(lambda: torch.autograd.grad(result, x, torch.ones_like(result)))

    x = accelerated.put(random((6, 4)))
    with gpuprims.use_backend(accelerated.name), torch.autograd.set_multithreading_enabled(False):
        actual, is_ours = gradient(x)
        with gpuprims.use_backend("torch"):
            assert_close(actual, gradient(x)[0])
    assert is_ours


def test_autograd_sees_in_place_forms(accelerated):
    x = accelerated.put(torch.ones(4)).requires_grad_()
    (x * 2).cumsum_(0).sum().backward()
    assert_equal(x.grad, [8, 6, 4, 2])
    result = x.exp()
    result.cumsum_(0)
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        result.sum().backward()


def test_torch_becomes_right(accelerated):
    ties = accelerated.put(torch.tensor([3.0, 3, 1])).requires_grad_()
    with torch.autograd.set_multithreading_enabled(False):  # so that the interpreter is preferred there too
        (-torch.segment_reduce(ties, "max", lengths=accelerated.put(torch.tensor([3])))).backward()
    assert_equal(ties.grad, [-0.5, -0.5, 0])
    assert_equal(accelerated.put(torch.tensor([-nan, 1, 0])).argsort(), [2, 1, 0])


@CUDA_ONLY
def test_torch_becomes_repeatable_and_wide(accelerated):
    x = torch.rand(2**24, device="cuda")
    assert_same_bits(x.cumsum(0), gpuprims.scan.cumsum(x))
    assert torch.ones(30000, 2, dtype=torch.float16, device="cuda").cumsum(0)[-1, 0] == 30000
    with torch.autocast("cuda"):
        assert x.half().cumsum(0).dtype == torch.float32


@pytest.mark.parametrize(
    "call",
    [
        lambda x: x.add(x),
        lambda x: x.to(torch.complex64).cumsum(0),
        lambda x: x[:0].long().bincount(x[:0]),
        lambda x: x[0].sort(),
    ],
)
def test_the_rest_goes_to_torch(accelerated, call):
    x = random(5)
    actual, is_ours = served_by_us(call, accelerated.put(x))
    assert not is_ours
    assert_close(actual, call(x), check_device=False)


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda x: x.cumsum(2), IndexError),
        (lambda x: x.t().sort(2), IndexError),
        (lambda x: x.cumsum_(0, dtype=torch.float64), RuntimeError),
        (lambda x: torch.sort(x, out=(x.clone(), x.clone())), RuntimeError),
        (lambda x: (x[0].long() - 9).bincount(), RuntimeError),
        (lambda x: torch.segment_reduce(x, "argmax", lengths=lengths(x)), RuntimeError),
        (lambda x: torch.segment_reduce(x, "sum", lengths=lengths(x), axis=1), RuntimeError),
        (lambda x: torch.segment_reduce(x, "sum", lengths=lengths(x) + 1), RuntimeError),
    ],
)
def test_errors_stay_errors(accelerated, call, error):
    with pytest.raises(error):
        call(accelerated.put(random((3, 3))))


def ints(x, *shape):
    return x.new_zeros(shape, dtype=torch.int64)


def segment_gradient(upstream, result, data, **options):
    return torch.ops.aten._segment_reduce_backward(upstream, result, data, "max", **options)


MALFORMED = {
    "empty offsets": (
        lambda x: torch.segment_reduce(x.new_ones(6, 9, 1, 1, 8), "sum", offsets=ints(x, 5, 0, 0, 9, 2), axis=4),
        "offsets must be 1-D, or have",
    ),
    "empty lengths": (
        lambda x: torch.segment_reduce(x, "sum", lengths=ints(x, 0, 2), axis=1, unsafe=True),
        "lengths must be 1-D, or have",
    ),
    "too few rows": (
        lambda x: torch.segment_reduce(x, "sum", offsets=ints(x, 2, 2), axis=1),
        "offsets must be 1-D, or have",
    ),
    "rows of empty data": (
        lambda x: torch.segment_reduce(x[:, :0], "sum", offsets=ints(x, 1, 2), axis=1),
        "offsets must be 1-D, or have",
    ),
    "no boundary": (lambda x: torch.segment_reduce(x, "sum", offsets=ints(x, 0)), "at least one boundary"),
    "0-d data": (lambda x: torch.segment_reduce(x[0, 0], "sum", lengths=ints(x)), "at least one dimension"),
    "lengths that wrap to 0": (
        lambda x: torch.segment_reduce(x[:0], "sum", lengths=ints(x, 4) + 2**62),
        "lengths must sum",
    ),
    "small grad": (lambda x: segment_gradient(x[:1], x, x, lengths=lengths(x)), "grad must be"),
    "empty grad": (lambda x: segment_gradient(x[:0], x, x, lengths=lengths(x)), "grad must be"),
    "0-d grad": (lambda x: segment_gradient(x[0, 0], x, x, lengths=lengths(x)), "grad must be"),
    "narrow grad": (lambda x: segment_gradient(x.half(), x, x, lengths=lengths(x)), "grad must be"),
    "small output": (lambda x: segment_gradient(x, x[:, :1], x, lengths=lengths(x)), "output must be"),
    "gradient's axis": (lambda x: segment_gradient(x, x, x, lengths=lengths(x), axis=1), "axis must be the last"),
    "gradient's rows": (lambda x: segment_gradient(x, x, x, lengths=ints(x, 1, 3), axis=1), "lengths must be 1-D, or"),
    "cummax helper": (lambda x: torch._cummax_helper(x, x[:1].clone(), ints(x, 1), 0), "must have input's shape"),
    "cummin helper": (
        lambda x: torch._cummin_helper(x.long(), ints(x, 3, 3), ints(x, 0), 0),
        "must have input's shape",
    ),
    "bins that wrap": (lambda x: torch.bincount(ints(x, 3) + (2**63 - 1), x[0].to(torch.uint16)), "must be below 2"),
}


@pytest.mark.all_cases
@pytest.mark.parametrize(("call", "message"), MALFORMED.values(), ids=MALFORMED.keys())
def test_malformed_calls_get_our_error_every_time(accelerated, call, message):
    for _ in range(2):
        with pytest.raises(RuntimeError, match=message):
            call(accelerated.put(torch.ones(3, 3)))


@pytest.mark.parametrize(
    "call",
    [
        lambda x: torch.segment_reduce(x[:0], "sum", offsets=torch.tensor([0, 99])),
        lambda x: torch.segment_reduce(x[:0], "sum", lengths=torch.tensor([99]), unsafe=True),
        lambda x: torch.segment_reduce(x, "sum", offsets=torch.tensor([-9, 1]), unsafe=True),
        lambda x: torch.segment_reduce(x, "sum", lengths=torch.tensor([-9, 1]), unsafe=True),
        lambda x: segment_gradient(x[:1], x[:1], x[:0], offsets=torch.tensor([0, 99])),
    ],
)
def test_boundaries_are_checked_before_they_go_to_torch(call, monkeypatch):
    """The CPU stands for a GPU that has no kernels of ours. There the assertion would end the process."""
    monkeypatch.setattr(gpuprims.acceleration, "DISPATCH_KEY", "CPU")
    with gpuprims.use_backend("auto"), gpuprims.accelerate():
        for _ in range(2):
            with pytest.raises(RuntimeError, match="offsets must not decrease"):
                call(torch.ones(3, 3))


@pytest.mark.parametrize(
    ("shape", "name", "boundaries"),
    [
        ((0, 3), "lengths", (2,)),
        ((0,), "offsets", (3,)),
        ((2, 0), "offsets", (2, 3)),
        ((0, 4), "offsets", (0, 3)),
        ((4, 2), "offsets", (1,)),
    ],
)
def test_empty_segments_keep_torchs_results(accelerated, shape, name, boundaries):
    def call(x):
        options = {name: ints(x, *boundaries), "axis": len(boundaries) - 1, "initial": 2}
        result = torch.segment_reduce(x.requires_grad_(), "sum", **options)
        return result, torch.autograd.grad(result, x, torch.ones_like(result))

    with gpuprims.use_backend("torch"):
        expected = call(torch.ones(shape))
    assert_close(call(accelerated.put(torch.ones(shape))), expected, check_device=False)


def test_small_exact_calls_go_to_torch_on_triton(accelerated, monkeypatch):
    monkeypatch.setattr(override, "MANY_ITEMS", 99)
    small, large = (accelerated.put(torch.ones(size, dtype=torch.int64)) for size in (98, 99))
    assert served_by_us(torch.cumsum, small, 0)[1] == (accelerated.name == "cuda")
    assert served_by_us(torch.cumsum, large, 0)[1]


@pytest.mark.all_cases
@pytest.mark.parametrize(
    ("call", "reasons"),
    [
        (lambda x: x.to(torch.complex64).cumsum(0), {"aten::cumsum": "no kernel takes torch.complex64"}),
        (lambda x: x[0].sort(), {"aten::sort.stable": "the input is empty or 0-d"}),
        (lambda x: x.cumsum(0), {}),
    ],
    ids=["dtype", "0-d", "ours"],
)
def test_the_record_says_why_a_call_is_left_to_torch(accelerated, call, reasons):
    assert why_left_to_torch(call, accelerated.put(random(5))) == reasons


def test_the_record_shows_small_calls_and_the_torch_backend(accelerated, monkeypatch):
    monkeypatch.setattr(override, "MANY_ITEMS", 99)
    x = accelerated.put(torch.ones(97, dtype=torch.int64))
    if accelerated.name == "triton":
        assert "only the CUDA backend" in why_left_to_torch(torch.cumsum, x, 0)["aten::cumsum"]
    with gpuprims.use_backend("torch"):
        assert why_left_to_torch(torch.cumsum, x, 0) == {"aten::cumsum": "the torch backend was asked for"}


def test_the_torch_backend_reaches_the_original_kernels(accelerated):
    x = accelerated.put(torch.tensor([3, 1, 2], dtype=torch.uint32))  # which no kernel takes, and is sorted as int32
    with gpuprims.record_calls() as calls:
        assert gpuprims.sort.argsort(x).tolist() == [1, 2, 0]
    assert [(call.name, call.backend) for call in calls] == [("argsort", "torch")]


def test_it_nests_and_restores_torch(acceleration_backend):
    x = acceleration_backend.put(random(5))

    def is_on():
        return served_by_us(torch.cumsum, x, 0)[1]

    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        outer = gpuprims.accelerate()
    with outer:
        with pytest.raises(KeyError), gpuprims.accelerate():
            raise KeyError
        assert is_on()
    assert not is_on()
    with pytest.raises(KeyError), gpuprims.accelerate():
        raise KeyError
    assert not is_on()


@CUDA_ONLY
def test_other_threads_and_graphs_take_it(accelerated, monkeypatch):
    monkeypatch.setattr(override, "MANY_ITEMS", 999)
    x, choices, graph = torch.ones(99, device="cuda"), [], torch.cuda.CUDAGraph()
    thread = threading.Thread(target=lambda: choices.append(gpuprims.explain(torch.cumsum, x, 0).kernel))
    thread.start()
    thread.join()
    assert choices == ["scan.cuda.rows"]
    x.sort(), x.long().cumsum(0)
    with torch.cuda.graph(graph):
        result = x.long().cumsum(0).float().sort(descending=True).values
    x.fill_(2)
    graph.replay()
    assert result[0] == 198


def test_it_may_end_while_other_threads_call(acceleration_backend):
    x, is_done = acceleration_backend.put(torch.ones(9, dtype=torch.complex64)), threading.Event()

    def work():
        while not is_done.is_set():
            x.cumsum(0)

    with ThreadPoolExecutor(2) as pool:
        workers = [pool.submit(work) for _ in range(2)]
        for _ in range(30):
            with gpuprims.accelerate():
                time.sleep(0.001)
        is_done.set()
        assert [worker.exception() for worker in workers] == [None, None]


@pytest.mark.parametrize("name", ["cumsum", "cumprod", "cummax", "sort"])
def test_forward_mode_lies_above_it(accelerated, name):
    def function(x):
        return tree_leaves(getattr(x, name)(0))[0]

    x, tangent = accelerated.put((random(5), random(5)))
    with gpuprims.use_backend("torch"):
        expected = torch.func.jvp(function, (x,), (tangent,))
    assert_close(torch.func.jvp(function, (x,), (tangent,)), expected)
    with forward_ad.dual_level():
        actual, is_ours = served_by_us(function, forward_ad.make_dual(x, tangent))
        assert_close(tuple(forward_ad.unpack_dual(actual)), expected)
    assert is_ours


def test_torch_func_and_compile_lie_above_it(accelerated):
    def function(x):
        return x.cumsum(0).sort().values.square().sum()

    x = random((3, 5))
    with gpuprims.use_backend("torch"):
        expected = torch.vmap(torch.func.grad(function))(x), function(x)
    assert_close(torch.vmap(torch.func.grad(function))(accelerated.put(x)).cpu(), expected[0])
    assert_close(torch.compile(function, backend="aot_eager", fullgraph=True)(accelerated.put(x)).cpu(), expected[1])


def test_dynamo_compiles_none_of_its_frames(accelerated):
    x, graphs = accelerated.put(random((3, 5))), []

    @torch.compiler.disable(recursive=False)  # as a frame that dynamo has given up on
    def eager(x):
        return x.t().sort().values

    torch.compiler.reset()
    compiled = torch.compile(lambda x: eager(x), backend=lambda graph, inputs: graphs.append(graph) or graph)
    assert served_by_us(compiled, x)[1]
    assert graphs == []
