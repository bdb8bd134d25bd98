"""Every reduction and the softmax, forward and backward, by every way of giving the segments."""

import math

import pytest
import torch
from support import assert_equal, inf, nan, random, random_offsets

from gpuprims import explain, record_calls, use_backend
from gpuprims.segment_reduce import segment_reduce, segment_softmax

pytestmark = pytest.mark.usefixtures("without_owners")

DIFFERENTIABLE = ["sum", "mean", "prod", "max", "min", "logsumexp", "softmax"]
WAYS = ["offsets", "rows of offsets", "sorted indices", "indices"]


def apply(data, name, **segments):
    return segment_softmax(data, **segments) if name == "softmax" else segment_reduce(data, name, **segments)


def oracle(data, name, owners, count):
    """By a loop over the segments of [outer, length, inner], given each item's segment as [outer, length]."""
    results, softmax = [], torch.zeros_like(data)
    for segment in range(count):
        is_own = (owners == segment)[:, :, None]
        lowest, highest = data.masked_fill(~is_own, -inf), data.masked_fill(~is_own, inf)
        if name == "softmax":
            softmax = softmax + lowest.masked_fill(~is_own.any(1, True), 0).softmax(1) * is_own
        elif name.startswith("arg"):
            results.append(
                (lowest.argmax(1) if name == "argmax" else highest.argmin(1)).masked_fill(~is_own.any(1), -1)
            )
        elif name in ("sum", "mean"):
            results.append((data * is_own).sum(1) / (is_own.sum(1).clamp(min=1) if name == "mean" else 1))
        elif name == "prod":
            results.append(data.masked_fill(~is_own, 1).prod(1))
        else:
            results.append(
                highest.amin(1) if name == "min" else lowest.amax(1) if name == "max" else lowest.logsumexp(1)
            )
    return softmax if name == "softmax" else torch.stack(results, 1)


def make_segments(way, outer, length, count):
    if way.endswith("indices"):
        ids = ((count - 1) * torch.rand(length) ** 4).long()
        ids = ids.sort().values.int() if way == "sorted indices" else ids
        segments = {"indices": ids, "num_segments": count, "indices_are_sorted": way == "sorted indices"}
        return segments, ids.expand(outer, -1)
    offsets = torch.stack([random_offsets(length, count + 1) for _ in range(outer)])
    offsets[:, 2] = offsets[:, 1]
    offsets = offsets[:1].expand(outer, -1).contiguous() if way == "offsets" else offsets
    owners = torch.searchsorted(offsets, torch.arange(length).repeat(outer, 1), right=True) - 1
    return {"offsets": offsets[0].int() if way == "offsets" else offsets}, owners


def check(backend, name, way, shape, dtype=torch.float32, count=7, kernel=None):
    segments, owners = make_segments(way, *shape[:2], count)
    # Quarters make ties, and signs keep a long product in range.
    data = (random(shape).sign() if name == "prod" else (random(shape) * 4).round() / 4).to(dtype)
    wide = data.double().requires_grad_(name in DIFFERENTIABLE)
    expected = oracle(wide, name, owners, count)
    leaf = backend.put(data.clone()).requires_grad_(wide.requires_grad)
    backend.run(apply, leaf.detach(), name, axis=1, **segments, kernel=kernel)
    actual = apply(leaf, name, axis=1, **backend.put(segments))
    tolerance = {"rtol": 4 * torch.finfo(dtype).eps + 1e-6, "atol": torch.finfo(dtype).eps * 8}
    got = actual.detach().cpu()
    torch.testing.assert_close(
        got.nan_to_num(0, inf, -inf) if name == "mean" else got, expected.to(got.dtype), **tolerance
    )
    if wide.requires_grad:
        upstream = random(actual.shape, dtype)
        gradient, exact = (
            torch.autograd.grad(actual, leaf, backend.put(upstream))[0],
            torch.autograd.grad(expected, wide, upstream.double())[0],
        )
        torch.testing.assert_close(gradient.cpu(), exact.to(dtype), **{**tolerance, "rtol": 8 * tolerance["rtol"]})


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", [*DIFFERENTIABLE, "argmax", "argmin"])
def test_every_way(backend, name, way):
    check(backend, name, way, (2 if way == "rows of offsets" else 1, backend.size(40, 5003), 4))


