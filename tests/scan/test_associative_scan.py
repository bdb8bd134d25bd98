"""associative_scan with operators that users write."""

import collections

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from support import SCAN_KERNELS, assert_equal, inf, nan, random, random_offsets, scan_shape, shapes, tensors
from torch.testing import assert_close

import gpuprims
from gpuprims.runtime.architecture import MODELS, describe_gpu
from gpuprims.runtime.dispatch.preparation import dry_run
from gpuprims.scan import associative_scan, cumsum, linear_recurrence


def affine(earlier, later):
    return earlier[0] * later[0], later[0] * earlier[1] + later[1]


def matrix_product(a, b):
    return a[0] * b[0] + a[1] * b[2], a[0] * b[1] + a[1] * b[3], a[2] * b[0] + a[3] * b[2], a[2] * b[1] + a[3] * b[3]


def first_and_last(earlier, later):
    return earlier[0], later[1]


def serially(combine, xs, dim, reverse=False, offsets=None):
    length, results = xs[0].shape[dim], {}
    heads = set() if offsets is None else {offset - reverse for offset in offsets.tolist()}
    state = None
    for step in reversed(range(length)) if reverse else range(length):
        item = tuple(x.select(dim, step) for x in xs)
        state = results[step] = item if state is None or step in heads else combine(state, item)
    return (
        tuple(torch.stack([results[step][at] for step in range(length)], dim) for at in range(len(xs)))
        if length
        else xs
    )


@pytest.mark.parametrize("kernel", SCAN_KERNELS)
@pytest.mark.parametrize("reverse", [False, True])
def test_an_operator_that_does_not_commute_and_has_no_identity(backend, kernel, reverse):
    """Integers wrap, so any grouping is exact."""

    def combine(earlier, later):
        return *affine(earlier, later), earlier[2], later[3] | earlier[3]

    shape = scan_shape(backend, kernel)
    xs = (
        random(shape, torch.int32) | 1,
        random(shape, torch.int32),
        random(shape, torch.float16),
        torch.rand(shape) < 0.01,
    )
    for offsets in (None, random_offsets(shape[1], 9)):
        actual = backend.run(associative_scan, combine, xs, 1, reverse=reverse, offsets=offsets, kernel=kernel)
        assert_close(actual, serially(combine, xs, 1, reverse, offsets), rtol=0, atol=0)


@given(data=st.data())
def test_any_layout_and_dim(backend, data):
    shape = data.draw(shapes(min_dims=1, max_size=4))
    xs = tuple(data.draw(tensors(shape, dtype)) for dtype in (torch.uint8, torch.float64))
    dim, reverse = data.draw(st.integers(-len(shape), len(shape) - 1)), data.draw(st.booleans())
    actual = backend.run(associative_scan, first_and_last, xs, dim, reverse=reverse)
    assert_close(actual, serially(first_and_last, xs, dim, reverse), rtol=0, atol=0)


@pytest.mark.parametrize("kernel", SCAN_KERNELS)
def test_eight_parts(backend, kernel):
    def combine(a, b):
        return *matrix_product(a, b), torch.maximum(a[4], b[4]), a[5] + b[5], a[6] ^ b[6], torch.minimum(a[7], b[7])

    shape = scan_shape(backend, kernel)
    dtypes = [torch.int64] * 4 + [torch.float64, torch.int16, torch.bool, torch.int8]
    xs = tuple(random(shape, dtype) for dtype in dtypes)
    assert_close(backend.run(associative_scan, combine, xs, 1), serially(combine, xs, 1), rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64, torch.complex128], ids=str)
def test_an_affine_pair_is_a_linear_recurrence(backend, dtype):
    a, b = (random(scan_shape(backend, "columns"), dtype) / 3 for _ in range(2))
    assert_close(backend.run(associative_scan, affine, (a, b), 1)[1], linear_recurrence(a, b, 1), rtol=1e-5, atol=1e-5)


def test_16_bit_floats_are_rounded_once(backend):
    ones = torch.ones(backend.size(100, 5000), dtype=torch.float16) * 41
    assert_equal(backend.run(associative_scan, torch.add, ones / 8), (ones.float() / 8).cumsum(0).half())


