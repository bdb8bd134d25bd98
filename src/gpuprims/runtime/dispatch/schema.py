"""An operation's parameters and results, parsed from its schema, and their form in the op registered with torch.

Operands are the leading tensors and `Scalar`s, with at most one `Tensor[]`. Only their metadata picks a plan, and they
travel as one flat tuple. Options are all the other parameters, and pick a plan by value. But a `SymInt` option is a
size, which may change as freely as those of the operands.

The registered op differs in three ways. It takes a `ScalarType` by name, since AOTInductor in torch 2.11 delivers the
wrong one. Each `Scalar` has a companion that holds, as text, a value that a graph cannot hold as a number. And it
takes the backend, so that a traced graph keeps the one that it was traced under.
"""

import math
from collections import namedtuple
from collections.abc import Callable, Sequence
from typing import Any

import torch

from gpuprims.runtime.checks import INT64_LIMIT
from gpuprims.runtime.torch_internals import parse_schema

Values = tuple[Any, ...]

_DTYPES_BY_NAME = {str(value): value for value in vars(torch).values() if isinstance(value, torch.dtype)}


def _needs_text(number: Any) -> bool:
    """As a constant Scalar, AOTInductor takes only int64 and finite floats, and torch.jit.trace takes no bool."""
    if not torch.compiler.is_exporting():
        return isinstance(number, bool) and torch.jit.is_tracing()
    from torch.fx.experimental.symbolic_shapes import has_static_value  # slow to import

    if not isinstance(number, (int, float)) or not has_static_value(number):
        return isinstance(number, complex)
    return isinstance(number, bool) or not abs(number) < (INT64_LIMIT if isinstance(number, int) else math.inf)


def parse_number(text: str) -> complex:
    if text in ("False", "True"):
        return text == "True"
    return complex(text) if "j" in text else int(text) if text.lstrip("-").isdecimal() else float(text)


def _is_size(jit_type: Any) -> bool:
    kind = jit_type.kind()
    return _is_size(jit_type.getElementType()) if kind == "OptionalType" else kind == "SymIntType"


class Schema:
    def __init__(self, text: str) -> None:
        parsed = parse_schema(text)
        self.name: str = parsed.name
        self.names: list[str] = [parameter.name for parameter in parsed.arguments]
        self.result_count = len(parsed.returns)
        # The op then gives a list, where a plan gives a tuple, or one tensor alone. It takes no `out`.
        self.returns_list = [str(result.type) for result in parsed.returns] == ["List[Tensor]"]
        self.arguments: Any = namedtuple("Arguments", self.names)  # type: ignore[misc]

        types = [str(parameter.real_type) for parameter in parsed.arguments]
        self._is_optional = [name.startswith("Optional[") for name in types]

        def positions_of(*wanted: str) -> list[int]:
            return [at for at, name in enumerate(types) if any(name in (each, f"Optional[{each}]") for each in wanted)]

        self._dtypes, self._scalars = positions_of("ScalarType"), positions_of("number")
        self.integer_positions, self.number_positions = positions_of("int"), positions_of("int", "number")
        operands, lists = positions_of("Tensor", "List[Tensor]", "number"), positions_of("List[Tensor]")
        if operands != list(range(len(operands))) or len(lists) > 1:
            raise ValueError(f"the operands of {self.name} must come first, and hold at most one list")
        self._operand_count, self._list = len(operands), lists[0] if lists else None

        self._is_size = [_is_size(parameter.real_type) for parameter in parsed.arguments[len(operands) :]]
        self.split_options = self._generate_split()

        parameters, arrow, results = text.replace("ScalarType", "str").rpartition(") ->")
        texts = "".join(f", str? {self.names[at]}_text" for at in self._scalars)
        self.registered_text = f"{parameters}{texts}, str backend{arrow}{results}"

    def by_name(self, target: Callable[[Values, Values, Any], Any]) -> Callable[..., Any]:
        """A function that takes the parameters and `out` as keywords, and calls `target(operands, options, out)`.

        Optional ones default to None. It is generated, as a dataclass's __init__ is, because sorting keywords out of a
        dict would add 5% to a small call.
        """
        keywords = [name + "=None" * optional for name, optional in zip(self.names, self._is_optional, strict=True)]
        values = ["*" * (at == self._list) + name + "," for at, name in enumerate(self.names)]
        operands, options = "".join(values[: self._operand_count]), "".join(values[self._operand_count :])
        scope: dict[str, Any] = {"_target": target}
        exec(
            f"def {self.name}(*, {','.join(keywords)}, out=None): return _target(({operands}), ({options}), out)", scope
        )
        return scope[self.name]

    def _generate_split(self) -> Callable[..., tuple[Values, Values]]:
        """A function of the options, which gives their part of a plan's key, and those that are sizes.

        The key has their types too, since True and 1.0 equal 1 but are no dim.
        """
        options = dict(zip(self.names[self._operand_count :], self._is_size, strict=True))
        key = "".join(f"type({name})," + f"{name}," * (not is_size) for name, is_size in options.items())
        sizes = "".join(f"{name}," for name, is_size in options.items() if is_size)
        return eval(f"lambda {','.join(options)}: (({key}), ({sizes}))")

    def with_sizes(self, options: Values, sizes: Values) -> Values:
        given = iter(sizes)
        return tuple([next(given) if is_size else old for old, is_size in zip(options, self._is_size, strict=True)])

    def group(self, operands: Values) -> Values:
        """One value for each operand of the schema."""
        if self._list is None:
            return operands
        end = len(operands) - (self._operand_count - self._list - 1)
        return (*operands[: self._list], list(operands[self._list : end]), *operands[end:])

    def flatten(self, grouped: Sequence[Any]) -> Values:
        if self._list is None:
            return tuple(grouped)
        return (*grouped[: self._list], *grouped[self._list], *grouped[self._list + 1 :])

    def split(self, values: Sequence[Any]) -> tuple[Values, Values]:
        """The operands and the options, from one value for each parameter."""
        return self.flatten(values[: self._operand_count]), tuple(values[self._operand_count :])

    def from_op(self, result: Any) -> Any:
        return result if not self.returns_list else tuple(result) if len(result) > 1 else result[0]

    def to_op(self, result: Any) -> Any:
        return result if not self.returns_list else list(result) if isinstance(result, tuple) else [result]

    def encode(self, operands: Values, options: Values, backend: str) -> list[Any]:
        """The registered op's arguments."""
        values = [*self.group(operands), *options]
        for at in self._dtypes:
            values[at] = None if values[at] is None else str(values[at])
        for at in self._scalars:
            as_text = _needs_text(values[at])
            values.append(str(values[at]) if as_text else None)
            values[at] = 0 if as_text else values[at]
        return [*values, backend]

    def decode(self, arguments: Sequence[Any]) -> tuple[Values, Values, str]:
        """The operands, options and backend of a call of the registered op."""
        *values, backend = arguments
        for at in reversed(self._scalars):
            if text := values.pop():
                values[at] = parse_number(text)
        for at in self._dtypes:
            values[at] = _DTYPES_BY_NAME.get(values[at], values[at])
        return (*self.split(values), backend)