@pytest.mark.parametrize("way", ["offsets", "rows of offsets", "indices"])
@pytest.mark.parametrize("name", ["mean", "argmax", "softmax"])
def test_a_middle_axis(backend, name, way):
    check(backend, name, way, (3, backend.size(20, 2500), 4), kernel="chunks" if way == "indices" else "merge_path")
    check(backend, name, way, (2, 9, 4), kernel="direct")
    check(backend, name, way, (2, 1, 4), count=3)


@pytest.mark.parametrize(
    ("name", "way", "inner", "kernel"),
    [
        ("mean", "rows of offsets", 1, "merge_path"),
        ("argmax", "offsets", 1, "merge_path"),
        ("max", "sorted indices", 72, "chunks"),
        ("argmax", "rows of offsets", 18, "chunks"),
        ("mean", "indices", 4, "chunks"),
    ],
)
def test_many_outer_rows_share_a_tile(gpu_backend, name, way, inner, kernel):
    check(gpu_backend, name, way, (7000 // inner, 150, inner), count=5, kernel=kernel)


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 255, 3), (3, 257, 16), (1, 2048, 1)], ids=str)
@pytest.mark.parametrize("name", ["sum", "mean", "prod", "max", "logsumexp", "argmin"])
def test_few_indices_among_many_segments_are_not_grouped(gpu_backend, name, shape):
    data, ids = random(shape).sign(), make_segments("indices", *shape[:2], 7)[0]["indices"]
    segments = {"indices": ids * 400, "num_segments": 3000, "axis": 1}
    actual = gpu_backend.run(apply, data, name, **segments, kernel="direct")
    with use_backend("torch"):
        torch.testing.assert_close(actual, apply(data, name, **segments), equal_nan=True)
    if gpu_backend.name == "cuda":
        assert not explain(apply, data.cuda(), name, **gpu_backend.put(segments)).children


def test_few_unsafe_indices_in_no_segment_are_left_out(gpu_backend):
    ids = torch.tensor([2, -1, 0, 9, 2**32, 2, -(2**40)])
    segments = {"indices": ids, "num_segments": 9, "unsafe": True}
    sums = gpu_backend.run(segment_reduce, torch.arange(7.0), "sum", **segments, kernel="direct")
    assert_equal(sums, [2, 0, 5, *[0] * 6])


def test_malformed_offsets_of_outer_rows_stay_inside(gpu_backend):
    data = torch.full((3, 700, 900, 1), nan, device="cuda")[1].fill_(1).requires_grad_()
    for shape in [(700, 40), (40,)]:
        offsets = torch.randint(-900, 1800, shape, device="cuda")
        sums = segment_reduce(data, "sum", offsets=offsets, axis=1, unsafe=True)
        assert torch.autograd.grad(sums, data, torch.ones_like(sums))[0].shape == data.shape
    whole = segment_reduce(data, "sum", offsets=torch.tensor([-9, 999]).cuda(), axis=1, unsafe=True)
    assert (whole == 900).all()


@pytest.mark.parametrize(
    ("name", "way", "shape", "dtype"),
    [
        ("mean", "offsets", (1, 64, 3000), torch.bfloat16),
        ("max", "rows of offsets", (999, 30, 12), torch.float32),
        ("argmin", "indices", (999, 30, 12), torch.float32),
        ("softmax", "offsets", (9999, 17, 1), torch.float32),
        ("prod", "rows of offsets", (999, 5, 11), torch.float16),
    ],
    ids=str,
)
def test_a_short_axis(gpu_backend, name, way, shape, dtype):
    check(gpu_backend, name, way, shape, dtype, kernel="direct")


@pytest.mark.parametrize("length", [64, 128])
def test_a_short_sum_does_not_drift(gpu_backend, length):
    data = torch.linspace(1, 2, 16384).expand(length, -1).contiguous()
    sums = gpu_backend.run(segment_reduce, data, "sum", offsets=torch.tensor([0, length]))
    torch.testing.assert_close(sums[0], data[0] * length)


def test_a_short_axis_of_misaligned_rows_with_any_offsets(gpu_backend):
    data = torch.full((3 * 999 * 30 * 12 + 1,), nan, device="cuda")[1:].view(3, 999, 30, 12)[1].fill_(1)
    offsets = torch.randint(-9, 40, (999, 8), dtype=torch.int32)
    sums = gpu_backend.run(segment_reduce, data, "sum", offsets=offsets, axis=1, unsafe=True, kernel="direct")
    if gpu_backend.name == "cuda":
        assert_equal(sums, offsets.clamp(0, 30).diff().clamp(min=0).float()[..., None].expand(-1, -1, 12))
    assert sums.shape == (999, 7, 12)
    lengths = torch.stack([random_offsets(30, 6) for _ in range(999)]).diff(prepend=torch.zeros(999, 1).long())
    sums = gpu_backend.run(segment_reduce, data, "sum", lengths=lengths, axis=1, unsafe=True, kernel="direct")
    assert_equal(sums[..., 5], lengths.float())


