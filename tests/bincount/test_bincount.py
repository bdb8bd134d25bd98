import dataclasses
from contextlib import ExitStack
from fractions import Fraction
from unittest import mock

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import (
    DTYPES,
    INTEGERS,
    assert_equal,
    assert_same_bits,
    assert_within,
    extra_memory,
    inf,
    nan,
    random,
    shapes,
    tensors,
)

import gpuprims
from gpuprims.bincount import bincount, policy
from gpuprims.runtime.architecture import MODELS, describe_gpu
from gpuprims.runtime.dispatch.operation import forget_plans
from gpuprims.runtime.dispatch.preparation import dry_run
from gpuprims.vectoradd import copying


def oracle(x, weights, length):
    kept = (x.long() >= 0) & (x.long() < length)
    counts = x[kept].bincount(None if weights is None else weights[kept].double(), length)
    return counts if weights is None else counts.double()


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_every_dtype_and_alignment(backend, dtype):
    x = torch.randint(100, (backend.size(500, 300_007),), dtype=dtype)
    for part in (x, x[1:], x[3:8], x[::2]):
        assert_equal(backend.run(bincount, part, kernel="on_chip"), part.bincount())
    assert_equal(backend.run(bincount, x, minlength=300), x.bincount(minlength=300))


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
@pytest.mark.parametrize("length", [1, 20, 300])
def test_length_skips_other_values(backend, dtype, length):
    x = torch.cat([random(200, dtype), torch.randint(-5, 25, (200,)).to(dtype), torch.tensor([2**32 + 1]).to(dtype)])
    assert_equal(backend.run(bincount, x, length=length), oracle(x, None, length))


def check(backend, x, weights, length, kernel):
    result = backend.run(bincount, x, weights, length=length, kernel=kernel)
    if weights is None:
        assert_equal(result, oracle(x, None, length))
    else:
        assert_within(result, oracle(x, weights, length).cpu(), oracle(x, weights.abs(), length).cpu(), roundings=1)


