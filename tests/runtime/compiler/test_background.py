"""The builder of kernels ahead of need, in fresh processes."""

import os
import subprocess
import threading
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest
from forked import run_forked
from support import environment, python_command, run_python
from toy_kernel import GPU, wrap_nvcc

from gpuprims.runtime.compiler import background

MANY_FILES = """import os, resource
resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
[os.dup(2) for _ in range(1100)]"""
WAIT = "while background.request(specs): time.sleep(0.05)\n"


def program(cache, factors=(3,)):
    return f"""
import time
from pathlib import Path
from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.compiler import background, cache
from gpuprims.runtime.compiler.spec import Build, BuildSpec
specs = [BuildSpec(Path({str(cache.parent / "times.cu")!r}), (("kFactor", k),), {GPU!r}) for k in {factors}]
background.request(specs)
"""


def variables(cache, prelude="", jobs=2):
    wrapped = wrap_nvcc(cache.parent, prelude)
    return {**wrapped, "CUDA_HOME": cache.parent / "a wrapper", "GPUPRIMS_BACKGROUND_JOBS": jobs}


def processes_using(cache):
    """Every descendant inherits the variable that names this test's cache."""
    found = []
    for path in Path("/proc").glob("[0-9]*/environ"):
        with suppress(OSError):
            found += [path.parent.name] * (f"GPUPRIMS_CACHE_DIR={cache}".encode() in path.read_bytes())
    return found


def wait_until(condition, seconds):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_the_ranks_of_a_job_share_the_builds_and_the_cores(cache):
    alone = f'mkdir "{cache.parent}/busy" || exit 1; sleep 0.5; rmdir "{cache.parent}/busy"'
    code = (
        MANY_FILES + program(cache, (3, 5)) + WAIT + "assert [cache.find(Build(spec))(2) for spec in specs] == [6, 10]"
    )
    shared = environment(**variables(cache, alone, jobs=1))
    ranks = [subprocess.Popen(python_command(code), env=shared) for _ in range(3)]
    assert [rank.wait(300) for rank in ranks] == [0] * 3
    assert (cache.parent / "compilations").read_text() == "\n\n"
    wait_until(lambda: not processes_using(cache), 20)


@pytest.mark.parametrize("ending", ["exit", "kill"])
def test_a_build_ends_with_the_program(cache, ending):
    endless = environment(**variables(cache, "sleep 600"))
    with subprocess.Popen(python_command(program(cache) + "input()"), env=endless, stdin=subprocess.PIPE) as process:
        wait_until((cache.parent / "compilations").exists, 200)
        assert len(processes_using(cache)) > 2
        process.kill() if ending == "kill" else process.communicate(b"\n", timeout=100)
    wait_until(lambda: not processes_using(cache), 20)
    assert not list(cache.glob("*.so")) + list(cache.parent.glob("gpuprims_*"))


def test_a_call_does_not_wait_for_a_starved_builder(cache):
    started = f"while not Path({str(cache.parent / 'compilations')!r}).exists(): time.sleep(0.05)\n"
    code = program(cache) + started + "assert cache.load(Build(specs[0]))(2) == 6"
    run_python(code, under=("timeout", "300"), **variables(cache, f'[ "$(nice)" = {os.nice(0)} ] || sleep 600'))


def test_a_failure_is_silent_until_a_call_needs_the_kernel(cache):
    code = program(cache) + WAIT + "import sys; print('waited', file=sys.stderr); cache.load(Build(specs[0]))"
    stderr = run_forked(code, check=False, **variables(cache, "echo 'error: no luck' >&2; exit 1")).stderr
    assert stderr.startswith("waited\n")
    assert "cannot build its cuda kernels: error: no luck" in stderr


def test_it_can_be_turned_off(spec, monkeypatch):
    monkeypatch.setenv("GPUPRIMS_BACKGROUND_JOBS", "0")
    assert not background.request([spec])
    monkeypatch.setenv("GPUPRIMS_BACKGROUND_JOBS", "many")
    with pytest.raises(ValueError, match="GPUPRIMS_BACKGROUND_JOBS must be a number"):
        background.request([spec])


def test_slow_variants_go_first_but_for_an_urgent_build(spec, monkeypatch):
    monkeypatch.setenv("GPUPRIMS_BACKGROUND_JOBS", "1")
    short, long, slow = (replace(spec, parameters=(("kFactor", k),)) for k in range(3))
    long, slow = replace(long, variants=((), (("kOther", 1),))), replace(slow, has_slow_variants=True)
    builder = background._Builder()
    builder._thread = threading.current_thread()  # so that none is started
    builder.request([short, long, slow])
    assert builder._queue == [slow, long, short]
    builder.request([short], is_urgent=True)
    assert builder._queue == [short, slow, long]