SPECIAL = torch.tensor([0.0, -0.0, 0.5, -1, 2, -2.5, 7, inf, -inf, nan])
WHOLE = torch.tensor([-128, -7, -1, 0, 1, 2, 5, 8, 127], dtype=torch.int8)
OF_FLOATS = {
    "arithmetic": lambda x, y: (1 - x) / y + torch.add(x, y, alpha=2) * -y - 2 / x + x**2 - x.abs().sqrt(),
    "extremes": lambda x, y: torch.max(x, y) + 2 * x.minimum(y) + x.clamp(-1, 3) * y.relu() - torch.fmax(x, y).sign(),
    "choices": lambda x, y: torch.where((x < y) & ~x.isnan() | y.isinf(), x, -inf).masked_fill(x == 2, nan),
    "casts": lambda x, y: (x > 0).to(y.dtype) + y.clamp(-9, 9).nan_to_num().long().double() + torch.full_like(x, 0.1),
    "exponentials": lambda x, y: x.sigmoid() * (y.exp() + x.abs().log()) + x.sin() * y.floor() + y.rsqrt(),
    "library": lambda x, y: torch.logaddexp(x, y) + x.tanh() * y.expm1() + torch.atan2(x, y) + x.abs() ** y,
    "rounding": lambda x, y: x % y + x // y + x.round() + torch.fmod(x, 3) + torch.div(y, 2, rounding_mode="trunc"),
    "decomposed": lambda x, y: torch.lerp(x, y, 0.25) + F.softplus(x) + torch.addcmul(x, x, y, value=2) + x.square(),
    "activations": lambda x, y: F.silu(x.clamp(-9, 9)) + F.selu(y) + F.logsigmoid(x) + F.softplus(y, 2, 5),
    "in place": lambda x, y: (x * y).add_(x).mul_(2),
    "complex": lambda x, y: (torch.complex(x.atan(), y.tanh()).conj().exp() / (2 + 1j)).imag.nan_to_num(),
}
OF_INTEGERS = {
    "arithmetic": lambda x, y: x * y - x + 100 - abs(y) + x**3 + -y,
    "division": lambda x, y: x // (y | 1) + x % (y | 1) + torch.fmod(x, 3) + torch.div(x, -2, rounding_mode="trunc"),
    "bits": lambda x, y: (x & y) ^ ~x | (x << (y & 15)) ^ (x >> (y & 15)),
    "logic": lambda x, y: (torch.logical_and(x, y) + (x > y) * ((x < 0) >= (y < 0))).to(x.dtype) + (x > 1.5),
}


@pytest.mark.all_cases
@pytest.mark.parametrize(
    ("function", "values"),
    [(each, SPECIAL) for each in OF_FLOATS.values()] + [(each, WHOLE) for each in OF_INTEGERS.values()],
    ids=[*OF_FLOATS, *[f"integer {name}" for name in OF_INTEGERS]],
)
def test_each_operation_gives_torchs_values(backend, function, values):
    """Lines of two items take one combination, so the function need not be associative."""
    pairs = torch.cartesian_prod(values, values)
    run = backend.run_anywhere if backend.is_interpreted else backend.run
    actual = run(associative_scan, function, pairs)[:, 1]
    assert_close(actual, function(*pairs.unbind(1)).to(values.dtype), equal_nan=True, rtol=1e-5, atol=1e-5)


def test_a_changed_constant_gives_the_changed_result(backend):
    torch.compiler.reset()
    settings, x = {}, backend.put(torch.arange(1, 6))

    def combine(earlier, later):
        return (earlier + later) % settings["modulus"]

    compiled = torch.compile(lambda x: associative_scan(combine, x), fullgraph=True, dynamic=True, backend="aot_eager")
    for settings["modulus"] in (4, 7, 5, 4):
        for result in (associative_scan(combine, x), compiled(x)):
            assert_equal(result, x.cumsum(0) % settings["modulus"])


def test_a_compiled_graph_sees_a_changed_float():
    def function(x, cap):
        return associative_scan(lambda a, b: (a + b).to(a.dtype).clamp(max=cap), x)

    compiled = torch.compile(function, fullgraph=True, backend="aot_eager")
    for cap in (1.5, 2.5, 3.5):
        assert_equal(compiled(torch.ones(4), cap), [1, min(2, cap), min(3, cap), cap])