@pytest.mark.parametrize("length", [2, 33, 383, 384, 1024, 1025, 5803, 5804, 14_520, 14_521, 58_104, 58_105, 62_600])
@pytest.mark.parametrize("hot_share", [0, 0.9])
def test_bins_around_the_limits_of_shared_memory(backend, length, hot_share):
    size = backend.size(300, 1_000_003)
    x = torch.randint(-1, length + 1, (size,)).masked_fill(torch.rand(size) < hot_share, length - 1)
    check(backend, x, None, length, "on_chip" if length <= size // 16 else "in_memory")
    if length < backend.size(2000, inf):
        for dtype in (torch.float32, torch.float64):
            check(backend, x, random(size, dtype), length, "on_chip" if length < 58_000 else None)


@pytest.mark.gpu
@pytest.mark.all_cases
@pytest.mark.parametrize("gpu_backend", ["triton"], indirect=True)
@pytest.mark.parametrize("length", [3, 2048, 2049, 8192, 8193, 100_000])
def test_private_bins_give_the_bits_of_global_ones(gpu_backend, length):
    x = (length ** torch.rand(2, 300_000, device="cuda")).long() * 4097 % (length + 1) - 1
    weights = torch.randn(x.shape, dtype=torch.float64, device="cuda")
    weights[0] = -2 + weights[0].abs() * 1e-15  # every addition carries
    x[1, :5], weights[1, :5] = torch.tensor([0, 0, 1, 2, 2]), torch.tensor([inf, -inf, -inf, nan, 1])
    results = [gpu_backend.run(bincount, x, each, length=length, dim=1) for each in (None, weights)]
    assert_equal(results[0], torch.stack([oracle(row, None, length) for row in x]))
    with ExitStack() as stack:
        stack.callback(forget_plans)
        no_table = dataclasses.replace(policy.TRITON_SUMS.default, min_private_items=2**40)
        stack.enter_context(mock.patch.object(policy.TRITON_SUMS, "default", no_table))
        forget_plans()
        assert_same_bits(results[1], gpu_backend.run(bincount, x, weights, length=length, dim=1))


DISTRIBUTIONS = {
    "uniform": lambda n, bins: torch.randint(-9, bins + 9, (n,), device="cuda"),
    "zipf": lambda n, bins: (bins ** torch.rand(n, device="cuda")).long() * 7919 % bins,
    "sorted": lambda n, bins: torch.arange(n, device="cuda") * bins // n,
    "one value": lambda n, bins: torch.full((n,), bins - 1, device="cuda"),
    "none counted": lambda n, bins: torch.full((n,), 2**32 + 1, device="cuda"),
}


@pytest.mark.gpu
@pytest.mark.parametrize("generate", DISTRIBUTIONS.values(), ids=DISTRIBUTIONS.keys())
@pytest.mark.parametrize("length", [200_001, 7_000_003])
def test_many_bins(gpu_backend, generate, length):
    x = generate(3_000_017, length)[1:]
    check(gpu_backend, x, None, length, "bands")
    check(gpu_backend, x[:99_999], None, length, "in_memory")
    for dtype in (torch.float32, torch.float64):
        check(gpu_backend, x, torch.randn(len(x), dtype=dtype, device="cuda"), length, "bands")


@pytest.mark.gpu
def test_more_bins_than_buckets_of_16_bits(gpu_backend):
    length = 140_000_001
    x = torch.randint(length, (9_000_000,), device="cuda")
    x[::3] = length - 1
    assert gpu_backend.name == "triton" or gpuprims.explain(bincount, x, length=length).kernel.endswith("bands")
    assert bincount(x, length=length).equal(x.bincount())
    lines = x.view(-1, 2) // 2
    sums = bincount(lines, torch.ones_like(lines, dtype=torch.float16), length=length // 2 + 1, dim=0)
    assert sums[:, 1].eq(lines[:, 1].bincount()).all()


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64], ids=str)
def test_weights_in_mostly_empty_bins(gpu_backend, dtype):
    length = 2**23 + 1
    x = torch.cat([DISTRIBUTIONS[name](70_000, length) for name in ("uniform", "zipf", "one value", "none counted")])
    weights = torch.randn(len(x), dtype=dtype, device="cuda")
    x[:4], weights[:4] = torch.tensor([3, 4, 5, 5]), torch.tensor([inf, nan, inf, -inf])
    check(gpu_backend, x, weights, length, "runs")
    if gpu_backend.name == "cuda":
        with gpuprims.record_calls() as calls:
            column = bincount(x[:, None], weights[:, None], length=length, dim=0)
        assert [(call.name, call.backend) for call in calls] == [("bincount", "cuda"), ("sort_by_key", "cuda")]
        assert_equal(column[:, 0], bincount(x, weights, length=length))


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.int32, torch.int64], ids=str)
@pytest.mark.parametrize("descent", [None, 1, 2048, -1])
def test_values_that_are_in_order_or_nearly(gpu_backend, dtype, descent):
    length = 2**23 + 1
    x = torch.cat([DISTRIBUTIONS[name](650_000, length) for name in ("uniform", "one value")]).sort().values.to(dtype)
    if descent:
        x[descent] = x[descent - 1] - 2 if descent > 1 else x[len(x) // 4]
    check(gpu_backend, x, torch.randn(len(x), device="cuda"), length, "runs")


@pytest.mark.gpu
@pytest.mark.parametrize("gpu_backend", ["cuda"], indirect=True)
@pytest.mark.parametrize("extreme", [2.0**-97, 2.0**128 - 2.0**75, 2.0**-98, 2.0**128, 5e-324])
def test_many_float64_weights_are_summed_exactly_where_they_fit(gpu_backend, extreme):
    """Each weight meets its negative, so an exact sum leaves only the first ones, and a scaled one loses the small."""
    weights = random(2**22, torch.float64) * 2.0 ** torch.randint(-40, 100, (2**22,))
    x, first = torch.randint(2, weights.shape), torch.tensor([1 + 2**-52, -1e-9, -extreme, 0, inf], dtype=torch.float64)
    ids, addends = torch.cat([torch.arange(5), x, x]), torch.cat([first, weights, -weights])
    for kernel, length in (("on_chip", 5), ("bands", 100_000)):
        sums = gpu_backend.run(bincount, ids, addends, length=length, kernel=kernel)
        assert_equal(sums[2:5], first[2:])
        assert_equal(sums[:2], first[:2] if 2.0**-97 <= extreme < 2.0**128 else [0, 0])
        assert not sums[5:].any()


def test_weights_in_mostly_empty_bins_nest_a_sort():
    x, weights = torch.empty(280_000, dtype=torch.int64, device="meta"), torch.empty(280_000, device="meta")
    with dry_run(describe_gpu(*MODELS["sm_90"], 132)), gpuprims.use_backend("cuda"):
        call = gpuprims.explain(bincount, x, weights, length=2**23 + 1)
    assert call.kernel == "bincount.cuda.runs"
    assert [(child.name, child.backend) for child in call.children] == [("sort_by_key", "cuda")]


@pytest.mark.parametrize("weight_dtype", [None, torch.bool, torch.float32], ids=str)
def test_triton_transposes_columns_with_add(backend, weight_dtype, monkeypatch):
    monkeypatch.setattr(copying, "MIN_ITEMS", 0)
    x = torch.randint(-1, 7, (2, 23, 17))
    weights = None if weight_dtype is None else torch.randint(2, x.shape).to(weight_dtype)
    is_in_bin = x[:, None] == torch.arange(6)[:, None, None]
    expected = (is_in_bin if weights is None else is_in_bin * weights[:, None]).sum(2)
    with gpuprims.record_calls() as calls:
        assert backend.run(bincount, x, weights, length=6, dim=1).eq(expected).all()
    transposes = (2 + (weights is not None)) * (backend.name == "triton")
    nested = [(call.name, call.backend) for call in calls if call.depth]
    assert nested == [("add", "triton")] * transposes


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("shape", "dim", "length"), [((70_000, 5), 1, 4), ((99_999, 3), 0, 10), ((9, 3001, 7), 1, 50_000), ((0, 4), 0, 3)]
)
def test_many_lines(gpu_backend, shape, dim, length):
    x, weights = torch.randint(-1, length + 1, shape), random(shape)
    for addends in (None, weights):
        result = gpu_backend.run(bincount, x, addends, length=length, dim=dim, kernel="bands")
        torch.testing.assert_close(result, bincount(x, addends, length=length, dim=dim))


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("size", "length"), [(1000, 10**7), (60_000, 950_000), (4 * 10**6, 5000), (4 * 10**6, 10**6), (9 * 10**6, 10**7)]
)
def test_scratch_is_bounded(gpu_backend, size, length):
    x, weights = torch.randint(length, (size,), dtype=torch.int32, device="cuda"), torch.randn(size, device="cuda")
    extra = extra_memory(lambda: bincount(x, weights, length=length))
    assert extra <= x.nbytes + weights.nbytes + 5 * 4 * length + 4 * 2**20


