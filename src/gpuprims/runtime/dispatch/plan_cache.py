"""A bounded cache of plans, keyed on the metadata of a call's arguments and never on their contents or addresses.

A key and a guard on the arguments' types, dtypes, devices and ranks pick a signature. Its plans each serve a class of
sizes and strides, so their number does not grow with the shapes that a program has seen.
"""

import functools
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gpuprims.runtime.dispatch.plan import Plan
from gpuprims.runtime.problem import TensorSpec, TensorStandIn, is_integral
from gpuprims.runtime.symbolic import Frame, Program, Trace
from gpuprims.runtime.torch_internals import guard_of_any_size

MAX_KEYS = 1024
MAX_PLANS = 512  # of a signature
MAX_FRAMES = 128  # that a signature keeps, for the sizes that came last

Arguments = tuple[Any, ...]
Found = tuple[Plan, Frame]


class _Branch(NamedTuple):
    """A node of a trace tree: sizes that fail one of its guards go on to the plan that was made for such sizes."""

    program: Program
    plan: Plan
    exits: "dict[int | None, _Branch]"


class _NoPlanError(KeyError):
    pass


def _generate_reader(arguments: Arguments, numbers: Arguments, target: Callable[..., Any]) -> Callable[..., Any]:
    """A function of such arguments and numbers, which passes their sizes to `target`, or gives None for others.

    It is generated because loops over the arguments would add a tenth to a small call.
    """
    tensors = {f"a{at}": value for at, value in enumerate(arguments) if isinstance(value, Tensor)}
    others = {f"a{at}": value for at, value in enumerate(arguments) if f"a{at}" not in tensors}
    scope: dict[str, Any] = {"target": target, **{f"type_{name}": type(value) for name, value in others.items()}}
    conditions = [f"type({name}) is type_{name}" for name in others]
    has_twins = len(set(map(id, tensors.values()))) < len(tensors)  # torch's guard refuses a tensor that comes twice
    for at, names in enumerate([[name] for name in tensors] if has_twins else [list(tensors)]):
        scope[f"guard{at}"] = guard_of_any_size(*map(tensors.__getitem__, names))
        conditions.append(f"guard{at}({', '.join(names)})")
    if any(is_integral(tensor.dtype) for tensor in tensors.values()):  # which may be promoted to the default dtype
        scope.update(default_dtype=torch.get_default_dtype, dtype=torch.get_default_dtype())
        conditions.append("default_dtype() is dtype")
    parameters = [f"a{at}" for at in range(len(arguments) + len(numbers))]
    sizes = [f"{name}.shape, {name}.stride()" for name in tensors]
    sizes += [name for name, number in zip(parameters[len(arguments) :], numbers, strict=True) if number is not None]
    return eval(
        f"lambda {', '.join(parameters)}: target({', '.join(sizes)}) if {' and '.join(conditions)} else None", scope
    )


def make_symbolic(trace: Trace, arguments: Arguments, numbers: Arguments) -> tuple[Arguments, Arguments]:
    """Their sizes become the parameters of the trace's program, in the order that a reader passes them."""

    def stand_in(tensor: Tensor) -> TensorStandIn:
        spec = TensorSpec(trace.parameter(tensor.shape), trace.parameter(tensor.stride()), tensor.dtype)
        return TensorStandIn(spec, tensor.device)

    arguments = tuple([stand_in(value) if isinstance(value, Tensor) else value for value in arguments])
    return arguments, tuple([None if number is None else trace.parameter(number) for number in numbers])


class _Signature:
    def __init__(self, arguments: Arguments, numbers: Arguments) -> None:
        self._roots: dict[int | None, _Branch] = {}
        self._count = 0
        # An entry leaves for each that comes, so ever-new sizes give the garbage collector nothing to do.
        self.find = _generate_reader(arguments, numbers, functools.lru_cache(MAX_FRAMES)(self._search))
        self.read_sizes = _generate_reader(arguments, numbers, lambda *sizes: sizes)

    def _search(self, *sizes: Any) -> Found:
        branch = self._roots.get(None)
        while branch is not None:
            frame = branch.program(*sizes)
            if not isinstance(frame, int):
                return branch.plan, frame
            branch = branch.exits.get(frame)
        raise _NoPlanError  # which lru_cache does not remember

    def add(self, sizes: Arguments, program: Program, plan: Plan) -> None:
        if self._count >= MAX_PLANS:
            self._roots, self._count = {}, 0
        exits, guard = self._roots, None
        while guard in exits:
            branch = exits[guard]
            exits, outcome = branch.exits, branch.program(*sizes)
            if not isinstance(outcome, int):  # another thread was quicker
                return
            guard = outcome
        exits[guard] = _Branch(program, plan, {})
        self._count += 1


class PlanCache(dict[Hashable, tuple[_Signature, ...]]):
    """A key holds whatever a plan depends on besides its arguments' metadata and `numbers`, which are sizes too."""

    def find(self, key: Hashable, arguments_and_numbers: Arguments) -> Found | None:
        try:
            for signature in self[key]:
                if found := signature.find(*arguments_and_numbers):
                    return found
        except (KeyError, TypeError):  # an option that cannot be hashed gets its error from the checks
            pass
        return None

    def add(self, key: Hashable, arguments: Arguments, numbers: Arguments, program: Program, plan: Plan) -> Found:
        if len(self) >= MAX_KEYS:
            self.clear()
        for signature in self.get(key, ()):
            if sizes := signature.read_sizes(*arguments, *numbers):
                break
        else:
            signature = _Signature(arguments, numbers)
            sizes = signature.read_sizes(*arguments, *numbers)
            self[key] = (*self.get(key, ()), signature)
        signature.add(sizes, program, plan)
        return plan, program(*sizes)  # type: ignore[return-value]
