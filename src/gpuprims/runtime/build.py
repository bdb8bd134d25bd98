"""Compiles a unit with `load_inline`."""

import logging
import os
import shlex
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import ninja

from gpuprims.runtime.toolkit import Toolkit
from gpuprims.runtime.unit import INCLUDE, Unit

_TOOLKIT_LINK = "toolkit"  # in the build folder, where the commands run
_settings_lock = threading.Lock()


@contextmanager
def _using(toolkit: Toolkit) -> Iterator[None]:
    """load_inline reads its tools from process-wide settings, which the user's own extensions must get back."""
    logger = logging.getLogger("torch.utils.cpp_extension")
    # An environment that was never activated has its ninja off the PATH.
    variables = {
        "PYTORCH_NVCC": shlex.quote(str(toolkit.nvcc)),
        "PATH": os.pathsep.join([*os.get_exec_path(), ninja.BIN_DIR]),
    }
    with _settings_lock:
        was_disabled, logger.disabled = logger.disabled, True  # the import announces a CUDA_HOME that we replace
        from torch.utils import cpp_extension

        logger.disabled = was_disabled
        previous_variables = {name: os.environ[name] for name in variables if name in os.environ}
        previous_paths = cpp_extension.CUDA_HOME, cpp_extension.TORCH_LIB_PATH
        # The link command takes both unquoted, and either may hold a space.
        cpp_extension.CUDA_HOME, cpp_extension.TORCH_LIB_PATH = _TOOLKIT_LINK, shlex.quote(previous_paths[1])
        os.environ.update(variables)
        try:
            yield
        finally:
            cpp_extension.CUDA_HOME, cpp_extension.TORCH_LIB_PATH = previous_paths
            for name in variables.keys() - previous_variables.keys():
                del os.environ[name]
            os.environ.update(previous_variables)


def build(unit: Unit, toolkit: Toolkit, folder: Path) -> Path:
    """Compile `unit` in the empty `folder`, and return the library."""
    (folder / _TOOLKIT_LINK).symlink_to(toolkit.home)
    link_flags = ["-L.", "-Wl,--as-needed"]  # the unit uses none of the torch libraries that load_inline names
    if runtime := toolkit.runtime_library:
        (folder / "libcudart.so").symlink_to(runtime)  # the wheels have only the versioned name
        link_flags.append(shlex.quote(f"-Wl,-rpath,{runtime.parent}"))
    with _using(toolkit):
        from torch.utils.cpp_extension import load_inline

        library = load_inline(
            folder.name,
            cpp_sources="",
            cuda_sources=unit.text,
            extra_cuda_cflags=[shlex.quote(flag) for flag in unit.flags],
            extra_ldflags=link_flags,
            extra_include_paths=[str(INCLUDE), str(unit.source.parent)],
            build_directory=str(folder),
            is_python_module=False,
            no_implicit_headers=True,
        )
    return Path(str(library))
