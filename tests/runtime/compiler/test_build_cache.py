"""The CUDA build, mostly in fresh processes. A kernel that launches nothing lets these run without a GPU."""

import errno
import os
import re
import shutil
import sysconfig
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from unittest import mock

import pytest
import torch
from forked import exit_code, run_forked, start_forked
from support import run_python
from toy_kernel import GPU, HIDE_PYPI, SOURCE, wrap_nvcc

from gpuprims import use_backend
from gpuprims.runtime.compiler import build, fallback, toolkit
from gpuprims.runtime.compiler.cache import ensure_built, find, load
from gpuprims.runtime.compiler.fallback import BuildError
from gpuprims.runtime.compiler.spec import INCLUDE, Build, BuildSpec
from gpuprims.runtime.compiler.toolkit import pypi_homes, require_toolkit


def program(cache, factor=3):
    return f"""
from pathlib import Path
from gpuprims.runtime.compiler import cache
from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.compiler.spec import Build, BuildSpec
spec = BuildSpec(Path({str(cache.parent / "times.cu")!r}), (("kFactor", {factor}),), {GPU!r})
assert cache.load(Build(spec))(14) == 14 * {factor}
"""


def test_eight_cold_processes_build_once_through_a_wrapper_script(cache):
    variables = wrap_nvcc(cache.parent)
    processes = [start_forked(HIDE_PYPI + program(cache), **variables) for _ in range(8)]
    assert [exit_code(process) for process in processes] == [0] * 8
    assert (cache.parent / "compilations").read_text() == "\n"


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="needs a free-threaded Python")
def test_loading_a_kernel_leaves_the_gil_off(cache):
    assert run_python(f"{program(cache)}import sys; print(sys._is_gil_enabled())", PYTHON_GIL=None).stdout == "False\n"


def test_a_killed_builder_blocks_nobody(cache):
    builder = start_forked(HIDE_PYPI + program(cache), **wrap_nvcc(cache.parent, prelude="sleep 30"))
    while not (cache.parent / "compilations").exists():
        assert builder.is_alive()
        time.sleep(0.05)
    builder.kill()
    builder.join()
    run_forked(program(cache))
    assert sorted(path.suffix for path in cache.iterdir()) == [".lock", ".so"]


