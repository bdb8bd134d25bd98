"""What the tests share."""

import os
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import pytest
import torch
from hypothesis import strategies as st
from torch.utils._pytree import tree_map_only

import gpuprims
from gpuprims.runtime.dispatch.operation import forget_plans
from gpuprims.runtime.dispatch.registry import REGISTRY

HAS_GPU = torch.cuda.is_available()
ROOT = Path(__file__).parent.parent
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
INTEGERS = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
DTYPES = [torch.bool, *INTEGERS, *FLOATS]
SCAN_KERNELS = ["rows", "columns", "lines"]
nan, inf = float("nan"), float("inf")


@dataclass
class Backend:
    name: str
    device: torch.device

    @property
    def is_interpreted(self):
        return self.name == "triton" and self.device.type == "cpu"

    def size(self, interpreted, real):
        """The interpreter has tiny tiles, and is slow."""
        return interpreted if self.is_interpreted else real

    def put(self, value):
        """Copy CPU tensors to the device, keeping their strides and alignment."""

        def move(tensor):
            if tensor.device == self.device:
                return tensor
            storage = torch.empty(0, dtype=tensor.dtype).set_(tensor.untyped_storage()).to(self.device)
            return storage.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())

        return tree_map_only(torch.Tensor, move, value)

    def run(self, function, *args, kernel=None, **kwargs):
        """Call `function` on the device, assert that this backend (or `kernel`) serves it, and fetch the result."""
        with gpuprims.record_calls() as calls:
            result = self.run_anywhere(function, *args, **kwargs)
        assert calls, f"{function} reached none of gpuprims' functions"
        # Under accelerate(), the record also holds the calls that were left to torch.
        call = next((call for call in calls if not call.name.startswith("aten::")), calls[0])
        reasons = " ".join(call.reasons)
        if "bfloat16 wrongly" in reasons:
            pytest.skip("Triton's interpreter rounds bfloat16 wrongly")
        if "result is empty" not in reasons:
            assert call.backend == self.name, call
            assert kernel is None or self.name != "cuda" or call.kernel.endswith(kernel), call
        return result

    def run_anywhere(self, function, *args, **kwargs):
        """For calls that this backend may pass on to the next."""
        args, kwargs = self.put((args, kwargs))
        return tree_map_only(torch.Tensor, torch.Tensor.cpu, function(*args, **kwargs))


def registered_kernels(primitive, backend=None):
    return sorted({entry.kernel for entry in REGISTRY[primitive] if backend in (None, entry.backend)})


@contextmanager
def without_kernel(kernel):
    """Calls then go on to the next one, so that inputs that are quick to check reach the kernels of large ones."""
    primitive = kernel.partition(".")[0]
    with mock.patch.dict(REGISTRY, {primitive: [entry for entry in REGISTRY[primitive] if entry.kernel != kernel]}):
        forget_plans()
        yield
    forget_plans()


def kernels_with_source(primitive, backend):
    """Without those that only nest others."""

    def has_source(kernel):
        module = Path(gpuprims.__file__).parent.joinpath(*kernel.split(".")).with_suffix(".py")
        return module.with_suffix(".cu").exists() or "@triton.jit" in module.read_text()

    return list(filter(has_source, registered_kernels(primitive, backend)))


def random(shape, dtype=torch.float32):
    shape = (shape,) if isinstance(shape, int) else tuple(shape)
    if dtype.is_floating_point or dtype.is_complex:
        return torch.randn(shape, dtype=dtype)
    low, high = (0, 2) if dtype == torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    return torch.randint(low, high, shape, dtype=dtype)


def random_offsets(length, count, dtype=torch.int64):
    return torch.randint(length + 1, (count,), dtype=dtype).sort().values


def shapes(max_dims=3, max_size=9, min_dims=0, min_size=0):
    return st.lists(st.integers(min_size, max_size), min_size=min_dims, max_size=max_dims).map(tuple)


@st.composite
def tensors(draw, shape, dtype):
    """Random items in any layout: permuted, with gaps, and at any offset."""
    order = draw(st.permutations(range(len(shape))))
    strides, reach = [0] * len(shape), 1
    for dim in order:
        strides[dim] = reach * draw(st.sampled_from([1, 1, 1, 2]))
        reach = strides[dim] * max(shape[dim], 1)
    offset = draw(st.sampled_from([0, 0, 1, 3]))
    torch.manual_seed(draw(st.integers(0, 9)))
    return random(reach + offset, dtype).as_strided(shape, strides, offset)


def bits(tensor):
    return tensor.flatten().clone(memory_format=torch.contiguous_format).view(torch.uint8)


def assert_equal(actual, expected):
    expected = expected if isinstance(expected, torch.Tensor) else torch.tensor(expected, dtype=actual.dtype)
    torch.testing.assert_close(actual.cpu(), expected.cpu(), rtol=0, atol=0, equal_nan=True)


def assert_same_bits(actual, expected):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    assert bits(actual).cpu().equal(bits(expected).cpu())


def assert_within(actual, exact, scale, roundings=8):
    """`exact` is in float64, and `scale` is the same operation on absolute values."""
    assert actual.shape == exact.shape
    rounded = exact.to(actual.dtype)
    is_same = (actual == rounded) | (actual.isnan() & rounded.isnan())
    limits = torch.finfo(actual.dtype)
    relative = limits.eps * {2: 1, 4: roundings, 8: 1000}[actual.itemsize]
    error = (actual.double() - exact).abs()
    is_close = is_same | (error <= relative * scale + limits.smallest_normal * limits.eps)
    assert is_close.all(), f"{(~is_close).sum()} items are off, by up to {error[~is_close].max()}"


def extra_memory(call):
    """The most GPU memory that `call` holds at once, its result included."""
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    call()
    return torch.cuda.max_memory_allocated() - before


def python_command(code):
    return [sys.executable, "-c", code]


def environment(**variables):
    """This process's, able to import the checkout; a variable that is None is removed."""
    path = os.pathsep.join([str(Path(gpuprims.__file__).parent.parent), str(ROOT), str(ROOT / "tests")])
    merged = {**os.environ, "PYTHONPATH": path, "PYTHONWARNINGS": "error:gpuprims cannot build", **variables}
    return {name: str(value) for name, value in merged.items() if value is not None}


def run_python(code, check=True, under=(), **variables):
    process = subprocess.run(
        [*under, *python_command(code)], env=environment(**variables), capture_output=True, text=True, timeout=1800
    )
    assert not check or process.returncode == 0, process.stdout + process.stderr
    return process


def scan_shape(backend, kernel):
    """An [outer, length, inner] of several tiles that the CUDA scan of this name takes."""
    real = {"rows": (3, 30_011, 1), "columns": (2, 2003, 37), "lines": (3, 27, 200)}
    return backend.size({"rows": (2, 70, 1), "columns": (2, 19, 3), "lines": (3, 9, 6)}, real)[kernel]
