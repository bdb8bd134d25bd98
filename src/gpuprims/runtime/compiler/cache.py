"""The build cache: one library for each BuildSpec, named by its content.

A library appears by rename and ends with its own checksum, so loading one needs no lock and no compiler, and a
damaged one is built again instead of crashing the dynamic loader.
"""

import hashlib
import importlib.util
import os
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import ModuleType
from typing import Any

from gpuprims.runtime.compiler.fallback import BuildError, building, require_available
from gpuprims.runtime.compiler.spec import Build, BuildSpec
from gpuprims.runtime.compiler.toolkit import Toolkit, require_toolkit

_MODULE_NAME = "gpuprims_kernel"  # as in binding.cuh
_CHECKSUM_BYTES = hashlib.sha256().digest_size

_loaded: dict[BuildSpec, ModuleType] = {}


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


@building("cuda")
def require_buildable() -> Toolkit:
    require_available("cuda")
    toolkit, folder = require_toolkit(), directory()
    nearest = next(each for each in (folder, *folder.parents) if os.path.exists(each))
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise BuildError("cuda", f"the cache lacks a kernel, and {nearest} is not writable; set GPUPRIMS_CACHE_DIR")
    return toolkit


@contextmanager
def locked(name: str) -> Iterator[None]:
    """Excludes other users of the cache. Some file systems have no locks, and one only saves work."""
    from filelock import FileLock  # it takes longer to import than a cached library takes to load

    directory().mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        with suppress(OSError, NotImplementedError):
            stack.enter_context(FileLock(directory() / f"{name}.lock"))
        yield


def _publish(binary: bytes, library: Path) -> None:
    library.parent.mkdir(parents=True, exist_ok=True)  # the cache may have been deleted during the build
    # A file system's locks may be local to each node, so another builder may be publishing the same library.
    partial = library.with_suffix(f".{uuid.uuid4().hex}.partial")
    try:
        partial.write_bytes(binary + _checksum(library, binary))
        partial.replace(library)
    finally:
        partial.unlink(missing_ok=True)


def _build_and_publish(spec: BuildSpec, library: Path) -> None:
    toolkit = require_buildable()
    from gpuprims.runtime.compiler.build import build, build_folder  # slow to import too

    with build_folder() as folder:
        _publish(build(spec, toolkit, folder).read_bytes(), library)


def _library_of(spec: BuildSpec) -> Path:
    return directory() / f"{spec.name}.so"


def is_built(spec: BuildSpec) -> bool:
    return _is_intact(_library_of(spec))


@building("cuda")
def ensure_built(spec: BuildSpec) -> Path:
    library = _library_of(spec)
    if not is_built(spec):
        require_buildable()
        with locked(spec.name):
            if not is_built(spec):
                _build_and_publish(spec, library)
    return library


def build_without_lock(spec: BuildSpec) -> None:
    """For a builder of low priority. On busy cores, a call that waited for its lock could wait for minutes."""
    _build_and_publish(spec, _library_of(spec))


def _import(library: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(_MODULE_NAME, library)
    assert spec is not None
    return importlib.util.module_from_spec(spec)


def _loaded_function(build: Build) -> Callable[..., Any] | None:
    for spec in (build.unit, build.alone):
        if spec in _loaded and build.variant in spec.variants:
            return getattr(_loaded[spec], f"run{spec.variants.index(build.variant)}")
    return None


@building("cuda")
def find(build: Build) -> Callable[..., Any] | None:
    """The build's `run` function, if the cache has its whole unit or that variant alone."""
    for spec in (build.unit, build.alone):
        if _loaded_function(build) is None and is_built(spec):
            with suppress(ImportError):  # it has just been deleted, or was linked to a toolkit that has since gone
                _loaded[spec] = _import(_library_of(spec))
    return _loaded_function(build)


@building("cuda")
def load(build: Build) -> Callable[..., Any]:
    """As `find`, but builds the variant if the cache lacks it."""
    if function := find(build):
        return function
    spec = build.alone
    library = ensure_built(spec)
    if function := find(build):
        return function
    _build_and_publish(spec, library)
    _loaded[spec] = _import(library)
    return _loaded[spec].run0
