"""Puts gpuprims in the place of torch's own CUDA kernels, below autograd, autocast and vmap."""

import functools
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor

from gpuprims.acceleration.override import Override, has_cuda_backend, never
from gpuprims.acceleration.overrides import OVERRIDES
from gpuprims.runtime.backend import preference
from gpuprims.runtime.dispatch.building import NotBuiltError, caller
from gpuprims.runtime.dispatch.modes import is_eager, is_plain, needs_gradient
from gpuprims.runtime.dispatch.recording import Call, is_inside_a_call, observed, observers
from gpuprims.runtime.dispatch.registry import find_target
from gpuprims.runtime.problem import KERNEL_DTYPES
from gpuprims.runtime.torch_internals import has_names, hidden_from_dynamo, remove_kernels, set_grad_enabled

DISPATCH_KEY = "CUDA"
RETRY_SECONDS = 0.25  # between looks for a kernel that is being built, each of which costs many calls' time

Route = Callable[..., Any]  # takes the dispatch keys, and then the op's arguments
Arguments = tuple[Any, ...]
Keywords = dict[str, Any]


@functools.cache
def _has_kernels(device: torch.device, preferred: str) -> bool:
    return find_target(device, preferred) is not None


class _Router:
    """Sends each call of one op to us or to torch, by metadata alone."""

    original: Route

    def __init__(self, name: str, override: Override) -> None:
        self._name, self._override = f"aten::{name}", override
        self._next_try = 0.0

    @hidden_from_dynamo
    def kernel(self, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        override, preferred = self._override, preference.backend
        if preferred == "torch":
            if observers and not is_inside_a_call():
                return self._record_original("the torch backend was asked for", keys, *args, **kwargs)
            return self.original(keys, *args, **kwargs)
        is_better = override.is_better
        if is_better and not is_better(*args, **kwargs) and not torch.are_deterministic_algorithms_enabled():
            if not observers and override.check is never:  # the commonest route, so it makes no further Python call
                return self.original(keys, *args, **kwargs)
            return self._leave_to_torch("torch is as fast on such arguments", keys, args, kwargs)
        if reason := self._why_refused(preferred, args, kwargs):
            return self._leave_to_torch(reason, keys, args, kwargs)
        if not override.is_exact(*args, **kwargs):
            return self._take(args, kwargs)

        # torch gives our very bits, so such a call is not worth a wait.
        if preferred != "triton" and time.monotonic() >= self._next_try:
            caller.will_wait = False
            try:
                return self._take(args, kwargs)
            except NotBuiltError:
                self._next_try = time.monotonic() + RETRY_SECONDS
            finally:
                caller.will_wait = True
        if has_cuda_backend():
            reason = "torch gives the same result, and our kernel is still being built"
        elif override.repays_triton(args[0]):
            return self._take(args, kwargs)
        else:
            reason = "torch gives the same result, and only the CUDA backend would be faster"
        return self._leave_to_torch(reason, keys, args, {**kwargs, **override.exact_options})

    @hidden_from_dynamo
    def above_autograd(self, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        """For a composite op, whose parts are what autograd, the transforms and the tracers know."""
        if is_eager() and all(map(is_plain, args)) and not needs_gradient(args):
            return self.kernel(keys, *args, **kwargs)
        return self.original(keys, *args, **kwargs)

    def _take(self, args: Arguments, kwargs: Keywords) -> Any:
        was_enabled = torch.is_grad_enabled()
        set_grad_enabled(False)  # torch's own derivative lies above this kernel
        try:
            return self._override.run(*args, **kwargs)
        finally:
            set_grad_enabled(was_enabled)

    def _leave_to_torch(self, reason: str, keys: Any, args: Arguments, kwargs: Keywords) -> Any:
        self._override.check(*args, **kwargs)
        if observers:
            return self._record_original(reason, keys, *args, **kwargs)
        return self.original(keys, *args, **kwargs)

    def _record_original(self, reason: str, /, *args: Any, **kwargs: Any) -> Any:
        with observed(Call(self._name, "torch", self._name, reasons=(reason,))):
            return self.original(*args, **kwargs)

    def _why_refused(self, preferred: str, args: Arguments, kwargs: Keywords) -> str | None:
        for value in (*args, *kwargs.values()) if kwargs else args:
            if not isinstance(value, Tensor):
                continue
            if value.dtype not in KERNEL_DTYPES:
                return f"no kernel takes {value.dtype}"
            if has_names(value):
                return "no kernel takes named tensors"
        input = args[0]
        if not _has_kernels(input.device, preferred):
            return "there are no kernels for this device"
        if not (input.dim() and input.numel()):  # torch is then right, and takes dtypes that it otherwise refuses
            return "the input is empty or 0-d"
        accepts = self._override.accepts
        return None if accepts is None or accepts(*args, **kwargs) else "no kernel takes these arguments as torch does"


_ROUTERS = {name: _Router(name, override) for name, override in OVERRIDES.items()}
# torch frees a kernel as it is removed, though another thread may have found it and be waiting for the GIL.
_recent_kernels: deque[object] = deque(maxlen=1024 * len(OVERRIDES))


def _install() -> torch.library.Library:
    library = torch.library.Library("aten", "IMPL")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        for name, router in _ROUTERS.items():
            router.original = torch.library.get_kernel(f"aten::{name}", DISPATCH_KEY).call_boxed
            if OVERRIDES[name].is_composite:
                library.impl(
                    name, router.above_autograd, f"Autograd{DISPATCH_KEY}", with_keyset=True, allow_override=True
                )
                _recent_kernels.append(torch.library.get_kernel(f"aten::{name}", f"Autograd{DISPATCH_KEY}"))
            library.impl(name, router.kernel, DISPATCH_KEY, with_keyset=True, allow_override=True)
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
    """Run torch's scans, sorts, selections, uniques, counts, scatters and gathers on gpuprims, process-wide.

    It starts at once, and lasts until the `with` block that it opens ends, or else for good. Blocks may nest.
    """
    return _Acceleration()
