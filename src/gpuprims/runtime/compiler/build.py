"""Compiles a kernel with `load_inline`.

It writes paths into a ninja file without escaping them, and nvcc hands them on to a shell. So a build runs in a
folder with a plain name, and reaches the sources and the toolkit through links in it.
"""

import logging
import os
import re
import shlex
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import ninja

from gpuprims.runtime.architecture import ARCHITECTURES
from gpuprims.runtime.compiler.fallback import BuildError
from gpuprims.runtime.compiler.spec import INCLUDE, BuildSpec
from gpuprims.runtime.compiler.toolkit import Toolkit, host_compiler

_TOOLKIT_LINK = "toolkit"  # in the build folder, where the commands run
_NVCC_SCRIPT = "nvcc.sh"  # there too
_PLAIN_PATH = re.compile(r"[\w/.+-]+", re.ASCII)


def _quote(word: str) -> str:
    """For a shell command in a ninja file."""
    return shlex.quote(word).replace("$", "$$")


def _set_variables(variables: Mapping[str, str | None]) -> None:
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


@contextmanager
def _our_settings() -> Iterator[None]:
    """load_inline reads its tools from process-wide settings, which the user's own extensions must get back."""
    compiler = host_compiler("CC")
    variables = {
        "PYTORCH_NVCC": f"sh {_NVCC_SCRIPT}",
        "CC": compiler and _quote(compiler),
        "CXX": host_compiler("CXX"),
        # An environment that was never activated has its ninja off the PATH.
        "PATH": os.pathsep.join([*os.get_exec_path(), ninja.BIN_DIR]),
        # The list would hold the headers' real paths, which ninja may fail to parse.
        "TORCH_EXTENSION_SKIP_NVCC_GEN_DEPENDENCIES": "1",
    }
    logger = logging.getLogger("torch.utils.cpp_extension")
    was_disabled, logger.disabled = logger.disabled, True  # the import announces a CUDA_HOME that we replace
    from torch.utils import cpp_extension

    logger.disabled = was_disabled
    previous_variables = {name: os.environ.get(name) for name in variables}
    previous_paths = cpp_extension.CUDA_HOME, cpp_extension.TORCH_LIB_PATH
    previous_flags = sys.getdlopenflags()  # torch changes and restores them, which two threads may do out of order
    # The link command takes both unquoted.
    cpp_extension.CUDA_HOME, cpp_extension.TORCH_LIB_PATH = _TOOLKIT_LINK, _quote(previous_paths[1])
    _set_variables(variables)
    try:
        yield
    finally:
        cpp_extension.CUDA_HOME, cpp_extension.TORCH_LIB_PATH = previous_paths
        _set_variables(previous_variables)
        sys.setdlopenflags(previous_flags)


class _SharedSettings:
    """The settings are the same for every build, so they stand for as long as any thread is building."""

    def __init__(self) -> None:
        self._lock, self._builders, self._undo = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._builders:
                self._undo.enter_context(_our_settings())
            self._builders += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._builders -= 1
            if not self._builders:
                self._undo.close()


_settings = _SharedSettings()


def _retarget(spec: BuildSpec, toolkit: Toolkit) -> BuildSpec:
    """A GPU that is newer than nvcc gets the PTX of the nearest key that nvcc knows, which the driver finishes."""
    capability = spec.gpu.capability
    if capability in toolkit.capabilities:
        return spec
    keys = toolkit.capabilities & {each.capability for each in ARCHITECTURES.values() if each.capability < capability}
    if not keys:
        raise BuildError("cuda", f"nvcc {toolkit.version} ({toolkit.nvcc}) cannot compile for sm_{capability}")
    return replace(spec, gpu=replace(spec.gpu, capability=max(keys), needs_ptx=True))


@contextmanager
def build_folder() -> Iterator[Path]:
    parent = tempfile.gettempdir() if _PLAIN_PATH.fullmatch(tempfile.gettempdir()) else "/tmp"
    with tempfile.TemporaryDirectory(prefix="gpuprims_", dir=parent, ignore_cleanup_errors=True) as folder:
        yield Path(folder)


def build(spec: BuildSpec, toolkit: Toolkit, folder: Path) -> Path:
    """Compile `spec` in a `build_folder`, and return the library."""
    spec = _retarget(spec, toolkit)
    for name, target in {_TOOLKIT_LINK: toolkit.home, "include": INCLUDE, "source": spec.source.parent}.items():
        (folder / name).symlink_to(target.absolute())
    link_flags = ["-L.", "-Wl,--as-needed"]  # kernels use none of the torch libraries that load_inline names
    if runtime := toolkit.runtime_library:
        (folder / "libcudart.so").symlink_to(runtime)  # the wheels have only the versioned name
        link_flags += ["-Xlinker", _quote(f"-rpath={runtime.parent}")]
    library = folder / f"{folder.name}.so"
    nvcc = folder / _TOOLKIT_LINK / "bin/nvcc" if toolkit.nvcc == toolkit.home / "bin/nvcc" else toolkit.nvcc
    (folder / _NVCC_SCRIPT).write_text(f'TMPDIR={folder} exec {shlex.quote(str(nvcc))} "$@"\n')
    with _settings:
        from torch.utils.cpp_extension import load_inline

        try:
            load_inline(
                library.stem,
                cpp_sources="",
                cuda_sources=spec.text,
                extra_cuda_cflags=[_quote(flag) for flag in spec.flags],
                extra_ldflags=link_flags,
                extra_include_paths=[str(folder / "include"), str(folder / "source")],
                build_directory=str(folder),
                is_python_module=False,
                no_implicit_headers=True,
            )
        except OSError:  # it ends by loading the library, which a noexec mount forbids; we load the cache's copy
            if not library.exists():
                raise
    return library