def test_the_result_has_the_form_of_xs():
    x, Pair = torch.tensor([1, 2]), collections.namedtuple("Pair", "low high")
    result = associative_scan(lambda a, b: (a.low.minimum(b.low), a.high.maximum(b.high)), Pair(x, x))
    assert (result.low.tolist(), result.high.tolist()) == ([1, 1], [1, 2])
    assert_close(associative_scan(lambda a, b: [a[0] + b[0]], [x]), [x.cumsum(0)])
    assert_equal(associative_scan(torch.add, x[1]), x[1])


def test_a_build_holds_none_of_the_users_text():
    def secret_name(secret_state, later):
        return secret_state + later

    with dry_run(describe_gpu(*MODELS["sm_90"], 132)), gpuprims.record_calls() as calls:
        for combine in (secret_name, torch.add, torch.mul):
            associative_scan(combine, torch.empty(99, device="meta"))
    names = [call.builds[0].unit.name for call in calls]
    assert names[0] == names[1] != names[2]
    assert "secret" not in calls[0].builds[0].unit.text


@pytest.mark.parametrize(
    "text",
    [
        "exit()",
        '[["torch.float32"],[["system","torch.float32",[0]]],[2]]',
        '[["torch.float32"],[["add","torch.float32",[0,"1);"]]],[2]]',
        '[["torch.float32"],[["constant","torch.float32",["1);"]]],[2]]',
        '[["torch.float32"],[],[2]]',
    ],
)
def test_the_op_takes_only_a_well_formed_program(text):
    with pytest.raises(ValueError, match="no program"):
        torch.ops.gpuprims.associative_scan([torch.ones(2)], None, text, 0, False, "auto")


def running_moments(a, b):
    count, gap = a[0] + b[0], b[1] - a[1]
    return count, a[1] + gap * b[0] / count, a[2] + b[2] + gap**2 * a[0] * b[0] / count


def maximum_and_where(a, b):
    return torch.where(b[0] > a[0], b[0], a[0]), torch.where(b[0] > a[0], b[1], a[1])


def five_floats(a, b):
    return *matrix_product(a, b), a[4] + b[4]


DIFFERENTIABLE = {
    "affine": (affine, [torch.float64] * 2),
    "complex": (affine, [torch.complex128] * 2),
    "moments": (running_moments, [torch.float64] * 3),
    "matrices": (matrix_product, [torch.float64] * 4),
    "with integers": (maximum_and_where, [torch.float64, torch.int64]),
    "five floats": (five_floats, [torch.float64] * 5),
}


@pytest.mark.parametrize("name", DIFFERENTIABLE)
@pytest.mark.parametrize("reverse", [False, True])
def test_gradients(backend, name, reverse):
    combine, dtypes = DIFFERENTIABLE[name]
    offsets = torch.tensor([2, 2, 5]) if reverse else None
    xs = [random((7, 2), dtype) for dtype in dtypes]
    xs[0] = xs[0].abs() + 1 if name == "moments" else xs[0]

    def derivatives(function, xs, offsets):
        leaves = [x.requires_grad_() for x in xs if x.dtype != torch.int64]
        results = [y for y in function(combine, tuple(xs), 0, reverse=reverse, offsets=offsets) if y.requires_grad]
        first = torch.autograd.grad(
            sum(y.abs().square().sum() for y in results[-2:]), leaves, create_graph=True, materialize_grads=True
        )
        second = torch.autograd.grad(sum(each.abs().square().sum() for each in first), leaves, materialize_grads=True)
        return first, second

    with gpuprims.record_calls() as calls:
        actual = derivatives(associative_scan, *backend.put(([x.clone() for x in xs], offsets)))
    assert_close(actual, derivatives(serially, xs, offsets), check_device=False)
    assert next(call for call in calls if call.is_backward).backend == backend.name


def test_the_gradient_of_16_bit_floats(backend):
    x = backend.put(torch.ones(backend.size(40, 3000), dtype=torch.float16)).requires_grad_()
    associative_scan(torch.add, x).backward(x.detach())
    assert_equal(x.grad, cumsum(x.detach(), reverse=True))


@pytest.mark.parametrize("function", [torch.sigmoid, F.softplus, F.elu, lambda x: (x * 1j).abs()])
def test_gradients_are_finite_where_torchs_are(function):
    x = torch.tensor([[0.0, -100], [0, 0], [0, 100]], requires_grad=True)
    actual = associative_scan(lambda a, b: a + function(b), x)[:, 1]
    assert_close(*[torch.autograd.grad(y.sum(), x) for y in (actual, x[:, 0] + function(x[:, 1]))])


