"""The one registry: for each primitive, the kernels to try in order, each with its policy for every architecture.

A kernel is a module with two functions:

    declines(problem, policy, gpu) -> str | None    why it cannot take the problem
    prepare(problem, policy, gpu) -> Launch         does all the work that depends on metadata alone

Both may be given symbolic sizes; see runtime/symbolic.py. `prepare` may build on other operations through
`Operation.nest`. The module is imported when a call first reaches it, so a process that stays on one backend never
loads the other.

An entry's `where` looks at dtypes and options, and never at sizes. So the entries that it admits are all that any shape
of a call can reach, and `possible_builds` lists them. It has a CUDA kernel prepare even sizes that it declines.
"""

import functools
import importlib
import importlib.util
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from types import ModuleType
from typing import Any, NamedTuple

import torch

from gpuprims.runtime.architecture import ARCHITECTURES, INTERPRETER, Gpu, gpu_of
from gpuprims.runtime.backend import AUTOMATIC, check_backend
from gpuprims.runtime.compiler.fallback import BuildError, building, fall_back, require_available
from gpuprims.runtime.compiler.spec import BuildSpec
from gpuprims.runtime.dispatch.plan import copying_inputs
from gpuprims.runtime.dispatch.preparation import Preparation, dry_run, dry_run_gpu, preparing
from gpuprims.runtime.dispatch.recording import Call
from gpuprims.runtime.problem import KERNEL_DTYPES, Launch, Problem


class PolicyTable(dict[str, Any]):
    """A kernel's tuned values: `PolicyTable(policy, sm_89=other)` gives that key its own, and all others the first."""

    def __init__(self, default: object, **by_key: object) -> None:
        if unknown := by_key.keys() - {*ARCHITECTURES, INTERPRETER.key}:
            raise ValueError(f"there is no architecture {', '.join(unknown)}")
        super().__init__(by_key)
        self.default = default

    def __missing__(self, key: str) -> Any:
        return self.default


class Entry(NamedTuple):
    kernel: str  # its module, as "primitive.backend.module"
    policies: PolicyTable
    where: Callable[[Any], bool]
    when: Callable[[Any], bool]

    @property
    def backend(self) -> str:
        return self.kernel.split(".")[1]


REGISTRY: defaultdict[str, list[Entry]] = defaultdict(list)  # by primitive


def register(
    kernel: str,
    policies: PolicyTable | None = None,
    where: Callable[[Any], bool] = lambda problem: True,
    when: Callable[[Any], bool] = lambda problem: True,
) -> None:
    """Append `kernel` to its primitive's list. It may have another place further down.

    `where` limits this place to some kinds of problem, and `when` to some sizes of them, without importing the kernel.
    """
    table = PolicyTable(None) if policies is None else policies
    REGISTRY[kernel.partition(".")[0]].append(Entry(kernel, table, where, when))


def policies_of(kernel: str, problem: Problem, gpu: Gpu) -> list[Any]:
    """The kernel's policy at each of its places in the registry that admits this kind of problem."""
    entries = REGISTRY[kernel.partition(".")[0]]
    return [entry.policies[gpu.key] for entry in entries if entry.kernel == kernel and entry.where(problem)]


def of_kind(*kinds: type[Problem]) -> Callable[[Any], bool]:
    """A `where` for a primitive that has several kinds of problem."""
    return lambda problem: isinstance(problem, kinds)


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
    if gpu := dry_run_gpu.get():
        return gpu
    if preferred == "triton" and not has_triton():
        raise RuntimeError('the "triton" backend needs the triton package')
    if preferred == "triton" and device.type == "cpu" and _is_interpreting():
        return INTERPRETER
    if preferred in ("cuda", "triton") and not torch.cuda.is_available():
        alternative = ", or TRITON_INTERPRET=1" if preferred == "triton" else ""
        raise RuntimeError(f'the "{preferred}" backend needs an NVIDIA GPU{alternative}')
    return gpu_of(device)


def _why_no_kernel(problem: Problem, gpu: Gpu | None, preferred: str) -> str | None:
    if preferred == "torch":
        return "no kernel is tried"
    if gpu is None:
        return f"kernels need Linux and an NVIDIA GPU of sm_80 or newer, and the tensors are on {problem.device}"
    if unsupported := problem.dtypes - KERNEL_DTYPES:
        return f"no kernel takes {unsupported.pop()}"
    if gpu is INTERPRETER and torch.bfloat16 in problem.dtypes:
        return "Triton's interpreter rounds bfloat16 wrongly"
    if all(output.numel == 0 for output in problem.outputs):
        return "the result is empty"
    return None