def test_a_damaged_entry_is_built_again(cache):
    run_forked(program(cache))
    (library,) = cache.glob("*.so")
    whole = library.read_bytes()
    for damaged in (whole[: len(whole) // 2], whole[:5000] + bytes(5000) + whole[10000:]):
        library.write_bytes(damaged)
        run_forked(program(cache))
        assert library.read_bytes() != damaged


def test_a_filled_cache_needs_no_tools(cache):
    run_forked(program(cache) + program(cache, factor=5))
    unused = "import sys; assert not {'torch.utils.cpp_extension', 'triton'} & set(sys.modules)"
    run_forked(HIDE_PYPI + program(cache) + program(cache, factor=5) + unused, PATH="", CUDA_HOME=cache)


def test_a_unit_serves_each_of_its_variants_and_one_alone_serves_itself(cache, spec):
    unit = replace(spec, parameters=(), variants=tuple((("kFactor", factor),) for factor in (2, 5, 7)))
    first, second, third = (Build(unit, variant) for variant in unit.variants)
    assert load(second)(10) == 50
    assert find(first) is None
    ensure_built(unit)
    assert [find(each)(10) for each in (first, second, third)] == [20, 50, 70]
    assert len(list(cache.glob("*.so"))) == 2


def test_scratch_has_the_size_that_the_kernel_takes(spec):
    spec.source.write_text("""#include <gpuprims/binding.cuh>
gpuprims::Status run(gpuprims::Scratch scratch, int64_t count) {
  int* first = scratch.take<int>(count);
  int* second = scratch.take<int>(count);
  if (scratch.is_query) return scratch.size();
  if (count) *first = 1, *second = 2;
  return cudaSuccess;
}""")
    run, memory = load(Build(spec)), torch.zeros(128, dtype=torch.int32)
    allocate = mock.Mock(return_value=memory)
    run(allocate, 0), run(allocate, 3)
    allocate.assert_called_once_with(512)
    assert memory[::64].tolist() == [1, 2]
    with pytest.raises(torch.OutOfMemoryError):
        run(mock.Mock(side_effect=torch.OutOfMemoryError), 3)


def test_a_cache_that_cannot_be_written_is_like_no_compiler(spec, monkeypatch):
    monkeypatch.setattr(os, "access", lambda path, mode, real=os.access: not mode & os.W_OK and real(path, mode))
    with pytest.raises(BuildError, match="GPUPRIMS_CACHE_DIR"):
        load(Build(spec))


def test_a_home_that_cannot_be_found_is_like_no_compiler(spec, monkeypatch):
    monkeypatch.setenv("GPUPRIMS_CACHE_DIR", "~no such user/cache")
    with pytest.raises(BuildError, match="home directory"):
        load(Build(spec))


def test_a_build_in_odd_surroundings(tmp_path, monkeypatch):
    """One build meets them all, since each would take seconds."""
    odd, real = tmp_path / "it's $a, b:c", require_toolkit()
    shutil.copytree(INCLUDE, odd / "include")
    (odd / "times.cu").write_text(f'#include "beside.cuh"\n{SOURCE}')
    (odd / "beside.cuh").touch()
    (odd / "cuda").symlink_to(real.home)
    moved = replace(real, home=odd / "cuda", nvcc=odd / "cuda/bin/nvcc")
    variables = {"GPUPRIMS_CACHE_DIR": odd / "cache", "TMPDIR": odd, "CC": "ccache gcc -O2", "CXX": "ccache g++"}
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setattr(tempfile, "tempdir", None)
    monkeypatch.setattr(build, "INCLUDE", odd / "include")
    monkeypatch.setattr("gpuprims.runtime.compiler.cache.require_toolkit", lambda: moved)
    monkeypatch.setattr(torch.ops, "load_library", mock.Mock(side_effect=OSError("as on a noexec mount")))
    newer_than_nvcc = replace(GPU, capability=990)
    assert load(Build(BuildSpec(odd / "times.cu", (("kFactor", 3),), newer_than_nvcc)))(14) == 42


def fake_build(monkeypatch, meanwhile):
    def write_library(spec, toolkit, folder):
        (folder / "library").write_bytes(b"binary")
        meanwhile()
        return folder / "library"

    monkeypatch.setattr(build, "build", write_library)


def test_the_cache_may_be_deleted_during_a_build(cache, spec, monkeypatch):
    fake_build(monkeypatch, lambda: shutil.rmtree(cache))
    assert ensure_built(spec).read_bytes().startswith(b"binary")


def test_two_nodes_may_build_at_once_if_locks_are_local(cache, spec, monkeypatch):
    def build_on_another_node():
        fake_build(monkeypatch, lambda: None)
        ensure_built(spec)

    monkeypatch.setattr("filelock.FileLock", mock.MagicMock())
    fake_build(monkeypatch, build_on_another_node)
    library = ensure_built(spec)
    assert list(cache.iterdir()) == [library]


def test_a_file_system_without_locks_still_builds(spec, monkeypatch):
    monkeypatch.setattr("filelock.FileLock.acquire", mock.Mock(side_effect=OSError(errno.ENOLCK, "no locks")))
    fake_build(monkeypatch, lambda: None)
    assert ensure_built(spec).exists()


def test_after_a_failure_cached_kernels_load_and_no_others_are_built(spec, monkeypatch):
    builds = mock.Mock()
    fake_build(monkeypatch, builds)
    library = ensure_built(spec)
    monkeypatch.setitem(fallback._unavailable, "cuda", "the first cause")
    other = replace(spec, parameters=(("kFactor", 4),))
    assert ensure_built(spec) == library
    with pytest.raises(BuildError, match="the first cause"):
        ensure_built(other)
    assert builds.call_count == 1
    with use_backend("cuda"):
        assert ensure_built(other).exists()


@pytest.mark.parametrize(("capability", "code"), [(86, "sm_86"), (87, "compute_80"), (120, "compute_90")])
def test_a_gpu_that_nvcc_does_not_know_gets_the_nearest_keys_ptx(spec, capability, code):
    old = replace(require_toolkit(), capabilities=frozenset([75, 80, 86, 89, 90]))
    flags = build._retarget(replace(spec, gpu=replace(GPU, capability=capability)), old).flags
    assert any(flag.endswith(f",code={code}") for flag in flags)


@pytest.mark.parametrize(("version", "advice"), [("12.8", "conda install"), ("13.0", "pip install")])
def test_the_advice_suits_torchs_cuda(version, advice, monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", version)
    monkeypatch.setattr(toolkit, "_candidates", list)
    with pytest.raises(BuildError, match=f"nvcc was not found.*{advice}.*={version}"):
        require_toolkit()


def test_an_nvcc_of_a_newer_major_version_than_torchs_cuda_is_passed_over(monkeypatch):
    real = require_toolkit()
    monkeypatch.setattr(torch.version, "cuda", "12.6")
    monkeypatch.setattr(toolkit, "_inspect", lambda nvcc: replace(real, version=nvcc.name))
    monkeypatch.setattr(toolkit, "_candidates", lambda: ["13.0", "12.9"])
    assert require_toolkit().version == "12.9"
    monkeypatch.setattr(toolkit, "_candidates", lambda: ["13.0"])
    with pytest.raises(BuildError, match="newer than torch's"):
        require_toolkit()


def test_a_broken_nvcc_hides_no_working_one(monkeypatch):
    real = require_toolkit()
    monkeypatch.setattr(toolkit, "_candidates", lambda: [shutil.which("false"), str(real.nvcc)])
    assert require_toolkit() == real


def test_a_build_restores_the_settings_that_it_borrows(cache):
    state = "(dict(os.environ), cpp_extension.CUDA_HOME)"
    run_forked(
        f"import os; from torch.utils import cpp_extension; before = {state}{program(cache)}assert before == {state}",
        CC="",
        CXX="ccache g++",
    )


@pytest.mark.skipif(not any((home / "bin/nvcc").exists() for home in pypi_homes()), reason="needs the [nvcc] extra")
def test_the_extra_is_found_and_needs_no_activated_environment(cache):
    tools = cache.parent / "tools"
    tools.mkdir()
    for tool in ("c++", "g++", "gcc", "as", "ld", "sh", "which", "rm"):
        (tools / tool).symlink_to(shutil.which(tool))
    run_forked(program(cache), PATH=tools, CUDA_HOME=None, CUDA_PATH=None)


def test_a_source_that_does_not_compile_gives_one_line_and_a_log(cache, spec):
    spec.source.write_text(SOURCE.replace("value *", "misspelt *"))
    with pytest.raises(BuildError) as caught:
        load(Build(spec))
    log = re.fullmatch(r'error: identifier "misspelt" is undefined \(the log is (.+)\)', caught.value.cause)[1]
    assert "misspelt * kFactor" in Path(log).read_text()
    assert not list(cache.glob("*.so"))


def test_the_name_follows_the_content(tmp_path):
    for folder, header in (("a", "1"), ("b", "1"), ("c", "2")):
        for name, text in {
            "own/times.cu": f'#include "header.cuh"\n{SOURCE}',
            "own/header.cuh": '#include "../other/far.cuh"',
            "own/unused.cuh": folder,
            "other/far.cuh": header,
        }.items():
            (tmp_path / folder / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / folder / name).write_text(text)
    spec = BuildSpec(tmp_path / "a/own/times.cu", (("kFactor", 1),), GPU)
    assert replace(spec, source=tmp_path / "b/own/times.cu").name == spec.name
    others = [
        replace(spec, source=tmp_path / "c/own/times.cu"),
        replace(spec, parameters=(("kFactor", 2),)),
        replace(spec, gpu=replace(GPU, capability=80)),
        replace(spec, gpu=replace(GPU, needs_ptx=True)),
    ]
    assert len({other.name for other in [spec, *others]}) == 5


@pytest.mark.gpu
@pytest.mark.parametrize(("compiler", "serves"), [(None, "triton"), ("/bin/false", "torch")])
def test_without_compilers_the_next_backend_serves_after_one_warning(cache, compiler, serves):
    code = f"""
import warnings, pytest, torch, gpuprims
from gpuprims.runtime.compiler import toolkit
toolkit._candidates = list
x = torch.ones(100, device="cuda")
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    with gpuprims.accelerate():
        assert x.clone().cumsum_(0)[-1] == 100
    assert gpuprims.scan.cumsum(x)[-1] == 100 and gpuprims.vectoradd.add(x, x)[0] == 2
    assert gpuprims.explain(gpuprims.scan.cumsum, x).backend == {serves!r}
failed = ["cuda", "triton"] if {serves!r} == "torch" else ["cuda"]
messages = [str(warning.message) for warning in caught if "gpuprims" in str(warning.message)]
assert [text.split()[4] for text in messages] == failed, messages
for name in failed:
    with gpuprims.use_backend(name), pytest.raises(RuntimeError, match=f"its {{name}} kernels"):
        gpuprims.scan.cumsum(x)
"""
    variables = {"CC": compiler, "TRITON_CACHE_DIR": cache.parent / "triton"} if compiler else {}
    run_python(code, GPUPRIMS_BACKEND=None, **variables)
