"""Finds nvcc and the CUDA toolkit that it belongs to."""

import functools
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import torch


class MissingCompilerError(RuntimeError):
    pass


@dataclass(frozen=True)
class Toolkit:
    nvcc: Path  # as it was found: a wrapper script may add flags that its site needs
    home: Path
    version: str

    @property
    def runtime_library(self) -> Path | None:
        """None where the toolkit leaves it to the linker's default folders, as Debian's does."""
        return min(self.home.glob("lib*/libcudart.so.*"), default=None)


def pypi_homes() -> list[Path]:
    """Where NVIDIA's wheels for torch's CUDA version may be."""
    major = str(torch.version.cuda).partition(".")[0]
    return [Path(folder, "nvidia", f"cu{major}").absolute() for folder in sys.path]


def _candidates() -> Iterator[str | None]:
    named_home = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH")
    for home in [named_home, *pypi_homes()] if named_home else pypi_homes():
        yield shutil.which(f"{home}/bin/nvcc")
    yield shutil.which("nvcc")
    if not named_home:
        yield shutil.which("/usr/local/cuda/bin/nvcc")


@functools.cache
def find_toolkit() -> Toolkit | None:
    found = next(filter(None, _candidates()), None)
    if found is None:
        return None
    nvcc = Path(found).absolute()
    if nvcc.resolve().name == "nvcc":  # nvcc looks for its parts beside the link; ccache needs the link's name
        nvcc = nvcc.resolve()
    # A wrapper script's path says nothing of the toolkit, but a dry run prints where the real compiler is.
    trace = subprocess.run([nvcc, "--dryrun", "-E", "-x", "cu", os.devnull], capture_output=True, text=True).stderr
    folder = re.search(r"^#\$ _HERE_=(.+)$", trace, re.MULTILINE)
    version = re.findall(r"__CUDACC_VER_(?:MAJOR|MINOR)__=(\d+)", trace)
    if folder is None:
        raise RuntimeError(f"{nvcc} does not work. It needs g++; CUDA_HOME names another toolkit. It said:\n{trace}")
    return Toolkit(nvcc, Path(folder[1]).resolve().parent, ".".join(version[:2]))


def require_toolkit() -> Toolkit:
    if shutil.which((os.environ.get("CXX", "").split() or ["c++"])[0]) is None:
        raise MissingCompilerError("No C++ compiler was found for nvcc to use: install g++.")
    toolkit = find_toolkit()
    if toolkit is None:
        raise MissingCompilerError(
            "nvcc was not found: install gpuprims with its [nvcc] extra "
            '(pip install "cuda-toolkit[nvcc,cccl,crt,nvvm]" at torch\'s version), or set CUDA_HOME to a CUDA toolkit.'
        )
    return toolkit