def choose(
    primitive: str, name: str, problem: Problem, preferred: str, operands: Sequence[Any] | None = None
) -> tuple[Call, Launch | None]:
    """Prepare the first kernel that takes `problem`. With none, the torch backend serves, and there is no launch.

    Given `operands`, the launch first copies those whose layout the kernel does not take.
    """
    gpu = find_target(problem.device, preferred)
    key = gpu.key if gpu else None
    reasons = [] if preferred == AUTOMATIC else [f"the {preferred} backend was asked for"]
    if reason := _why_no_kernel(problem, gpu, preferred):
        reasons.append(reason)
    elif gpu is not None:
        for entry in _candidates(primitive, problem, gpu, preferred):
            if not entry.when(problem):
                continue
            preparation = Preparation(problem.device, preferred)
            launch = _try_kernel(entry, problem, gpu, preparation, operands)
            if not isinstance(launch, str):
                reasons.append(f"{entry.kernel} is the first that takes the call")
                choice = (entry.backend, entry.kernel, entry.policies[gpu.key], key, tuple(reasons))
                children, builds = tuple(preparation.children), tuple(preparation.builds)
                return Call(name, *choice, children=children, builds=builds, problem=problem), launch
            reasons.append(f"{entry.kernel} declines: {launch}")
    return torch_call(primitive, name, reasons, architecture=key, problem=problem), None


def torch_call(primitive: str, name: str, reasons: list[str], **fields: Any) -> Call:
    return Call(name, "torch", f"{primitive}.reference", reasons=tuple(reasons), **fields)


def _candidates(primitive: str, problem: Problem, gpu: Gpu, preferred: str) -> list[Entry]:
    entries = [entry for entry in REGISTRY[primitive] if entry.where(problem)]
    if gpu is INTERPRETER:
        return [entry for entry in entries if entry.backend == "triton"]
    return entries if preferred == AUTOMATIC else sorted(entries, key=lambda entry: entry.backend != preferred)


def _try_kernel(
    entry: Entry, problem: Problem, gpu: Gpu, preparation: Preparation, operands: Sequence[Any] | None
) -> Launch | str:
    """The kernel's launch, or its reason to decline."""
    is_triton, policy = entry.backend == "triton", entry.policies[gpu.key]
    if is_triton and not has_triton():
        return "triton is not installed"
    try:
        if is_triton:  # a CUDA kernel may be in the cache, and need no compiler
            require_available("triton")
            with building("triton"):
                _import_kernel(entry.kernel)
        if reason := _import_kernel(entry.kernel).declines(problem, policy, gpu):
            return reason
        with preparing(preparation):
            launch = _prepare(entry, problem, gpu)
            if not (is_triton or preparation.builds or any(map(_runs_cuda, preparation.children))):
                require_available("cuda")  # a composition of CUDA kernels is no choice for Triton's
            return launch if operands is None else copying_inputs(problem, launch, operands)
    except BuildError as error:
        fall_back(error, preparation.preferred)
        return f"it cannot be built: {error.cause}"


def _runs_cuda(call: Call) -> bool:
    return any(each.builds for each in call.walk())


def _prepare(entry: Entry, problem: Problem, gpu: Gpu) -> Launch:
    return problem.bind(lambda part: _import_kernel(entry.kernel).prepare(part, entry.policies[gpu.key], gpu))


def possible_builds(calls: Iterable[Call], gpu: Gpu) -> list[BuildSpec]:
    """The CUDA units that these calls and all that they nest could need, at any size and in any layout."""
    units: dict[BuildSpec, None] = {}
    pending, seen = list(calls), []
    for call in pending:
        if (problem := call.problem) is None or problem in seen or _why_no_kernel(problem, gpu, AUTOMATIC):
            continue
        seen.append(problem)
        preparation = Preparation(problem.device, AUTOMATIC)
        with dry_run(gpu), preparing(preparation):
            for entry in REGISTRY[call.kernel.partition(".")[0]]:
                if entry.backend == "cuda" and entry.where(problem):
                    _prepare(entry, problem, gpu)
            problem.prepare_possible_copies()
        units.update((build.unit, None) for build in preparation.builds)
        pending += preparation.children
    return list(units)
