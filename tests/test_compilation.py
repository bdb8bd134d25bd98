"""Every kernel compiles for every GPU model, and fits its shared memory and registers. No GPU is needed."""

import compile_kernels
import pytest
from support import run_python

from gpuprims.runtime.architecture import MODELS
from gpuprims.runtime.registry import REGISTRY

KERNELS = sorted({entry.kernel for entries in REGISTRY.values() for entry in entries})


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("group", [".triton.", *(f"{name}.cuda." for name in sorted({key[0] for key in REGISTRY}))])
def test_kernels_compile_and_fit(group, model):
    kernels = [kernel for kernel in KERNELS if group in kernel]
    process = run_python(f"import compile_kernels; compile_kernels.main({kernels}, {model!r})", TRITON_INTERPRET=None)
    assert process.stdout.split() == [kernel for kernel in kernels for _ in compile_kernels.CALLS[kernel]]


def test_a_launch_that_does_not_fit_is_found():
    code = """
import compile_kernels
compile_kernels.MODELS["tiny"] = (90, 16 * 1024)
compile_kernels.main(["segment_reduce.cuda.merge_path"], "tiny")
"""
    assert "AssertionError: Launch(kernel='reduce_tiles'" in run_python(code, check=False).stderr
