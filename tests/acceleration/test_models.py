"""Whole models of other libraries give the same results and gradients with accelerate() as without it."""

import pytest
import torch

import gpuprims
from benchmarks.models import MODELS
from benchmarks.problems import is_near

NEEDS_SCRIPT = pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="PyG needs torch.jit.script")
# The interpreter takes too long over rows as wide as these models'.
METRICS = [name for name in MODELS if name.startswith("torchmetrics")]
ALL = [pytest.param(name, marks=[NEEDS_SCRIPT] if name.startswith("PyG") else []) for name in MODELS]


def check(name, size, backend):
    """Gives the calls that our kernels took."""
    step = MODELS[name].make(backend.device)(size)
    expected = step()
    # A backward pass on this thread prefers the same backend.
    with gpuprims.accelerate(), torch.autograd.set_multithreading_enabled(False), gpuprims.record_calls() as calls:
        actual = step()
    for at, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        assert theirs.isfinite().all()
        assert is_near(ours, theirs, tolerance=1e-3), f"result {at} is off by up to {(ours - theirs).abs().max()}"
    assert calls
    return [call for call in calls if call.backend != "torch"]


@pytest.mark.parametrize("name", METRICS)
def test_metrics_of_a_few_samples(acceleration_backend, name):
    taken = check(name, 24, acceleration_backend)
    assert taken or name.endswith(("calibration", "accuracy"))  # whose small calls are left to torch


@pytest.mark.gpu
@pytest.mark.parametrize("size", ["small", "large"])
@pytest.mark.parametrize("name", ALL)
def test_models(gpu_backend, name, size):
    taken = check(name, getattr(MODELS[name], size), gpu_backend)
    if name in METRICS:  # Triton leaves counts and selections of these sizes to torch
        assert taken or size == "small" or gpu_backend.name == "triton"
    else:
        assert any(call.is_backward for call in taken)
