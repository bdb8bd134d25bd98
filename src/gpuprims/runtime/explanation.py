"""Shows what a call would run."""

from collections.abc import Callable
from typing import Any

from gpuprims.runtime.backend import preference
from gpuprims.runtime.registry import Choice


class Chosen(BaseException):
    """Ends a call that is being explained, once its kernel is known. No handler of errors should catch it."""

    def __init__(self, choice: Choice) -> None:
        self.choice = choice


def explain(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Choice:
    """Return the `.backend`, `.kernel` and `.policy` that `function(*args, **kwargs)` takes; print it to see why.

    The call is checked and its kernel is prepared, but not launched.
    """
    previous, preference.explaining = preference.explaining, True
    try:
        function(*args, **kwargs)
    except Chosen as chosen:
        return chosen.choice
    finally:
        preference.explaining = previous
    raise ValueError(f"function must be one of gpuprims' functions, but {function!r} reached none")
