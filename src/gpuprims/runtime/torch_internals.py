"""Every private name of torch's that gpuprims uses, so that a new version of torch has one file to break.

Most have no public equivalent. The others keep a small call near the cost of torch's own.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch._C import (
    DispatchKey,
    DispatchKeySet,
    _are_functorch_transforms_active,
    _functorch,
    _is_torch_function_mode_enabled,
    _len_torch_dispatch_stack,
)
from torch.autograd import forward_ad, profiler
from torch.utils._device import DeviceContext
from torch.utils._python_dispatch import TorchDispatchMode

_C: Any = torch._C

# torch.compile knows these by identity, so they are not wrapped.
check = torch._check
assert_async = torch._assert_async
are_transforms_active = _are_functorch_transforms_active  # of torch.func and vmap

parse_schema = _C.parse_schema
increment_version = _C._increment_version
set_grad_enabled = _C._set_grad_enabled  # torch.no_grad() takes five times as long
without_function_modes = _C.DisableTorchFunction
profiler_range = _C._profiler._RecordFunctionFast
exchange_device, maybe_exchange_device = torch.cuda._exchange_device, torch.cuda._maybe_exchange_device

# Inductor's allocator call: it skips the dispatcher, and so takes half the time of torch.empty. On the current device.
empty_cuda: Callable[..., Tensor] = _C._dynamo.guards._empty_strided_cuda


def raw_stream_getter() -> Callable[[int], int]:
    """Gives a device's current stream as an integer. Only builds of torch for a GPU have it."""
    return _C._cuda_getCurrentRawStream


def guard_of_any_size(*tensors: Tensor) -> Callable[..., bool]:
    """Checks that other tensors have the type, dtype, device, rank, requires_grad and dispatch keys of these.

    The keys include the thread's, so tracing and torch.func fail the check, but not every mode does.
    """
    unknown = [[None] * tensor.dim() for tensor in tensors]
    return _C._dynamo.guards.TensorGuards(*tensors, dynamic_dims_sizes=unknown, dynamic_dims_strides=unknown).check


def guard_of_these_sizes(*tensors: Tensor) -> Callable[..., bool]:
    """guard_of_any_size, which also checks their sizes and strides."""
    sizes, strides = [list(each.shape) for each in tensors], [list(each.stride()) for each in tensors]
    return _C._dynamo.guards.TensorGuards(*tensors, dynamic_dims_sizes=sizes, dynamic_dims_strides=strides).check


def functional_collectives() -> Any:
    """torch.distributed's collectives in the form that torch.compile traces, and that DTensor itself uses."""
    from torch.distributed import _functional_collectives

    return _functional_collectives


def is_profiling() -> bool:
    return profiler._is_profiler_enabled


has_names: Callable[[Tensor], bool] = getattr(Tensor, "has_names", lambda tensor: False)  # newer versions have none


def is_view(tensor: Tensor) -> bool:
    return tensor._is_view()


def is_lazy_or_wrapped(tensor: Tensor) -> bool:
    is_wrapped = _functorch.is_legacy_batchedtensor(tensor) or _functorch.is_functorch_wrapped_tensor(tensor)
    return tensor.is_neg() or tensor.is_conj() or tensor._is_zerotensor() or is_wrapped


def is_in_forward_ad() -> bool:
    return forward_ad._current_level >= 0


def is_in_a_mode() -> bool:
    """Whether a dispatch mode, a function mode or forward-mode autograd is active on this thread.

    Every call asks this, so it calls no other Python function.
    """
    return _len_torch_dispatch_stack() > 0 or _is_torch_function_mode_enabled() or forward_ad._current_level >= 0


def is_only_mode_a_default_device() -> bool:
    """Whether every active mode is that of `torch.set_default_device` or `with torch.device(...)`. One must be."""
    if _len_torch_dispatch_stack() or is_in_forward_ad():
        return False
    if (depth := _C._len_torch_function_stack()) == 1:  # a loop would add a twentieth to a small call
        return type(_C._get_function_stack_at(0)) is DeviceContext
    return all(type(_C._get_function_stack_at(at)) is DeviceContext for at in range(depth))


def is_in_backward_pass() -> bool:
    return _C._current_graph_task_id() != -1


def is_below_autograd() -> bool:
    return _C._dispatch_tls_is_dispatch_key_excluded(DispatchKey.AutogradFunctionality)


def are_all_transforms_vmap() -> bool:
    return all(each.key() == _functorch.TransformType.Vmap for each in _functorch.get_interpreter_stack() or ())


def direct_apply(function: type) -> Callable[..., Any]:
    """The `apply` below autograd.Function's own, which adds only what torch.func needs."""
    return super(torch.autograd.Function, function).apply  # type: ignore[misc]


def hidden_from_dynamo[Function: Callable[..., Any]](function: Function) -> Function:
    """torch.compile then compiles neither it nor what it calls. torch.compiler.disable would wrap every call."""
    frames = _C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
    return function


def constant_in_graphs[Function: Callable[..., Any]](function: Function) -> Function:
    """As torch.compiler.assume_constant_result, which would import Dynamo."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


class DispatchMode(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Otherwise a mode's first call would import Dynamo, which takes seconds."""
        return False


def decomposition_of(op: Any) -> Callable[..., Any] | None:
    """torch's own definition of `op` in terms of simpler ops, if it has one."""
    from torch._decomp import decomposition_table  # slow to import

    return decomposition_table.get(op)


def remove_kernels(library: torch.library.Library) -> None:
    library._destroy()


# vmap

is_batched = _functorch.is_batchedtensor


def unwrap_batch(tensor: Tensor) -> tuple[Tensor, int | None]:
    """The tensor with the innermost vmap's batch as a dimension, and that dimension if it has one."""
    return _functorch._unwrap_batched(tensor, _functorch.current_level())


def wrap_batch(tensor: Tensor) -> Tensor:
    """Its first dimension becomes the innermost vmap's batch."""
    return _functorch._add_batch_dim(tensor, 0, _functorch.current_level())


def outside_transforms() -> Any:
    from torch._functorch.pyfunctorch import temporarily_clear_interpreter_stack

    return temporarily_clear_interpreter_stack()


def below_vmap() -> Any:
    return _C._ExcludeDispatchKeyGuard(DispatchKeySet(DispatchKey.FuncTorchBatched))


# torch.jit.trace

traced_value = _C._get_value_trace


def traced_graph() -> Any:
    return _C._get_tracing_state().graph()


@contextmanager
def tracing_paused() -> Iterator[None]:
    state = _C._get_tracing_state()
    _C._set_tracing_state(None)
    try:
        yield
    finally:
        _C._set_tracing_state(state)
