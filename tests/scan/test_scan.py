"""cumsum, cumprod, logcumsumexp, cummax, cummin and lengths_to_offsets."""

import itertools
import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import (
    DTYPES,
    FLOATS,
    SCAN_KERNELS,
    assert_equal,
    assert_within,
    inf,
    nan,
    random,
    random_offsets,
    scan_shape,
    shapes,
    tensors,
)

from gpuprims import explain, record_calls, use_backend
from gpuprims.runtime.dispatch.operation import forget_plans
from gpuprims.scan import cummax, cummin, cumprod, cumsum, lengths_to_offsets, logcumsumexp
from gpuprims.scan.policy import TRITON_HELD_ROWS
from gpuprims.vectoradd import copying

MODES = [{"exclusive": exclusive, "reverse": reverse} for exclusive in (False, True) for reverse in (False, True)]
IDENTITIES = {cumsum: 0, cumprod: 1, logcumsumexp: -inf}
FUNCTIONS = [*IDENTITIES, cummax, cummin]


def oracle(function, x, dim, exclusive=False, reverse=False, offsets=None):
    """A tuple of torch's results on the CPU."""
    if offsets is not None:
        results = []
        for start, piece in zip([0, *offsets.tolist()], torch.tensor_split(x, offsets.tolist(), dim), strict=True):
            values, *indices = oracle(function, piece, dim, exclusive, reverse)
            results.append((values, *(start + each for each in indices)))
        return tuple(torch.cat(parts, dim) for parts in zip(*results, strict=True))
    if reverse and x.dim():
        values, *indices = oracle(function, x.flip(dim), dim, exclusive)
        return values.flip(dim), *(x.shape[dim] - 1 - each.flip(dim) for each in indices)
    if exclusive and x.numel():
        x = (x.roll(1, dim) if x.dim() else x).index_fill(dim, torch.tensor(0), IDENTITIES[function])
    result = getattr(torch, function.__name__)(x, dim)
    return result if isinstance(result, tuple) else (result,)


def check(backend, function, x, dim=-1, kernel=None, **options):
    actual = backend.run(function, x, dim, kernel=kernel, **options)
    if function not in IDENTITIES:
        for part, expected in zip(actual, oracle(function, x, dim, **options), strict=True):
            assert_equal(part, expected)
    elif not x.is_floating_point():
        assert_equal(actual, *oracle(function, x.long(), dim, **options))
    else:
        assert actual.dtype == x.dtype
        (exact,), (scale,) = (oracle(function, items, dim, **options) for items in (x.double(), x.double().abs()))
        assert_within(
            actual, exact, scale.abs() + (function is logcumsumexp), roundings=8 if function is logcumsumexp else 1
        )


def items_for(function, shape, dtype=torch.float32):
    if function is cumprod and dtype.is_floating_point:  # long products must stay in range
        return ((random(shape) * 0.003).exp() * random(shape).sign()).to(dtype)
    if function in (cummax, cummin) and dtype.is_floating_point:  # with ties
        return (random(shape) * 9).round().to(dtype)
    return random(shape, dtype) | 1 if function is cumprod and dtype != torch.bool else random(shape, dtype)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("kernel", SCAN_KERNELS)
def test_cumsum_of_every_dtype(backend, kernel, dtype):
    x = random(scan_shape(backend, kernel), dtype)
    check(backend, cumsum, x, 1, kernel)
    check(backend, cumsum, x.flatten()[1 : 1 + x[0].numel()].view(x[:1].shape), 1, kernel)


@pytest.mark.parametrize(
    "dtype", [torch.bool, torch.int8, torch.int64, torch.float16, torch.bfloat16, torch.float64], ids=str
)
@pytest.mark.parametrize("function", FUNCTIONS[1:])
def test_other_operators_on_other_dtypes(backend, function, dtype):
    if function is logcumsumexp and dtype not in FLOATS:
        with pytest.raises(RuntimeError, match="floating"):
            function(backend.put(random(3, dtype)))
    else:
        kernel = SCAN_KERNELS[(FUNCTIONS.index(function) + dtype.itemsize.bit_length()) % 3]
        check(backend, function, items_for(function, scan_shape(backend, kernel), dtype), 1, kernel)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("function", FUNCTIONS[:4])
@pytest.mark.parametrize("kernel", SCAN_KERNELS)
def test_every_operator_whole_and_in_segments(backend, kernel, function, reverse):
    x = items_for(function, scan_shape(backend, kernel))
    mode = {"reverse": reverse} | ({"exclusive": not reverse} if function in IDENTITIES else {})
    check(backend, function, x, 1, kernel, **mode)
    check(backend, function, x, 1, kernel, offsets=random_offsets(x.shape[1], 9), **mode)


