"""The oracle is torch's stable sort on the CPU."""

import dataclasses
import itertools
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from selecting import check_kth, check_topk, hard_rows
from support import DTYPES, assert_equal, extra_memory, inf, nan, random, shapes, tensors, without_kernel

from gpuprims.runtime.dispatch.operation import forget_plans
from gpuprims.select import kthvalue, median, policy, quantile, topk


@pytest.mark.gpu
@pytest.mark.parametrize("gpu_backend", ["cuda"], indirect=True)
@pytest.mark.parametrize(("repeats", "kernel"), [(1, "rows"), (5000, "by_sort")])
def test_short_rows(gpu_backend, repeats, kernel):
    for length in (1, 2, 9, 16, 64):
        x = hard_rows(length).repeat(repeats, 1)
        check_topk(gpu_backend, x, length, kernel=kernel)
        with without_kernel("select.cuda.warp_rows"):
            check_kth(gpu_backend, x, (length + 1) // 2, kernel)
            assert_equal(gpu_backend.run(median, x, 1, kernel=kernel).values, x.median(1).values)


def test_the_examples(backend):
    x = torch.tensor([7, 9, 9, 1])
    assert_equal(backend.run(topk, x, 1).indices, [1])
    assert_equal(backend.run(topk, x, 2).indices, [1, 2])
    assert_equal(backend.run(topk, x, 0).indices, [])
    x = torch.tensor([nan, 5, 3])
    assert [each.item() for each in backend.run(kthvalue, x, 2)] == [5, 1]
    assert backend.run(median, x, 0).indices == 0
    assert backend.run(median, torch.tensor([4, 1, 3, 2])) == 2
    assert backend.run(quantile, torch.tensor([1, inf]), 0.75) == inf


@pytest.mark.parametrize("largest", [True, False])
def test_hard_rows(backend, largest):
    cases = [
        (40, 3, "warp_rows"),
        (256, 8, "warp_rows"),
        (300, 16, "warp_rows"),
        (600, 8, "rows"),
        (4099, 64, "rows"),
        (5001, 700, "rows"),
        (70_001, 50, "sampled"),
        (70_001, 2048, "sampled"),
        (70_001, 5000, "leading"),
    ]
    for length, k, kernel in backend.size([(67, 3, None)], cases):
        check_topk(backend, hard_rows(length), k, largest=largest, kernel=kernel)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float64, torch.int32], ids=str)
