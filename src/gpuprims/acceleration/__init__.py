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
from gpuprims.runtime.dispatch.plan_cache import MAX_KEYS, PlanCache
from gpuprims.runtime.dispatch.recording import Call, explain, is_inside_a_call, observed, observers
from gpuprims.runtime.dispatch.registry import find_target
from gpuprims.runtime.problem import KERNEL_DTYPES
from gpuprims.runtime.torch_internals import remove_kernels

DISPATCH_KEY = "CUDA"

Route = Callable[..., Any]  # takes the dispatch keys, and then the op's arguments


class _Router:
    """Sends each call of one op to us or to torch, by metadata alone."""

    original: Route

    def __init__(self, name: str, override: Override) -> None:
        self._name, self._override = f"aten::{name}", override
        self._routes: PlanCache[Route] = PlanCache()
        self._seen: set[Hashable] = set()

    @functools.cached_property
    def kernel(self) -> Route:
        return torch.compiler.disable(self._call)  # which imports dynamo

    def _call(self, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        if preference.backend == "torch":
            if observers and not is_inside_a_call():
                return self._record_original("the torch backend was asked for", keys, *args, **kwargs)
            return self.original(keys, *args, **kwargs)
        values = (*args, *kwargs.values())
        key = (preference.backend, *kwargs, *[value.shape if isinstance(value, Tensor) else value for value in values])
        route = self._routes.find(key, values)
        if route is None:
            self._override.check_metadata(*args, **kwargs)
            is_required = self._override.is_required(*args, **kwargs)
            if not is_required and args[0].numel() < self._override.few_items and self._is_new(key):
                return self._leave_to_torch("it is small, and its shape is new", keys, *args, **kwargs)
            reason = self._why_refused(args, kwargs)
            if not reason and not is_required and not self._takes_cuda(args, kwargs):
                reason = "torch is right here, and only the CUDA backend would be faster"
            route = functools.partial(self._leave_to_torch, reason) if reason else self._take
            self._routes.add(key, values, route)
        return route(keys, *args, **kwargs)

    def _take(self, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        with torch.no_grad():  # torch's own derivative lies above this kernel
            return self._override.run(*args, **kwargs)

    def _leave_to_torch(self, reason: str, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        if self._override.check_contents:
            self._override.check_contents(*args, **kwargs)
        if observers:
            return self._record_original(reason, keys, *args, **kwargs)
        return self.original(keys, *args, **kwargs)

    def _record_original(self, reason: str, /, *args: Any, **kwargs: Any) -> Any:
        with observed(Call(self._name, "torch", self._name, reasons=(reason,))):
            return self.original(*args, **kwargs)

    def _is_new(self, key: Hashable) -> bool:
        if key in self._seen:
            return False
        if len(self._seen) >= MAX_KEYS:
            self._seen.clear()
        self._seen.add(key)
        return True

    def _why_refused(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str | None:
        for tensor in (value for value in (*args, *kwargs.values()) if isinstance(value, Tensor)):
            if tensor.dtype not in KERNEL_DTYPES:
                return f"no kernel takes {tensor.dtype}"
            if any(getattr(tensor, "names", ())):
                return "no kernel takes named tensors"
        if find_target(args[0].device, preference.backend) is None:
            return "there are no kernels for this device"
        if not (args[0].dim() and args[0].numel()):  # torch is then right, and takes dtypes that it otherwise refuses
            return "the input is empty or 0-d"
        return None if self._override.accepts(*args, **kwargs) else "no kernel takes these arguments as torch does"

    def _takes_cuda(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        """Whether the CUDA backend takes this call; only it beats forwarding to torch."""
        options = {name: value for name, value in kwargs.items() if name not in ("values", "indices")}  # or they resize
        with torch.no_grad():
            return explain(self._override.run, *args, **options).backend == "cuda"


_ROUTERS = {name: _Router(name, override) for name, override in OVERRIDES.items()}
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
                remove_kernels(self._library)
            self._active.discard(self)


def accelerate() -> AbstractContextManager[None]:
    """Run torch's own scans, sorts, bincount and segment_reduce on gpuprims, for CUDA tensors in the whole process.

    It starts at once, and lasts until the `with` block that it opens ends, or else for good. Blocks may nest.
    """
    return _Acceleration()
