"""compress and nonzero."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import DTYPES, assert_equal, assert_same_bits, inf, nan, random, shapes, tensors

import gpuprims
from gpuprims.compact import compress, nonzero, wide_rows


def padded(kept, size, fill_value, dim=0):
    shape = [*kept.shape[:dim], size, *kept.shape[dim + 1 :]]
    return torch.cat([kept, kept.new_full(shape, fill_value)], dim).narrow(dim, 0, size)


def test_the_documented_example(backend):
    positions, count = backend.run(nonzero, torch.tensor([0, 1, 0, 1]), size=3)
    assert_equal(positions, [[1], [3], [-1]])
    assert_equal(count, torch.tensor(2))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype(backend, dtype):
    size = backend.size(70, 20_011)
    x, mask = random(size + 1, dtype)[1:], torch.rand(size) < 0.5
    assert_same_bits(backend.run(compress, x, mask), x[mask])
    kept, count = backend.run(compress, x, mask, size=size, fill_value=3, kernel="compress")
    assert_same_bits(kept, padded(x[mask], size, 3))
    assert count == mask.sum()
    assert_equal(backend.run(nonzero, x * mask, kernel="nonzero"), (x * mask).nonzero())


@pytest.mark.parametrize("share", [0, 0.001, 0.5, 1])
def test_lengths_around_warps_tiles_and_the_look_back_tree(backend, share):
    for length in backend.size([1, 31, 32, 33, 100], [1, 1023, 1024, 1025, 8191, 8192, 8193, 64 * 8192 + 1, 1_100_003]):
        mask, x = torch.rand(length) < share, torch.arange(length, dtype=torch.int32)
        assert_equal(backend.run(nonzero, mask, kernel="nonzero"), mask.nonzero())
        for size in (0, int(mask.sum()) // 2, 3 * length):
            kept, count = backend.run(compress, x, mask, size=size, fill_value=-7, kernel="compress")
            assert_equal(kept, padded(x[mask], size, -7))
            assert count == mask.sum()


@pytest.mark.parametrize("offset", [0, 1])
def test_an_input_so_long_that_tiles_take_several_steps(gpu_backend, offset):
    length = 30_000_005
    flags = (random(length + offset, torch.uint8) * (torch.rand(length + offset) < 0.3))[offset:]
    flags[100_000:200_000] = 0
    mask, x = flags.view(torch.bool), torch.arange(length, dtype=torch.int32)
    assert_equal(gpu_backend.run(nonzero, flags, kernel="nonzero"), flags.nonzero())
    for size in (length // 5, length // 2):
        kept, _ = gpu_backend.run(compress, x, mask, size=size, fill_value=-7, kernel="compress")
        assert_equal(kept, padded(x[flags != 0], size, -7))


@pytest.mark.parametrize(
    ("dtype", "width"),
    [(torch.uint8, 3), (torch.uint8, 32), (torch.float16, 3), (torch.float32, 4), (torch.float32, 6), (torch.int64, 5)],
    ids=str,
)
def test_rows_at_every_alignment(backend, dtype, width):
    length = backend.size(40, 9001)
    storage, mask = random(length * width + 2, dtype), torch.rand(length) < 0.4
    kernel = "compress" if width * dtype.itemsize <= 32 else "by_positions"
    for offset in range(3):
        x = storage[offset : offset + length * width].view(length, width)
        kept, _ = backend.run(compress, x, mask, size=length, fill_value=5, kernel=kernel)
        assert_same_bits(kept, padded(x[mask], length, 5))


@pytest.mark.parametrize(
    ("dtype", "width", "limit", "value"),
    [(torch.bool, 300, "MAX_RESULT_BYTES", 250 * 300), (torch.float16, 17, "MAX_SLOW_ROWS", 250)],
    ids=str,
)
def test_few_wide_rows_are_gathered_by_torch(gpu_backend, monkeypatch, dtype, width, limit, value):
    x = random((1001, 2 * width), dtype)[:, ::2]
    monkeypatch.setattr(wide_rows, limit, value)
    for share, names in [(0, ["nonzero"]), (0.1, ["nonzero"]), (0.5, ["nonzero", "compress"])]:
        mask = torch.rand(len(x)) < share
        with gpuprims.record_calls() as calls:
            kept = gpu_backend.run(compress, x, mask)
        assert_same_bits(kept, x[mask])
        assert kept.is_contiguous()
        assert [call.name for call in calls if call.depth == 0] == names


@given(data=st.data())
def test_any_layout_and_dim(backend, data):
    shape = data.draw(shapes(min_dims=1, max_size=5))
    x, dim = data.draw(tensors(shape, torch.float32)), data.draw(st.integers(-len(shape), len(shape) - 1))
    mask, size = data.draw(tensors((shape[dim],), torch.bool)), data.draw(st.integers(0, 7))
    expected = x.index_select(dim, mask.nonzero()[:, 0])
    assert_equal(backend.run_anywhere(compress, x, mask, dim), expected)
    kept, count = backend.run_anywhere(compress, x, mask, dim, size=size, fill_value=-inf)
    assert_equal(kept, padded(expected, size, -inf, dim % len(shape)))
    assert count == mask.sum()


@given(data=st.data())
def test_nonzero_of_any_rank(backend, data):
    x = data.draw(tensors(data.draw(shapes(max_dims=4, max_size=4)), torch.bool))
    size, expected = data.draw(st.integers(0, 9)), x.nonzero()
    assert_equal(backend.run(nonzero, x), expected)
    torch.testing.assert_close(backend.run(nonzero, x, as_tuple=True), x.nonzero(as_tuple=True))
    positions, count = backend.run(nonzero, x, size=size, fill_value=2**40)
    assert_equal(positions, padded(expected, size, 2**40))
    assert count == len(expected)


def test_nonzero_of_many_dimensions_as_a_tuple_and_into_out(backend):
    x = random((2, 1, 2, 1, 1, 3, 1, 1, 2), torch.bool)
    assert_equal(backend.run_anywhere(nonzero, x), x.nonzero())
    rows, columns, count = backend.run(nonzero, torch.eye(2), as_tuple=True, size=3)
    assert (rows.tolist(), columns.tolist(), count) == ([0, 1, -1], [0, 1, -1], 2)
    out = backend.put(torch.empty(0, dtype=torch.int64))
    assert nonzero(backend.put(x), out=out) is out
    assert_equal(out, x.nonzero())


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64], ids=str)
def test_special_values(backend, dtype):
    x = torch.tensor([0, -0.0, nan, -inf, torch.finfo(dtype).smallest_normal / 4], dtype=dtype)
    assert_equal(backend.run(nonzero, x), [[2], [3], [4]])
    for items in (x, x[:, None].repeat(1, 40)):
        kept, _ = backend.run(compress, items, torch.ones(5, dtype=torch.bool), size=6, fill_value=-0.0)
        assert_same_bits(kept, padded(items, 6, -0.0))


def test_a_mask_whose_bytes_are_not_0_or_1(backend):
    mask = torch.tensor([2, 0, 255, 1], dtype=torch.uint8).view(torch.bool)
    assert_equal(backend.run(nonzero, mask), [[0], [2], [3]])
    assert_equal(backend.run(compress, torch.arange(4), mask), [0, 2, 3])


@pytest.mark.parametrize("dtype", [torch.complex64, torch.uint32], ids=str)
def test_dtypes_without_kernels(backend, dtype):
    x = torch.tensor([0, 5, 0, 7]).to(dtype)
    assert backend.run_anywhere(compress, x, torch.tensor([False, True, True, False])).tolist() == [5, 0]
    assert_equal(backend.run_anywhere(nonzero, x), [[1], [3]])


def test_a_0d_input_is_one_item(backend):
    assert_equal(backend.run(compress, torch.tensor(4.0), torch.tensor([True])), [4])


@pytest.mark.parametrize("size", [None, 0, 2, 9])
def test_gradients(backend, size):
    x, mask = backend.put((random((2, 5), torch.float64), torch.tensor([True, False, True, True, False])))

    def function(x):
        result = compress(x, mask, 1, size=size, fill_value=2)
        return (result if size is None else result[0]) ** 2

    assert torch.autograd.gradcheck(function, x.requires_grad_(), fast_mode=True)
    assert torch.autograd.gradgradcheck(function, x, fast_mode=True)


def test_a_new_count_needs_no_new_plan(backend):
    x = backend.put(torch.arange(30.0))
    calls = [gpuprims.explain(compress, x, x < limit) for limit in (5, 6, 17)]
    assert calls[0].problem is calls[1].problem is calls[2].problem


def test_it_compiles_whole_without_a_size(backend):
    def function(x):
        return compress(x, x > 0).sum() + nonzero(x > 1).sum()

    compiled = torch.compile(function, fullgraph=True, dynamic=True, backend="aot_eager")
    for values in ([1.0, -2, 3, 4], [-1.0, -2, -3], [-1.0, 2, -3]):
        x = backend.put(torch.tensor(values)).requires_grad_()
        assert_equal(compiled(x), function(x))
        assert_equal(torch.autograd.grad(compiled(x), x)[0], (x > 0).float())


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: compress(x, x), RuntimeError, "mask must be a bool"),
        (lambda x: compress(x, x[:2] > 0), IndexError, "mask"),
        (lambda x: compress(x, x[None] > 0), IndexError, "mask"),
        (lambda x: compress(x, [True] * 3), TypeError, "mask"),
        (lambda x: compress(x, x.to("meta") > 0), RuntimeError, "mask"),
        (lambda x: compress(x, x > 0, 1), IndexError, "dim"),
        (lambda x: compress(x, x > 0, size=-1), RuntimeError, "size"),
        (lambda x: compress(x, x > 0, size=1.5), TypeError, "size"),
        (lambda x: compress(x.byte(), x > 0, size=4, fill_value=256), RuntimeError, "fill_value"),
        (lambda x: compress(x, x > 0, size=4, fill_value=nan), RuntimeError, "fill_value"),
        (lambda x: compress(x, x > 0, size=4, fill_value=1j), RuntimeError, "fill_value"),
        (lambda x: nonzero(x, size=2**62), RuntimeError, "size is too large"),
        (lambda x: nonzero(x, fill_value="0"), TypeError, "fill_value"),
        (lambda x: nonzero(x, as_tuple=True, out=x), TypeError, "out"),
        (lambda x: nonzero([1]), TypeError, "input"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call(torch.tensor([0, 1, 2]))
