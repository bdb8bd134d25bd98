import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import DTYPES, FLOATS, assert_equal, assert_same_bits, inf, nan, random, random_offsets, shapes, tensors

from gpuprims.sort import argsort, sort, sort_values

SIGNED = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
TRITON_LONGEST = 4096


def oracle(x, dim, descending, offsets):
    if offsets is None:
        return x.argsort(dim=dim, descending=descending, stable=True)
    pieces = zip([0, *offsets.tolist()], torch.tensor_split(x, offsets.tolist(), dim), strict=True)
    return torch.cat([start + oracle(piece, dim, descending, None) for start, piece in pieces], dim)


def check(backend, x, dim=-1, descending=False, offsets=None):
    run = backend.run if x.shape[dim:][1:].numel() == 1 else backend.run_anywhere
    order = oracle(x, dim, descending, offsets)
    as_integers = x.view(SIGNED[x.itemsize])
    expected = as_integers.gather(dim, order).view(x.dtype)

    values, indices = run(sort, x, dim, descending, offsets=offsets)
    assert_equal(indices, order)
    assert_same_bits(values, expected)
    alone = run(sort_values, x, dim, descending, offsets=offsets)
    assert_equal(alone, expected)
    assert_equal(alone.view(as_integers.dtype).sort(dim).values, as_integers.sort(dim).values)


def any_bits(shape, dtype):
    x = random(shape, SIGNED[dtype.itemsize]).view(dtype) if dtype != torch.bool else random(shape, dtype)
    if dtype.is_floating_point:
        special = torch.tensor([0.0, -0.0, inf, -inf, nan, -nan], dtype=torch.float64).to(dtype)
        x.view(-1)[::3] = special[torch.randint(6, x.view(-1)[::3].shape)]
        x.view(SIGNED[dtype.itemsize]).view(-1)[::17] = -1
    return x


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_bit_pattern(backend, dtype, descending):
    check(backend, any_bits(100_003 if backend.name == "cuda" else 101, dtype), descending=descending)
    check(backend, any_bits((19, 101), dtype), descending=descending)


@pytest.mark.parametrize("length", [1, 2, 3, 32, 33, 1000, 1024, 1025, 4095, 4096])
def test_row_lengths(backend, length):
    check(backend, torch.randint(50, (3, length)).float())


@pytest.mark.parametrize("length", [TRITON_LONGEST + 1, 300_000])
def test_long_rows_leave_triton(backend, length):
    x = torch.randint(1000, (2, length)).float()
    assert_equal(backend.run_anywhere(argsort, x), x.argsort(stable=True))


@pytest.mark.gpu
def test_which_cuda_kernel_sorts(gpu_backend):
    x = random(TRITON_LONGEST + 1).cuda()
    gpu_backend.name = "cuda"
    assert_equal(gpu_backend.run(sort_values, x, kernel="radix_keys"), x.sort().values)
    assert_equal(gpu_backend.run(sort, x, kernel="radix_pairs").values, x.sort().values)


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64, torch.uint8], ids=str)
@pytest.mark.parametrize("descending", [False, True])
def test_segments(backend, dtype, descending):
    length = 9001 if backend.name == "cuda" else 101
    for rows, count, index_dtype in [(1, 0, torch.int64), (1, 300, torch.int32), (3, 7, torch.int64)]:
        check(backend, any_bits((rows, length), dtype), -1, descending, random_offsets(length, count, index_dtype))


@given(data=st.data())
def test_any_layout(backend, data):
    shape = data.draw(shapes(max_size=4))
    x = data.draw(tensors(shape, torch.float32))
    check(backend, x, data.draw(st.integers(-max(len(shape), 1), max(len(shape), 1) - 1)))


def test_ties_and_padding(backend):
    assert_equal(backend.run(argsort, torch.tensor([0.0, 1, 0]), descending=True), [1, 0, 2])
    assert_equal(
        backend.run(argsort, torch.tensor([-5, -8, inf, -inf, -inf, -inf]), descending=True), [2, 0, 1, 3, 4, 5]
    )
    assert_equal(backend.run(argsort, torch.tensor([2**63 - 1, 0, 2**63 - 1])), [1, 0, 2])


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_only_negative_nans(backend, dtype):
    check(backend, torch.full((101,), -1, dtype=SIGNED[dtype.itemsize]).view(dtype))


def test_index_dtype_and_out(backend):
    x = random(101)
    values, indices = backend.put((torch.full((202,), 7.0), torch.empty(0, dtype=torch.int32)))
    result = backend.run(sort, x, index_dtype=torch.int32, out=(values[::2], indices))
    assert isinstance(result, torch.return_types.sort)
    assert_equal(values[::2], x.sort().values)
    assert_equal(indices, x.argsort().int())
    assert (values[1::2] == 7).all()
    in_place = backend.put(x.clone())
    assert_equal(sort_values(in_place, out=in_place), x.sort().values)


@pytest.mark.parametrize("dtype", [torch.uint16, torch.uint32, torch.uint64], ids=str)
def test_unsigned_takes_torch(backend, dtype):
    values, indices = backend.run_anywhere(sort, torch.tensor([torch.iinfo(dtype).max, 0, 5], dtype=dtype))
    assert (values.tolist(), indices.tolist()) == ([0, 5, torch.iinfo(dtype).max], [1, 2, 0])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: sort(x, 2), IndexError, "dim"),
        (lambda x: sort_values([1, 2]), TypeError, "input"),
        (lambda x: sort(x.cfloat()), RuntimeError, "input"),
        (lambda x: sort(x.view(1, 3, 1), True), TypeError, "dim"),
        (lambda x: sort(x, index_dtype=torch.int16), RuntimeError, "index_dtype"),
        (lambda x: argsort(x[:1].expand(2**31 + 1), index_dtype=torch.int32), RuntimeError, "index_dtype"),
        (lambda x: sort(x, out=x), TypeError, "out"),
        (lambda x: sort(x, out=(x.clone(), x.clone())), RuntimeError, "out"),
    ],
)
def test_errors(backend, call, error, message):
    with pytest.raises(error, match=message):
        call(backend.put(random(3)))


def test_gradients(backend):
    x = backend.put(random((2, 4), torch.float64)).requires_grad_()

    def function(x):
        return sort(x, descending=True, index_dtype=torch.int32).values * sort_values(x, 0)

    assert torch.autograd.gradcheck(function, x, fast_mode=True)
    assert torch.autograd.gradgradcheck(function, x, fast_mode=True)
    assert_equal(argsort(x), x.argsort())
