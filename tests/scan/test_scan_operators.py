"""An operator that is defined outside the package takes the same path as the built-in ones."""

import os
import subprocess
import sys

import numpy
import pytest
import torch
from support import SCAN_KERNELS, assert_equal, random_offsets, scan_shape

import gpuprims
from gpuprims.runtime.architecture import MODELS, describe_gpu
from gpuprims.runtime.compiler import cache
from gpuprims.runtime.dispatch.operation import OPERATIONS
from gpuprims.runtime.dispatch.preparation import dry_run
from gpuprims.runtime.operators import TorchForm
from gpuprims.scan.operations import define_scan
from gpuprims.scan.operators import ScanOperator

triton = pytest.importorskip("triton")
tl = pytest.importorskip("triton.language")  # the interpreter looks for it among a jit function's globals
forms = pytest.importorskip("gpuprims.runtime.triton.forms")


def combine_by_or(earlier, later):
    """Both torch and Triton can run this."""
    return (earlier[0] | later[0],)


TRITON_FORM = forms.TritonForm(combine=triton.jit(combine_by_or))
BITWISE_OR = ScanOperator(
    name="bitwise or",
    identity=lambda dtype: 0,
    commutes=True,
    cuda="struct BitwiseOr : OfPlainValues<Accumulator> {"
    " __device__ static State identity() { return 0; }"
    " __device__ static State combine(State earlier, State later) { return earlier | later; } }",
    triton=lambda: TRITON_FORM,
    torch=TorchForm(combine=combine_by_or),
)
_running_or = define_scan("running_or", BITWISE_OR)
del OPERATIONS["gpuprims::running_or"]  # other tests go through all the package's operations


def running_or(x, dim, offsets=None):
    return _running_or.call(input=x, offsets=offsets, dim=dim, reverse=False)


def serially(x):
    return torch.from_numpy(numpy.bitwise_or.accumulate(x.numpy(), 1))


@pytest.mark.parametrize("kernel", SCAN_KERNELS)
def test_a_new_operator_whole_and_in_segments(backend, kernel):
    shape = scan_shape(backend, kernel)
    x = (1 << torch.randint(63, shape)) * (torch.rand(shape) < 30 / shape[1])
    assert_equal(backend.run(running_or, x, 1, kernel=kernel), serially(x))
    offsets = random_offsets(shape[1], 9)
    expected = torch.cat([serially(segment) for segment in x.tensor_split(offsets.tolist(), 1)], 1)
    assert_equal(backend.run(running_or, x, 1, offsets=offsets, kernel=kernel), expected)


def test_a_new_operators_cuda_kernel_builds():
    with dry_run(describe_gpu(*MODELS["sm_90"], 132)), gpuprims.record_calls() as calls:
        running_or(torch.empty(99_999, dtype=torch.int64, device="meta"), 0)
    assert [call.kernel for call in calls] == ["scan.cuda.rows"]
    assert cache.load(*calls[0].builds)


def test_tritons_cache_tells_all_forms_apart():
    script = """
from gpuprims.runtime.triton import operators as shared
from gpuprims.scan.triton import operators as own
forms = [form for module in (shared, own) for form in vars(module).values() if isinstance(form, own.TritonForm)]
print(*forms, *map(own.with_head_flags, forms))
"""
    environment = os.environ | {"TRITON_INTERPRET": "0"}
    keys, again = (subprocess.check_output([sys.executable, "-c", script], env=environment).split() for _ in range(2))
    assert keys == again
    assert len(set(keys)) == len(keys) > 0