@pytest.mark.parametrize(
    "offsets", [[2, 5], [-1, 2], [2, 1], [0, 2**63 - 1], [[2, 5], [2, 3]], [[0, 1], [-1, 2]], [[1, 0], [0, 1]]], ids=str
)
def test_offsets_may_not_reach_into_another_row(backend, offsets):
    if backend.device.type == "cuda":
        pytest.skip("a device-side assertion would end the process")
    with pytest.raises(RuntimeError, match="offsets must"):
        segment_reduce(torch.ones(2, 4), "sum", offsets=torch.tensor(offsets), axis=1)


@pytest.mark.parametrize(
    ("name", "way", "length", "inner", "dtype"),
    [
        ("max", "offsets", 60_000, 1, torch.float32),
        ("softmax", "offsets", 60_000, 1, torch.float16),
        ("argmin", "indices", 60_000, 1, torch.float32),
        ("mean", "indices", 3000, 33, torch.bfloat16),
        ("logsumexp", "offsets", 3000, 33, torch.float64),
        ("sum", "indices", 70, 20_004, torch.float32),
    ],
    ids=str,
)
def test_other_widths_and_types(gpu_backend, name, way, length, inner, dtype):
    check(gpu_backend, name, way, (1, length, inner), dtype)


@pytest.mark.parametrize("lengths", [1, 0.01, 3], ids=["ones", "mostly empty", "tiny"])
def test_backward_over_many_segments(gpu_backend, lengths):
    counts = torch.ones(50_000).long() if lengths == 1 else torch.poisson(torch.full((500_000,), float(lengths))).long()
    data = torch.zeros(int(counts.sum()) + 1, device="cuda")[1:].requires_grad_()
    upstream = torch.randn(len(counts), device="cuda")
    for name in ("sum", "max"):
        (gradient,) = torch.autograd.grad(segment_reduce(data, name, lengths=counts.cuda()), data, upstream)
        shares = upstream.cpu() / (counts if name == "max" else 1)
        assert_equal(gradient, shares.repeat_interleave(counts))


@pytest.mark.parametrize("name", ["mean", "max", "argmax", "argmin", "logsumexp", "softmax"])
def test_many_short_segments_of_special_values(gpu_backend, name):
    values = torch.tensor([nan, inf, -inf, -inf, *range(-6, 6)])
    offsets = random_offsets(9000, 3000)
    for width in (4, 8) if name == "mean" else (4,):  # results of whole sectors are not staged
        data = values[torch.randint(len(values), (9000, width))]
        options = {} if name in ("argmax", "argmin", "softmax") else {"initial": 2}
        actual = gpu_backend.run(apply, data, name, offsets=offsets, **options, kernel="merge_path")
        torch.testing.assert_close(actual, apply(data, name, offsets=offsets, **options), equal_nan=True)


def test_misaligned_rows_are_gathered(gpu_backend):
    data, ids = random(4 * 5000 + 1).round()[1:].view(-1, 4), torch.randint(99, (5000,))
    sums = gpu_backend.run(segment_reduce, data, "sum", indices=ids, num_segments=99, kernel="chunks")
    assert_equal(sums, torch.zeros(99, 4).index_add_(0, ids, data))


@pytest.mark.parametrize(("dtype", "item"), [(torch.float16, 3000), (torch.float32, -1e9)], ids=str)
def test_the_gradient_of_logsumexp_ignores_its_rounding(backend, dtype, item):
    data = torch.full((4,), item, dtype=dtype, device=backend.device, requires_grad=True)
    segment_reduce(data, "logsumexp", offsets=backend.put(torch.tensor([0, 4]))).backward()
    assert_equal(data.grad, [0.25] * 4)


def test_a_zero_initial_absorbs_an_overflowing_gradient(backend):
    data = torch.full((14,), 1e30, device=backend.device, requires_grad=True)
    segment_reduce(data, "prod", offsets=backend.put(torch.tensor([0, 14])), initial=0).backward()
    assert_equal(data.grad, [0] * 14)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
