"""Puts gpuprims in the place of torch's own CUDA kernels, below autograd, autocast and vmap."""

import functools
import threading
import warnings
from collections import deque
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor

from gpuprims.acceleration.overrides import OVERRIDES, Override
from gpuprims.runtime.backend import preference
from gpuprims.runtime.case import KERNEL_DTYPES
from gpuprims.runtime.explanation import explain
from gpuprims.runtime.plan_cache import MAX_KEYS, PlanCache
from gpuprims.runtime.registry import find_target

DISPATCH_KEY = "CUDA"

Route = Callable[..., Any]  # takes the dispatch keys, and then the op's arguments


class _Router:
    """Sends each call of one op to us or to torch, by metadata alone."""

    original: Route

    def __init__(self, override: Override) -> None:
        self._override, self._routes = override, PlanCache()
        self._seen: set[Hashable] = set()

    @functools.cached_property
    def kernel(self) -> Route:
        return torch.compiler.disable(self._call)  # which imports dynamo

    def _call(self, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        if preference.backend == "torch":
            return self.original(keys, *args, **kwargs)
        values = (*args, *kwargs.values())
        key = (preference.backend, *kwargs, *[value.shape if isinstance(value, Tensor) else value for value in values])
        route = self._routes.find(key, values)
        if route is None:
            self._override.check_metadata(*args, **kwargs)
            is_required = self._override.is_required(*args, **kwargs)
            if not is_required and args[0].numel() < self._override.few_items and self._is_new(key):
                return self._torchs(keys, *args, **kwargs)
            is_taken = self._accepts(args, kwargs) and (is_required or self._takes_cuda(args, kwargs))
            route = self._ours if is_taken else self._torchs
            self._routes.add(key, values, route)
        return route(keys, *args, **kwargs)

    def _ours(self, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        with torch.no_grad():  # torch's own derivative lies above this kernel
            return self._override.run(*args, **kwargs)

    def _torchs(self, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        if self._override.check_contents:
            self._override.check_contents(*args, **kwargs)
        return self.original(keys, *args, **kwargs)

    def _is_new(self, key: Hashable) -> bool:
        if key in self._seen:
            return False
        if len(self._seen) >= MAX_KEYS:
            self._seen.clear()
        self._seen.add(key)
        return True

    def _accepts(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        """With a trivial input torch is right, and accepts dtypes that it otherwise refuses."""
        tensors = [value for value in (*args, *kwargs.values()) if isinstance(value, Tensor)]
        is_ordinary = all(tensor.dtype in KERNEL_DTYPES and not any(getattr(tensor, "names", ())) for tensor in tensors)
        has_kernels = find_target(args[0].device, preference.backend) is not None
        is_trivial = not (args[0].dim() and args[0].numel())
        return is_ordinary and has_kernels and not is_trivial and self._override.accepts(*args, **kwargs)

    def _takes_cuda(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        """That backend is quicker than passing a call on."""
        options = {name: value for name, value in kwargs.items() if name not in ("values", "indices")}  # or they resize
        with torch.no_grad():
            return explain(self._override.run, *args, **options).backend == "cuda"


_ROUTERS = {name: _Router(override) for name, override in OVERRIDES.items()}
# torch frees a kernel as it is removed, though another thread may have found it and be waiting for the GIL.
_recent_kernels: deque[object] = deque(maxlen=1024 * len(OVERRIDES))


def _install() -> torch.library.Library:
    library = torch.library.Library("aten", "IMPL")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        for name, router in _ROUTERS.items():
            router.original = torch.library.get_kernel(f"aten::{name}", DISPATCH_KEY).call_boxed
            library.impl(name, router.kernel, DISPATCH_KEY, with_keyset=True)
            _recent_kernels.append(torch.library.get_kernel(f"aten::{name}", DISPATCH_KEY))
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