def test_the_middle_of_short_rows(gpu_backend, dtype):
    for length in (1, 2, 9, 33, 64):
        x = torch.cat([hard_rows(length), random((999, length)).mul(3).round()])
        x = (x if dtype.is_floating_point else x.nan_to_num(0, 99, -99)).to(dtype)
        check_kth(gpu_backend, x, length // 2 + 1, "warp_rows")
        values, indices = gpu_backend.run(median, x, 1, kernel="warp_rows")
        assert_equal(values, x.median(1).values)
        assert_equal(indices, median(x, 1).indices)


def test_hard_rows_have_the_right_middle(backend):
    for length, kernel in backend.size([(9, None)], [(3001, "rows"), (300_001, "sampled")]):
        x = hard_rows(length)
        for k in (1, length // 3, length):
            check_kth(backend, x, k, kernel)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype(backend, dtype):
    largest = DTYPES.index(dtype) % 2 == 0
    for length, k, kernel in backend.size(
        [(41, 2, None)],
        [
            (101, 9, "warp_rows"),
            (1001, 9, "rows"),
            (1001, 400, "rows"),
            (50_001, 300, "sampled"),
            (50_001, 4500, "leading"),
        ],
    ):
        check_topk(backend, random(2 * length + 1, dtype)[1:].view(2, -1), k, largest=largest, kernel=kernel)


@pytest.mark.parametrize("dtype", [torch.uint16, torch.uint64], ids=str)
def test_dtypes_that_torch_can_hardly_handle(dtype):
    x, top = torch.tensor([3, 1, 2], dtype=dtype), torch.iinfo(dtype).max
    assert topk(x, 2).values.tolist() == [3, 2]
    assert topk(x, 2, largest=False, offsets=torch.tensor([0, 1, 3])).values.tolist() == [[3, top], [1, 2]]


@pytest.mark.parametrize("length", [16, 17, 64, 65, 127, 129, 257, 512, 513, 8193, 2**15, 2**15 + 1])
def test_lengths_and_counts_around_each_limit(gpu_backend, length):
    x = random((2, length)).mul(99).round()
    for k in {1, 16, 17, 32, 129, 256, 257, 4096, 4097, length // 2, length} & set(range(length + 1)):
        check_topk(gpu_backend, x, k, index_dtype=torch.int32)


@given(data=st.data())
def test_any_layout(backend, data):
    shape = data.draw(shapes(min_dims=1, min_size=1, max_size=5))
    x, dim = data.draw(tensors(shape, torch.float32)), data.draw(st.integers(-len(shape), len(shape) - 1))
    check_topk(backend, x, data.draw(st.integers(0, shape[dim])), dim)
    keepdim = data.draw(st.booleans())
    torch.testing.assert_close(backend.run(median, x, dim, keepdim), x.median(dim, keepdim))


def test_long_rows_in_any_layout(backend):
    for length, k, kernel in backend.size(
        [(50, 2, None)], [(500, 7, "warp_rows"), (600, 7, "rows"), (40_000, 7, "sampled"), (40_000, 4500, "leading")]
    ):
        x = random((2, length + 1, 3))
        check_topk(backend, x, k, 1, kernel=kernel)
        check_topk(backend, x.view(3, 2, -1)[:, 1, 1:], k, kernel=kernel)
        check_topk(backend, x.view(6, -1)[:1].expand(2, -1), k, kernel=kernel)


def test_small_integers_and_ties_in_64_bits(gpu_backend):
    for length in (256, 4096, 50_000):
        check_topk(gpu_backend, torch.stack([torch.randint(limit, (length,)) for limit in (1, 2, 1000)]), 8)


def test_a_lane_gives_up_all_its_items(gpu_backend):
    """They are 32 apart. The other items are the least that there are, and so tie with the padding."""
    x = torch.full((3, 100), torch.iinfo(torch.int32).min, dtype=torch.int32)
    x[:, 3::32] = 5
    check_topk(gpu_backend, x, 16, kernel="warp_rows")


def test_unsorted_gives_the_same_set(backend):
    length, k = backend.size((40, 3), (50_000, 5000))
    x = random((2, length)).round()
    values, indices = backend.run(topk, x, k, sorted=False)
    assert_equal(indices.sort().values, x.argsort(descending=True, stable=True)[:, :k].sort().values)
    assert_equal(values, x.gather(1, indices))


@pytest.fixture
def misleading_samples(gpu_backend, request):
    """With no margin about half the brackets miss their rank, and the lists are too short for some of the others."""
    table = policy.SAMPLED
    usual, table.default = table.default, dataclasses.replace(table.default, tenths_of_margin=0, max_last_list=64)
    forget_plans()
    yield gpu_backend
    table.default = usual
    forget_plans()


def test_a_sample_only_affects_speed(misleading_samples):
    x = hard_rows(40_000).repeat(2, 1)
    check_topk(misleading_samples, x, 50, kernel="sampled")
    check_topk(misleading_samples, x, 4500, kernel="leading")
    check_kth(misleading_samples, x[:1].repeat(1, 8), 100_000, "sampled")
    check_kth(misleading_samples, x[:, None, :].repeat(1, 1, 7)[:, 0], 9999, "sampled")
    x = x[:1].repeat(3, 8)
    x[1, 77] = nan
    for _ in range(4):  # each draws its own samples
        actual = misleading_samples.run(quantile, x, torch.tensor([0.2, 0.5]), 1)
        torch.testing.assert_close(actual, x.quantile(torch.tensor([0.2, 0.5]), 1), equal_nan=True)


def test_a_row_long_enough_for_several_samples(gpu_backend):
    x = random(2_000_003)
    assert gpu_backend.run(median, x, kernel="sampled") == x.median()
    check_topk(gpu_backend, x, 100_000, kernel="leading")
    x = x.sort().values
    check_kth(gpu_backend, x, 1_234_567, "sampled")


@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize("dtype", [torch.float32, torch.int16], ids=str)
def test_segments(backend, largest, dtype):
    for scale, kernel in backend.size([(1, None)], [(1, "by_sort"), (900, "rows"), (15_000, "pieces")]):
        offsets, k = torch.tensor([1, 1, 3, 3 + 9 * scale, 5 + 20 * scale], dtype=torch.int32), 4
        x = random((2, 7 + 20 * scale, 2), dtype)
        x[0] = nan if dtype.is_floating_point else -(2**15)  # which tie with padding, or come after it
        values, indices = backend.run(topk, x, k, 1, largest, offsets=offsets, kernel=kernel)
        worst = (-inf, inf) if dtype.is_floating_point else (-(2**15), 2**15 - 1)
        for at, (begin, end) in enumerate(itertools.pairwise(offsets)):
            own = x[:, begin:end].sort(dim=1, descending=largest, stable=True)
            padding = (0, 0, 0, max(k - (end - begin), 0))
            assert_equal(values[:, at], torch.nn.functional.pad(own.values[:, :k], padding, value=worst[not largest]))
            assert_equal(indices[:, at], torch.nn.functional.pad(own.indices[:, :k] + begin, padding, value=-1))
    assert_equal(backend.run_anywhere(topk, x[0, :0, 0], 2, offsets=offsets[:2] * 0).indices, [[-1, -1]])


def test_a_nan_is_the_median_and_every_quantile(backend):
    for length in backend.size([7], [7, 3000, 300_000]):
        x = random((2, length))
        x[1, [length // 3, length - 1]] = nan
        values, indices = backend.run(median, x, 1)
        assert_equal(values, [x[0].median(), nan])
        assert indices[1] == length // 3
        assert_equal(backend.run(quantile, x, torch.tensor([0, 1.0]), 1), [[x[0].min(), nan], [x[0].max(), nan]])


@pytest.mark.parametrize("interpolation", ["linear", "lower", "higher", "nearest", "midpoint"])
def test_quantiles(backend, interpolation):
    q = torch.tensor([0, 0.01, 0.25, 0.5, 0.99, 1], dtype=torch.float64)
    for shape, dim in [((3, 7, 2), 1), ((5, 1), -1), ((), None), *backend.size([], [((2, 999), 1), ((50_001,), None)])]:
        x = random(shape, torch.float64)
        for each, keepdim in ((q, True), (0.3, False)):
            actual = backend.run(quantile, x, each, dim, keepdim, interpolation=interpolation)
            torch.testing.assert_close(actual, x.quantile(each, dim, keepdim, interpolation=interpolation))


def test_quantiles_of_infinite_items(backend):
    x, q = torch.tensor([-inf, -inf, 1, inf, inf]), torch.arange(9) / 8
    assert_equal(backend.run(quantile, x, q), [-inf] * 4 + [1] + [inf] * 4)
    huge = torch.tensor([-1.5e308, 1.5e308], dtype=torch.float64)
    assert backend.run(quantile, huge, 0.5) == 0


def test_a_quantile_is_exact_past_2_to_the_24(gpu_backend):
    x = torch.zeros(2**25 + 3)
    x[2**24 + 2 :] = 1
    assert_equal(
        gpu_backend.run(quantile, x, torch.tensor([2**24 + 1, 2**24 + 2]).double() / (len(x) - 1)).round(), [0, 1]
    )


def test_scratch_is_small(gpu_backend):
    x = torch.randn(64, 2**20, device="cuda")
    assert extra_memory(lambda: topk(x, 50)) < x.nbytes / 20


FUNCTIONS = {
    "topk": lambda x: topk(x, 2, 0).values,
    "ragged": lambda x: topk(x, 2, offsets=torch.tensor([0, 1, 3], device=x.device)).values.nan_to_num(0, 0, 0),
    "kthvalue": lambda x: kthvalue(x, 2).values,
    "median": median,
    "quantile": lambda x: quantile(x, torch.tensor([0.3, 0.4, 0.45], device=x.device), 0),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_derivatives(backend, name):
    x = backend.put(random((4, 3), torch.float64)).requires_grad_()
    assert torch.autograd.gradcheck(lambda x: FUNCTIONS[name](x).sin(), x, fast_mode=True)
    assert torch.autograd.gradgradcheck(lambda x: FUNCTIONS[name](x).sin(), x, fast_mode=True)


def test_the_other_gradients_are_torchs(backend):
    x, q = backend.put((torch.tensor([1.0, 2, 2, 7]), torch.tensor(0.8)))
    assert_equal(torch.autograd.grad(median(x.requires_grad_()), x)[0], [0, 0.5, 0.5, 0])
    assert torch.autograd.grad(quantile(x, q.requires_grad_()), q)[0] == 15


def test_out_and_empty_inputs(backend):
    x = backend.put(torch.tensor([[3.0, 1, 2]]))
    out = x.new_empty(0), x.new_empty(0, dtype=torch.int64)
    assert kthvalue(x, 1, out=out).values is out[0]
    assert_equal(out[1], [1])
    assert_equal(quantile(x, 0.5, 1, out=out[0]), [2])
    assert math.isnan(median(x[:0]))
    assert_equal(median(x[:0].int(), keepdim=True), [[-(2**31)]])
    assert topk(x[:0], 2).values.shape == (0, 2)
    assert topk(x[0, 0], 1).values.shape == ()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: topk(x, 4), RuntimeError, "k out of range"),
        (lambda x: topk(x, -1), RuntimeError, "k out of range"),
        (lambda x: topk(x, 1.0), TypeError, "k must be"),
        (lambda x: topk(x, 1, 1), IndexError, "dim"),
        (lambda x: topk(x, 1, None), TypeError, "dim"),
        (lambda x: topk([1], 1), TypeError, "input"),
        (lambda x: topk(x.to(torch.complex64), 1), NotImplementedError, "no order"),
        (lambda x: topk(x, 1, index_dtype=torch.int16), RuntimeError, "index_dtype"),
        (lambda x: topk(x, 1, offsets=x.long()[:0]), RuntimeError, "offsets"),
        (lambda x: topk(x, 1, offsets=torch.tensor([0, 4])), RuntimeError, "offsets must not decrease"),
        (lambda x: topk(x, 2**62, offsets=torch.tensor([0, 1])), RuntimeError, "too large"),
        (lambda x: kthvalue(x, 0), RuntimeError, "k out of range"),
        (lambda x: kthvalue(x, 4), RuntimeError, "k out of range"),
        (lambda x: kthvalue(x[:0], 1), IndexError, "non-zero size"),
        (lambda x: median(x[:0], 0), IndexError, "non-zero size"),
        (lambda x: quantile(x, 1.5), RuntimeError, "range"),
        (lambda x: quantile(x, nan), RuntimeError, "range"),
        (lambda x: quantile(x, torch.tensor([-0.1])), RuntimeError, "range"),
        (lambda x: quantile(x, torch.zeros(1, 1)), RuntimeError, "q must be"),
        (lambda x: quantile(x.long(), 0.5), RuntimeError, "floats"),
        (lambda x: quantile(x[:0], 0.5), RuntimeError, "non-empty"),
        (lambda x: quantile(x, 0.5, interpolation="cubic"), RuntimeError, "interpolation"),
        (lambda x: quantile(x, 0.5, out=x.double()), RuntimeError, "out must"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call(torch.ones(3))
