"""A backend that cannot build is unavailable: it warns once and gives way to the next, unless it was asked for."""

import re
import tempfile
import textwrap
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from gpuprims.runtime.backend import preference

_MAX_CAUSE_LENGTH = 300
_DIAGNOSTIC = re.compile(r"\b(?:fatal error|error|fatal) *: .*")  # as gcc, nvcc and ptxas print them

_unavailable: dict[str, str] = {}  # the cause, by backend


class BuildError(RuntimeError):
    def __init__(self, backend: str, cause: str) -> None:
        super().__init__(backend, cause)
        self.backend, self.cause = backend, cause

    def __str__(self) -> str:
        return f"gpuprims cannot build its {self.backend} kernels: {self.cause}"


def _summarize(error: Exception) -> str:
    diagnostic = _DIAGNOSTIC.search(str(error))
    last_line = str(error).strip().rpartition("\n")[2]
    return textwrap.shorten(diagnostic[0] if diagnostic else f"{type(error).__name__}: {last_line}", _MAX_CAUSE_LENGTH)


def _write_log(error: Exception) -> str:
    """The log is not in the cache, which may be what failed."""
    try:
        with tempfile.NamedTemporaryFile(prefix="gpuprims_", suffix=".log", delete=False) as log:
            log.write("".join(traceback.format_exception(error)).encode(errors="replace"))
    except OSError:
        return "no log could be written"
    return f"the log is {log.name}"


@contextmanager
def building(backend: str, unless: Callable[[Exception], bool] | None = None) -> Iterator[None]:
    """Turns any failure into a BuildError, since compilers and their drivers raise every type of exception."""
    try:
        yield
    except Exception as error:
        if isinstance(error, BuildError) or (unless and unless(error)):
            raise
        raise BuildError(backend, f"{_summarize(error)} ({_write_log(error)})") from error


def is_available(backend: str) -> bool:
    """A compiler that has failed would take seconds to fail again, so only a call that names its backend retries it."""
    return backend not in _unavailable or backend == preference.backend


def require_available(backend: str) -> None:
    if not is_available(backend):
        raise BuildError(backend, _unavailable[backend])


def fall_back(error: BuildError, preferred: str) -> None:
    """Return if the next backend may take the call."""
    if error.backend == preferred:
        raise error
    if error.backend not in _unavailable:
        warnings.warn(f"{error}. A slower backend takes their place.", stacklevel=2)
        _unavailable[error.backend] = error.cause
