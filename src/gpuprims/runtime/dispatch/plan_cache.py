"""A bounded cache of plans, keyed on the metadata of a call's arguments and never on their contents or addresses."""

import operator
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import torch
from torch import Tensor

from gpuprims.runtime.problem import is_integral
from gpuprims.runtime.torch_internals import metadata_guard

MAX_KEYS = 2048
MAX_PLANS_PER_KEY = 16

Plan = TypeVar("Plan")
Arguments = tuple[Any, ...]
Guard = Callable[[Arguments], bool]


def _guard(arguments: Arguments) -> Guard:
    positions = [at for at, value in enumerate(arguments) if isinstance(value, Tensor)]
    tensors = [arguments[at] for at in positions]
    kinds = [(at, type(value)) for at, value in enumerate(arguments) if at not in positions]
    take = operator.itemgetter(*positions if len(positions) > 1 else [slice(positions[0], positions[0] + 1)])
    check = metadata_guard(*tensors)
    if len(set(map(id, tensors))) < len(tensors):  # torch's check refuses a tensor that comes twice
        checks = list(map(metadata_guard, tensors))
        check = lambda *others: all(own(other) for own, other in zip(checks, others, strict=True))  # noqa: E731
    # Integers may be promoted to it.
    default_dtype = torch.get_default_dtype() if any(is_integral(tensor.dtype) for tensor in tensors) else None

    def guard(arguments: Arguments) -> bool:
        for at, kind in kinds:
            if type(arguments[at]) is not kind:
                return False
        return check(*take(arguments)) and (default_dtype is None or default_dtype is torch.get_default_dtype())

    return guard


class PlanCache(dict[Hashable, tuple[tuple[Guard, Plan], ...]]):
    """A key holds whatever a plan depends on besides its arguments' metadata, their number included."""

    def find(self, key: Hashable, arguments: Arguments) -> Plan | None:
        try:
            for guard, plan in self[key]:
                if guard(arguments):
                    return plan
        except (KeyError, TypeError):  # an option that cannot be hashed gets its error from the checks
            pass
        return None

    def add(self, key: Hashable, arguments: Arguments, plan: Plan) -> None:
        if len(self) >= MAX_KEYS:
            self.clear()
        self[key] = ((_guard(arguments), plan), *self.get(key, ())[: MAX_PLANS_PER_KEY - 1])
