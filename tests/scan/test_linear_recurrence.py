import functools

import numpy
import pytest
import torch
from support import FLOATS, SCAN_KERNELS, assert_equal, assert_within, inf, nan, random, random_offsets, scan_shape

import gpuprims
from gpuprims.scan import linear_recurrence


def serially(a, b, dim, initial=0, reverse=False):
    a, b = (torch.as_tensor(x, dtype=torch.float64).expand(b.shape).movedim(dim, 0).numpy() for x in (a, b))
    state, states = torch.as_tensor(initial, dtype=torch.float64).numpy(), b.copy()
    for step in range(len(b))[:: -1 if reverse else 1]:
        states[step] = state = a[step] * numpy.where(a[step] == 0, 0, state) + b[step]
    return torch.from_numpy(states).movedim(0, dim)


def check(backend, a, b, dim, kernel=None, **options):
    actual = backend.run(linear_recurrence, a, b, dim, kernel=kernel, **options)
    magnitudes = options | {"initial": abs(options.get("initial", 0))}
    assert_within(actual, serially(a, b, dim, **options), serially(abs(a), b.abs(), dim, **magnitudes), roundings=1)
    return actual


def gates(shape, dtype=torch.float32):
    """So near 1 in magnitude that the state crosses many tiles, and the order of those matters."""
    return ((1 - torch.rand(shape) * 1e-4) * random(shape).sign()).to(dtype)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("kernel", SCAN_KERNELS)
def test_gated_rnn(backend, kernel, dtype):
    shape = scan_shape(backend, kernel)
    a, b, initial = gates(shape, dtype), random(shape, dtype), random(shape[::2], dtype)
    assert check(backend, a, b, 1, kernel, initial=initial, reverse=dtype.itemsize == 4).dtype == dtype


@pytest.mark.parametrize("kernel", SCAN_KERNELS)
def test_discounted_returns(backend, kernel):
    rewards = random(scan_shape(backend, kernel))
    check(backend, 0.9999, rewards, 1, kernel, reverse=True)
    is_running = torch.rand(rewards.shape) > 0.01
    check(backend, 0.99 * is_running, rewards, 1, kernel, reverse=True, initial=2.5)


@pytest.mark.parametrize("kept", [(0,), (1,), (2,), (0, 1), (1, 2), ()], ids=str)
@pytest.mark.parametrize("kernel", SCAN_KERNELS)
def test_broadcast_slopes(backend, kernel, kept):
    shape = scan_shape(backend, kernel)
    check(backend, gates([size if dim in kept else 1 for dim, size in enumerate(shape)]), random(shape), 1, kernel)


def test_slopes_and_initial_of_fewer_dimensions(backend):
    b = random((2, 3, 5))
    check(backend, gates((3, 1)), b, -1, initial=random(3))
    check(backend, gates(5), b.transpose(0, 1), 0, initial=random((2, 1)))
    on_the_cpu = linear_recurrence(torch.tensor(0.5), backend.put(b), initial=torch.tensor(2.0))
    torch.testing.assert_close(on_the_cpu.cpu(), serially(0.5, b, -1, 2).float())
    assert_equal(linear_recurrence(1, backend.put(torch.ones(2)), initial=torch.tensor(2.0)), [3, 4])


