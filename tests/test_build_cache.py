"""The CUDA build, in fresh processes. A unit that launches nothing lets these run without a GPU."""

import os
import shutil
import signal
import subprocess
import time
from dataclasses import replace

import pytest
from support import environment, python_command, run_python

from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.toolkit import pypi_homes, require_toolkit
from gpuprims.runtime.unit import Unit

SOURCE = """#include <gpuprims/binding.cuh>
PARAMETERS
gpuprims::Answer run(int64_t value) { return {cudaSuccess, value * kFactor}; }
GPUPRIMS_EXPORT(run)
"""
GPU = Gpu("sm_90", 90, 0, 1)
HIDE_PYPI = "from gpuprims.runtime import toolkit; toolkit.pypi_homes = list\n"


@pytest.fixture
def cache(tmp_path, monkeypatch):
    (tmp_path / "times.cu").write_text(SOURCE)
    monkeypatch.setenv("GPUPRIMS_CACHE_DIR", str(tmp_path / "the cache"))
    return tmp_path / "the cache"


def program(cache, factor=3):
    return f"""
from pathlib import Path
from gpuprims.runtime import cache
from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.unit import Unit
unit = Unit(Path({str(cache.parent / "times.cu")!r}), (("kFactor", {factor}),), {GPU!r})
assert cache.load(unit).run(14) == 14 * {factor}
"""


def wrap_nvcc(folder, prelude=""):
    """Variables under which the only nvcc is a script, which logs each compilation."""
    script = folder / "a wrapper/bin/nvcc"
    script.parent.mkdir(parents=True)
    log = f'case "$*" in *cuda.cu*) echo >> "{folder}/compilations"; {prelude} ;; esac'
    script.write_text(f'#!/bin/sh\n{log}\nexec "{require_toolkit().nvcc}" "$@"\n')
    script.chmod(0o755)
    return {"PATH": f"{script.parent}{os.pathsep}{os.environ['PATH']}", "CUDA_HOME": None, "CUDA_PATH": None}


def test_eight_cold_processes_build_once_through_a_wrapper_script(cache):
    variables = environment(**wrap_nvcc(cache.parent))
    processes = [subprocess.Popen(python_command(HIDE_PYPI + program(cache)), env=variables) for _ in range(8)]
    assert [process.wait(300) for process in processes] == [0] * 8
    assert (cache.parent / "compilations").read_text() == "\n"


def test_a_killed_builder_blocks_nobody(cache):
    variables = environment(**wrap_nvcc(cache.parent, prelude="sleep 30"))
    builder = subprocess.Popen(python_command(HIDE_PYPI + program(cache)), env=variables)
    while not (cache.parent / "compilations").exists():
        assert builder.poll() is None
        time.sleep(0.05)
    builder.send_signal(signal.SIGKILL)
    builder.wait()
    run_python(program(cache))
    assert sorted(path.suffix for path in cache.iterdir()) == [".lock", ".so"]


def test_a_damaged_entry_is_built_again(cache):
    run_python(program(cache))
    (library,) = cache.glob("*.so")
    whole = library.read_bytes()
    for damaged in (whole[: len(whole) // 2], whole[:5000] + bytes(5000) + whole[10000:]):
        library.write_bytes(damaged)
        run_python(program(cache))
        assert library.read_bytes() != damaged


def test_a_filled_cache_needs_no_tools(cache):
    run_python(program(cache) + program(cache, factor=5))
    unused = "import sys; assert not {'torch.utils.cpp_extension', 'triton'} & set(sys.modules)"
    run_python(HIDE_PYPI + program(cache) + program(cache, factor=5) + unused, PATH="", CUDA_HOME=cache)


def test_a_first_build_says_what_it_is_doing(cache):
    assert "building the kernel times for sm_90" in run_python(program(cache)).stderr
    assert not run_python(program(cache)).stderr


def test_a_read_only_cache_that_lacks_a_kernel_is_like_no_compiler(cache):
    refuse = (
        "import os; os.access = lambda path, mode, real=os.access: mode != os.W_OK and real(path, mode)"  # for root
    )
    assert "MissingCompilerError: The cache lacks" in run_python(refuse + program(cache), check=False).stderr


def test_a_build_restores_the_settings_that_it_borrows(cache):
    state = "(dict(os.environ), cpp_extension.CUDA_HOME)"
    run_python(
        f"import os; from torch.utils import cpp_extension; before = {state}{program(cache)}assert before == {state}"
    )


@pytest.mark.skipif(not any((home / "bin/nvcc").exists() for home in pypi_homes()), reason="needs the [nvcc] extra")
def test_the_extra_is_found_and_needs_no_activated_environment(cache):
    tools = cache.parent / "tools"
    tools.mkdir()
    for tool in ("c++", "g++", "gcc", "as", "ld", "sh", "which", "rm"):
        (tools / tool).symlink_to(shutil.which(tool))
    run_python(program(cache), PATH=tools, CUDA_HOME=None, CUDA_PATH=None)


def test_a_source_that_does_not_compile_is_an_error(cache):
    (cache.parent / "times.cu").write_text(SOURCE.replace("value *", "misspelt *"))
    assert "misspelt" in run_python(program(cache), check=False).stderr
    assert not list(cache.glob("*.so"))


def test_the_name_follows_the_content(tmp_path):
    for folder, header in (("a", "1"), ("b", "1"), ("c", "2")):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "times.cu").write_text(SOURCE)
        (tmp_path / folder / "header.cuh").write_text(header)
    unit = Unit(tmp_path / "a/times.cu", (("kFactor", 1),), GPU)
    assert replace(unit, source=tmp_path / "b/times.cu").name == unit.name
    others = [
        replace(unit, source=tmp_path / "c/times.cu"),
        replace(unit, parameters=(("kFactor", 2),)),
        replace(unit, gpu=replace(GPU, capability=80)),
        replace(unit, gpu=replace(GPU, needs_ptx=True)),
    ]
    assert len({other.name for other in [unit, *others]}) == 5


@pytest.mark.gpu
def test_without_nvcc_triton_serves_after_one_warning(cache):
    code = """
import warnings, pytest, torch, gpuprims
x = torch.ones(100, device="cuda")
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    assert gpuprims.scan.cumsum(x)[-1] == 100 and gpuprims.vectoradd.add(x, x)[0] == 2
    assert gpuprims.explain(gpuprims.scan.cumsum, x).backend == "triton"
assert ["[nvcc]" in str(warning.message) for warning in caught] == [True]
with gpuprims.use_backend("cuda"), pytest.raises(RuntimeError, match="nvcc"):
    gpuprims.scan.cumsum(x)
"""
    run_python("from gpuprims.runtime import toolkit; toolkit.find_toolkit = lambda: None" + code)
