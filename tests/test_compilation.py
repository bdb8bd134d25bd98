"""Every kernel compiles for every architecture. No GPU is needed."""

import compile_kernels
import pytest
from support import run_python

from gpuprims.runtime.architecture import ARCHITECTURES
from gpuprims.runtime.registry import REGISTRY

KERNELS = sorted({entry.kernel for entries in REGISTRY.values() for entry in entries})


@pytest.mark.parametrize("key", ARCHITECTURES)
@pytest.mark.parametrize("kernel", [kernel for kernel in KERNELS if ".cuda." in kernel])
def test_cuda_kernel_compiles(kernel, key):
    for call in compile_kernels.CALLS[kernel]:
        assert compile_kernels.compile_call(call, key, "cuda") == kernel


@pytest.mark.parametrize("key", ARCHITECTURES)
def test_triton_kernels_compile(key):
    kernels = [kernel for kernel in KERNELS if ".triton." in kernel]
    process = run_python(f"import compile_kernels; compile_kernels.main({kernels}, {key!r})", TRITON_INTERPRET=None)
    assert process.stdout.split() == kernels
