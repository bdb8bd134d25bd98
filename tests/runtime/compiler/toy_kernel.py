"""A kernel that launches nothing, so that builds can be tested without a GPU."""

import os

from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.compiler.toolkit import require_toolkit

SOURCE = """#include <gpuprims/binding.cuh>
PARAMETERS
gpuprims::Status run(int64_t value) { return {cudaSuccess, value * kFactor}; }
"""
GPU = Gpu("sm_90", 90, 0, 1)
HIDE_PYPI = "from gpuprims.runtime.compiler import toolkit; toolkit.pypi_homes = list\n"


def wrap_nvcc(folder, prelude=""):
    """Variables under which the only nvcc is a script, which logs each compilation."""
    script = folder / "a wrapper/bin/nvcc"
    script.parent.mkdir(parents=True)
    log = f'case "$*" in *cuda.cu*) echo >> "{folder}/compilations"; {prelude} ;; esac'
    script.write_text(f'#!/bin/sh\n{log}\nexec "{require_toolkit().nvcc}" "$@"\n')
    script.chmod(0o755)
    return {"PATH": f"{script.parent}{os.pathsep}{os.environ['PATH']}", "CUDA_HOME": None, "CUDA_PATH": None}
