"""unique and unique_consecutive."""

import itertools

import numpy
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import DTYPES, INTEGERS, assert_equal, assert_same_bits, inf, nan, random, shapes, tensors
from torch.testing import assert_close

import gpuprims
from gpuprims.compact import distinct, unique, unique_consecutive

EVERYTHING = {"return_inverse": True, "return_counts": True, "return_index": True}


def oracle(function, x, dim=None):
    """torch's results, and then the first positions."""
    values, inverse, counts = getattr(torch, function.__name__)(x, return_inverse=True, return_counts=True, dim=dim)
    return values, inverse, counts, torch.from_numpy(numpy.unique(inverse.flatten(), return_index=True)[1])


def run(backend, function, *args, **kwargs):
    """Asserts that this backend encodes the runs. Triton leaves long sorts to torch."""
    with gpuprims.record_calls() as calls:
        results = backend.run_anywhere(function, *args, **kwargs)
    (call,) = [call for call in calls if call.name == "encode_runs"]
    if "bfloat16 wrongly" not in " ".join(call.reasons):
        assert call.backend == backend.name
    return results


each_function = pytest.mark.parametrize("function", [unique, unique_consecutive])


@each_function
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype(backend, function, dtype):
    x = random(5, dtype)[torch.randint(5, (backend.size(70, 20_011),))][1:]
    assert_close(run(backend, function, x, **EVERYTHING), oracle(function, x), rtol=0, atol=0)
    assert_equal(run(backend, function, x), oracle(function, x)[0])


@pytest.mark.parametrize("mean_run", [1, 3, 5000, inf])
def test_runs_across_warps_and_tiles(backend, mean_run):
    for length in backend.size([1, 32, 33, 100], [1, 511, 512, 513, 4096, 4097, 64 * 4096 + 1, 600_001]):
        x = (torch.rand(length) < 1 / mean_run).cumsum(0)
        expected = oracle(unique_consecutive, x)
        assert_close(backend.run(unique_consecutive, x, **EVERYTHING, kernel="runs"), expected)


@each_function
def test_a_size_cuts_or_pads_all_but_the_inverse(backend, function):
    x = torch.randint(backend.size(40, 30_000), (backend.size(70, 20_011),)).sort().values
    values, inverse, counts, first = oracle(function, x)
    for size in (0, 1, len(values) // 2, len(values) - 1, len(values), 3 * len(x)):

        def padded(kept, fill_value, size=size):
            return torch.cat([kept, kept.new_full((size,), fill_value)])[:size]

        expected = padded(values, -9), inverse, padded(counts, 0), padded(first, -1), torch.tensor(len(values))
        assert_close(run(backend, function, x, **EVERYTHING, size=size, fill_value=-9), expected)


@each_function
def test_results_come_as_they_are_asked_for(backend, function):
    x = torch.tensor([[3, 3, 1], [1, 1, 3]])
    values, *extras = oracle(function, x)
    for flags in itertools.product([False, True], repeat=3):
        expected = (values, *itertools.compress(extras, flags))
        actual = run(backend, function, x, **dict(zip(EVERYTHING, flags, strict=True)))
        assert_close(actual, expected if any(flags) else values)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64], ids=str)
def test_zeros_are_one_value_and_each_nan_its_own(backend, dtype):
    for zero in (0.0, -0.0):
        x = torch.tensor([nan, zero, -zero, -nan, inf, -zero, -inf], dtype=dtype)
        values, inverse, counts, first = run(backend, unique, x, **EVERYTHING)
        assert (inverse.tolist(), counts.tolist()) == ([3, 1, 1, 4, 2, 1, 0], [1, 3, 1, 1, 1])
        assert first.tolist() == [6, 1, 4, 0, 3]
        assert_same_bits(values, x[first])
        assert_same_bits(run(backend, unique, x), values)
        assert_same_bits(run(backend, unique_consecutive, x[[0, 0, 1, 2]]), x[[0, 0, 1]])


@each_function
def test_every_true_byte_is_one_value(backend, function):
    x = torch.tensor([0, 2, 1, 255], dtype=torch.uint8).view(torch.bool)
    values, counts = run(backend, function, x, return_counts=True)
    assert (values.tolist(), counts.tolist()) == ([False, True], [1, 3])


@pytest.fixture
def tables_of_any_size(monkeypatch):
    for name in ("GPU_TABLE", "CPU_TABLE"):
        monkeypatch.setattr(distinct, name, getattr(distinct, name)._replace(min_items=1))


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
@pytest.mark.parametrize("end", ["low", "zero", "high"])
def test_a_small_range_is_counted_and_not_sorted(backend, tables_of_any_size, dtype, end):
    limits = torch.iinfo(dtype)
    low = {"low": limits.min, "zero": 0, "high": limits.max - 120}[end]
    x = (torch.randint(41, (2, backend.size(40, 10_000))) * 3 + low).to(dtype)
    with gpuprims.record_calls() as calls:
        actual = backend.run(unique, x, return_inverse=True, return_counts=True)
    assert [call.name for call in calls if not call.depth] == ["bincount", "nonzero", "cumsum", "segment_spread"]
    assert_close(actual, oracle(unique, x)[:3])
    assert_equal(backend.run(unique, x), actual[0])


def test_a_long_inverse_is_sorted_into_place_or_scattered_as_int32(gpu_backend):
    x = gpu_backend.put(random(2**22 + 3).mul(1000).round())
    values, inverse, counts = torch.unique(x, return_inverse=True, return_counts=True)
    with gpuprims.record_calls() as calls:
        assert_close(unique(x, return_inverse=True, return_counts=True), (values, inverse, counts))
        assert_close(unique(x, return_inverse=True, size=9), (values[:9], inverse, counts.new_tensor(len(values))))
    kernel = {"cuda": "compact.cuda.sorted_inverse", "triton": "compact.triton.tiles"}[gpu_backend.name]
    assert [call.kernel for call in calls if call.name == "encode_runs"] == [kernel] * 2


