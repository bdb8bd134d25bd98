"""Runs Python in a new process that has imported torch and nothing of ours, without the seconds that torch takes.

The processes are forks of one server. Use `support.run_python` where the start or the end of a process is under test.
"""

import gc
import multiprocessing
import os
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["torch"])


def _main(code, variables, outputs):
    gc.freeze()  # or a collection would touch, and so copy, all the server's memory
    for descriptor, path in enumerate(outputs, start=1):
        os.dup2(os.open(path, os.O_WRONLY), descriptor)
    os.environ.clear()
    os.environ.update(variables)
    tempfile.tempdir = None
    sys.argv[:] = ["-c"]
    sys.path[:0] = variables["PYTHONPATH"].split(os.pathsep)
    warnings.filterwarnings(*variables["PYTHONWARNINGS"].split(":"))
    exec(code, {"__name__": "__main__"})


def start_forked(code, outputs=(), **variables):
    """Gives a multiprocessing.Process. `outputs` are the files for its stdout and stderr."""
    from support import environment  # which imports the package, so the fork must not

    process = _CONTEXT.Process(target=_main, args=(code, environment(**variables), outputs))
    process.start()
    return process


def exit_code(process, seconds=1800):
    process.join(seconds)
    process.kill()
    return process.exitcode


def run_forked(code, check=True, **variables):
    with tempfile.NamedTemporaryFile() as stdout, tempfile.NamedTemporaryFile() as stderr:
        outputs = stdout.name, stderr.name
        status = exit_code(start_forked(code, outputs, **variables))
        process = subprocess.CompletedProcess(code, status, *[Path(path).read_text() for path in outputs])
    assert not check or status == 0, process.stdout + process.stderr
    return process
