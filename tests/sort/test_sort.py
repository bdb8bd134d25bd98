import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sorting import SIGNED, any_bits, check, oracle
from support import DTYPES, FLOATS, assert_equal, assert_same_bits, inf, random, random_offsets, shapes, tensors

import gpuprims
from gpuprims.runtime.dispatch.operation import forget_plans
from gpuprims.sort import argsort, group_by, sort, sort_by_key, sort_values
from gpuprims.vectoradd import copying


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_bit_pattern(backend, dtype, descending):
    check(backend, any_bits((19, 101), dtype), descending=descending, kernel="short_rows")


@pytest.mark.parametrize(
    "length", [1, 2, 3, 4, 5, 8, 9, 16, 17, 32, 33, 64, 65, 256, 511, 512, 513, 1000, 1024, 1025, 4095, 4096]
)
def test_row_lengths(backend, length):
    rows = 4100 // length + 3 if backend.name == "cuda" else 3
    check(backend, torch.randint(50, (rows, length)).float(), kernel="short_rows" if length <= 512 else "block_rows")


@pytest.mark.parametrize("length", [37, 700])
def test_rows_of_any_strides(backend, length):
    x = any_bits((3, length, 6), torch.float32)
    for view, dim in [
        (x, 1),
        (x[:, :, 2], 1),
        (x.mT, 2),
        (x.mT.contiguous()[:, 1], 1),
        (x[:1].expand_as(x), 1),
        (x[::2].mT, 2),
    ]:
        check(backend, view, dim)


@pytest.mark.parametrize("copies_by_adding", [False, True])
@pytest.mark.parametrize("dim", [0, 3])
def test_keys_without_a_view_as_rows(backend, monkeypatch, dim, copies_by_adding):
    """Along dim 0 the keys and values are copied to rows and the results back. Along dim 3 only the keys are copied."""
    if copies_by_adding:
        monkeypatch.setattr(copying, "MIN_ITEMS", 1)
    forget_plans()  # a plan keeps its copies
    keys = any_bits((5, 2, 4, 6), torch.float32).transpose(1, 2)
    check(backend, keys, dim)
    for dtype in (torch.bool, torch.float32):
        check(backend, keys, dim, True, torch.tensor([2, 2, 4]), values=any_bits(keys.shape, dtype))
    with gpuprims.record_calls() as calls:
        assert_equal(backend.run(argsort, keys, dim), oracle(keys, dim, False, None))
    copies = (2 if dim == 0 else 1) if copies_by_adding and backend.name != "torch" else 0
    assert [(call.name, call.depth) for call in calls] == [("argsort", 0)] + [("add", 1)] * copies


@pytest.mark.all_cases
@pytest.mark.parametrize("backend", ["triton"], indirect=True)
@pytest.mark.parametrize("dtype", [torch.bool, torch.int32, torch.float16, torch.float64], ids=str)
def test_triton_hands_long_rows_to_torch(backend, dtype):
    for rows, length in backend.size([(3, 513)], [(600, 513), (70, 4097), (3, 300_000)]):
        x = any_bits((rows, length), dtype)
        assert gpuprims.explain(sort, backend.put(x)).kernel == "sort.triton.by_torch"
        check(backend, x)
        check(backend, random((length, rows), dtype), 0, True)
        check(backend, x, descending=True, values=any_bits(x.shape, torch.float16))
        assert_equal(backend.run(argsort, x, index_dtype=torch.int32), oracle(x, -1, False, None).int())


@pytest.mark.parametrize("backend", ["triton"], indirect=True)
@pytest.mark.parametrize("dtype", [torch.bool, torch.int32, torch.float16, torch.float32], ids=str)
def test_triton_merges_the_tiles_of_a_few_rows(backend, dtype):
    for shape in backend.size([(1, 513)], [(3, 513), (5, 1025), (2, 16384), (3, 16385), (1, 200_000)]):
        x = any_bits(shape, dtype)
        assert gpuprims.explain(sort, backend.put(x)).kernel == "sort.triton.runs"
        check(backend, x.t(), 0, True, values=any_bits(shape[::-1], torch.float64))
        assert_equal(backend.run(argsort, x, index_dtype=torch.int32), oracle(x, -1, False, None).int())


