"""Complex sums, products and recurrences."""

import math

import pytest
import torch
from support import SCAN_KERNELS, assert_equal, inf, nan, random, random_offsets, scan_shape
from torch.testing import assert_close

import gpuprims
from gpuprims.scan import cumprod, cumsum, linear_recurrence

COMPLEX = [torch.complex64, torch.complex128]


def rotations(shape, dtype):
    return (1j * random(shape, torch.float64)).exp().to(dtype)


def assert_rounded_once(actual, exact):
    assert_close(actual, exact.to(actual.dtype), rtol=max(torch.finfo(actual.dtype).eps, 1e-10), atol=1e-10)


@pytest.mark.parametrize("kernel", SCAN_KERNELS)
@pytest.mark.parametrize("dtype", COMPLEX, ids=str)
def test_sums_and_products(backend, kernel, dtype):
    x = rotations(scan_shape(backend, kernel), dtype)
    offsets = random_offsets(x.shape[1], 5)
    for ours, theirs in ((cumsum, torch.cumsum), (cumprod, torch.cumprod)):
        assert_rounded_once(backend.run(ours, x, 1), theirs(x.cdouble(), 1))
        segments = x.cdouble().tensor_split(offsets.tolist(), 1)
        expected = torch.cat([theirs(each.flip(1), 1).flip(1) for each in segments], 1)
        assert_rounded_once(backend.run(ours, x, 1, reverse=True, offsets=offsets), expected)


@pytest.mark.parametrize("kernel", SCAN_KERNELS)
@pytest.mark.parametrize("slopes", ["dense", "per channel", "real", "number"])
def test_recurrences(backend, kernel, slopes):
    shape = scan_shape(backend, kernel)
    b, initial = random(shape, torch.complex64), random(shape[::2], torch.complex64)
    dense = 0.99 * rotations(shape, torch.complex64) * (torch.rand(shape) > 0.01)
    a = {"dense": dense, "per channel": dense[0, 0], "real": dense.real, "number": 0.6 - 0.7j}[slopes]
    state, steps = initial.cdouble(), []
    for slope, item in zip((a * torch.ones(shape, dtype=torch.complex128)).unbind(1), b.unbind(1), strict=True):
        steps.append(state := slope * state + item)
    assert_rounded_once(backend.run(linear_recurrence, a, b, 1, initial=initial, kernel=kernel), torch.stack(steps, 1))


def test_casts_and_lazy_conjugates(backend):
    x = backend.put(torch.tensor([1 + 2j, 3j]))
    for _ in range(2):  # the second call finds the plan of the first
        assert_equal(cumsum(x), [1 + 2j, 1 + 5j])
        assert_equal(cumsum(x.conj()), [1 - 2j, 1 - 5j])
    assert_equal(cumprod(x, exclusive=True), [1, 1 + 2j])
    assert_equal(backend.run(cumsum, x.imag, dtype=torch.complex128), [2, 5])
    assert_equal(backend.run(linear_recurrence, 1j, x.imag), [2, 3 + 2j])


def test_zeros_outlast_an_overflow(backend):
    x = torch.tensor([0, 1e300 + 1e300j, 1e300j, 1e300, 2] * 9, dtype=torch.complex128)
    assert_equal(backend.run(cumprod, x), [0] * len(x))
    a, b = torch.tensor([1, 0, 2j]), torch.tensor([complex(inf, 0), 1, 1])
    assert_equal(backend.run(linear_recurrence, a, b)[1:], [1, 1 + 2j])


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("kernel", SCAN_KERNELS)
def test_a_slope_that_is_not_finite_spoils_even_a_state_of_zero(backend, kernel):
    shape = scan_shape(backend, kernel)
    choices = torch.tensor([1, 0, complex(nan, 0), complex(0, nan), complex(inf, 0)])
    rare = backend.size(0.05, 0.002)
    a = choices[torch.tensor([1, rare, rare, rare, rare]).multinomial(math.prod(shape), True)].view(shape)
    is_spoilt, expected = torch.zeros(shape[::2], dtype=torch.bool), []
    for slope in a.unbind(1):
        expected.append(is_spoilt := (is_spoilt & (slope != 0)) | ~slope.isfinite())
    result = backend.run(linear_recurrence, a, torch.zeros_like(a), 1, kernel=kernel)
    assert_equal(~result.isfinite(), torch.stack(expected, 1))


FUNCTIONS = {
    "cumsum": lambda x, y: cumsum(x, 0),
    "cumprod": lambda x, y: cumprod(x, 0, reverse=True),
    "recurrence": lambda x, y: linear_recurrence(x, y, 0, initial=y[0]),
    "per channel": lambda x, y: linear_recurrence(x[0], y, 0, reverse=True, initial=y[1]),
    "real items": lambda x, y: linear_recurrence(x, y.real, 0),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_gradients(backend, name):
    inputs = [backend.put(random((4, 2), torch.complex128)).requires_grad_() for _ in range(2)]
    with gpuprims.record_calls() as calls:
        assert torch.autograd.gradcheck(FUNCTIONS[name], inputs, fast_mode=True)
    assert {call.backend for call in calls if call.name != "scan_pointwise"} == {backend.name}
    assert backend.is_interpreted or torch.autograd.gradgradcheck(FUNCTIONS[name], inputs, fast_mode=True)
