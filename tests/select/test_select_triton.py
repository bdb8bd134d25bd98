"""Triton's kernels for long rows. The interpreter has tiles of 64 items, and at most four slices."""

import functools

import pytest
import torch
from selecting import check_kth, check_topk, hard_rows, top_p_by_sort
from support import assert_equal, inf, nan, random

import gpuprims
from gpuprims.select import kthvalue, median, operations, quantile, top_p_mask, topk

pytestmark = pytest.mark.parametrize("backend", ["triton"], indirect=True)


def assert_takes(backend, kernel, function, *args):
    assert f"select.triton.{kernel}" in [call.kernel for call in gpuprims.explain(function, *backend.put(args)).walk()]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bool, torch.float16, torch.int64, torch.float64], ids=str)
def test_ties_across_slices(backend, dtype):
    length = backend.size(150, 100_003)
    x = random((length, 2), dtype)[torch.randint(length // 9, (length,))]
    assert_takes(backend, "radix", topk, x, length // 3, 0)
    check_topk(backend, x, length // 3, 0, largest=dtype.is_floating_point)
    assert_takes(backend, "radix", kthvalue, x[:, 0], length // 2)
    check_kth(backend, x[:, 0], length // 2)


@pytest.mark.gpu
@pytest.mark.parametrize(("repeats", "length"), [(1, 2**20), (100, 20_001)])
def test_hard_rows_in_many_slices_or_one(backend, repeats, length):
    x = hard_rows(length).repeat(repeats, 1)
    assert_takes(backend, "radix", topk, x, 5000)
    check_topk(backend, x, 5000)
    check_kth(backend, x, length // 3)


def test_several_ranks_and_the_first_nan(backend):
    length, q = backend.size(300, 50_001), torch.tensor(backend.size([0.3], [0, 0.3, 1]))
    x = random((2, length), torch.float16)
    x[1, [length // 3, length - 1]] = nan
    assert_takes(backend, "radix", quantile, x, q, 1)
    torch.testing.assert_close(
        backend.run(quantile, x, q, 1), x.double().quantile(q.double(), 1).half(), equal_nan=True
    )
    assert backend.run(median, x[1], 0).indices == length // 3


@pytest.mark.parametrize("high", [2, 2**63 - 1], ids=["ordinary", "the largest key"])
def test_the_rank_after_is_the_next_tie_or_the_next_key(backend, high):
    length = backend.size(130, 50_001)
    x = torch.full((1, length), high)
    x[0, [0, length // 2, -1]] = 1
    x[0, 1 : length // 2] = 0
    expected = x.sort(stable=True)
    for rank in range(length // 2, length // 2 + 2):
        ranks = backend.put(torch.tensor([rank]))
        find = functools.partial(operations.quantile_items.call, input=backend.put(x), ranks=ranks, count=2, dim=1)
        assert_takes(backend, "radix", find)
        for actual, known in zip(find(), expected, strict=True):
            assert_equal(actual[:, 0], known[:, rank : rank + 2])


@pytest.mark.gpu
def test_a_row_of_over_2_to_the_32_items(backend):
    x = torch.ones(2**32 + 5, dtype=torch.uint8, device=backend.device)
    x[-2] = 2
    assert_takes(backend, "radix", kthvalue, x, len(x) - 1)
    assert backend.run(kthvalue, x, len(x) - 1).indices == len(x) - 1
    assert backend.run(topk, x, 2**24).indices[[0, 1, -1]].tolist() == [len(x) - 2, 0, 2**24 - 2]


def test_chunks(backend):
    x = hard_rows(backend.size(131, 2**22 + 3))
    assert_takes(backend, "chunks", topk, x, 3)
    check_topk(backend, x, 3)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.float64], ids=str)
def test_top_p(backend, dtype):
    length = backend.size(130, 5001)
    probs = (random((2, length)) * torch.tensor([[3], [0]])).softmax(1).to(dtype)
    probs[0, ::3] = -0.0
    assert_takes(backend, "top_p", top_p_mask, probs, 0.5)
    for p in torch.tensor([[0.3, 0.7123], [1.5, 0]]):
        assert_equal(backend.run(top_p_mask, probs.t(), p, 0), top_p_by_sort(probs, p[:, None]).t())


@pytest.mark.parametrize("p", [0.75, 5e-324, 1, 1e300, inf, -1], ids=str)
def test_top_p_at_a_sum_and_at_the_ends_of_the_range(backend, p):
    probs = torch.zeros(backend.size(130, 5001), dtype=torch.float16)
    probs[[0, 70, -1]] = torch.tensor([0.25, 0.5, 0.25]).half()
    assert_takes(backend, "top_p", top_p_mask, probs, p)
    assert_equal(backend.run(top_p_mask, probs, p), top_p_by_sort(probs, p))


@pytest.mark.parametrize(("last", "p"), [(-0.5, 0.5), (nan, 0.5), (0.5, nan)], ids=str)
def test_malformed_probs(backend, last, p):
    if not backend.is_interpreted:
        pytest.skip("a device-side assertion would end the process's use of the GPU")
    probs = torch.tensor([0.001] * 129 + [last], dtype=torch.float16)
    assert_takes(backend, "top_p", top_p_mask, probs, p)
    with pytest.raises(RuntimeError, match="must not be negative or NaN"):
        top_p_mask(probs, p)


def test_a_search_with_other_digits_is_cached_apart(backend, monkeypatch):
    from gpuprims.select.triton import search

    def key():
        return search.Search(32, 2**31, 0, False, 64, False).cache_key

    before = key()
    assert key() == before
    monkeypatch.setattr(search, "MAX_DIGIT_BITS", 8)
    assert key() != before
