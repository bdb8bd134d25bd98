"""Every kernel compiles for every generation of GPU, and fits its shared memory and registers. No GPU is needed."""

import os
import subprocess
import sysconfig
from pathlib import Path

import pytest
from compile_kernels import SMALLEST_GPU, deal_picks
from forked import run_forked
from support import kernels_with_source

import gpuprims
from gpuprims.runtime.architecture import MODELS
from gpuprims.runtime.compiler.spec import INCLUDE, BuildSpec
from gpuprims.runtime.compiler.toolkit import require_toolkit
from gpuprims.runtime.dispatch.registry import REGISTRY

PACKAGE = Path(gpuprims.__file__).parent
HEADERS = sorted(PACKAGE.rglob("*.cuh"))
# Each group lists its samples' calls, which takes seconds.
GROUPS = {
    "triton": [kernel for primitive in sorted(REGISTRY) for kernel in kernels_with_source(primitive, "triton")],
    **{f"{primitive}.cuda": kernels_with_source(primitive, "cuda") for primitive in sorted(REGISTRY)},
}


def is_exhaustive(config):
    return config.option.all_cases or config.option.stress


def compile_picks(picks_by_model, check=True):
    code = f"import torch; from compile_kernels import Pick, main; main({picks_by_model})"
    return run_forked(code, check, TRITON_INTERPRET=None)


@pytest.mark.long
@pytest.mark.parametrize("group", GROUPS)
def test_kernels_compile_and_fit(group, pytestconfig):
    dealt = deal_picks(GROUPS[group], is_exhaustive(pytestconfig))
    compile_picks([(tuple(MODELS[model]), picks) for model, picks in dealt.items()])


def test_a_launch_that_does_not_fit_is_found():
    picks = deal_picks(["vectoradd.cuda.transposed"], exhaustive=False)["sm_89"]
    assert "AssertionError: (Launch(kernel=" in compile_picks([((90, 16), picks)], check=False).stderr


@pytest.mark.parametrize("header", HEADERS, ids=lambda header: str(header.relative_to(PACKAGE)))
def test_a_header_compiles_alone(header, tmp_path, pytestconfig):
    if not header.is_relative_to(INCLUDE) and not is_exhaustive(pytestconfig):
        pytest.skip("a header of one primitive needs --all-cases")
    source = tmp_path / "header.cu"
    source.write_text(f'#include "{header}"\n')
    flags = [*BuildSpec(source, (), SMALLEST_GPU).flags, f"-I{INCLUDE}", f"-I{sysconfig.get_path('include')}"]
    # --ptx stops before the host compiler, and a header instantiates no kernel, so this takes about a second.
    command = [require_toolkit().nvcc, "--ptx", "--expt-relaxed-constexpr", *flags, source, "-o", tmp_path / "out.ptx"]
    process = subprocess.run(command, capture_output=True, text=True, env={**os.environ, "TMPDIR": str(tmp_path)})
    assert process.returncode == 0, process.stdout + process.stderr


def test_no_header_reads_a_builds_parameters():
    assert HEADERS
    assert [header.name for header in HEADERS if "PARAMETERS" in header.read_text()] == []
