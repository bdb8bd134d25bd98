"""The build cache: one file for each unit, named by its content.

A library appears by rename and ends with its own checksum, so loading one needs no lock and no compiler, and a
damaged one is built again instead of crashing the dynamic loader.
"""

import functools
import hashlib
import importlib.util
import logging
import os
import shutil
import tempfile
from importlib.machinery import ExtensionFileLoader
from pathlib import Path
from types import ModuleType

from gpuprims.runtime.toolkit import MissingCompilerError, require_toolkit
from gpuprims.runtime.unit import Unit

_MODULE_NAME = "gpuprims_unit"  # as in binding.cuh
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


def _require_writable(library: Path) -> None:
    nearest = next(folder for folder in library.parents if folder.exists())
    if not os.access(nearest, os.W_OK):
        raise MissingCompilerError(f"The cache lacks a kernel, and {nearest} is read-only: set GPUPRIMS_CACHE_DIR.")


def _build_and_publish(unit: Unit, library: Path) -> None:
    toolkit = require_toolkit()
    # These take longer to import than a cached library takes to load.
    from filelock import FileLock

    from gpuprims.runtime.build import build

    _require_writable(library)
    library.parent.mkdir(parents=True, exist_ok=True)
    message = "gpuprims: building the kernel %s for sm_%d. This takes a few seconds, once; it is kept in %s"
    logger.warning(message, unit.source.stem, unit.gpu.capability, library.parent)
    with FileLock(library.with_suffix(".lock")):
        if _is_intact(library):
            return
        # The compiler of a killed builder may still be writing to its folder, so a folder is never used twice.
        for abandoned in library.parent.glob(f"{library.stem}_build_*"):
            shutil.rmtree(abandoned, ignore_errors=True)
        with tempfile.TemporaryDirectory(
            prefix=f"{library.stem}_build_", dir=library.parent, ignore_cleanup_errors=True
        ) as folder:
            binary = build(unit, toolkit, Path(folder)).read_bytes()
            sealed = Path(folder, "sealed")
            sealed.write_bytes(binary + _checksum(library, binary))
            sealed.replace(library)


def _library_of(unit: Unit) -> Path:
    return directory() / f"{unit.name}.so"


def is_built(unit: Unit) -> bool:
    return _is_intact(_library_of(unit))


def ensure_built(unit: Unit) -> Path:
    if not is_built(unit):
        _build_and_publish(unit, _library_of(unit))
    return _library_of(unit)


def _import(library: Path) -> ModuleType:
    spec = importlib.util.spec_from_loader(_MODULE_NAME, ExtensionFileLoader(_MODULE_NAME, str(library)))
    assert spec is not None
    return importlib.util.module_from_spec(spec)


@functools.cache
def load(unit: Unit) -> ModuleType:
    library = ensure_built(unit)
    try:
        return _import(library)
    except ImportError:  # it was linked to the runtime of a toolkit that has since gone
        _require_writable(library)
        library.unlink(missing_ok=True)
        return _import(ensure_built(unit))
