import itertools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import DTYPES, assert_equal, assert_within, inf, nan, random, random_offsets, shapes, tensors

from gpuprims.scan import cumsum

MODES = [{"exclusive": exclusive, "reverse": reverse} for exclusive in (False, True) for reverse in (False, True)]


def oracle(x, dim=-1, exclusive=False, reverse=False, offsets=None):
    if offsets is not None:
        pieces = torch.tensor_split(x, offsets.tolist(), dim)
        return torch.cat([oracle(piece, dim, exclusive, reverse) for piece in pieces], dim)
    if reverse:
        return oracle(x.flip(dim), dim, exclusive).flip(dim)
    if exclusive and x.numel():
        x = x.roll(1, dim).index_fill(dim, torch.tensor(0), 0) if x.dim() else x * 0
    return x.cumsum(dim)


def check(backend, x, dim=-1, **options):
    run = backend.run if x.shape[dim:][1:].numel() == 1 or backend.name != "cuda" else backend.run_anywhere
    actual = run(cumsum, x, dim, **options)
    if x.is_floating_point():
        assert actual.dtype == x.dtype
        assert_within(actual, oracle(x.double(), dim, **options), oracle(x.double().abs(), dim, **options), roundings=1)
    else:
        assert_equal(actual, oracle(x.long(), dim, **options))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype(backend, dtype):
    check(backend, random(backend.size(300, 100_003), dtype))
    check(backend, random((7, backend.size(37, 5003)), dtype)[1:])


@pytest.mark.parametrize("mode", MODES, ids=str)
def test_sizes_around_tiles_and_tree_levels(backend, mode):
    edges = backend.size([64, 256, 1024], [32, 1024, 4096, 8192, 32 * 8192, 128 * 4096, 1024 * 4096])
    for edge, nudge in itertools.product(edges, (-1, 0, 1)):
        check(backend, random(edge + nudge, torch.int64), **mode)
        check(backend, random(edge + nudge), **mode)


