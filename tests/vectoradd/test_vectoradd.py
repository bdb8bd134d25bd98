import functools

import numpy
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import DTYPES, FLOATS, assert_equal, assert_same_bits, inf, nan, random, shapes, tensors

from gpuprims.vectoradd import add, add_n


def check(backend, a, b, kernel=None, **kwargs):
    """torch on the same device is the oracle, strides included."""
    a, b = (backend.put(x) if isinstance(x, torch.Tensor) and x.dim() else x for x in (a, b))
    expected = torch.add(a, b, **kwargs)
    actual = backend.run(lambda: add(a, b, **kwargs), kernel=kernel)
    if backend.is_interpreted and expected.is_floating_point():  # it does not fuse, and the CPU rounds numbers early
        torch.testing.assert_close(
            actual, expected, equal_nan=True, atol=4e-3 if actual.itemsize == 2 else 1e-6, rtol=2e-3
        )
    else:
        assert_equal(actual, expected)
    assert not expected.numel() or add(a, b, **kwargs).stride() == expected.stride()


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype(backend, dtype):
    size = backend.size(300, 20_001)
    a, b = random(size, dtype), random(size, dtype)
    check(backend, a, b, "strided")
    check(backend, a, b, alpha=0.37 if dtype.is_floating_point else 3)
    check(backend, a[1:-2], b[3:])
    check(
        backend,
        random((70, 131), dtype)[: backend.size(17, 70)],
        random((131, backend.size(17, 70)), dtype).t(),
        "transposed",
    )


@pytest.mark.parametrize("size", [1, 63, 64, 65, 1023, 1024, 1025, 2047, 2048, 2049, 4096])
def test_sizes_around_a_tile(backend, size):
    check(backend, random(size), random(size))
    check(backend, random(size, torch.half), random(size, torch.half))


@pytest.mark.parametrize("dtype", [torch.float16, torch.int64], ids=str)
@given(data=st.data())
def test_any_strides_and_broadcast(backend, dtype, data):
    shape = data.draw(shapes(4, backend.size(5, 20), min_dims=1))
    ones = data.draw(st.lists(st.booleans(), min_size=len(shape), max_size=len(shape)))
    smaller = tuple(1 if one else size for one, size in zip(ones, shape, strict=True))
    pair = [
        data.draw(tensors(shape, dtype)),
        data.draw(tensors(smaller[data.draw(st.integers(0, len(shape) - 1)) :], dtype)),
    ]
    check(backend, *data.draw(st.permutations(pair)))


@settings(max_examples=500)
@given(data=st.data())
def test_strides_of_the_result_are_those_of_torch(data):
    shape = data.draw(shapes(4, 3, min_size=1))
    other = data.draw(st.sampled_from([shape, shape[1:], tuple(min(size, 2) % 2 or size for size in shape)]))
    a, b = data.draw(tensors(shape, torch.float32)), data.draw(tensors(other, torch.float32) | st.just(2.0))
    meta = [x.new_empty_strided(x.shape, x.stride(), device="meta") if torch.is_tensor(x) else x for x in (a, b)]
    assert add(*meta).stride() == torch.add(a, b).stride()


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((64, 256), (256,)),
        ((33, 257), (257,)),
        ((999, 3), (3,)),
        ((96, 64), (96, 1)),
        ((4, 16, 8, 8), (16, 1, 1)),
        ((90, 1), (1, 80)),
    ],
)
def test_broadcasts_of_many_tiles(backend, left, right):
    check(backend, random(left, torch.half), random(right, torch.half))
    check(backend, random(left), random((*right[:-1], right[-1] + 1))[..., 1:])


def test_channels_last_with_contiguous(backend):
    a, b = random((2, 20, 5, 7)).contiguous(memory_format=torch.channels_last), random((2, 20, 5, 7))
    check(backend, a, b, "transposed")
    check(backend, b, a, "transposed")


def test_more_dimensions_than_the_cuda_kernels_take(backend):
    a = random((2,) * 9)
    assert_equal(backend.run_anywhere(add, a, a.permute(*range(8, -1, -1))), a + a.permute(*range(8, -1, -1)))


