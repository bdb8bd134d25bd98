"""Which backend the caller wants to go first."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

BACKENDS = ("cuda", "triton", "torch")
AUTOMATIC = "auto"
_DEFAULT = os.environ.get("GPUPRIMS_BACKEND") or AUTOMATIC


class _Preference(threading.local):
    def __init__(self) -> None:
        self.backend = _DEFAULT


preference = _Preference()


def check_backend(backend: str, argument: str) -> None:
    if backend != AUTOMATIC and backend not in BACKENDS:
        raise ValueError(f"{argument} must be one of {', '.join(BACKENDS)} or {AUTOMATIC}, not {backend!r}")


@contextmanager
def use_backend(backend: str) -> Iterator[None]:
    """Try `backend` ("cuda", "triton" or "torch") first on this thread; "auto" is the registry's own order.

    A call that the backend declines goes to the next one. A backward pass uses the backend of its forward pass.
    """
    check_backend(backend, "backend")
    previous, preference.backend = preference.backend, backend
    try:
        yield
    finally:
        preference.backend = previous