@pytest.mark.parametrize("mode", MODES, ids=str)
def test_rows_of_any_length(backend, mode):
    for length in backend.size([1, 3, 16, 65], [1, 2, 3, 31, 32, 33, 64, 1000, 4096, 8191, 8192, 20_000, 300_001]):
        for dtype in (torch.float32, torch.float16):
            check(backend, random((backend.size(200, 50_000) // length + 2, length), dtype), **mode)


@pytest.mark.parametrize("mode", MODES, ids=str)
@pytest.mark.parametrize("index_dtype", [torch.int32, torch.int64], ids=str)
def test_segments(backend, mode, index_dtype):
    length = backend.size(150, 70_000)
    for rows, count in [(1, 0), (1, 2), (1, length // 9), (3, 40)]:
        check(backend, random((rows, length)), offsets=random_offsets(length, count, index_dtype), **mode)
    on_tile_edges = torch.tensor([0, 0, *backend.size([64, 128], [8192, 8192, 16384]), length], dtype=index_dtype)
    check(backend, random(length), offsets=on_tile_edges, **mode)
    check(
        backend, random((backend.size(20, 9000), 4)), offsets=torch.tensor([0, 1, 1, 3, 4], dtype=index_dtype), **mode
    )


@given(data=st.data())
def test_any_layout(backend, data):
    shape = data.draw(shapes())
    x = data.draw(tensors(shape, data.draw(st.sampled_from([torch.float32, torch.int64]))))
    check(
        backend,
        x,
        data.draw(st.integers(-max(len(shape), 1), max(len(shape), 1) - 1)),
        **data.draw(st.sampled_from(MODES)),
    )


def test_dtype_casts_first(backend):
    assert_equal(backend.run(cumsum, torch.tensor([0.6, 0.6]), dtype=torch.int32), torch.zeros(2, dtype=torch.int32))
    assert_equal(backend.run(cumsum, torch.tensor([100, 100, 300]), dtype=torch.int8), [100, -56, -12])
    assert_equal(backend.run(cumsum, torch.tensor([2049.0, 2049.0, 2049.0]), dtype=torch.half), [2048, 4096, 6144])
    assert_equal(backend.run(cumsum, torch.ones(3, dtype=torch.half), dtype=torch.float32), torch.arange(1.0, 4))


def test_special_values(backend):
    assert_equal(backend.run(cumsum, torch.tensor([1, inf, -inf, 1])), [1, inf, nan, nan])
    assert_equal(backend.run(cumsum, torch.tensor([1, inf, 2]), exclusive=True), [0, 1, inf])


def test_nan_stays_in_its_row_whatever_its_payload(backend):
    x = torch.ones(3, backend.size(200, 20_001), dtype=torch.float64)
    x.view(torch.int64)[1, 5] = -1
    check(backend, x)


@pytest.mark.parametrize(("dtype", "total"), [(torch.float16, 30000), (torch.bfloat16, 29952)], ids=str)
def test_narrow_floats_do_not_stall(backend, dtype, total):
    size, total = backend.size((2100, 2100), (30000, total))
    assert backend.run(cumsum, torch.ones(size, dtype=dtype))[-1] == total
    assert_equal(backend.run_anywhere(cumsum, torch.ones(size, 2, dtype=dtype), 0)[-1], [total, total])


def test_float32_never_steps_down(gpu_backend):
    x = torch.rand(2**26, device="cuda")
    sums = gpu_backend.run(cumsum, x)
    assert (sums.diff() >= 0).all()
    assert (sums != x.double().cumsum(0).float().cpu()).sum() < 100


def test_out(backend):
    x = backend.put(random(backend.size(300, 50_000), torch.int32))
    expected = x.cumsum(0, dtype=torch.int32)
    buffer = x.new_full((2 * len(x) + 1,), 7)
    for out in (buffer[1::2], buffer[1 : len(x) + 1], x.new_empty(0), x):
        version = out._version
        backend.run(cumsum, x, out=out)
        assert_equal(out, expected)
        assert out._version > version
    assert (buffer[len(x) + 2 :: 2] == 7).all()


def test_out_that_overlaps_in_part(backend):
    x = backend.put(random(backend.size(300, 50_000), torch.int64))
    expected = x[:-1].cumsum(0)
    assert_equal(cumsum(x[:-1], out=x[1:]), expected)


def test_rare_dtypes_take_torch(backend):
    x = random(20, torch.complex64)
    torch.testing.assert_close(backend.run_anywhere(cumsum, x), x.cumsum(0))
    assert_equal(
        backend.run_anywhere(cumsum, torch.tensor([65535, 1], dtype=torch.uint16)), torch.tensor([65535, 65536])
    )


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: cumsum(x, 1), IndexError, "dim"),
        (lambda x: cumsum(x, [0]), TypeError, "dim"),
        (lambda x: cumsum(x.tolist()), TypeError, "input"),
        (lambda x: cumsum(x, dtype="float"), TypeError, "dtype"),
        (lambda x: cumsum(x, reverse="no"), TypeError, "reverse"),
        (lambda x: cumsum(x, dtype=torch.half, out=x), RuntimeError, "out"),
        (lambda x: cumsum(x, offsets=[0, 1]), TypeError, "offsets"),
        (lambda x: cumsum(x, offsets=x), RuntimeError, "offsets"),
        (lambda x: cumsum(x, offsets=x.long()[None]), RuntimeError, "offsets"),
        (lambda x: cumsum(x, offsets=x.long().to("meta")), RuntimeError, "offsets"),
    ],
)
def test_errors(backend, call, error, message):
    with pytest.raises(error, match=message):
        call(backend.put(random(3)))


@pytest.mark.parametrize("mode", MODES, ids=str)
def test_gradients(backend, mode):
    x, offsets = backend.put((random((2, 4), torch.float64), torch.tensor([1, 3])))

    def function(x):
        return cumsum(x, offsets=offsets, **mode) * cumsum(x, 0, **mode)

    assert torch.autograd.gradcheck(function, x.requires_grad_(), fast_mode=True)
    assert torch.autograd.gradgradcheck(function, x, fast_mode=True)
