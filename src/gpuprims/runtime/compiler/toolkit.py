"""Finds nvcc, the CUDA toolkit that it belongs to, and the host's compilers."""

import functools
import itertools
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import torch

from gpuprims.runtime.compiler.fallback import BuildError, building

_FIRST_CUDA_WITH_NVCC_WHEEL = 13  # the wheel for CUDA 12 holds only ptxas


@dataclass(frozen=True)
class Toolkit:
    nvcc: Path  # as it was found: a wrapper script may add flags that its site needs
    home: Path
    version: str
    capabilities: frozenset[int]  # that it can compile for

    @property
    def runtime_library(self) -> Path | None:
        """None where the toolkit leaves it to the linker's default folders, as Debian's does."""
        return min(self.home.glob("lib*/libcudart.so.*"), default=None)


def _major(version: str | None) -> int:
    return int((version or "0").partition(".")[0])


def pypi_homes() -> list[Path]:
    """Where NVIDIA's wheels for torch's CUDA version may be."""
    return [Path(folder, "nvidia", f"cu{_major(torch.version.cuda)}").absolute() for folder in sys.path]


def host_compiler(variable: str) -> str | None:
    """The compiler in CC or CXX, without a launcher such as ccache before it or flags after it: nvcc takes one word."""
    value = os.environ.get(variable, "")
    words = [value] if shutil.which(value) else shlex.split(value)
    programs = list(itertools.takewhile(lambda word: not word.startswith("-"), words))
    return programs[-1] if programs else None


def _candidates() -> Iterator[str | None]:
    named_home = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH")
    for home in [named_home, *pypi_homes()] if named_home else pypi_homes():
        yield shutil.which(f"{home}/bin/nvcc")
    yield shutil.which("nvcc")
    if not named_home:
        yield shutil.which("/usr/local/cuda/bin/nvcc")


@functools.cache
def _inspect(nvcc: Path) -> Toolkit:
    if nvcc.resolve().name == "nvcc":  # nvcc looks for its parts beside the link; ccache needs the link's name
        nvcc = nvcc.resolve()

    def ask(*arguments: str) -> str:
        variables = {**os.environ, "TMPDIR": tempfile.gettempdir()}  # nvcc fails on one that does not exist
        process = subprocess.run([nvcc, *arguments], capture_output=True, text=True, env=variables)
        return process.stdout + process.stderr

    # A wrapper script's path says nothing of the toolkit, but a dry run prints where the real compiler is.
    compiler = host_compiler("CC")
    trace = ask(*(("-ccbin", compiler) if compiler else ()), "--dryrun", "-E", "-x", "cu", os.devnull)
    folder = re.search(r"^#\$ _HERE_=(.+)$", trace, re.MULTILINE)
    version = re.findall(r"__CUDACC_VER_(?:MAJOR|MINOR)__=(\d+)", trace)
    if folder is None or not version:
        raise RuntimeError(f"{trace}\n{nvcc} does not work: it needs g++, and CUDA_HOME can name another toolkit")
    capabilities = frozenset(map(int, re.findall(r"compute_(\d+)", ask("--list-gpu-arch"))))
    return Toolkit(nvcc, Path(folder[1]).resolve().parent, ".".join(version[:2]), capabilities)


def _how_to_install() -> str:
    version = torch.version.cuda
    if version is None:
        return "install a CUDA build of torch"
    if _major(version) >= _FIRST_CUDA_WITH_NVCC_WHEEL:
        command = f'pip install "cuda-toolkit[nvcc,cccl,crt,nvvm]=={version}.*"'
    else:
        command = f"conda install -c conda-forge cuda-nvcc={version}"
    return f"run `{command}`, or set CUDA_HOME to a CUDA {_major(version)} toolkit"


@building("cuda")
def require_toolkit() -> Toolkit:
    """The first that works and is of no newer major version than torch's CUDA, which the driver may not run."""
    if shutil.which(compiler := host_compiler("CXX") or "c++") is None:
        raise BuildError("cuda", f"the C++ compiler {compiler} was not found; install g++")
    problem, failure = "nvcc was not found", None
    for nvcc in filter(None, _candidates()):
        try:
            toolkit = _inspect(Path(nvcc).absolute())
        except (OSError, RuntimeError) as error:
            failure = failure or error
            continue
        if _major(toolkit.version) <= _major(torch.version.cuda):
            return toolkit
        problem = f"nvcc {toolkit.version} ({nvcc}) is newer than torch's CUDA ({torch.version.cuda})"
    raise failure or BuildError("cuda", f"{problem}; {_how_to_install()}")