@pytest.mark.parametrize(
    ("left", "right"),
    [
        (torch.float16, torch.bfloat16),
        (torch.float32, torch.float16),
        (torch.uint8, torch.int8),
        (torch.int64, torch.float16),
        (torch.bool, torch.int32),
        (torch.float32, torch.float64),
    ],
    ids=str,
)
def test_promotion(backend, left, right):
    a = random(100, left)
    check(backend, a % 5000 if left == torch.int64 else a, random((3, 100), right))


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64], ids=str)
def test_numbers(backend, dtype):
    x = random(500, dtype)
    for number in (0.1, 3, True, numpy.float32(0.7), torch.tensor(0.1, dtype=torch.float64), -inf):
        check(backend, x, number)
        check(backend, x, number, alpha=0.3)
        check(backend, number, x, alpha=-1.7)


def test_numbers_with_integers(backend):
    x = random(100, torch.int8)
    for number in (1000, -3, 2.5):
        check(backend, x, number, alpha=2)
    check(backend, x.long(), 2**62 + 1)
    check(backend, x.float(), 2**63 + 2**50)
    check(backend, x > 0, True, alpha=False)


def test_zero_dimensional(backend):
    half, double = random(50, torch.half), torch.tensor(0.1, dtype=torch.float64)
    assert_equal(backend.run(add, half, double), torch.add(*backend.put((half, double))))
    assert_equal(backend.run(add, double, double), double * 2)
    assert add(2, 3.5).item() == 5.5


def test_special_values(backend):
    values = torch.tensor([0.0, -0.0, inf, -inf, nan, 1e-45, -1e-45, 3e38])
    a, b = backend.put((values[:, None], values))
    assert_same_bits(backend.run(add, a, b).nan_to_num(), (a + b).nan_to_num())


def test_complex_takes_torch(backend):
    a, b = random(9, torch.complex64), random(9)
    torch.testing.assert_close(backend.run_anywhere(add, a, b, alpha=2j), a + 2j * b)


def test_out_strided_leaves_the_gaps(backend):
    a, b, buffer = random(3000), random(3000), backend.put(torch.full((6001,), 7.0))
    backend.run(add, a, b, out=buffer[1::2])
    assert_equal(buffer[1::2], a + b)
    assert (buffer[::2] == 7).all()


def test_out_in_place_bumps_the_version(backend):
    a, b = backend.put((random((40, 40)), random((40, 40)).t()))
    expected, version = a + b, a._version
    assert add(a, b, out=a) is a
    assert_equal(a, expected)
    assert a._version > version


def test_out_is_resized_or_cast(backend):
    a = backend.put(random((3, 5)).t())
    resized = add(a, a, out=a.new_empty(0))
    assert_equal(resized, a + a)
    assert resized.stride() == a.stride()
    assert_equal(add(a, a, out=torch.empty_like(a, dtype=torch.half)), (a + a).half())
    with pytest.warns(UserWarning, match="resized"):
        assert add(a, a, out=a.new_empty(2)).shape == a.shape


