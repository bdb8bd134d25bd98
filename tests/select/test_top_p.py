import pytest
import torch
from selecting import top_p_by_sort
from support import FLOATS, assert_equal, inf, nan, random

from gpuprims.select import top_p_mask


def test_the_example(backend):
    for zeros, kernel in ((0, "by_sort"), (40, "top_p")):
        probs = torch.tensor([0.25, 0.5, 0.25, *[0] * zeros])
        for p, kept in [(0.75, [1, 1, 0]), (0.76, [1, 1, 1]), (1, [1, 1, 1]), (5e-324, [0, 1, 0]), (0, [0, 0, 0])]:
            assert_equal(backend.run(top_p_mask, probs, p, kernel=kernel), kept + [0] * zeros)
        for p in (1.01, 1e300, inf):
            assert backend.run(top_p_mask, probs, p).all()


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_a_p_for_each_row(backend, dtype):
    for length in backend.size([19], [19, 1000, 50_001]):
        logits = random((5, length)) * torch.tensor([3, 3, 0.1, 30, 0])[:, None]
        probs, p = logits.softmax(1).to(dtype), torch.tensor([0.9375, 0.1, 0.5, 0.99, 0.31234])
        assert_equal(backend.run(top_p_mask, probs, p, kernel="top_p"), top_p_by_sort(probs, p[:, None]))


@pytest.mark.all_cases
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_long_rows_in_slices_and_whole(gpu_backend, dtype):
    """Ties take every digit of the position, and the other rows are done long before. Many rows have no slices."""
    logits = random((7, 70_001)) * torch.tensor([0, 3, 3, 3, 3, 40, 1])[:, None]
    probs, p = logits.softmax(1).to(dtype), torch.tensor([0.7123, 0, inf, 1.5, 0.9, 0.999, 1e-9])
    probs[5, ::3] = -0.0
    expected = top_p_by_sort(probs, p[:, None])
    assert_equal(gpu_backend.run(top_p_mask, probs.t(), p, 0, kernel="top_p"), expected.t())
    assert_equal(gpu_backend.run(top_p_mask, probs.repeat(20, 1), p.repeat(20), kernel="top_p"), expected.repeat(20, 1))


@pytest.mark.parametrize("copies", [1, 30])
def test_long_rows_that_do_not_sum_to_one(gpu_backend, copies):
    """Most of their mass is in items that a row of probabilities could pass over. Some have crowded candidates."""
    logits = random((5, 70_001)) * torch.tensor([3, 1, 0.3, 0.03, 0])[:, None]
    for total in (0.2, 0.3001, 0.5, 7):
        probs = (logits.softmax(1) * total).repeat(copies, 1)
        assert_equal(gpu_backend.run(top_p_mask, probs, 0.3, kernel="top_p"), top_p_by_sort(probs, 0.3))


def test_sums_keep_small_items(backend):
    count = backend.size(30, 2**16)
    probs = torch.cat([torch.full((count,), 2.0**-38), torch.tensor([0.5])])
    assert backend.run(top_p_mask, probs, 0.5 + 20 * 2.0**-38).sum() == 21


def test_weights_that_are_no_probabilities(backend):
    probs = torch.tensor([1e30] * 3 + [7.0] * 30)
    assert backend.run(top_p_mask, probs, 2.5e30).sum() == 3
    assert backend.run(top_p_mask, probs[3:], 100).sum() == 15
    probs[5] = inf
    assert_equal(backend.run(top_p_mask, probs, 1e35), probs == inf)
    assert backend.run(top_p_mask, probs, inf).all()


def test_any_dim(backend):
    probs, p = random((2, 21, 3)).softmax(1), torch.rand(2, 3)
    expected = top_p_by_sort(probs.mT, p[..., None]).mT
    for each in (p, p[:, None], p.t().contiguous().t()):
        assert_equal(backend.run(top_p_mask, probs, each, 1), expected)
    assert_equal(backend.run(top_p_mask, probs, torch.tensor(0.5), -2), top_p_by_sort(probs.mT, 0.5).mT)
    assert backend.run(top_p_mask, torch.tensor(1.0), 0.5)
    assert backend.run(top_p_mask, probs[:, :0], 0.5, 1).shape == (2, 0, 3)


@pytest.mark.parametrize(
    ("probs", "p", "error", "message"),
    [
        ([0.5, -0.1], 0.5, RuntimeError, "must not be negative"),
        ([0.5, nan], 0.5, RuntimeError, "must not be negative"),
        ([0.5], nan, RuntimeError, "p must not be NaN"),
        ([1], 0.5, NotImplementedError, "floats"),
        ([0.5], "0.5", TypeError, "p must be"),
        ([[0.5]], torch.ones(2), RuntimeError, "for each row"),
    ],
)
def test_errors(probs, p, error, message):
    with pytest.raises(error, match=message):
        top_p_mask(torch.tensor(probs), p)