@pytest.mark.parametrize("initial", [None, -0.0, inf])
def test_the_gradient_of_a_product_at_every_mix_of_special_values(backend, dtype, initial):
    """Against the one by scans in float64, which divides nothing."""
    values = torch.tensor([0, -0.0, inf, -inf, nan, 2, -2, 0.5, -0.5, 3, 1, 1, -1, -1])
    size = backend.size(90, 9000)
    data, offsets = values[torch.randint(len(values), (size, 2))], random_offsets(size, size // 3)
    upstream = values[torch.randint(len(values), (len(offsets) - 1, 2))]

    def value_and_gradient(data, offsets, upstream):
        result = segment_reduce(data.requires_grad_(), "prod", offsets=offsets, initial=initial)
        return result.detach(), *torch.autograd.grad(result, data, upstream)

    actual = backend.run(value_and_gradient, data.to(dtype, copy=True), offsets, upstream.to(dtype))
    with use_backend("torch"):
        expected = value_and_gradient(data.double(), offsets, upstream.double())
    torch.testing.assert_close(actual, [each.to(dtype) for each in expected], equal_nan=True)


@pytest.mark.parametrize(("dtype", "power"), [(torch.float32, 99), (torch.float64, 1000)], ids=str)
def test_no_order_makes_a_product_overflow(backend, dtype, power):
    for pairs in backend.size([40], [30, 1000, 50_000]):
        data = torch.tensor([2.0**power, -(2.0**-power)] * pairs, dtype=dtype)
        assert_equal(
            backend.run(segment_reduce, data, "prod", offsets=torch.tensor([0, 3, 4, 2 * pairs])),
            [-data[0], data[1], 1],
        )
    data = torch.tensor([2.0**power] * 20 + [2.0**-power] * 21, dtype=dtype)
    assert_equal(backend.run(segment_reduce, data, "prod", lengths=torch.tensor([41]), initial=2.0**power), [1])
    data = backend.put(torch.tensor([2.0**99, 2.0**-99] * 300)).requires_grad_()
    segment_reduce(data, "prod", lengths=backend.put(torch.tensor([600]))).backward()
    assert_equal(data.grad, [2.0**-99, 2.0**99] * 300)
    tiny = torch.finfo(dtype).smallest_normal
    data = torch.tensor([tiny / 8, 3, tiny, 0.25, 2.0**power, 2.0**power], dtype=dtype)
    assert_equal(backend.run(segment_reduce, data, "prod", offsets=torch.arange(0, 7, 2)), data.view(3, 2).prod(1))


@pytest.mark.parametrize(("other", "expected"), [(0, [0, 0, 0]), (inf, [inf, nan, 0]), (-3, [-3, 0, 0])])
def test_special_factors_far_apart(gpu_backend, other, expected):
    data = torch.ones(50_000, device="cuda")
    data[0], data[-1] = 0, other
    segment_reduce(data.requires_grad_(), "prod", offsets=torch.tensor([0, len(data)]).cuda()).backward()
    assert_equal(data.grad[[0, 999, -1]], expected)


def test_an_unsafe_mean_counts_the_same_items_backward(backend):
    data = torch.ones(4, device=backend.device, requires_grad=True)
    segment_reduce(data, "mean", lengths=backend.put(torch.tensor([5])), unsafe=True).backward()
    assert_equal(data.grad, [0.25] * 4)


@pytest.mark.parametrize("ids", [[0, 2], [-1, 0]], ids=str)
@pytest.mark.parametrize("are_sorted", [False, True])
def test_an_index_in_no_segment_is_an_error(backend, ids, are_sorted):
    if backend.device.type == "cuda":
        pytest.skip("a device-side assertion would end the process")
    with pytest.raises(RuntimeError, match="must lie in"):
        segment_reduce(torch.ones(2), "sum", indices=torch.tensor(ids), num_segments=2, indices_are_sorted=are_sorted)


def test_softmax_of_no_segments_is_checked(backend):
    if backend.device.type == "cuda":
        pytest.skip("a device-side assertion would end the process")
    with pytest.raises(RuntimeError, match="must lie in"):
        segment_softmax(torch.ones(2), indices=torch.tensor([0, 1]), num_segments=0)
    with pytest.raises(RuntimeError, match="offsets must"):
        segment_softmax(torch.ones(2), offsets=torch.tensor([99]))


@pytest.mark.parametrize(("dtype", "small"), [(torch.float32, -17), (torch.float64, -40)], ids=str)
def test_logsumexp_keeps_small_items_beside_a_large_one(backend, dtype, small):
    for count in (3, backend.size(700, 200_000)):
        data, offsets = torch.full((count,), small, dtype=dtype), torch.tensor([0, count])
        exact = (torch.tensor([count - 1, count]).double() * math.exp(small)).log1p()
        from_initial = backend.run(segment_reduce, data, "logsumexp", offsets=offsets, initial=0)
        data[count // 2] = 0
        actual = torch.cat([backend.run(segment_reduce, data, "logsumexp", offsets=offsets), from_initial])
        torch.testing.assert_close(actual.double(), exact, rtol=5e-6 if dtype == torch.float32 else 1e-10, atol=0)


@pytest.mark.parametrize("name", ["prod", "logsumexp"])
def test_compiles_without_num_segments(name):
    data, ids = torch.tensor([2.0, 3, 4], requires_grad=True), torch.tensor([1, 0, 1])
    compiled = torch.compile(segment_reduce, fullgraph=True, dynamic=True, backend="aot_eager")
    gradients = [torch.autograd.grad(f(data, name, indices=ids).sum(), data) for f in (compiled, segment_reduce)]
    torch.testing.assert_close(*gradients)


def test_special_values(backend):
    data, lengths = torch.tensor([1, nan, nan, -inf, -inf, inf, 1, 2, 2]), torch.tensor([3, 2, 0, 2, 2])
    assert_equal(backend.run(segment_reduce, data, "argmax", lengths=lengths), [1, 3, -1, 5, 7])
    assert_equal(backend.run(segment_reduce, data, "argmin", lengths=lengths), [1, 3, -1, 6, 7])
    totals = backend.run(segment_reduce, data, "logsumexp", lengths=lengths)
    torch.testing.assert_close(totals, torch.tensor([nan, -inf, -inf, inf, 2.6931472]), equal_nan=True)
    assert backend.run(segment_reduce, data, "logsumexp", lengths=lengths, initial=10)[2] == 10
    assert_equal(backend.run(segment_softmax, data, lengths=lengths), [nan] * 7 + [0.5, 0.5])
    assert_equal(backend.run(segment_softmax, data, offsets=torch.tensor([7, 9])), [0] * 7 + [0.5, 0.5])
    assert_equal(backend.run(segment_softmax, data, offsets=torch.tensor([7])), [0] * 9)


def test_positions_of_integers(backend):
    data = torch.tensor([-(2**63), -(2**63), 2**63 - 1, 2**63 - 1, 5])
    for name, expected in [("argmax", [0, 2]), ("argmin", [0, 4])]:
        assert_equal(backend.run(segment_reduce, data, name, lengths=torch.tensor([2, 3])), expected)


def test_the_largest_index_sets_the_number_of_segments(backend):
    data, ids = torch.tensor([1.0, 2, 4]), torch.tensor([3, 0, 3])
    assert_equal(backend.run(segment_reduce, data, "sum", indices=ids), [2, 0, 0, 5])
    assert_equal(backend.run(segment_reduce, data[:0], "sum", indices=ids[:0]), [])


def test_unsafe_indices_stay_inside(backend):
    size = backend.size(50, 30_000)
    data = backend.put(torch.full((3, size, 4), nan))[1].fill_(1).requires_grad_()
    ids = backend.put(torch.randint(-size, 2 * size, (size,)))
    for are_sorted in (False, True):
        segments = {"indices": ids, "num_segments": 9, "unsafe": True, "indices_are_sorted": are_sorted}
        result = segment_reduce(data, "sum", **segments)
        assert torch.autograd.grad(result, data, torch.ones_like(result))[0].isfinite().all()
    for offsets in (ids, ids[:9] * 2**40):
        assert segment_softmax(data, offsets=offsets, unsafe=True).shape == data.shape


@pytest.mark.parametrize("way", ["offsets", "indices"])
@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_second_derivatives(backend, name, way):
    data = backend.put(random((7, 2), torch.float64))
    data[4, 0] = data[1, 1] = data[2, 1] = 0 if name == "prod" else data[4, 0]
    data[2, 1] += name != "prod"
    segments = backend.put({way: torch.tensor([1, 3, 3, 6] if way == "offsets" else [3, 0, 0, 2, 2, 2, 3])})
    initial = {} if name == "softmax" else {"initial": 0.5}

    def function(data):
        return apply(data, name, **segments, **initial).exp()

    assert torch.autograd.gradcheck(function, data.requires_grad_(), fast_mode=True)
    assert torch.autograd.gradgradcheck(function, data, fast_mode=True)


@pytest.mark.parametrize(
    ("reduce", "data", "upstream", "expected"),
    [
        ("max", [3, 3, 1], -1, [-0.5, -0.5, 0]),
        ("min", [-3, -3, 1], 1, [0.5, 0.5, 0]),
        ("max", [nan, 3, nan], 1, [0.5, 0, 0.5]),
        ("logsumexp", [-inf, -inf], 1, [0, 0]),
        ("prod", [2, 0, 3], 1, [0, 6, 0]),
        ("prod", [nan, 2], 1, [2, nan]),
        ("prod", [0, 0, *[1e30] * 20], 1, [0] * 22),
        ("prod", [1e-30, 1e-30], 1, [1e-30, 1e-30]),
        ("prod", [0, *[-1e30] * 21], 1, [-inf, *[0] * 21]),
        ("prod", [1e30] * 20, 0, [0] * 20),
        ("prod", [1e-30] * 20, 1e38, [0] * 20),
    ],
)
def test_gradients_that_torch_gets_wrong(backend, reduce, data, upstream, expected):
    data = torch.tensor(data, dtype=torch.float32, device=backend.device, requires_grad=True)
    result = segment_reduce(data, reduce, lengths=backend.put(torch.tensor([len(data)])))
    assert_equal(torch.autograd.grad(result, data, torch.full_like(result, upstream))[0], expected)


def test_a_complex_product_near_the_largest_float():
    data = torch.tensor([1.5e308 + 1.5e308j, 2.0**-1000], dtype=torch.complex128)
    assert_equal(segment_reduce(data, "prod", lengths=torch.tensor([2])), data.prod(0, keepdim=True))


def test_a_compiled_backward_pass_keeps_its_backend_in_the_primitives_that_it_calls(acceleration_backend):
    data, ids = acceleration_backend.put((torch.ones(3), torch.tensor([0, 1, 1])))
    compiled = torch.compile(segment_reduce, fullgraph=True, backend="aot_eager")
    means = compiled(data.requires_grad_(), "mean", indices=ids, num_segments=2)
    with use_backend("torch"), record_calls() as calls:
        means.backward(torch.ones_like(means))
    assert ("bincount", acceleration_backend.name) in [(call.name, call.backend) for call in calls]
    assert_equal(data.grad, [1, 0.5, 0.5])


@pytest.mark.parametrize("name", ["mean", "softmax"])
@pytest.mark.parametrize(
    ("way", "boundaries", "finds_offsets"),
    [
        ("offsets", [0, 1, 3], []),
        ("lengths", [1, 2], ["lengths_to_offsets"]),
        ("indices", [0, 1, 1], ["group_by"]),
    ],
)
def test_nested_calls_are_shown(backend, name, way, boundaries, finds_offsets):
    if backend.name == "torch":
        pytest.skip("the torch backend has no kernels to nest")
    if (backend.name, name, way) == ("triton", "mean", "indices"):
        finds_offsets = ["bincount", "bincount"]  # its sums and its counts
    strided = torch.tensor(boundaries, dtype=torch.int32).repeat_interleave(2)[::2]
    data, segments = backend.put((torch.ones(3), {way: strided}))
    children = explain(apply, data, name, **segments).children
    assert [child.name for child in children] == finds_offsets + ["segment_spread"] * (name == "softmax")
    assert {child.backend for child in children} <= {backend.name}

    with record_calls() as calls:
        result = apply(data.requires_grad_(), name, **segments)
        result.backward(torch.ones_like(result))
    assert [call.name for call in calls if call.depth == 1 and not call.is_backward] == [c.name for c in children]
    backward = {(call.name, call.depth) for call in calls if call.is_backward}
    assert ("segment_spread", 0) in backward
    # A mean counts its items, and Triton takes the softmax's sums as weighted counts.
    assert (("bincount", 1) in backward) == (way == "indices" and (name == "mean" or backend.name == "triton"))
    assert {call.backend for call in calls} == {backend.name}
    assert_equal(result, [1, 1] if name == "mean" else [1, 0.5, 0.5])
    assert_equal(data.grad, [1, 0.5, 0.5] if name == "mean" else [0, 0, 0])


def test_sorted_indices_are_not_grouped(backend):
    data, ids = backend.put((torch.ones(3), torch.tensor([0, 1, 1])))
    assert not explain(segment_reduce, data, "sum", indices=ids, indices_are_sorted=True).children
