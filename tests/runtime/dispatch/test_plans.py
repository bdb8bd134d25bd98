"""A plan serves a class of sizes. Meta tensors stand in for a GPU's, and a log for its kernels."""

import gc
import random
import weakref
from unittest import mock

import pytest
import torch
from calls import CALLS, SAMPLES, each_call
from random_shapes import draw_case
from support import assert_equal, assert_same_bits
from torch.utils._pytree import tree_map_only

import gpuprims
from gpuprims import bincount, scan, vectoradd
from gpuprims.runtime import cuda
from gpuprims.runtime.architecture import MODELS, describe_gpu
from gpuprims.runtime.compiler import cache
from gpuprims.runtime.dispatch import operation, plan_cache, registry
from gpuprims.runtime.problem import TensorSpec
from gpuprims.runtime.samples import Case
from gpuprims.runtime.symbolic import Trace


@pytest.fixture
def traces():
    operation.forget_plans()
    with mock.patch.object(Trace, "compile", autospec=True, side_effect=Trace.compile) as compile:
        yield compile
    operation.forget_plans()


@pytest.fixture(params=["cuda", "triton"])
def launches(request, monkeypatch, traces):
    """What each launch was given, with a TensorSpec for each tensor."""
    from gpuprims.runtime.triton import launch  # not before conftest has chosen the interpreter

    log = []

    def logger(*kernel):
        return lambda *arguments: log.append((*kernel, tree_map_only(torch.Tensor, TensorSpec.of, arguments)))

    def compile_triton(kernel, programs, warps, arguments, max_registers):
        classes = tree_map_only(int, lambda value: (value == 1, value % 16 == 0, value >= 2**31), arguments)
        return lambda programs: logger(kernel, programs, warps, tree_map_only(torch.Tensor, lambda _: None, classes))

    monkeypatch.setattr(registry, "find_target", lambda device, preferred: describe_gpu(*MODELS["sm_90"], 132))
    monkeypatch.setattr(cache, "find", logger)
    monkeypatch.setattr(cuda, "stream_getter", lambda gpu: None)
    monkeypatch.setattr(launch, "_compile", compile_triton)
    monkeypatch.setattr(operation, "_can_keep", lambda *arguments: True)
    monkeypatch.setattr("gpuprims.sort.cuda.long_rows.empty_cuda", lambda *spec: TensorSpec(*spec))
    with gpuprims.use_backend(request.param):
        yield log


