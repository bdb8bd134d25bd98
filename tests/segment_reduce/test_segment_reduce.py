import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import (
    FLOATS,
    assert_equal,
    assert_same_bits,
    assert_within,
    inf,
    nan,
    random,
    random_offsets,
    shapes,
    tensors,
)

from gpuprims import record_calls, use_backend
from gpuprims.segment_reduce import operations, segment_reduce

pytestmark = pytest.mark.usefixtures("without_owners")

REDUCTIONS = ["sum", "mean", "prod", "max", "min"]


def check(backend, data, reduce, offsets, kernel=None):
    def oracle(items):
        return torch.segment_reduce(items.double().contiguous(), reduce, offsets=offsets.long().contiguous())

    actual = backend.run(segment_reduce, data, reduce, offsets=offsets, kernel=kernel)
    assert actual.dtype == data.dtype
    assert_within(actual, oracle(data), oracle(data.abs()) * (reduce not in ("max", "min")))


def balanced(width, dtype=torch.float32):
    """The CUDA kernel for a large input."""
    return "chunks" if width * dtype.itemsize >= 64 else "merge_path"


def factors(shape, dtype):
    """Near 1 in magnitude, so that long products stay in range."""
    return ((random(shape) * 0.01).exp() * random(shape).sign()).to(dtype)