def test_the_length_follows_the_largest_value(backend):
    assert len(backend.run(bincount, torch.tensor([255], dtype=torch.uint8))) == 256
    assert_equal(backend.run(bincount, torch.tensor([1], dtype=torch.uint8), minlength=4), [0, 1, 0, 0])
    assert_equal(backend.run(bincount, torch.tensor([[0, 1], [0, 1]])[:, 1]), [0, 2])
    assert_equal(backend.run_anywhere(bincount, torch.tensor([2, 2], dtype=torch.uint32)), [0, 0, 2])


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int64], ids=str)
def test_no_items(backend, dtype):
    nothing = torch.empty(0, dtype=dtype)
    assert_equal(backend.run(bincount, nothing), torch.zeros(0, dtype=torch.int64))
    assert_equal(backend.run(bincount, nothing, minlength=3), torch.zeros(3, dtype=torch.int64))
    assert_equal(backend.run(bincount, nothing, torch.empty(0), length=2), torch.zeros(2))


@given(data=st.data())
def test_dim(backend, data):
    shape = data.draw(shapes(min_dims=1, max_size=5))
    x, weights = data.draw(tensors(shape, torch.int64)) % 7 - 1, data.draw(st.none() | tensors(shape, torch.float64))
    dim = data.draw(st.integers(-len(shape), len(shape) - 1))
    is_in_bin = x.movedim(dim, -1)[..., None] == torch.arange(5)
    addends = is_in_bin if weights is None else is_in_bin * weights.movedim(dim, -1)[..., None]
    torch.testing.assert_close(backend.run(bincount, x, weights, length=5, dim=dim), addends.sum(-2).movedim(-1, dim))


def test_long_rows_of_weights(backend):
    x = torch.randint(50, (3, backend.size(301, 100_001)))
    weights = torch.randint(-9, 9, x.shape).float()
    out = backend.put(torch.zeros(50, 3)).t()
    expected = torch.stack([row.bincount(own, 50) for row, own in zip(x, weights, strict=True)])
    assert_equal(backend.run(bincount, x, weights, length=50, dim=1, out=out, kernel="on_chip"), expected)