@pytest.mark.parametrize("width", [1, 2, 64])
def test_tiles_compose_in_order_through_every_level(gpu_backend, width):
    """With slopes of 1 and -1 the arithmetic is exact and has a closed form, but the maps do not commute."""
    shape = (2**24 // width + 3, width)
    a, b = (torch.randint(2, shape, device="cuda") * 2.0 - 1 for _ in range(2))
    signs = (a < 0).t().cumsum(1).t() % 2 * -2 + 1
    assert_equal(gpu_backend.run(linear_recurrence, a, b, 0), (signs * (signs * b.long()).t().cumsum(1).t()).float())


def test_a_zero_slope_cuts_off_all_earlier_state(backend):
    size = backend.size(150, 30_000)
    a, b = torch.full((size,), 1e30), torch.zeros(size)
    a[size // 2], b[0], b[1], b[-1] = 0, 1, nan, 3
    result = backend.run(linear_recurrence, a, b, initial=inf)
    assert result[1 : size // 2].isnan().all()
    assert_equal(result[size // 2 :], b[size // 2 :])


def test_an_infinite_state_outlasts_slopes_that_underflow(backend):
    b = torch.zeros(backend.size(150, 30_000))
    b[0] = inf
    assert_equal(backend.run(linear_recurrence, -1e-20, b), torch.tensor([inf, -inf]).repeat(len(b) // 2))


@pytest.mark.all_cases
@pytest.mark.parametrize("dim", [0, 1])
def test_an_infinite_slope_gives_inf_wherever_it_stands(backend, dim):
    size = backend.size(36, 300)
    a = torch.ones(size, size + 1).fill_diagonal_(inf)[1:, :].movedim(1, dim).contiguous()
    result = backend.run(linear_recurrence, a, torch.ones_like(a), dim)
    assert_equal(result, serially(a, torch.ones_like(a), dim).float())
    assert (result.select(dim, -1) == inf).all()


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("kernel", SCAN_KERNELS)
def test_a_slope_that_is_infinite_along_a_whole_line(backend, kernel):
    b = random(scan_shape(backend, kernel))
    b[0, b.shape[1] // 2] = inf
    for a in (-inf, torch.full((len(b), 1, b.shape[2]), inf)):
        actual = backend.run(linear_recurrence, a, b, 1, initial=-1, kernel=kernel)
        assert_equal(actual, serially(a, b, 1, initial=-1).float())


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("slope", [inf, nan])
def test_the_gradient_under_a_number_that_is_not_finite(backend, slope):
    def gradient(b, **options):
        return torch.autograd.grad(linear_recurrence(slope, b.requires_grad_(), **options), b, torch.ones_like(b))[0]

    assert_equal(backend.run(gradient, torch.ones(3)), [slope, slope, 1])
    assert_equal(backend.run(gradient, torch.ones(4), offsets=torch.tensor([0, 2, 4])), [slope, 1, slope, 1])


def test_a_nan_slope_at_a_head_reaches_its_own_segment(backend):
    a, offsets = torch.tensor([nan, 1, 1, 1, nan, 1]), torch.tensor([0, 2, 4, 6])
    assert_equal(backend.run(linear_recurrence, a, torch.ones(6), offsets=offsets), [nan, nan, 1, 2, nan, nan])


def test_an_infinite_slope_times_a_state_of_zero_is_nan(backend):
    a, b = torch.tensor([inf, 1, 0, 1]), torch.ones(4)
    assert_equal(backend.run(linear_recurrence, a, b), [nan, nan, 1, 2])
    assert_equal(backend.run(linear_recurrence, a, b, initial=-1), [-inf, -inf, 1, 2])


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=str)
@pytest.mark.parametrize("kernel", SCAN_KERNELS)
def test_infinite_slopes_and_items_follow_the_serial_order(backend, kernel, dtype):
    """Whole numbers and signs are exact in any order. Zero slopes start each line afresh many times."""
    shape = scan_shape(backend, kernel)

    def sprinkle(x, period, value):
        return x.masked_fill(torch.randint(period, shape) == 0, value)

    for period in backend.size([6], [10, 2000]):
        a, b = random(shape).sign(), torch.randint(-2, 3, shape).float()
        a = sprinkle(a * sprinkle(torch.ones(shape), period, inf), 4 * period, 0).to(dtype)
        b = sprinkle(sprinkle(b, 6 * period, inf), 6 * period, -inf).to(dtype)
        assert_equal(backend.run(linear_recurrence, a, b, 1, kernel=kernel), serially(a, b, 1).to(dtype))
        items = backend.put(torch.zeros_like(b)).requires_grad_()
        linear_recurrence(backend.put(a), items, 1).backward(backend.put(b))
        adjoint = a.roll(-1, 1).index_fill(1, torch.tensor(shape[1] - 1), 0)
        assert_equal(items.grad, serially(adjoint, b, 1, reverse=True).to(dtype))


def test_gradients_of_wider_scalars_on_the_cpu(backend):
    a, initial = (torch.tensor(value, requires_grad=True) for value in (0.99, 0.0))
    linear_recurrence(a, backend.put(torch.ones(200, dtype=torch.half)), initial=initial).sum().backward()
    torch.testing.assert_close((a.grad.item(), initial.grad.item()), (544579.0, 85.736), rtol=2e-3, atol=0)


def test_torch_func_does_not_hide_an_infinite_slope():
    gradient = torch.func.grad(lambda b: linear_recurrence(torch.tensor([1, 1, inf, 1]), b)[3])(torch.ones(4))
    assert not gradient[:2].isfinite().any()


def test_torch_func_at_zero_slopes():
    gradient = torch.func.grad(lambda a: linear_recurrence(a, torch.tensor([1.0, 2, 3]), initial=1).sum())
    assert_equal(gradient(torch.tensor([0, 0.5, 0])), [1.5, 1, 2.5])


def test_a_compiled_function_serves_every_discount(backend):
    torch.compiler.reset()
    compiled = torch.compile(linear_recurrence, fullgraph=True, dynamic=True, backend="aot_eager")
    b = backend.put(random(9))
    for step in range(12):
        torch.testing.assert_close(
            compiled(0.5 + step / 30, b, initial=step + 0.5), linear_recurrence(0.5 + step / 30, b, initial=step + 0.5)
        )


def test_promotion(backend):
    half, ints = random(5, torch.half), torch.arange(5)
    for a, b, initial, dtype in [
        (2, ints, None, torch.float32),
        (ints > 1, half, 0.5, torch.half),
        (gates(5), half, None, torch.float32),
        (0.5, half[None], random(1, torch.float64), torch.float64),
    ]:
        assert backend.run(linear_recurrence, a, b, initial=initial).dtype == dtype
    assert_equal(backend.run_anywhere(linear_recurrence, 1j, torch.ones(3)), torch.tensor([1, 1 + 1j, 1j]))


@pytest.mark.parametrize("shape", [(), (0,), (2, 0), (2, 1)])
def test_degenerate_shapes(backend, shape):
    a, b, initial = (x.requires_grad_() for x in backend.put((random(shape), random(shape), random(shape[:-1]))))
    result, start = linear_recurrence(a, b, initial=initial), initial[..., None] if shape else initial
    inputs, expected = (a, b, initial), a * start + b
    torch.testing.assert_close(result, expected)
    torch.testing.assert_close(torch.autograd.grad(result.sum(), inputs), torch.autograd.grad(expected.sum(), inputs))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda b: linear_recurrence([1], b), TypeError, "a must"),
        (lambda b: linear_recurrence(1, [1]), TypeError, "b must"),
        (lambda b: linear_recurrence(b, b[0]), RuntimeError, "a of shape"),
        (lambda b: linear_recurrence(1, b, initial=b[0]), RuntimeError, "initial of shape"),
        (lambda b: linear_recurrence(1, b, initial="0"), TypeError, "initial"),
        (lambda b: linear_recurrence(b.to("meta"), b), RuntimeError, "a is on"),
        (lambda b: linear_recurrence(1, b, 2), IndexError, "dim"),
    ],
)
def test_errors(backend, call, error, message):
    with pytest.raises(error, match=message):
        call(backend.put(random((2, 3))))


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(("dim", "slopes"), [(1, (2, 3, 2)), (2, (3, 1)), (-3, ())])
def test_gradients(backend, dim, slopes, reverse):
    a, b, initial = backend.put(
        (random(slopes, torch.float64), random((2, 3, 2), torch.float64), random(1, torch.float64))
    )
    a.view(-1)[1:2] = 0

    def function(a, b, initial):
        return linear_recurrence(a, b, dim, initial=initial, reverse=reverse) * linear_recurrence(0.5, b, dim)

    inputs = [x.requires_grad_() for x in (a, b, initial)]
    assert torch.autograd.gradcheck(function, inputs, fast_mode=True)
    assert torch.autograd.gradgradcheck(function, inputs, fast_mode=True)


@pytest.mark.parametrize("kernel", SCAN_KERNELS)
def test_gradients_across_tiles(backend, kernel):
    a, b, upstream = (random(scan_shape(backend, kernel), torch.float64) for _ in range(3))
    a = a.sigmoid() * (a > -2)
    to_b = serially(a.roll(-1, 1), upstream, 1, reverse=True)
    to_a = to_b * serially(a, b, 1).roll(1, 1).index_fill(1, torch.tensor(0), 0)
    inputs = [x.requires_grad_() for x in backend.put((a, b))]
    actual = torch.autograd.grad(linear_recurrence(*inputs, 1), inputs, backend.put(upstream))
    torch.testing.assert_close(actual, (to_a, to_b), check_device=False)


@pytest.mark.parametrize("kernel", SCAN_KERNELS)
@pytest.mark.parametrize("reverse", [False, True])
def test_each_segment_restarts_from_the_initial_state(backend, kernel, reverse):
    shape = scan_shape(backend, kernel)
    a, b, initial = random(shape, torch.float64) / 2, random(shape, torch.float64), random(shape[::2], torch.float64)
    offsets = random_offsets(shape[1], 7)
    a[0, offsets[3].clamp(max=shape[1] - 1)] = inf
    for slopes, start in ((a, initial), (a[1:2, :1], None)):
        options = {"initial": start, "reverse": reverse}
        pairs = zip(*(x.tensor_split(offsets.tolist(), 1) for x in (slopes.expand(shape), b)), strict=True)
        with gpuprims.use_backend("torch"):
            expected = torch.cat([linear_recurrence(*pair, 1, **options) for pair in pairs], 1)
        actual = backend.run(linear_recurrence, slopes, b, 1, offsets=offsets, kernel=kernel, **options)
        torch.testing.assert_close(actual, expected, equal_nan=True)


@pytest.mark.parametrize("slopes", [(2, 6, 3), (3,), (6, 1), (2, 1, 1), (2, 6, 1), (6, 3), ()], ids=str)
@pytest.mark.parametrize("reverse", [False, True])
def test_gradients_of_packed_sequences_and_broadcast_slopes(backend, slopes, reverse):
    inputs = [random(shape, torch.float64).requires_grad_() for shape in (slopes, (2, 6, 3), (3,))]

    def function(offsets, a, b, initial):
        return linear_recurrence(a, b, 1, initial=initial, reverse=reverse, offsets=offsets)

    def gradients(offsets, *inputs):
        inputs = [x.detach().requires_grad_() for x in inputs]
        return torch.autograd.grad(function(offsets, *inputs), inputs, inputs[1])

    for offsets in (None, torch.tensor([0, 2, 2, 5])):
        with gpuprims.use_backend("torch"):
            assert torch.autograd.gradcheck(functools.partial(function, offsets), inputs, fast_mode=True)
            assert torch.autograd.gradgradcheck(functools.partial(function, offsets), inputs, fast_mode=True)
            expected = gradients(offsets, *inputs)
        torch.testing.assert_close(backend.run(gradients, offsets, *[x.detach() for x in inputs]), expected)


@pytest.mark.parametrize(
    ("shape", "slopes"), [((2, 300, 37), (37,)), ((3, 4100, 1), (3, 1, 1)), ((50, 2, 3), (50, 2, 1))]
)
def test_the_gradient_of_broadcast_slopes_is_summed_in_a_kernel(backend, shape, slopes):
    shape = backend.size((shape[0], min(shape[1], 70), min(shape[2], 3)), shape)
    a, b = torch.rand(slopes if len(slopes) > 1 else shape[2:]) / 2, random(shape)

    def gradient(a, b):
        return torch.autograd.grad(linear_recurrence(a.requires_grad_(), b, 1), a, b)[0]

    with gpuprims.record_calls() as calls:
        actual = backend.run(gradient, a.clone(), b)
    (sums,) = [call for call in calls if call.name == "slope_gradient"]
    assert sums.backend == backend.name
    assert sums.problem.outputs[0].numel <= max(a.numel(), b.numel() / 16)
    with gpuprims.use_backend("torch"):
        expected = gradient(a.double().expand(shape), b.double()).sum_to_size(a.shape)
    torch.testing.assert_close(actual, expected.float(), rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_dtype_rounds_only_the_result(backend, dtype):
    a, b = torch.full((90,), 0.9991, dtype=dtype), torch.ones(90, dtype=torch.float16)
    exact = (1 - a.double().cumprod(0)) / (1 - a.double())
    assert_equal(backend.run(linear_recurrence, a, b, dtype=torch.float16), exact.half())
    wide = torch.tensor([1e10 + 1, -1e10], dtype=torch.float64)
    assert backend.run(linear_recurrence, 1, wide, dtype=torch.float16)[1] == 1
    items = backend.put(a).requires_grad_()
    linear_recurrence(1, items, dtype=torch.float16).backward(backend.put(b) * 1000)
    assert items.grad[0] == 90_000


@pytest.mark.parametrize(
    ("a", "dtype", "error"), [(1, torch.int64, RuntimeError), (1j, torch.float32, RuntimeError), (1, "half", TypeError)]
)
def test_a_dtype_that_cannot_hold_the_result(a, dtype, error):
    with pytest.raises(error, match="dtype"):
        linear_recurrence(a, torch.ones(3), dtype=dtype)


def test_the_slopes_gradient_ignores_the_rounding_of_dtype(backend):
    a, b = backend.put((torch.full((6,), 0.9), torch.full((6,), 30_000.0)))
    (gradient,) = torch.autograd.grad(linear_recurrence(a.requires_grad_(), b, dtype=torch.float16)[1], a)
    assert_equal(gradient, [0, 30_000, 0, 0, 0, 0])