def mixes(size):
    yield torch.tensor([0, size])
    yield torch.arange(size + 1)
    yield torch.arange(0, size + 1, 32)
    yield random_offsets(size, size // 20 + 2)
    yield random_offsets(size, 3 * size, torch.int32)
    yield torch.cat([torch.zeros(size), torch.full((size,), size // 2), torch.full((size,), size)]).long()
    ends = (4 * torch.rand(size) ** (-1 / 1.2)).long().cumsum(0)
    yield torch.cat([torch.tensor([0]), ends[ends < size], torch.tensor([size])])


@pytest.mark.parametrize("reduce", REDUCTIONS)
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_every_reduction_and_float(backend, reduce, dtype):
    size = backend.size(70, 30_000)
    if (REDUCTIONS.index(reduce) + FLOATS.index(dtype)) % 2:  # each reduction and dtype meets both, in half the builds
        check(backend, factors(size, dtype), reduce, random_offsets(size, size // 9), "merge_path")
    else:
        check(backend, factors((size // 4, 8), dtype), reduce, random_offsets(size // 4, 5), balanced(8, dtype))


@pytest.mark.parametrize("width", [1, 2, 3, 12, 16, 33, 64, 100, 129, 260])
def test_any_mix_of_lengths(backend, width):
    if backend.is_interpreted and width > 3:
        pytest.skip("the interpreter's tiles are four columns wide")
    size = backend.size(100, 400_000) // width + 1
    for offsets in mixes(size):
        check(backend, random((size, width)), "sum", offsets, balanced(width))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_sizes_around_a_tile_and_any_alignment(backend, dtype):
    for edge in backend.size([32], [2048, 7936, 2 * 7936]):
        for size in range(edge - 3, edge + 2):
            check(backend, random(size + 1, dtype)[1:], "sum", torch.tensor([0, size - 1, size]))
    size = backend.size(20, 3000)
    for width in (8, 200)[: backend.size(1, 2)]:
        check(backend, random(size * width + 1, dtype)[1:].view(size, width), "sum", random_offsets(size, 9))


@pytest.mark.parametrize("shape", [(2**24,), (2**18, 64)])
def test_one_giant_segment_stays_accurate(gpu_backend, shape):
    check(gpu_backend, torch.full(shape, 0.1), "sum", torch.tensor([0, 1, shape[0] - 1, shape[0]]))


@given(data=st.data())
def test_any_layout(backend, data):
    shape = data.draw(shapes(min_dims=1, max_size=6))
    check(
        backend, data.draw(tensors(shape, torch.float32)), "max", random_offsets(shape[0], 4).repeat_interleave(2)[::2]
    )


@pytest.mark.parametrize(
    ("reduce", "plain", "from_ten"),
    [
        ("sum", [3, 0, 12], [13, 10, 22]),
        ("mean", [1.5, nan, 4], [6.5, 10, 22 / 3]),
        ("amax", [2, -inf, 5], [10, 10, 10]),
        ("amin", [1, inf, 3], [1, 10, 3]),
        ("prod", [2, 1, 60], [20, 10, 600]),
    ],
)
def test_empty_segments_and_initial(backend, reduce, plain, from_ten):
    data, lengths = torch.arange(1.0, 6), torch.tensor([2, 0, 3])
    assert_equal(backend.run(segment_reduce, data, reduce, lengths=lengths, kernel="direct"), plain)
    assert_equal(backend.run(segment_reduce, data, reduce, lengths=lengths.int(), initial=10), from_ten)


@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_nan_reaches_its_own_segment_only(backend, reduce):
    size = backend.size(100, 50_000)
    data = -torch.ones(size)
    data[size // 3] = nan
    check(backend, data, reduce, torch.tensor([0, 3, size - 3, size]))


def test_zero_absorbs_overflow_but_not_inf(backend):
    size = backend.size(100, 20_000)
    data = torch.cat([torch.zeros(1), torch.full((size,), 1e30), torch.tensor([0, inf])])
    assert_equal(backend.run(segment_reduce, data, "prod", lengths=torch.tensor([size + 1, 2])), [0, nan])
    assert_equal(backend.run(segment_reduce, data.flip(0), "prod", lengths=torch.tensor([2, size + 1])), [nan, 0])


@pytest.mark.parametrize(("dtype", "total"), [(torch.float16, 30000), (torch.bfloat16, 29952)], ids=str)
def test_narrow_floats_do_not_stall(backend, dtype, total):
    run = backend.run_anywhere if backend.is_interpreted else backend.run
    size = backend.size(3000, 30000)
    sums = run(segment_reduce, torch.ones(size, 2, dtype=dtype), "sum", lengths=torch.tensor([size]))
    assert_equal(sums, [[backend.size(size, total)] * 2])


def test_boundaries_may_cover_part_of_the_data(backend):
    data = torch.arange(1.0, 6)
    assert_equal(backend.run(segment_reduce, data, "sum", offsets=torch.tensor([1, 3, 4])), [5, 4])
    assert_equal(backend.run(segment_reduce, data, "sum", offsets=torch.tensor([0])), [])
    assert_equal(backend.run(segment_reduce, data, "sum", lengths=torch.tensor([1, 2]), unsafe=True), [1, 5])
    assert_equal(backend.run(segment_reduce, data[:0], "prod", lengths=torch.tensor([0, 0])), [1, 1])


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int32, torch.int64], ids=str)
def test_integers(backend, dtype):
    third = backend.size(20, 3000)
    data, lengths = random(3 * third, dtype), torch.tensor([2 * third, 0, third])
    first, last = data.split(2 * third)
    lowest, highest = (0, 1) if dtype == torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    for reduce, empty in [("sum", 0), ("prod", 1), ("max", lowest), ("min", highest)]:
        ends = getattr(first, reduce)(), getattr(last, reduce)()
        expected = torch.stack([ends[0], torch.tensor(empty, dtype=ends[0].dtype), ends[1]])
        assert_equal(backend.run(segment_reduce, data, reduce, lengths=lengths), expected)


def test_other_axes(backend):
    def sums(data, lengths):
        return backend.run(segment_reduce, data, "sum", lengths=torch.tensor(lengths), axis=1)

    assert_equal(sums(torch.arange(6.0).view(2, 3), [[1, 2], [3, 0]]), [[0, 3], [12, 0]])
    assert_equal(sums(torch.arange(6.0).view(2, 3), [1, 2]), [[0, 3], [3, 9]])
    assert_equal(sums(torch.arange(9.0).view(3, 3)[:1].t(), [[1], [1], [1]]), [[0], [1], [2]])


def test_new_lengths_at_the_same_address(backend):
    data, lengths = backend.put((torch.arange(4.0), torch.tensor([1, 3])))
    assert_equal(segment_reduce(data, "sum", lengths=lengths), [0, 6])
    assert_equal(segment_reduce(data, "sum", lengths=lengths.copy_(lengths.flip(0))), [3, 3])


def test_malformed_offsets_stay_inside_when_unsafe(backend):
    size = backend.size(100, 100_000)
    for shape in [(size,), (size // 10, 6)]:
        # Whatever segments the kernel makes of them, an item from outside the data would show as NaN.
        guarded = backend.put(torch.full((3, *shape), nan))
        data = guarded[1].fill_(1)
        for offsets in (torch.randint(-size, 2 * size, (size // 3,)), torch.tensor([-(2**63), 2**63 - 1, 0, size + 1])):
            assert backend.run(segment_reduce, data, "max", offsets=offsets, unsafe=True).shape[0] == len(offsets) - 1
        clamped = backend.run(segment_reduce, data, "sum", offsets=torch.tensor([-9, size + 9]), unsafe=True)
        assert (clamped == len(data)).all()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x, n: segment_reduce(x, "sum", lengths=n + 1), RuntimeError, "sum to"),
        (lambda x, n: segment_reduce(x, "sum", lengths=n.new_tensor([4, -1])), RuntimeError, "negative"),
        (
            lambda x, n: segment_reduce(x, "sum", lengths=n.new_tensor([2**63 - 1, 2**63 - 1, 5])),
            RuntimeError,
            "sum to",
        ),
        (lambda x, n: segment_reduce(x, "argmax", lengths=n, initial=0), RuntimeError, "initial"),
        (lambda x, n: segment_reduce(x.long(), "logsumexp", lengths=n), RuntimeError, "logsumexp"),
        (lambda x, n: segment_reduce(x, "sum", indices=n), RuntimeError, "indices"),
        (lambda x, n: segment_reduce(x, "sum", indices=x), RuntimeError, "indices"),
        (lambda x, n: segment_reduce(x, "sum", indices=[0, 0, 1]), TypeError, "indices"),
        (lambda x, n: segment_reduce(x[:2], "sum", indices=n, num_segments=-1), RuntimeError, "num_segments"),
        (lambda x, n: segment_reduce(x, "sum", lengths=n, num_segments=2), RuntimeError, "num_segments"),
        (lambda x, n: segment_reduce(x, "median", lengths=n), RuntimeError, "reduce"),
        (lambda x, n: segment_reduce(x, "sum"), RuntimeError, "exactly one"),
        (lambda x, n: segment_reduce(x, "sum", lengths=n, offsets=n), RuntimeError, "exactly one"),
        (lambda x, n: segment_reduce(x, "sum", lengths=[1, 2]), TypeError, "lengths"),
        (lambda x, n: segment_reduce(x, "sum", lengths=n.float()), RuntimeError, "lengths"),
        (lambda x, n: segment_reduce(x, "sum", lengths=n.to("meta")), RuntimeError, "lengths"),
        (lambda x, n: segment_reduce(x[None], "sum", lengths=n.expand(2, 2), axis=1), RuntimeError, "lengths"),
        (lambda x, n: segment_reduce(x, "sum", offsets=n[:0]), RuntimeError, "offsets"),
        (lambda x, n: segment_reduce(x, "sum", lengths=n, axis=1), IndexError, "axis"),
        (lambda x, n: segment_reduce(x.long(), "mean", lengths=n), RuntimeError, "mean"),
        (lambda x, n: segment_reduce(x, "sum", lengths=n, initial="0"), TypeError, "initial"),
        (lambda x, n: segment_reduce(x.byte(), "max", lengths=n, initial=-1), RuntimeError, "initial"),
        (lambda x, n: segment_reduce(x.long(), "max", lengths=n, initial=0.5), RuntimeError, "initial"),
    ],
)
def test_errors(backend, call, error, message):
    with pytest.raises(error, match=message):
        call(*backend.put((random(3), torch.tensor([1, 2]))))


def run_on_few_indices(backend, data, reduce, **options):
    with record_calls() as calls:
        result = backend.run(segment_reduce, data, reduce, **options)
    assert backend.name != "triton" or calls[0].kernel.endswith("occurring")
    return result


@pytest.mark.parametrize(
    ("reduce", "options"),
    [("sum", {"initial": 2}), ("mean", {}), ("prod", {}), ("max", {"fill_value": -7}), ("argmin", {})],
    ids=str,
)
@pytest.mark.parametrize("width", [1, 3])
def test_few_indices_into_many_segments(backend, reduce, options, width):
    size, count = backend.size((41, 50), (3001, 100_000))
    ids = torch.randint(count, (size,)).masked_fill(torch.rand(size) < 0.4, count - 1)
    data, options = factors((size, width), torch.float32), {"indices": ids, "num_segments": count, **options}
    with use_backend("torch"):
        expected = segment_reduce(data, reduce, **options)
    torch.testing.assert_close(
        run_on_few_indices(backend, data, reduce, **options), expected, rtol=1e-4, atol=1e-4, equal_nan=True
    )


def test_few_indices_with_a_gather_weights_and_initials(backend):
    options = {
        "indices": torch.tensor([5, -1, 0, 2**32, 5], dtype=torch.int64),
        "gather": torch.tensor([2, 0, 1, 1, 0]),
        "weights": torch.tensor([1, 1, 3, 1, 0.5]),
        "initial": torch.arange(7.0),
    }
    sums = run_on_few_indices(backend, torch.tensor([2.0, 4, 8]), "sum", **options, num_segments=7, unsafe=True)
    assert_equal(sums, [12, 1, 2, 3, 4, 14, 6])


@pytest.mark.parametrize(
    ("reduce", "first", "last"), [("sum", 5, 13), ("mean", 5, 6.5), ("prod", 4, 60), ("max", 4, 6), ("min", 1, 2)]
)
def test_few_indices_update_their_initials_in_place(backend, reduce, first, last):
    """As accelerate() does. The rows that no index names keep their values."""
    data, ids, target = backend.put((torch.tensor([2.0, 4, 5]), torch.tensor([5, 0, 5]), torch.arange(1.0, 8)))
    options = {"reduce": reduce, "axis": 0, "unsafe": False, "num_segments": 7, "indices_are_sorted": False}
    with record_calls() as calls:
        operations.aggregate.call(data=data, initials=target, indices=ids, out=target, **options)
    assert backend.name != "triton" or calls[0].kernel.endswith("occurring")
    assert_equal(target.cpu(), [first, 2, 3, 4, 5, last, 7])


def test_few_wide_rows_give_the_bits_of_their_offsets(backend):
    size = backend.size(20, 700)
    data, ids = random((size, 16)), 3 * torch.randint(2, (size,))
    sums = run_on_few_indices(backend, data, "sum", indices=ids, num_segments=size + 1)
    if backend.name != "torch":
        by_offsets = backend.run(segment_reduce, data[ids == 3], "sum", lengths=(ids == 3).sum()[None])
        assert_same_bits(sums[3], by_offsets[0])
