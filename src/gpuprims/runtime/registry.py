"""The one registry: for each primitive and architecture, the kernels to try in order, each with its policy.

A kernel is a module with two functions:

    declines(case, policy, gpu) -> str | None    why it cannot take the case
    prepare(case, policy, gpu) -> Launch         does all the work that depends on metadata alone

It is imported when a call first reaches it, so a process that stays on one backend never loads the other.
"""

import functools
import importlib
import importlib.util
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any, NamedTuple

import torch

from gpuprims.runtime.architecture import ARCHITECTURES, INTERPRETER, Gpu, gpu_of
from gpuprims.runtime.backend import AUTOMATIC, check_backend
from gpuprims.runtime.case import KERNEL_DTYPES, Case, Launch
from gpuprims.runtime.fallback import BuildError, building, fall_back, require_available


class Entry(NamedTuple):
    backend: str
    kernel: str  # its module, relative to the package
    policy: object
    where: Callable[[Any], bool] | None

    @property
    def module(self) -> ModuleType:
        return _import_kernel(self.kernel)


@dataclass(frozen=True)
class Choice:
    """The backend, kernel and policy that a call takes, and why."""

    backend: str
    kernel: str
    policy: object
    architecture: str | None
    reasons: tuple[str, ...]

    def __str__(self) -> str:
        fields = {"backend": self.backend, "kernel": self.kernel, "policy": self.policy, "arch": self.architecture}
        lines = [f"{name + ':':9}{value}" for name, value in fields.items()]
        return "\n".join([*lines, "why:", *(f"  {reason}" for reason in self.reasons)])


REGISTRY: defaultdict[tuple[str, str], list[Entry]] = defaultdict(list)


def register(
    kernel: str, policy: object = None, where: Callable[[Any], bool] | None = None, **exceptions: object
) -> None:
    """Append `kernel`, named "primitive.backend.module", to its primitive's list on each architecture.

    A keyword such as `sm_80=` or `interpreter=` gives that key a policy of its own. `where` limits this place in
    the list to some cases, without importing the kernel; it may have another place further down.
    """
    primitive, backend, _ = kernel.split(".")
    keys = [*ARCHITECTURES, INTERPRETER.key] if backend == "triton" else list(ARCHITECTURES)
    if unknown := exceptions.keys() - keys:
        raise ValueError(f"{kernel} has a policy for an unknown architecture: {', '.join(unknown)}")
    for key in keys:
        REGISTRY[primitive, key].append(Entry(backend, kernel, exceptions.get(key, policy), where))


def of_kind(*kinds: type[Case]) -> Callable[[Any], bool]:
    """A `where` for a primitive that has several kinds of case."""
    return lambda case: isinstance(case, kinds)


@functools.cache
def _import_kernel(kernel: str) -> ModuleType:
    return importlib.import_module(f"gpuprims.{kernel}")


@functools.cache
def has_triton() -> bool:
    return importlib.util.find_spec("triton") is not None


def _is_interpreting() -> bool:
    from triton import knobs

    return knobs.runtime.interpret


def find_target(device: torch.device, preferred: str) -> Gpu | None:
    check_backend(preferred, "GPUPRIMS_BACKEND")
    if preferred == "triton" and not has_triton():
        raise RuntimeError('the "triton" backend needs the triton package')
    if preferred == "triton" and device.type == "cpu" and _is_interpreting():
        return INTERPRETER
    if preferred in ("cuda", "triton") and not torch.cuda.is_available():
        alternative = ", or TRITON_INTERPRET=1" if preferred == "triton" else ""
        raise RuntimeError(f'the "{preferred}" backend needs an NVIDIA GPU{alternative}')
    return gpu_of(device)


def _why_no_kernel(case: Case, gpu: Gpu | None, preferred: str) -> str | None:
    if preferred == "torch":
        return "nothing goes before the torch backend when it is asked for"
    if gpu is None:
        return f"kernels need Linux and an NVIDIA GPU of sm_80 or newer, and the tensors are on {case.device}"
    if rare := case.dtypes - KERNEL_DTYPES:
        return f"no kernel takes {rare.pop()}"
    if gpu is INTERPRETER and torch.bfloat16 in case.dtypes:
        return "Triton's interpreter rounds bfloat16 wrongly"
    if all(output.numel == 0 for output in case.outputs):
        return "the result is empty"
    return None


def choose(primitive: str, case: Case, preferred: str) -> tuple[Choice, Launch | None]:
    """Prepare the first kernel that takes `case`. With none, the torch backend serves, and there is no launch."""
    return choose_on(find_target(case.device, preferred), primitive, case, preferred)


def choose_on(gpu: Gpu | None, primitive: str, case: Case, preferred: str) -> tuple[Choice, Launch | None]:
    """The same, for a kernel that builds on another. It names its own backend, so that a failed build declines both."""
    reasons = [] if preferred == AUTOMATIC else [f"the {preferred} backend was asked for"]
    if reason := _why_no_kernel(case, gpu, preferred):
        reasons.append(reason)
    elif gpu is not None:
        entries = [entry for entry in REGISTRY[primitive, gpu.key] if entry.where is None or entry.where(case)]
        for entry in sorted(entries, key=lambda entry: entry.backend != preferred):
            launch = _try_kernel(entry, case, gpu, preferred)
            if not isinstance(launch, str):
                reasons.append(f"{entry.kernel} is the first that takes the call")
                return Choice(entry.backend, entry.kernel, entry.policy, gpu.key, tuple(reasons)), launch
            reasons.append(f"{entry.kernel} declines: {launch}")
    return Choice("torch", f"{primitive}.reference", None, gpu.key if gpu else None, tuple(reasons)), None


def _try_kernel(entry: Entry, case: Case, gpu: Gpu, preferred: str) -> Launch | str:
    """The kernel's launch, or its reason to decline."""
    if entry.backend == "triton" and not has_triton():
        return "triton is not installed"
    try:
        if entry.backend == "triton":  # a CUDA kernel may be in the cache, and need no compiler
            require_available("triton")
            with building("triton"):
                _import_kernel(entry.kernel)
        if reason := entry.module.declines(case, entry.policy, gpu):
            return reason
        return case.bind(lambda part: entry.module.prepare(part, entry.policy, gpu))
    except BuildError as error:
        fall_back(error, preferred)
        return f"it cannot be built: {error.cause}"