def test_long_rows(backend):
    x = torch.randint(50, (3, backend.size(301, 100_001)), dtype=torch.int16)
    assert_equal(backend.run(bincount, x, dim=1), torch.stack([row.bincount(minlength=x.max() + 1) for row in x]))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_weights_of_every_dtype(backend, dtype):
    x, weights = torch.randint(9, (500,)), random(501, dtype)[1:]
    sums = backend.run(bincount, x, weights)
    assert sums.dtype == (torch.float32 if dtype == torch.float32 else torch.float64)
    assert_within(sums, oracle(x, weights, 9), oracle(x, weights.double().abs(), 9), roundings=1)


@pytest.mark.parametrize("length", [6, 20_000])
def test_each_bin_meets_its_own_error_bound(backend, length):
    x = torch.randint(6, (600,))
    scales = torch.tensor([1e-320, 1e-300, 1e-30, 1, 1e30, 1e290], dtype=torch.float64)
    weights = random(600, torch.float64) * scales[x] * 10.0 ** torch.randint(-9, 9, (600,))
    for bin, total in enumerate(backend.run(bincount, x, weights, length=length)[:6].tolist()):
        own = [Fraction(weight) for weight in weights[x == bin].tolist()]
        assert abs(Fraction(total) - sum(own)) <= len(own) * sum(map(abs, own)) / 2**53


@pytest.mark.parametrize("length", [6, 20_000])
def test_inf_and_nan_stay_in_their_bins(backend, length):
    x = torch.tensor([0, 0, 1, 1, 2, 2, 3, 3, 4, 5])
    weights = torch.tensor([inf, 1, -inf, 1, inf, -inf, nan, 1, 1e30, 1e-30])
    assert_equal(backend.run(bincount, x, weights, length=length)[:6], [inf, -inf, nan, nan, 1e30, 1e-30])


def test_float32_weights_do_not_stall(backend):
    size = backend.size(1000, 2**25)
    assert_equal(backend.run(bincount, torch.zeros(size, dtype=torch.uint8), torch.ones(size)), [size])


def test_float32_sums_of_every_magnitude(backend):
    """Each weight meets its negative in its bin, so every limb of the sum carries and only the last weight is left."""
    weights = random(backend.size(200, 100_000), torch.int32).view(torch.float32).nan_to_num(1, 2, 3)
    x, rest = torch.randint(3, weights.shape), torch.tensor([1e-45, -3e38, 1.5])
    sums = backend.run(bincount, torch.cat([x, x, torch.arange(3)]), torch.cat([weights, -weights, rest]))
    if backend.name == "cuda":  # its sum is exact
        assert_equal(sums, rest)
    assert ((sums.double() - rest).abs() <= len(x) ** 2 * 3.5e38 / 2**51).all()
    assert_equal(
        backend.run(bincount, torch.tensor([0, 0, 1, 1]), torch.tensor([3e38, 3e38, -1e-45, -1e-45])), [inf, -3e-45]
    )


@pytest.mark.parametrize("length", [5, 20_000])
@pytest.mark.parametrize("smallest", [2.0**-62, 2.0**-63, inf])
def test_many_narrow_weights_share_a_scale_if_their_bits_fit(backend, length, smallest):
    """With one scale the first two bins carry at every other weight, and the third's sum is exact."""
    size, length = backend.size((300, 5), (2**21, length))
    x = torch.cat([torch.arange(size) % 2, torch.tensor([2, 2, 2, 3])])
    weights = torch.cat([1.75 - 3.5 * x[:size], torch.tensor([1, 2.0**-62, -1, smallest])]).float()
    sums = backend.run(bincount, x, weights, length=length)
    assert_equal(sums[[0, 1, 3, 4]], [0.875 * size, -0.875 * size, smallest, 0])
    if backend.name == "triton":
        assert sums[2] == (2.0**-62 if smallest == 2.0**-62 else 0)