@pytest.mark.parametrize("dtype", [torch.bool, torch.float16, torch.int32, torch.float64], ids=str)
def test_by_key(backend, dtype):
    keys, values = any_bits((2, 37, 3), torch.float32), any_bits((3, 37, 2), dtype).permute(2, 1, 0)
    for offsets in (None, torch.tensor([5, 5, 30])):
        check(backend, keys, 1, True, offsets, values=values)


@pytest.mark.parametrize("dtype", [torch.uint16, torch.complex64], ids=str)
def test_rare_values_take_torch(backend, dtype):
    _, values = backend.run_anywhere(sort_by_key, torch.tensor([2.0, 0, 1]), torch.tensor([7, 8, 9]).to(dtype))
    assert values.tolist() == [8, 9, 7]


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64, torch.uint8], ids=str)
@pytest.mark.parametrize("descending", [False, True])
def test_segments(backend, dtype, descending):
    length = 9001 if backend.name == "cuda" else 101
    for rows, count, index_dtype in [(1, 0, torch.int64), (1, 300, torch.int32), (3, 7, torch.int64)]:
        offsets = random_offsets(length, count, index_dtype)
        check(backend, any_bits((rows, length), dtype), -1, descending, offsets, "segments" if count else None)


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
    sort(in_place.copy_(x), index_dtype=torch.int32, out=(in_place, indices.zero_()))
    assert_equal(in_place, x.sort().values)
    assert_equal(indices, x.argsort().int())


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
        (lambda x: sort_by_key(x, x.to("meta")), RuntimeError, "values"),
        (lambda x: sort(x, offsets=x.long().to("meta")), RuntimeError, "offsets"),
        (lambda x: sort_by_key(x, x[1:]), RuntimeError, "values"),
        (lambda x: sort_by_key(x.requires_grad_(), x.detach()[None]), RuntimeError, "values"),
        (lambda x: sort_by_key(x, [1, 2, 3]), TypeError, "values"),
        (lambda x: sort_by_key([1, 2, 3], x), TypeError, "keys"),
        (lambda x: sort(x, out=x), TypeError, "out"),
        (lambda x: sort(x, out=(x.clone(), x.clone())), RuntimeError, "out"),
    ],
)
def test_errors(backend, call, error, message):
    with pytest.raises(error, match=message):
        call(backend.put(random(3)))


def test_a_cached_plan_skips_no_check(backend):
    x = backend.put(random((2, 3)))
    sort(x, 1)
    for dim in (True, 1.0):
        with pytest.raises(TypeError, match="dim"):
            sort(x, dim)


def test_values_keep_their_bits_beside_keys_with_a_gradient(backend):
    keys, values = backend.put((random((2, 50)), any_bits((2, 50), torch.float16)))
    expected = sort_by_key(keys, values)[1]
    for same_bits in (values, values.view(torch.uint16)):
        assert_same_bits(sort_by_key(keys.requires_grad_(), same_bits)[1].view(torch.float16), expected)


def test_nothing_in_segments(backend):
    check(backend, torch.empty(3, 0), offsets=torch.tensor([0, 0]))


def test_sizes_that_depend_on_the_data_compile():
    def route(ids):
        kept = ids[ids > 0]
        return argsort(kept, index_dtype=torch.int32), *group_by(kept, ids.max().item() + 1, index_dtype=torch.int32)

    ids = torch.tensor([2, 0, 1, 2])
    assert all(map(torch.equal, torch.compile(route, fullgraph=True, backend="aot_eager")(ids), route(ids)))


def test_gradients(backend):
    x = backend.put(random((2, 4), torch.float64)).requires_grad_()

    def function(x):
        return sort(x, descending=True, index_dtype=torch.int32).values * sort_values(x, 0) + torch.mul(
            *sort_by_key(x, x.cos())
        )

    assert torch.autograd.gradcheck(function, x, fast_mode=True)
    assert torch.autograd.gradgradcheck(function, x, fast_mode=True)
    assert_equal(argsort(x), x.argsort())
