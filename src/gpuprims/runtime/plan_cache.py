"""A bounded cache of plans, keyed on the metadata of a call's arguments and never on their contents or addresses."""

from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor
from torch._C._dynamo.guards import TensorGuards

from gpuprims.runtime.case import is_integral
from gpuprims.runtime.plan import Plan

MAX_KEYS = 2048
MAX_PLANS_PER_KEY = 16

Guard = Callable[[Any], bool]


def _guard(value: object) -> Guard:
    if isinstance(value, Tensor):
        # In one call, where Python would need eight: the type, dtype, device, sizes, strides, requires_grad and
        # dispatch keys. Those include the thread's, so dispatch modes, tracing and torch.func fail the guard.
        return TensorGuards(value, dynamic_dims_sizes=None, dynamic_dims_strides=None).check  # type: ignore[call-arg]
    kind = type(value)
    return lambda other: type(other) is kind


class PlanCache:
    """`key` holds whatever a plan depends on besides its arguments' metadata, their number included."""

    def __init__(self) -> None:
        self._plans: dict[Hashable, tuple[tuple[tuple[tuple[int, Guard], ...], Plan], ...]] = {}

    def __len__(self) -> int:
        return len(self._plans)

    def find(self, key: Hashable, arguments: tuple[Any, ...]) -> Plan | None:
        try:
            candidates = self._plans[key]
        except (KeyError, TypeError):  # an option that cannot be hashed gets its error from the checks
            return None
        for guards, plan in candidates:
            for at, guard in guards:
                if not guard(arguments[at]):
                    break
            else:
                return plan
        return None

    def add(self, key: Hashable, arguments: tuple[Any, ...], plan: Plan) -> None:
        if len(self._plans) >= MAX_KEYS:
            self.clear()
        guards = tuple(enumerate(map(_guard, arguments)))
        if any(isinstance(value, Tensor) and is_integral(value.dtype) for value in arguments):
            default = torch.get_default_dtype()  # which integers may be promoted to
            guards += ((0, lambda _: torch.get_default_dtype() is default),)
        self._plans[key] = ((guards, plan), *self._plans.get(key, ())[: MAX_PLANS_PER_KEY - 1])

    def clear(self) -> None:
        self._plans.clear()