@pytest.mark.parametrize("mode", MODES, ids=str)
def test_sizes_around_tiles_and_tree_levels(backend, mode):
    for edge, nudge in itertools.product(backend.size([32, 256], [32, 4096, 2**20, 2**23]), (-1, 0, 1)):
        check(backend, cumsum, random(edge + nudge), **mode)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("length", [1, 2, 3, 16, 33, 65, 1000, 4096, 8191, 8192, 20_000, 300_001])
def test_rows_of_any_length(backend, length, reverse):
    if length > backend.size(100, inf):
        pytest.skip("the interpreter's tiles are short")
    check(backend, cumsum, random((backend.size(200, 1_100_000) // length + 2, length)), reverse=reverse)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
@pytest.mark.parametrize("width", [2, 3, 17, 32, 33, 34, 64, 101, 131, 200])
def test_columns_of_any_width(backend, width, dtype):
    if width > backend.size(17, inf):
        pytest.skip("the interpreter's tiles are narrow")
    rows = backend.size(300, 2_500_000) // width
    for outer in (1, 7):
        check(backend, cumsum, random((outer, rows // outer, width), dtype), 1, "columns", reverse=True)
    check(
        backend,
        cumsum,
        random((backend.size(3, 300), 40, width), dtype),
        1,
        "columns" if width < 100 else None,
        reverse=True,
    )


@pytest.mark.parametrize("function", [cumprod, cummax])
def test_pair_states_in_columns_that_span_several_warps(gpu_backend, function):
    check(gpu_backend, function, items_for(function, (9001, 67), torch.float16), 0, "columns")


@pytest.mark.parametrize("mode", MODES, ids=str)
@pytest.mark.parametrize("index_dtype", [torch.int32, torch.int64], ids=str)
def test_segments(backend, mode, index_dtype):
    length = backend.size(70, 70_000)
    for rows, count in [(1, 0), (1, 2), (1, length // 9), (3, 40)]:
        check(backend, cumsum, random((rows, length)), offsets=random_offsets(length, count, index_dtype), **mode)
    on_tile_edges = torch.tensor([0, 0, *backend.size([32, 64], [4096, 8192, 8192]), length], dtype=index_dtype)
    check(backend, cumsum, random(length), offsets=on_tile_edges, **mode)
    in_short_rows = torch.tensor([0, 1, 1, 3, 4], dtype=index_dtype)
    check(backend, cumsum, random((backend.size(20, 9000), 4)), offsets=in_short_rows, **mode)


@pytest.mark.parametrize("function", [cumsum, cummin])
@settings(max_examples=15)
@given(data=st.data())
def test_any_layout(backend, function, data):
    shape = data.draw(shapes(max_size=4))
    rank = max(len(shape), 1)
    check(backend, function, data.draw(tensors(shape, torch.float32)), data.draw(st.integers(-rank, rank - 1)))


@pytest.mark.parametrize("shape", [(0,), (0, 5), ()])
@pytest.mark.parametrize("function", FUNCTIONS)
def test_empty_and_zero_dimensional(backend, function, shape):
    x = backend.put(random(shape)).requires_grad_()
    check(backend, function, x.detach().cpu())
    result = function(x)
    (gradient,) = torch.autograd.grad((result if function in IDENTITIES else result.values).sum(), x)
    assert_equal(gradient, torch.ones(shape))


def test_dtype_casts_first(backend):
    assert_equal(backend.run(cumsum, torch.tensor([0.6, 0.6]), dtype=torch.int32), torch.zeros(2, dtype=torch.int32))
    assert_equal(backend.run(cumsum, torch.tensor([100, 100, 300]), dtype=torch.int8), [100, -56, -12])
    assert_equal(backend.run(cumsum, torch.tensor([2049.0, 2049.0, 2049.0]), dtype=torch.half), [2048, 4096, 6144])
    assert_equal(backend.run(cumprod, torch.full((3,), 256).half(), dtype=torch.float32), 256 ** torch.arange(1.0, 4))


def test_special_values(backend):
    assert_equal(backend.run(cumsum, torch.tensor([1, inf, -inf, 1])), [1, inf, nan, nan])
    assert_equal(backend.run(cumsum, torch.tensor([1, inf, 2]), exclusive=True), [0, 1, inf])
    assert_equal(backend.run(logcumsumexp, torch.tensor([-inf, -inf, 0, inf, inf, 1])), [-inf, -inf, 0, inf, inf, inf])
    assert_equal(backend.run(logcumsumexp, torch.tensor([0, nan, inf])), [0, nan, nan])
    assert_equal(backend.run(cummax, torch.tensor([1.0, 3, 3, 2, 3])).indices, [0, 1, 2, 2, 4])
    assert_equal(backend.run(cummin, torch.tensor([1, nan, 5, nan, -7])).indices, [0, 1, 1, 3, 3])
    check(backend, cummax, torch.full((backend.size(200, 50_000),), -inf))


@pytest.mark.all_cases
@pytest.mark.parametrize(
    ("dtype", "small"),
    [(torch.bfloat16, -17), (torch.float32, -17), (torch.float32, -40), (torch.float64, -40)],
    ids=str,
)
def test_logcumsumexp_keeps_small_items_beside_a_large_one(backend, dtype, small):
    x = torch.full((backend.size(200, 50_000),), small, dtype=dtype)
    x[0] = 0
    exact = (torch.arange(len(x), dtype=torch.float64) * math.exp(small)).log1p()
    tolerance = {torch.bfloat16: 1e-2, torch.float32: 4e-6, torch.float64: 1e-10}[dtype]
    torch.testing.assert_close(backend.run(logcumsumexp, x).double(), exact, rtol=tolerance, atol=0)


@pytest.mark.all_cases
@pytest.mark.parametrize("dim", [0, 1])
def test_logcumsumexp_does_not_step_down(backend, dim):
    x = 4 * random(backend.size((2, 200), (256 if backend.device.type == "cuda" else 8, 50_000)))
    two_peaks = (
        torch.full_like(x, -17).index_fill(1, torch.tensor(0), 0).index_fill(1, torch.tensor(1), -1e-4) + x[:, :1]
    )
    offsets = random_offsets(x.shape[1], x.shape[1] // 100)
    for items in (x, x + 30, x / 4, x.masked_fill(x < 6, -inf), two_peaks):
        items = items.movedim(1, dim).contiguous()
        result = backend.run(logcumsumexp, items, dim).movedim(dim, 1)
        assert (result[:, 1:] >= result[:, :-1]).all()
    result = backend.run(logcumsumexp, x.movedim(1, dim).contiguous(), dim, offsets=offsets).movedim(dim, 1)
    assert torch.isin((result[:, 1:] < result[:, :-1]).nonzero()[:, 1] + 1, offsets).all()


@pytest.mark.parametrize("scale", [1e-3, 30, 1e3, 1e9, 3e37])
def test_logcumsumexp_of_any_magnitude(backend, scale):
    x = random((3, backend.size(70, 9000))) * scale
    check(backend, logcumsumexp, torch.cat([x, x.sort().values, x[:, :1].expand_as(x), -x.abs()]))


def test_zero_outlasts_an_overflow_but_not_inf(backend):
    x = torch.full((backend.size(200, 50_000),), 1e30)
    x[0], x[-1] = 0, inf
    assert_equal(backend.run(cumprod, x), [0] * (len(x) - 1) + [nan])


@pytest.mark.parametrize("gpu_backend", [pytest.param("triton", marks=pytest.mark.gpu)], indirect=True)
@pytest.mark.parametrize("function", [cumsum, cumprod])
def test_boxes_held_in_registers(gpu_backend, function):
    x = random((3, 2**20 + 16)).sign()
    x[1, 5000:5020], x[1, 9000], x[2, 7000], x[2, 70_000] = 2, 0, 0, inf
    assert explain(function, gpu_backend.put(x), 1).policy is TRITON_HELD_ROWS.default
    assert_equal(gpu_backend.run(function, x, 1), getattr(x, function.__name__)(1))


@pytest.mark.parametrize("function", [cumsum, cumprod, logcumsumexp])
def test_nan_stays_in_its_row_whatever_its_payload(backend, function):
    x = torch.ones(3, backend.size(70, 20_001), dtype=torch.float64)
    x.view(torch.int64)[1, 5] = -1
    check(backend, function, x)


@pytest.mark.parametrize(("dtype", "total"), [(torch.float16, 30000), (torch.bfloat16, 29952)], ids=str)
def test_narrow_floats_do_not_stall(backend, dtype, total):
    size, total = backend.size((2100, 2100), (30000, total))
    assert backend.run(cumsum, torch.ones(size, dtype=dtype))[-1] == total
    assert_equal(backend.run(cumsum, torch.ones(size, 2, dtype=dtype), 0)[-1], [total, total])


def test_float32_never_steps_down(gpu_backend):
    x = torch.rand(2**26, device="cuda")
    sums = gpu_backend.run(cumsum, x).cuda()
    assert (sums.diff() >= 0).all()
    assert (sums != x.double().cumsum(0).float()).sum() < 100


@pytest.mark.parametrize("shape", [(2**25,), (2**19, 64)])
def test_scratch_is_under_a_hundredth(gpu_backend, shape):
    x = torch.ones(shape, device="cuda")
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    cumsum(x, 0, out=x)
    assert torch.cuda.max_memory_allocated() - before < x.nbytes / 100


@pytest.mark.parametrize("kernel", SCAN_KERNELS)
def test_out(backend, kernel):
    x = backend.put(random(scan_shape(backend, kernel), torch.int32))
    expected, size = x.cumsum(1, dtype=torch.int32) - x, x.numel()
    buffer = x.new_full((2 * size + 1,), 7)
    for out in (buffer[1::2].view(x.shape), buffer[1 : size + 1].view(x.shape), x.new_empty(0), x):
        version = out._version
        backend.run(cumsum, x, 1, exclusive=True, out=out, kernel=kernel)
        assert_equal(out, expected)
        assert out._version > version
    assert (buffer[::2][size // 2 + 1 :] == 7).all()


def test_out_that_overlaps_in_part(backend):
    x = backend.put(random(backend.size(300, 50_000), torch.int64))
    expected = x[:-1].cumsum(0)
    assert_equal(cumsum(x[:-1], out=x[1:]), expected)


def test_out_of_cummax(backend):
    x, indices = backend.put((random(70), torch.empty(70, dtype=torch.int64)))
    expected = x.cummax(0)
    result = cummax(x, out=(x, indices))
    assert isinstance(result, torch.return_types.cummax)
    assert_equal(x, expected.values)
    assert_equal(indices, expected.indices)


def test_rare_dtypes_take_torch(backend):
    x = random(20, torch.complex64)
    for function in (cumsum, cumprod):
        torch.testing.assert_close(backend.run_anywhere(function, x), *oracle(function, x, 0))
    assert_equal(
        backend.run_anywhere(cumsum, torch.tensor([65535, 1], dtype=torch.uint16)), torch.tensor([65535, 65536])
    )
    assert_equal(backend.run_anywhere(cummax, torch.tensor([1, 2**63, 2], dtype=torch.uint64)).indices, [0, 1, 1])


@pytest.mark.parametrize("outer", [1, 2])
@pytest.mark.parametrize("kernel", SCAN_KERNELS)
def test_lengths_to_offsets(backend, kernel, outer):
    lengths = torch.randint(1000, scan_shape(backend, kernel), dtype=torch.int32)[:outer]
    expected = torch.nn.functional.pad(lengths.cumsum(1, dtype=torch.int32), (0, 0, 1, 0))
    assert_equal(backend.run(lengths_to_offsets, lengths, 1, kernel=kernel), expected)


def test_dtypes_and_edges_of_lengths_to_offsets(backend):
    assert_equal(
        backend.run(lengths_to_offsets, torch.tensor([255, 255], dtype=torch.uint8)), torch.tensor([0, 255, 510])
    )
    assert_equal(
        backend.run(lengths_to_offsets, torch.tensor([2**31 - 2, 1]), dtype=torch.int32), [0, 2**31 - 2, 2**31 - 1]
    )
    assert_equal(backend.run(lengths_to_offsets, torch.zeros(0, dtype=torch.int64)), [0])
    assert_equal(backend.run(lengths_to_offsets, torch.tensor(4)), [0, 4])


@pytest.mark.parametrize("lengths", [torch.tensor([2**30] * 5).int(), torch.tensor([2**62] * 5), torch.tensor([5, -1])])
def test_malformed_lengths_raise_on_the_cpu(backend, lengths):
    with pytest.raises(RuntimeError, match="lengths must"):
        lengths_to_offsets(lengths)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: cumsum(x, 1), IndexError, "dim"),
        (lambda x: cummax(x, -2), IndexError, "dim"),
        (lambda x: cumsum(x, [0]), TypeError, "dim"),
        (lambda x: cumsum(x.tolist()), TypeError, "input"),
        (lambda x: cumprod(x, dtype="float"), TypeError, "dtype"),
        (lambda x: cumsum(x, reverse="no"), TypeError, "reverse"),
        (lambda x: cumsum(x, dtype=torch.half, out=x), RuntimeError, "out"),
        (lambda x: cummin(x, out=x), TypeError, "out"),
        (lambda x: cumsum(x, offsets=[0, 1]), TypeError, "offsets"),
        (lambda x: cumsum(x, offsets=x), RuntimeError, "offsets"),
        (lambda x: cumsum(x, offsets=x.long()[None]), RuntimeError, "offsets"),
        (lambda x: cumsum(x, offsets=x.long().to("meta")), RuntimeError, "offsets"),
        (lambda x: lengths_to_offsets(x), RuntimeError, "lengths"),
        (lambda x: lengths_to_offsets(x.long(), dtype=torch.float32), RuntimeError, "dtype"),
    ],
)
def test_errors(backend, call, error, message):
    with pytest.raises(error, match=message):
        call(backend.put(random(3)))


@pytest.mark.parametrize("mode", MODES[1:3], ids=str)
@pytest.mark.parametrize("function", FUNCTIONS[:4])
def test_gradients(backend, function, mode):
    x, offsets = backend.put((random((5, 2), torch.float64), torch.tensor([1, 4])))
    x[1:3, 0] = 0 if function is cumprod else x[1:3, 0]

    def scanned(x):
        if function is cummax:
            return cummax(x, 0, reverse=mode["reverse"], offsets=offsets).values.exp()
        return function(x, 0, offsets=offsets, **mode).exp() + function(x, 0, **mode).exp()

    assert torch.autograd.gradcheck(scanned, x.requires_grad_(), fast_mode=True)
    assert torch.autograd.gradgradcheck(scanned, x, fast_mode=True)


def gradient_of(backend, function, x, upstream):
    x = torch.tensor(x, dtype=torch.float32, device=backend.device, requires_grad=True)
    return torch.autograd.grad(function(x), x, x.new_tensor(upstream))[0].cpu()


def test_gradients_at_zeros_and_infinities(backend):
    assert_equal(gradient_of(backend, cumprod, [2, 0, 3, 4], [1] * 4), [1, 32, 0, 0])
    assert_equal(gradient_of(backend, cumprod, [0, *[1e30] * 20], [1] * 21)[1:], [0] * 20)
    share = torch.tensor(1.0).sigmoid()
    expected = torch.tensor([0, 0, 2 - share, share])
    torch.testing.assert_close(gradient_of(backend, logcumsumexp, [-inf, -inf, 0, 1], [0, 0, 1, 1]), expected)
    assert_equal(gradient_of(backend, lambda x: cummax(x).values, [1, 0, 2, 0], [1, 2, inf, 1]), [3, 0, inf, 0])


@pytest.mark.parametrize(
    ("kernel", "dtype", "reverse"),
    [("rows", torch.float32, True), ("columns", torch.float32, False), ("lines", torch.float16, False)],
    ids=str,
)
@pytest.mark.parametrize("function", [cumprod, logcumsumexp])
def test_the_fused_steps_of_a_gradient_keep_lines_apart(backend, function, kernel, dtype, reverse):
    x = (random(scan_shape(backend, kernel)) * 1e-3).exp().to(dtype)
    x[1], upstream = nan, torch.rand_like(x)
    leaf, wide = backend.put(x.clone()).requires_grad_(), x.double().requires_grad_()
    result = function(leaf, 1, reverse=reverse)
    with record_calls() as calls:
        (gradient,) = torch.autograd.grad(result, leaf, backend.put(upstream))
    kernels = {call.kernel for call in calls if call.is_backward}
    assert backend.name == "torch" or f"scan.{backend.name}.pointwise" in kernels
    (exact,) = torch.autograd.grad(function(wide, 1, reverse=reverse), wide, upstream.double(), create_graph=True)
    assert_within(gradient.cpu()[::2], exact.detach()[::2], 20 * exact.detach()[::2])


def test_gradients_whose_factors_leave_the_range(backend):
    gradient = gradient_of(backend, cumprod, [1e-30, 1e-30, 1e30, 1e30], [1] * 4)
    torch.testing.assert_close(gradient, torch.tensor([1e30, 1e30, 1e-30, 1e-30]), rtol=1e-6, atol=0)


@pytest.mark.parametrize("last", [nan, inf])
def test_an_exclusive_scans_last_item_has_no_effect(backend, last):
    assert_equal(gradient_of(backend, lambda x: cumprod(x, exclusive=True), [2, 3, last], [1] * 3), [4, 2, 0])
    assert_equal(gradient_of(backend, lambda x: logcumsumexp(x, exclusive=True), [0, last], [1] * 2), [1, 0])


def test_torch_func_at_minus_infinity():
    gradient = torch.func.grad(lambda x: logcumsumexp(x)[2])(torch.tensor([-inf, -inf, 0, 1]))
    assert_equal(gradient, [0, 0, 1, 0])


def test_small_terms_of_many_long_lines_are_not_lost(gpu_backend):
    x = torch.full((4096, 65536), -17.0, device="cuda")
    x[0] = 0
    torch.testing.assert_close(logcumsumexp(x, 0)[:, -1].cpu(), x[:, -1].cpu().double().logcumsumexp(0).float())


def test_out_that_is_the_offsets(backend):
    offsets = backend.put(torch.arange(backend.size(100, 50_000)) // 2 * 2)
    expected = cumsum(offsets, offsets=offsets)
    assert_equal(cumsum(offsets.clone(), offsets=offsets, out=offsets), expected)


def test_gradient_of_a_long_logcumsumexp(gpu_backend):
    x, upstream = torch.randn(2**22, device="cuda", requires_grad=True), torch.rand(2**22, device="cuda")
    wide = x.detach().double()
    exact = wide.exp() * (upstream / wide.exp().cumsum(0)).flip(0).cumsum(0).flip(0)
    torch.testing.assert_close(torch.autograd.grad(logcumsumexp(x), x, upstream)[0], exact.float(), rtol=1e-5, atol=0)


@pytest.mark.parametrize("dtype", [torch.bool, torch.float32], ids=str)
def test_strided_inputs_copied_by_the_add_kernel(backend, dtype, monkeypatch):
    monkeypatch.setattr(copying, "MIN_ITEMS", 1)
    forget_plans()
    x = random((20, 18), dtype)
    with record_calls() as calls:
        for view in (x.t(), x[:, 1:], x[0, 0].expand(20, 18)):
            assert_equal(backend.run(cummax, view, 1)[0], view.cummax(1).values)
    assert [call.depth for call in calls if call.name == "add"] == [1] * 3 * (backend.name != "torch")


def test_second_derivative_of_a_complex_logcumsumexp():
    assert torch.autograd.gradgradcheck(logcumsumexp, (random(3, torch.complex128) / 4).requires_grad_())


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float16], ids=str)
def test_narrow_items_at_every_alignment(gpu_backend, dtype):
    x = torch.randint(2, (50_000,)).to(dtype)
    for start in range(1, 6):
        assert_equal(
            gpu_backend.run(cumsum, x[start:], kernel="rows"), x[start:].double().cumsum(0).to(cumsum(x).dtype)
        )
    shifted, expected = x.cuda()[1:], x[1:].flip(0).double().cumsum(0).flip(0).long().to(dtype)
    assert_equal(cumsum(shifted, reverse=True, out=shifted), expected)


def test_piles_among_many_tiles_of_bytes(gpu_backend):
    """A thread then has over 32 head flags, and a block looks at several tiles."""
    length = 20_000_000
    x = random(length, torch.uint8)
    crowds = [random_offsets(5000, 70_000) + at for at in (77, length - 5000)]
    offsets = torch.cat([*crowds, random_offsets(length, 9)]).sort().values
    expected = torch.cat([part.cumsum(0, dtype=torch.uint8) for part in x.tensor_split(offsets.unique())])
    assert_equal(gpu_backend.run(cumsum, x, offsets=offsets, dtype=torch.uint8, kernel="rows"), expected)


@pytest.mark.parametrize("kernel", SCAN_KERNELS)
@pytest.mark.parametrize("reverse", [False, True])
def test_piles_of_empty_segments(gpu_backend, kernel, reverse):
    x = random(scan_shape(gpu_backend, kernel), torch.int64)
    length = x.shape[1]
    piles = [torch.full((40_000,), at) for at in (0, length // 3, length)]
    crowds = [random_offsets(min(span, length // 2), 30_000) // 3 * 3 + length // 2 for span in (200, 9000)]
    offsets = torch.cat([*piles, *crowds, random_offsets(length, 9)]).sort().values
    actual = gpu_backend.run(cumsum, x, 1, reverse=reverse, offsets=offsets, kernel=kernel)
    with use_backend("torch"):
        assert_equal(actual, cumsum(x, 1, reverse=reverse, offsets=offsets.unique()))
