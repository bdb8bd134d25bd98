"""Puts gpuprims in the place of torch's own CUDA kernels, below autograd, autocast and vmap."""

import threading
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor

from gpuprims.acceleration.overrides import OVERRIDES, Override
from gpuprims.runtime.backend import preference
from gpuprims.runtime.case import KERNEL_DTYPES
from gpuprims.runtime.explanation import explain
from gpuprims.runtime.plan_cache import PlanCache

DISPATCH_KEY = "CUDA"


def _is_taken(override: Override, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """By metadata alone. With a trivial input torch is right, and accepts dtypes that it otherwise refuses."""
    tensors = [value for value in (*args, *kwargs.values()) if isinstance(value, Tensor)]
    is_ordinary = all(tensor.dtype in KERNEL_DTYPES and not any(getattr(tensor, "names", ())) for tensor in tensors)
    if not (is_ordinary and args[0].dim() and args[0].numel() and override.accepts(*args, **kwargs)):
        return False
    with torch.no_grad():
        backend = explain(override.run, *args, **kwargs).backend
    return backend == "cuda" or (backend == "triton" and override.is_worth_triton(*args, **kwargs))


def _make_kernel(name: str, override: Override) -> Callable[..., Any]:
    original, routes = torch.library.get_kernel(f"aten::{name}", DISPATCH_KEY).call_boxed, PlanCache()

    def ours(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        with torch.no_grad():  # torch's own derivative lies above this kernel
            return override.run(*args, **kwargs)

    def kernel(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        if preference.backend == "torch":
            return original(keys, *args, **kwargs)
        values = (*args, *kwargs.values())
        key = (preference.backend, *kwargs, *[value.shape if isinstance(value, Tensor) else value for value in values])
        route = routes.find(key, values)
        if route is None:
            route = ours if _is_taken(override, args, kwargs) else original
            routes.add(key, values, route)
        return route(keys, *args, **kwargs)

    return torch.compiler.disable(kernel)


def _install() -> torch.library.Library:
    library = torch.library.Library("aten", "IMPL")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        for name, override in OVERRIDES.items():
            library.impl(name, _make_kernel(name, override), DISPATCH_KEY, with_keyset=True)
    return library


class _Acceleration(AbstractContextManager[None]):
    """The overrides stand from the making of the first of these until the last has exited."""

    _lock = threading.Lock()
    _active: "set[_Acceleration]" = set()  # noqa: RUF012
    _library: torch.library.Library

    def __init__(self) -> None:
        self.__enter__()

    def __enter__(self) -> None:
        with self._lock:
            if not self._active:
                _Acceleration._library = _install()
            self._active.add(self)

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            if self._active == {self}:
                self._library._destroy()
            self._active.discard(self)


def accelerate() -> AbstractContextManager[None]:
    """Run torch's own scans, sorts, bincount and segment_reduce on gpuprims, for CUDA tensors in the whole process.

    It starts at once, and lasts until the `with` block that it opens ends, or else for good. Blocks may nest.
    """
    return _Acceleration()
