import numpy
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import assert_equal, nan, shapes, tensors

from gpuprims.sort import lexsort


def test_the_last_key_ranks_first(backend):
    keys = torch.tensor([[0, 2, 1], [1, 0, 0]])
    for given_keys in (keys, list(keys), tuple(keys)):
        assert_equal(backend.run(lexsort, given_keys), torch.tensor([2, 1, 0]))
    assert_equal(backend.run(lexsort, keys, index_dtype=torch.int32), torch.tensor([2, 1, 0], dtype=torch.int32))


@given(data=st.data())
def test_it_equals_numpy(backend, data):
    shape = data.draw(shapes(min_dims=1, max_size=6))
    dtypes = data.draw(st.lists(st.sampled_from([torch.bool, torch.int64, torch.float16]), min_size=1, max_size=3))
    keys = [data.draw(tensors(shape, torch.bool)).to(dtype) for dtype in dtypes]
    dim, descending = data.draw(st.integers(-len(shape), len(shape) - 1)), data.draw(st.booleans())
    expected = numpy.lexsort([key.double().numpy() * (-1 if descending else 1) for key in keys], dim)
    assert_equal(backend.run(lexsort, keys, dim, descending), torch.from_numpy(expected))


def test_long_keys(gpu_backend):
    keys = [torch.randn(1_300_003).round(), torch.randint(300, (1_300_003,)), torch.randint(9, (1_300_003,)).byte()]
    assert_equal(gpu_backend.run_anywhere(lexsort, keys), torch.from_numpy(numpy.lexsort(keys)))


def test_zeros_and_nans_tie_so_that_an_earlier_key_decides(backend):
    keys = [torch.tensor([3, 2, 1, 0]), torch.tensor([nan, -0.0, -nan, 0.0], requires_grad=True)]
    assert_equal(backend.run(lexsort, keys), [3, 1, 2, 0])


def test_unsigned_and_0d_keys(backend):
    wide = torch.tensor([2**63, 1, 2**63], dtype=torch.uint64)
    assert_equal(backend.run_anywhere(lexsort, [torch.tensor([1, 1, 0]), wide]), [1, 2, 0])
    assert_equal(backend.run(lexsort, [torch.tensor(4), torch.tensor(1.0)]), torch.tensor(0))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: lexsort([]), TypeError, "keys"),
        (lambda x: lexsort(x[0]), TypeError, "keys"),
        (lambda x: lexsort([x, [1, 2, 3]]), TypeError, "keys"),
        (lambda x: lexsort([x, x[:2]]), ValueError, "one shape"),
        (lambda x: lexsort([x, x.to("meta")]), RuntimeError, "same device"),
        (lambda x: lexsort([x, x * 1j]), NotImplementedError, "no order"),
        (lambda x: lexsort([x, x], 1), IndexError, "dim"),
        (lambda x: lexsort([x, x], index_dtype=torch.int16), RuntimeError, "index_dtype"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call(torch.tensor([0, 1, 2]))