def test_a_wide_range_is_sorted(backend, tables_of_any_size):
    assert_equal(run(backend, unique, torch.tensor([2**63 - 1, -(2**63), 2**63 - 1])), [-(2**63), 2**63 - 1])


@each_function
@given(data=st.data())
def test_any_layout_and_dim(backend, function, data):
    shape = data.draw(shapes(min_size=1, max_size=4))
    x = data.draw(tensors(shape, torch.bool)).long()
    dim = data.draw(st.none() | st.integers(-len(shape), len(shape) - 1)) if shape else None
    assert_close(run(backend, function, x, dim=dim, **EVERYTHING), oracle(function, x, dim))


def test_rows_with_a_nan_are_each_their_own(backend):
    x = torch.tensor([[1, nan, 0], [1, -0.0, 5], [1, nan, 0], [1, 0, 5], [0, 9, 9]])
    values, counts, count = run(backend, unique, x, return_counts=True, dim=0, size=5, fill_value=7)
    assert_same_bits(values, torch.cat([x[[4, 1, 0, 2]], torch.full((1, 3), 7)]))
    assert (counts.tolist(), count) == ([1, 2, 1, 1, 0], 4)


@each_function
@pytest.mark.parametrize(("shape", "dim"), [((0,), None), ((2, 0), None), ((0, 3), 0)])
def test_no_items(backend, function, shape, dim):
    x = torch.empty(shape)
    assert_close(backend.run_anywhere(function, x, dim=dim, **EVERYTHING), oracle(function, x, dim))
    values, count = backend.run_anywhere(function, x, dim=dim, size=2, fill_value=1)
    assert (values.unique().tolist(), len(values), count) == ([1], 2, 0)


@each_function
def test_the_gradient_goes_to_the_first_occurrence(backend, function):
    x = backend.put(torch.tensor([1.0, 1, 4, 4, 5])).requires_grad_()
    for values in (function(x), function(x, size=4)[0]):
        assert_equal(torch.autograd.grad(values.square().sum(), x)[0], [2, 0, 8, 0, 10])


@each_function
def test_a_result_does_not_hold_the_memory_of_all_the_items(backend, function):
    for result in function(backend.put(torch.zeros(99)), return_counts=True, return_index=True):
        assert result.untyped_storage().nbytes() == result.itemsize


@each_function
@pytest.mark.parametrize("dim", [None, 0])
def test_it_compiles_whole_without_a_size(backend, function, dim):
    def call(x):
        return function(x, dim=dim, **EVERYTHING)

    torch.compiler.reset()
    compiled = torch.compile(call, fullgraph=True, backend="aot_eager")
    for x in (torch.tensor([[4, 4], [4, 4], [1, 2]]), torch.ones(3, 2, dtype=torch.int64)):
        assert_close(compiled(backend.put(x)), oracle(function, x, dim), check_device=False)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: unique([1]), TypeError, "input"),
        (lambda x: unique(x, dim=1), IndexError, "dim"),
        (lambda x: unique(x, return_counts=2), TypeError, "return_counts"),
        (lambda x: unique(x, size=-1), RuntimeError, "size"),
        (lambda x: unique(x.char(), size=4, fill_value=200), RuntimeError, "fill_value"),
        (lambda x: unique(x * 1j), NotImplementedError, "no order"),
        (lambda x: unique(x[:, None][:, :0], dim=0), RuntimeError, "empty slices"),
        (lambda x: unique(x[:1].expand(2**32, 2), dim=0), RuntimeError, "at most"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call(torch.tensor([0, 1, 2]))


@each_function
def test_the_number_of_slices_may_depend_on_the_data(function):
    def call(x):
        return function(gpuprims.compact.compress(x, x[:, 0] > 0), dim=0)

    torch.compiler.reset()
    compiled = torch.compile(call, fullgraph=True, backend="aot_eager")
    for x in (torch.tensor([[4, 4], [4, 4], [0, 2], [1, 2]]), torch.zeros(4, 2, dtype=torch.int64)):
        assert_equal(compiled(x), getattr(torch, function.__name__)(x[x[:, 0] > 0], dim=0))


@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this torch has no torch.jit.trace")
@pytest.mark.filterwarnings("error::torch.jit.TracerWarning", "ignore:.*torch.jit.* is deprecated")
def test_a_trace_takes_any_number_of_slices_but_only_of_its_own_size():
    traced = torch.jit.trace(lambda x: unique(x, dim=0), torch.tensor([[1, 2], [3, 4]]))
    assert_equal(traced(torch.tensor([[1, 2], [1, 1], [1, 2]])), [[1, 1], [1, 2]])
    with pytest.raises(RuntimeError, match="shape"):
        traced(torch.tensor([[1, 1, 1, 1], [1, 1, 1, 2]]))


def test_an_input_so_long_that_tiles_take_several_steps(gpu_backend):
    lengths = torch.cat([torch.randint(1, 9, (3_000_000,)), torch.tensor([100_000, 1, 70_001])])
    x = torch.arange(len(lengths)).repeat_interleave(lengths)
    results = run(gpu_backend, unique_consecutive, x, **EVERYTHING)
    for actual, expected in zip(results, (x.unique(), x, lengths, lengths.cumsum(0) - lengths), strict=True):
        assert_equal(actual, expected)