def draws(sample, count):
    """Each comes with a neighbour, which often takes the same plan."""
    rng = random.Random(sample.name)
    for _ in range(count):
        case, dtype = draw_case(rng, sample), rng.choice(sorted(sample.dtypes, key=str))
        grown = rng.randrange(len(case.shape))
        step = rng.choice([1, 16, case.shape[grown] // 9])
        neighbour = tuple(size + step * (dim == grown) for dim, size in enumerate(case.shape))
        yield case, dtype
        yield case._replace(shape=neighbour), dtype


@pytest.mark.all_cases
@pytest.mark.parametrize("sample", SAMPLES.values(), ids=SAMPLES.keys())
def test_a_plan_for_other_sizes_launches_what_a_new_one_would(sample, launches, pytestconfig):
    reached = False
    for case, dtype in draws(sample, 300 if pytestconfig.option.stress else 8):
        sample.run_on_meta(case, dtype)
        actual, launches[:] = launches[:], []
        finds_none = mock.patch.object(plan_cache.PlanCache, "find", return_value=None)
        with finds_none, mock.patch.object(operation, "_can_keep", return_value=False):
            sample.run_on_meta(case, dtype)
        assert actual == launches, (case, dtype)
        reached, launches[:] = reached or bool(launches), []
    assert reached


@pytest.mark.all_cases
@pytest.mark.parametrize("sample", SAMPLES.values(), ids=SAMPLES.keys())
def test_new_lengths_need_few_new_plans(sample, launches, traces):
    dtype = torch.float32 if torch.float32 in sample.dtypes else torch.int64
    own = max(sample.cases, key=lambda case: len(case.shape) * (case.strides is None))

    def run(length):
        shape = (length,) if len(own.shape) == 1 else (1, length, 16)[: len(own.shape)]
        sample.run_on_meta(Case(shape, own.options), dtype)

    run(1100)
    per_class = traces.call_count
    for length in range(1101, 1131):
        run(length)
    assert launches
    assert traces.call_count <= 2 * per_class


def test_a_size_among_the_options_is_as_free(launches, traces):
    ids = torch.empty(999, dtype=torch.int64, device="meta")
    assert [len(bincount.bincount(ids, length=length)) for length in range(600, 700)] == list(range(600, 700))
    assert (len(launches), traces.call_count) == (100, 1)
    for length in (True, 600.0):
        with pytest.raises(TypeError, match="length must be an int"):
            bincount.bincount(ids, length=length)


def test_new_sizes_leave_nothing_behind(launches):
    def objects_after(lengths):
        for length in lengths:
            scan.cumsum(torch.empty(length, 16, device="meta"))
            launches.clear()
        gc.collect()
        return len(gc.get_objects())

    before = objects_after(range(1000, 1000 + 2 * plan_cache.MAX_FRAMES))
    assert objects_after(range(1500, 2000)) - before < 100


def test_the_plans_are_bounded(traces, monkeypatch):
    monkeypatch.setattr(plan_cache, "MAX_KEYS", 4)
    monkeypatch.setattr(plan_cache, "MAX_PLANS", 2)
    x = torch.ones([2] * 9)
    for dim in range(9):
        assert scan.cumsum(x, dim).max() == 2
        assert vectoradd.add(x.movedim(0, dim), x).max() == 2
    assert len(scan.operations.cumsum._plans) <= 4
    ((signature,),) = vectoradd.operations.add._plans.values()
    assert signature._count <= 2 < traces.call_count - 9


def test_repeated_sizes_hide_no_other_call(traces):
    def after_repeats(*others, **options):
        for _ in range(plan_cache.MIN_REPEATS + 3):
            assert_equal(bincount.bincount(ids, weights, length=3), [1, 0, 5])
        (signature, *_), *_ = bincount.operations.bincount._plans.values()
        assert signature.find is not signature.find_any
        return bincount.bincount(*others, **options)

    ids, weights = torch.tensor([0, 2, 2]), torch.tensor([1.0, 2, 3])
    assert_equal(after_repeats(ids, weights, length=2), [1, 0])
    assert_equal(after_repeats(ids[:2], weights[:2], length=3), [1, 0, 2])
    assert_equal(after_repeats(ids, weights[:1].expand(3), length=3), [1, 0, 2])
    assert after_repeats(ids, weights.double(), length=3).dtype == torch.float64
    assert after_repeats(ids, weights.clone().requires_grad_(), length=3).requires_grad
    with pytest.raises(RuntimeError, match="weights"):
        after_repeats(ids, weights[:2], length=3)


@pytest.mark.parametrize("repeats", [1, plan_cache.MIN_REPEATS + 3])
def test_a_tensor_given_twice_hides_no_other_call(traces, repeats):
    x = torch.arange(3.0)
    for other in (x + 1, x, x.double(), x, x[1:2], x, x.clone().requires_grad_(), x):
        for _ in range(repeats):
            result = vectoradd.add(x, other)
            torch.testing.assert_close(result, x + other)
            assert result.requires_grad == other.requires_grad


def test_repeated_sizes_keep_no_tensor_alive(traces):
    x = torch.ones(3)
    for _ in range(plan_cache.MIN_REPEATS + 3):
        vectoradd.add(x, x)
    reference = weakref.ref(x)
    del x
    assert reference() is None


def test_sizes_that_disagree_raise_after_those_that_agree(backend):
    x, y = backend.put((torch.ones(6), torch.ones(7)))
    assert_equal(backend.run(vectoradd.add, x, x.clone()), [2] * 6)
    with pytest.raises(RuntimeError, match="must match"):
        vectoradd.add(x, y)


@each_call
def test_real_results_do_not_depend_on_the_size_that_came_first(backend, call, traces):
    first, second = backend.put((torch.randn(backend.size(21, 3001)), torch.randn(backend.size(26, 3500))))
    expected = call(second)
    operation.forget_plans()
    call(first)
    assert_same_bits(call(second), expected)


@pytest.mark.parametrize("name", ["cumsum", "add", "sort", "segment_sum"])
def test_a_default_device_keeps_the_direct_route(backend, name):
    x = backend.put(torch.randn(9)).requires_grad_()
    expected = CALLS[name](x)
    indirect = mock.patch.object(operation.Operation, "_call_indirectly", side_effect=AssertionError)
    with indirect, torch.device(backend.device):
        actual = CALLS[name](x)
        with torch.device("cpu"):
            assert_same_bits(CALLS[name](x), expected)
        assert torch.empty(1).device == backend.device
    assert_same_bits(actual, expected)
    assert_equal(*(torch.autograd.grad(each.sum(), x)[0] for each in (actual, expected)))


def test_a_default_device_moves_no_result_and_hides_no_call():
    seen = []

    class Watched(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            seen.append(function)
            return super().__torch_function__(function, types, args, kwargs)

    class Watching(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            seen.append(function)
            return function(*args, **kwargs or {})

    x = torch.ones(3)
    with torch.device("meta"):
        assert scan.cumsum(x).tolist() == [1, 2, 3]
        assert type(scan.cumsum(x.as_subclass(Watched))) is Watched
        with Watching():
            scan.cumsum(x)
    assert seen.count(torch.ops.gpuprims.cumsum.default) == 2