def test_sums_at_a_bins_own_scale_carry(backend):
    x = torch.arange(backend.size(600, 100_000)) % 2
    weights = (2 - 2.0**-30) * (1 - 2 * x.double())
    assert_equal(backend.run(bincount, x, weights, length=backend.size(2, 20_000))[:2], weights[:2] * (len(x) // 2))


@pytest.mark.gpu
@pytest.mark.parametrize("gpu_backend", ["triton"], indirect=True)
@pytest.mark.parametrize(("dtype", "length"), [(torch.int16, 8193), (torch.int32, 50_257), (torch.int64, 22_529)])
def test_windows_of_bins(gpu_backend, dtype, length):
    x = torch.randint(-9, length + 9, (2, 2**22 + 3), dtype=dtype, device="cuda")
    assert gpuprims.explain(bincount, x, length=length, dim=1).policy is policy.TRITON_WINDOWS.default
    counts = gpu_backend.run(bincount, x, length=length, dim=1)
    assert_equal(counts, torch.stack([oracle(row, None, length) for row in x]))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("length", [100, 300_000])
def test_weighted_bits_ignore_order(gpu_backend, dtype, length):
    x, weights = (length * torch.rand(10**6) ** 9).long(), random(10**6, dtype) * 1e9 ** random(10**6, dtype).tanh()
    weights[:3], x[:3] = torch.tensor([inf, -inf, nan]), torch.tensor([0, 1, 2])
    order = torch.randperm(10**6)
    sums = gpu_backend.run(bincount, x, weights, length=length)
    assert_same_bits(gpu_backend.run(bincount, x[order], weights[order], length=length), sums)
    assert_equal(sums[:3], [inf, -inf, nan])
    assert sums[3:].isfinite().all()


def test_out(backend):
    x = backend.put(torch.tensor([2, 0, 2]))
    assert_equal(bincount(x, out=x.new_empty(0)), [1, 0, 2])
    assert_equal(bincount(x, length=3, out=x.new_full((3,), 9)), [1, 0, 2])
    assert_equal(bincount(x, length=3, out=x), [1, 0, 2])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: bincount(-x), RuntimeError, "non-negative"),
        (lambda x: bincount(-x.char()), RuntimeError, "non-negative"),
        (lambda x: bincount(x.float()), RuntimeError, "input"),
        (lambda x: bincount(x > 0, length=2), RuntimeError, "input"),
        (lambda x: bincount(x[None]), RuntimeError, "input"),
        (lambda x: bincount([1]), TypeError, "input"),
        (lambda x: bincount(x, x[:2]), RuntimeError, "weights"),
        (lambda x: bincount(x, x.to("meta")), RuntimeError, "weights"),
        (lambda x: bincount(x, minlength=-1), RuntimeError, "minlength"),
        (lambda x: bincount(x, length=-1), RuntimeError, "length"),
        (lambda x: bincount(x, length=2.5), TypeError, "length"),
        (lambda x: bincount(x, minlength=2, length=2), RuntimeError, "both"),
        (lambda x: bincount(x * 0 + (2**63 - 1)), RuntimeError, "overflow"),
        (lambda x: bincount(x * 0 + (2**63 - 2)), RuntimeError, "input is too large"),
        (lambda x: bincount(x, dim=False), TypeError, "dim"),
        (lambda x: bincount(x, dim=1), IndexError, "dim"),
    ],
)
def test_errors(backend, call, error, message):
    with pytest.raises(error, match=message):
        call(backend.put(torch.tensor([0, 1, 2])))


def test_gradients(backend):
    x, weights = backend.put((torch.tensor([[0, 2, 2, -1], [5, 1, 1, 1]]), random((2, 4), torch.float64)))

    def function(weights):
        return bincount(x, weights, length=3, dim=1) ** 2

    assert torch.autograd.gradcheck(function, weights.requires_grad_(), fast_mode=True)
    assert torch.autograd.gradgradcheck(function, weights, fast_mode=True)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int32, torch.int64], ids=str)
@pytest.mark.parametrize("length", [0, 3])
def test_a_weight_without_a_bin_has_no_gradient(backend, dtype, length):
    x, weights = backend.put((torch.tensor([2, -1, 3, 100, 0]).to(dtype), random(5, torch.float16)))
    sums = bincount(x, weights.requires_grad_(), length=length)
    sums.backward(torch.arange(1, length + 1).to(sums))
    assert_equal(weights.grad, [3, 0, 0, 0, 1] if length else [0] * 5)


def test_the_derivatives_are_an_expansion_and_a_segment_sum_on_the_same_backend(backend):
    x, weights = backend.put((torch.tensor([0, 2, 2]), random(3)))
    upstream = torch.ones_like(weights, requires_grad=True)
    sums = bincount(x, weights.requires_grad_())
    with gpuprims.record_calls() as calls:
        (gradient,) = torch.autograd.grad(sums, weights, upstream, create_graph=True)
        gradient.sum().backward()
    outermost = [(call.name, call.backend, call.is_backward) for call in calls if not call.depth]
    assert outermost == [("segment_spread", backend.name, True), ("segment_reduce", backend.name, True)]
    assert_equal(upstream.grad, [1, 0, 2])