def test_a_result_that_is_not_used_cannot_spoil_the_gradient(backend):
    x = backend.put(torch.full((9,), 1e30)).requires_grad_()
    sums, _ = associative_scan(lambda a, b: (a[0] + b[0], a[1] * b[1]), (x, x))
    assert_equal(torch.autograd.grad(sums[-1], x)[0], [1] * 9)


def test_a_backward_pass_in_inference_mode_or_under_vmap():
    x = torch.ones(3, requires_grad=True)
    y, upstream = associative_scan(torch.add, x), torch.eye(3)

    def gradient(upstream):
        return torch.autograd.grad(y, x, upstream, retain_graph=True)[0]

    assert_equal(torch.vmap(gradient)(upstream), torch.ones(3, 3).tril())
    with torch.inference_mode():
        assert_equal(gradient(upstream[2]), [1, 1, 1])


def test_large_constants_wrap_and_integers_divide_in_the_default_dtype():
    x = torch.tensor([1, 3])
    assert associative_scan(lambda a, b: a * 0x9E3779B97F4A7C15 + b, x)[1] == 0x9E3779B97F4A7C15 - 2**64 + 3
    try:
        for dtype in (torch.float32, torch.float64):
            torch.set_default_dtype(dtype)
            assert associative_scan(lambda a, b: (a[0], a[0] / b[0]), (x, x.double()))[1][1] == x[0] / x[1]
    finally:
        torch.set_default_dtype(torch.float32)


def test_items_too_wide_for_a_row_tile_take_a_column_tile():
    xs = [torch.empty(9999, dtype=dtype, device="meta") for dtype in [torch.complex128] * 7 + [torch.bool]]
    with dry_run(describe_gpu(*MODELS["sm_86"], 80)):
        assert gpuprims.explain(associative_scan, lambda a, b: b, xs).kernel == "scan.cuda.columns"


CAPTURED = torch.ones(())


@pytest.mark.parametrize(
    ("combine", "error", "message"),
    [
        (lambda a, b: a if a > b else b, NotImplementedError, "branches on a value"),
        (lambda a, b: max(a, b), NotImplementedError, "branches on a value"),
        (lambda a, b: a + b.item(), NotImplementedError, "as a number"),
        (lambda a, b: a + b * CAPTURED, NotImplementedError, "captures a tensor"),
        (lambda a, b: CAPTURED * a + b, NotImplementedError, "captures a tensor"),
        (lambda a, b: a + b.sum(), NotImplementedError, "calls sum"),
        (lambda a, b: a + torch.lgamma(b), NotImplementedError, "calls lgamma"),
        (lambda a, b: a + b[0], NotImplementedError, "calls getitem"),
        (lambda a, b: a + torch.rand_like(b), NotImplementedError, "calls rand_like"),
        (lambda a, b: torch.stack([a, b]), NotImplementedError, "calls stack"),
        (lambda a, b: a.detach() + b, NotImplementedError, "calls detach"),
        (lambda a, b: a.unsqueeze(-1) * b, NotImplementedError, "calls unsqueeze"),
        (lambda a, b: a + b.round(decimals=2), NotImplementedError, "takes no decimals"),
        (lambda a, b: a + b.is_cuda, AttributeError, "is_cuda"),
        (lambda a, b: (a, b), TypeError, "must return a state"),
        (lambda a, b: 1.0, TypeError, "must return a state"),
        (lambda a, b: a * 1j, TypeError, "gives torch.complex64"),
    ],
)
def test_what_cannot_be_compiled_is_named(combine, error, message):
    with pytest.raises(error, match=message):
        associative_scan(combine, torch.ones(3))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: associative_scan(affine, ()), ValueError, "xs"),
        (lambda x: associative_scan(affine, (x,) * 9), ValueError, "xs"),
        (lambda x: associative_scan(affine, (x, 1)), TypeError, "xs"),
        (lambda x: associative_scan(affine, (x, x[:2])), RuntimeError, "one shape"),
        (lambda x: associative_scan(affine, (x, x.to("meta"))), RuntimeError, "same device"),
        (lambda x: associative_scan(affine, (x, x), 1), IndexError, "dim"),
        (lambda x: associative_scan(affine, (x, x), offsets=torch.tensor([4])), RuntimeError, "offsets"),
        (lambda x: associative_scan(torch.add, x.to(torch.uint32)), NotImplementedError, "uint32"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call(torch.ones(3))
