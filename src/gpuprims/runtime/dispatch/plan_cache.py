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
from gpuprims.runtime.torch_internals import guard_of_any_size, guard_of_these_sizes

MAX_KEYS = 1024
MAX_PLANS = 512  # of a signature
MAX_FRAMES = 128  # that a signature keeps, for the sizes that came last
MIN_REPEATS = 16  # of one call's sizes in a row, which repay making a guard for just them

Arguments = tuple[Any, ...]
Found = tuple[Plan, Frame]


class _Branch(NamedTuple):
    """A node of a trace tree: sizes that fail one of its guards go on to the plan that was made for such sizes."""

    program: Program
    plan: Plan
    exits: "dict[int | None, _Branch]"


class _NoPlanError(KeyError):
    pass


class _Matchers:
    """Makes the functions that match a call against a signature's guards. They are generated, because loops over the
    arguments would add a tenth to a small call.
    """

    def __init__(self, arguments: Arguments, numbers: Arguments) -> None:
        tensors = [at for at, value in enumerate(arguments) if isinstance(value, Tensor)]
        scope: dict[str, Any] = {f"type{at}": type(value) for at, value in enumerate(arguments) if at not in tensors}
        conditions = [f"type(a{at}) is type{at}" for at in range(len(arguments)) if at not in tensors]
        # torch's guard refuses a tensor twice, so a repeated one is only compared with its first place.
        firsts = {id(arguments[at]): at for at in reversed(tensors)}
        conditions += [f"a{at} is a{first}" for at in tensors if (first := firsts[id(arguments[at])]) != at]
        self._guarded = sorted(firsts.values())
        conditions.append(f"guard({', '.join(f'a{at}' for at in self._guarded)})")
        if any(is_integral(arguments[at].dtype) for at in tensors):  # which may be promoted to the default dtype
            scope.update(default_dtype=torch.get_default_dtype, dtype=torch.get_default_dtype())
            conditions.append("default_dtype() is dtype")
        given = [at for at, number in enumerate(numbers, len(arguments)) if number is not None]
        parameters = ", ".join(f"a{at}" for at in range(len(arguments) + len(numbers)))
        sizes = ", ".join([f"a{at}.shape, a{at}.stride()" for at in tensors] + [f"a{at}" for at in given])
        is_like, is_same = " and ".join(conditions), "".join(f"a{at} == numbers[{at}] and " for at in given)
        self._for_any_size = eval(
            f"lambda guard, target: lambda {parameters}: target({sizes}) if {is_like} else None", scope
        )
        self._for_same_size = eval(
            f"lambda guard, numbers, found, search: lambda {parameters}: "
            f"found if {is_same}{is_like} else search({parameters})",
            scope,
        )

    def for_any_size(self, arguments: Arguments, target: Callable[..., Any]) -> Callable[..., Any]:
        """A matcher that passes a call's sizes to `target`, or gives None if it differs in more than sizes."""
        return self._for_any_size(guard_of_any_size(*map(arguments.__getitem__, self._guarded)), target)

    def for_same_size(self, call: Arguments, found: Found, search: Callable[..., Any]) -> Callable[..., Any]:
        """A matcher that gives `found` for this call's sizes, without reading them in Python, and else searches."""
        numbers = [value if type(value) is int else None for value in call]  # a tensor must not be kept alive
        return self._for_same_size(guard_of_these_sizes(*map(call.__getitem__, self._guarded)), numbers, found, search)


def make_symbolic(trace: Trace, arguments: Arguments, numbers: Arguments) -> tuple[Arguments, Arguments]:
    """Their sizes become the parameters of the trace's program, in the order that a matcher passes them."""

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
        search, self.matchers = functools.lru_cache(MAX_FRAMES)(self._search), _Matchers(arguments, numbers)
        self.find = self.find_any = self.matchers.for_any_size(arguments, search)
        self.read_sizes = self.matchers.for_any_size(arguments, lambda *sizes: sizes)
        self.last: Found | None = None
        self.repeats = 0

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
                found: Found = signature.find(*arguments_and_numbers)
                if not found:
                    continue
                if found is not signature.last:
                    signature.last, signature.repeats, signature.find = found, 0, signature.find_any
                elif signature.repeats < MIN_REPEATS:
                    signature.repeats += 1
                    if signature.repeats == MIN_REPEATS:
                        signature.find = signature.matchers.for_same_size(
                            arguments_and_numbers, found, signature.find_any
                        )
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
