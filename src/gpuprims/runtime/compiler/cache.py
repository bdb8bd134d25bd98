"""The build cache: one library for each BuildSpec, named by its content.

A library appears by rename and ends with its own checksum, so loading one needs no lock and no compiler, and a
damaged one is built again instead of crashing the dynamic loader.
"""

import functools
import hashlib
import importlib.util
import logging
import os
import uuid
from contextlib import ExitStack, suppress
from importlib.machinery import ExtensionFileLoader
from pathlib import Path
from types import ModuleType

from gpuprims.runtime.compiler.fallback import BuildError, building, require_available
from gpuprims.runtime.compiler.spec import BuildSpec
from gpuprims.runtime.compiler.toolkit import require_toolkit

_MODULE_NAME = "gpuprims_kernel"  # as in binding.cuh
_CHECKSUM_BYTES = hashlib.sha256().digest_size

logger = logging.getLogger("gpuprims")


def directory() -> Path:
    user_cache = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return Path(os.environ.get("GPUPRIMS_CACHE_DIR") or f"{user_cache}/gpuprims").expanduser().absolute()


def _checksum(library: Path, binary: bytes) -> bytes:
    return hashlib.sha256(library.name.encode() + binary).digest()


def _is_intact(library: Path) -> bool:
    try:
        content = library.read_bytes()
    except OSError:
        return False
    return content[-_CHECKSUM_BYTES:] == _checksum(library, content[:-_CHECKSUM_BYTES])


def _require_writable(folder: Path) -> None:
    nearest = next(each for each in (folder, *folder.parents) if os.path.exists(each))
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise BuildError("cuda", f"the cache lacks a kernel, and {nearest} is not writable; set GPUPRIMS_CACHE_DIR")


def _publish(binary: bytes, library: Path) -> None:
    library.parent.mkdir(parents=True, exist_ok=True)  # the cache may have been deleted during the build
    # A file system's locks may be local to each node, so another builder may be publishing the same library.
    partial = library.with_suffix(f".{uuid.uuid4().hex}.partial")
    try:
        partial.write_bytes(binary + _checksum(library, binary))
        partial.replace(library)
    finally:
        partial.unlink(missing_ok=True)


def _build_and_publish(spec: BuildSpec, library: Path, overwrite: bool = False) -> None:
    require_available("cuda")
    toolkit = require_toolkit()
    # These take longer to import than a cached library takes to load.
    from filelock import FileLock

    from gpuprims.runtime.compiler.build import build, build_folder

    _require_writable(library.parent)
    library.parent.mkdir(parents=True, exist_ok=True)
    message = "gpuprims: building the kernel %s for sm_%d. This takes a few seconds, once; it is kept in %s"
    logger.warning(message, spec.source.stem, spec.gpu.capability, library.parent)
    with ExitStack() as stack:
        with suppress(
            OSError, NotImplementedError
        ):  # some file systems have no locks, and it only saves building twice
            stack.enter_context(FileLock(library.with_suffix(".lock")))
        if overwrite or not _is_intact(library):
            with build_folder() as folder:
                _publish(build(spec, toolkit, folder).read_bytes(), library)


def _library_of(spec: BuildSpec) -> Path:
    return directory() / f"{spec.name}.so"


def is_built(spec: BuildSpec) -> bool:
    return _is_intact(_library_of(spec))


@building("cuda")
def ensure_built(spec: BuildSpec) -> Path:
    if not is_built(spec):
        _build_and_publish(spec, _library_of(spec))
    return _library_of(spec)


def _import(library: Path) -> ModuleType:
    spec = importlib.util.spec_from_loader(_MODULE_NAME, ExtensionFileLoader(_MODULE_NAME, str(library)))
    assert spec is not None
    return importlib.util.module_from_spec(spec)


@functools.cache
@building("cuda")
def load(spec: BuildSpec) -> ModuleType:
    library = ensure_built(spec)
    with suppress(ImportError):  # it has just been deleted, or was linked to a toolkit that has since gone
        return _import(library)
    _build_and_publish(spec, library, overwrite=True)
    return _import(library)