def test_out_that_overlaps(backend):
    x = backend.put(random(1000))
    for out in (x[1:], x[:-1]):
        with pytest.raises(RuntimeError, match="overlaps"):
            add(x[:-1], x[1:], out=out)
    square = x[:900].view(30, 30)
    with pytest.raises(RuntimeError, match="overlaps"):
        add(square, square.t(), out=square)
    with pytest.raises(RuntimeError, match="single memory location"):
        add(x, x, out=x.new_empty(1).expand(1000))
    expected = x[::2] * 2
    assert_equal(add(x[::2], x[::2], out=x[1::2]), expected)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: add(x, x[:2]), RuntimeError, "must match"),
        (lambda x: add(x, [1, 2, 3]), TypeError, "other"),
        (lambda x: add(None, x), TypeError, "input"),
        (lambda x: add(x, x, alpha="2"), TypeError, "alpha"),
        (lambda x: add(x, x, alpha=True), RuntimeError, "alpha"),
        (lambda x: add(x, x, alpha=1e39), RuntimeError, "overflow"),
        (lambda x: add(x.int(), x.int(), alpha=1.0), RuntimeError, "alpha"),
        (lambda x: add(x.char(), x.char(), alpha=300), RuntimeError, "overflow"),
        (lambda x: add(x, x, out=x.long()), RuntimeError, "out"),
        (lambda x: add(x, x, out=[]), TypeError, "out"),
        (lambda x: add(x, x.new_ones(2, 3), out=x), RuntimeError, "out"),
        (lambda x: add(x, x.to("meta")), RuntimeError, "other"),
        (lambda x: add(x.requires_grad_(), 1, out=x.detach().clone()), RuntimeError, "requires grad"),
        (lambda x: add_n([]), RuntimeError, "tensors"),
        (lambda x: add_n(x), TypeError, "tensors"),
        (lambda x: add_n([x, 1]), TypeError, r"tensors\[1\]"),
        (lambda x: add_n([x, x.half()]), RuntimeError, r"tensors\[1\]"),
        (lambda x: add_n([x, x[:1]]), RuntimeError, r"tensors\[1\]"),
    ],
)
def test_errors(backend, call, error, message):
    with pytest.raises(error, match=message):
        call(backend.put(random(3)))


@pytest.mark.parametrize("dtype", [*FLOATS, torch.int16, torch.bool], ids=str)
@pytest.mark.parametrize("count", [1, 2, 8, 33, 70])
def test_add_n_rounds_once(backend, dtype, count):
    terms = [random(backend.size(70, 5000), dtype) for _ in range(count)]
    wide = torch.float32 if dtype in FLOATS[:2] else dtype
    assert_equal(backend.run(add_n, terms), functools.reduce(torch.add, [term.to(wide) for term in terms]).to(dtype))


def test_add_n_of_mixed_layouts_in_place(backend):
    terms = backend.put([random((70, 70)), random((70, 70)).t(), random(70).expand(70, 70), random((70, 141))[:, 1::2]])
    expected = functools.reduce(torch.add, terms)
    backend.run(add_n, terms, out=terms[0], kernel="transposed")
    assert_equal(terms[0], expected)


def test_gradients(backend):
    a, b = (x.requires_grad_() for x in backend.put((random((2, 3), torch.float64), random(3, torch.float64))))
    for function in (lambda a, b: add(a, b, alpha=-2.5) ** 2, lambda a, b: add(2, a, alpha=3) * add_n([b, b, a[0]])):
        assert torch.autograd.gradcheck(function, (a, b))
        assert torch.autograd.gradgradcheck(function, (a, b))


def test_gradients_take_each_inputs_dtype_and_device(backend):
    half, scalar = backend.put(random(4, torch.half)).requires_grad_(), torch.tensor(2.0, requires_grad=True)
    add(add(half, backend.put(random(4))), scalar, alpha=2).sum().backward()
    assert_equal(half.grad, torch.ones(4, dtype=torch.half))
    assert_equal(scalar.grad, torch.tensor(8.0))


@pytest.mark.parametrize("transposed", [1, 32])
def test_add_n_in_batches_of_different_layouts(backend, transposed):
    terms = [random((17, 17)).t() if at == transposed else random((17, 17)) for at in range(33)]
    assert_equal(backend.run(add_n, terms, kernel="transposed"), functools.reduce(torch.add, terms))


def test_integers_follow_the_default_dtype(backend):
    x = backend.put(torch.tensor([2**24 + 1]))
    assert add(x, 0.5).dtype == torch.float32
    torch.set_default_dtype(torch.float64)
    try:
        assert add(x, 0.5).item() == 2**24 + 1.5
    finally:
        torch.set_default_dtype(torch.float32)


def test_a_large_integer_rounds_once(backend):
    assert_equal(backend.run(add, torch.zeros(2), 2**60 + 2**36 + 1), [2**60 + 2**37] * 2)


def test_out_may_not_be_an_inference_tensor_outside_that_mode(backend):
    with torch.inference_mode():
        x = backend.put(random(3)).clone()
        add(x, x, out=x)
    with pytest.raises(RuntimeError, match="inference"):
        add(x, x, out=x)
