"""How each elementwise ATen op is written in a program's operations, which take real scalars of one dtype."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from gpuprims.scan.combine.program import COMPARISONS, OPS, SCALAR_DTYPES, Builder, scalar_dtypes

_OF_BOOLS = {"add": "bitwise_or", "maximum": "bitwise_or", "mul": "bitwise_and", "minimum": "bitwise_and"}


class Scalar:
    """A value of a program that is being built. Numbers beside it take its dtype."""

    def __init__(self, builder: Builder, number: int) -> None:
        self.builder, self.number, self.dtype = builder, number, builder.dtypes[number]

    def like(self, other: Any) -> "Scalar":
        return other if isinstance(other, Scalar) else Scalar(self.builder, self.builder.constant(other, self.dtype))

    def to(self, dtype: torch.dtype) -> "Scalar":
        return Scalar(self.builder, self.builder.cast(self.number, dtype))

    def apply(self, op: str, *others: Any) -> "Scalar":
        if self.dtype == torch.bool and op in COMPARISONS:  # Triton's true is -1 when it is ordered
            return self.to(torch.int32).apply(op, self.like(others[0]).to(torch.int32))
        op = _OF_BOOLS.get(op, op) if self.dtype == torch.bool else op
        return Scalar(self.builder, self.builder.apply(op, self.number, *[self.like(x).number for x in others]))

    def __add__(self, other: Any) -> "Scalar":
        return self.apply("add", other)

    def __sub__(self, other: Any) -> "Scalar":
        return self.apply("sub", other)

    def __mul__(self, other: Any) -> "Scalar":
        return self if not isinstance(other, Scalar) and other == 1 else self.apply("mul", other)

    def __truediv__(self, other: Any) -> "Scalar":
        return self.apply("div", other)

    def __and__(self, other: Any) -> "Scalar":
        return self.apply("bitwise_and", other)

    def __or__(self, other: Any) -> "Scalar":
        return self.apply("bitwise_or", other)

    def __neg__(self) -> "Scalar":
        return self * -1

    def __invert__(self) -> "Scalar":
        return self.apply("bitwise_xor", -1)


Value = tuple[Scalar, ...]  # one scalar, or a complex number's two


def convert(builder: Builder, value: Value | complex, dtype: torch.dtype) -> Value:
    """A value or a number in the scalars of `dtype`."""
    real = scalar_dtypes(dtype)[0]
    if str(real) not in SCALAR_DTYPES:
        raise NotImplementedError(f"it computes in no {dtype}")
    if not isinstance(value, tuple):
        numbers = (value.real, value.imag) if dtype.is_complex else (value,)
        return tuple([Scalar(builder, builder.constant(number, real)) for number in numbers])
    if dtype == torch.bool and len(value) == 2:
        return (value[0].to(dtype) | value[1].to(dtype),)
    halves = [scalar.to(real) for scalar in value]
    return (halves[0], halves[1] if len(halves) == 2 else halves[0].like(0)) if dtype.is_complex else (halves[0],)


def _where(condition: Scalar, chosen: Scalar, otherwise: Any) -> Scalar:
    builder = chosen.builder
    return Scalar(builder, builder.apply("where", condition.number, chosen.number, chosen.like(otherwise).number))


def _is_nan(x: Scalar) -> Scalar:
    return x.apply("ne", x)


def _is_short_of_floor(remainder: Scalar, divisor: Scalar) -> Scalar:
    """Whether a truncated division has rounded up."""
    return remainder.apply("ne", 0) & remainder.apply("lt", 0).apply("bitwise_xor", divisor.apply("lt", 0))


def _remainder(x: Scalar, y: Scalar) -> Scalar:
    rest = x.apply("fmod", y)
    return _where(_is_short_of_floor(rest, y), rest + y, rest)


def _divide(x: Scalar, y: Scalar, rounding_mode: str | None = None) -> Scalar:
    is_float = x.dtype.is_floating_point
    if rounding_mode != "floor":
        return x / y if rounding_mode is None else (x / y).apply("trunc") if is_float else x.apply("div_trunc", y)
    rest = x.apply("fmod", y)
    whole = ((x - rest) / y).apply("round") if is_float else x.apply("div_trunc", y)
    return _where(y.apply("ne", 0), _where(_is_short_of_floor(rest, y), whole - 1, whole), x / y if is_float else whole)


def _clamp(x: Scalar, min: Scalar | None = None, max: Scalar | None = None) -> Scalar:
    """As in torch, an item that equals a bound keeps its whole gradient."""
    x = x if min is None else _where(x.apply("lt", min) | _is_nan(min), min, x)
    return x if max is None else _where(x.apply("gt", max) | _is_nan(max), max, x)


# torch's decompositions of these two overflow in the branch that is not taken, which makes their gradients NaN.
def _softplus(x: Scalar, beta: Any = 1, threshold: Any = 20) -> Scalar:
    return _where((x * beta).apply("gt", threshold), x, (x * beta).apply("logaddexp", 0) / beta)


def _elu(x: Scalar, alpha: Any = 1, scale: Any = 1, input_scale: Any = 1) -> Scalar:
    return _where(x.apply("gt", 0), x, (_clamp(x, None, x.like(0)) * input_scale).apply("expm1") * alpha) * scale


def _whole_part(op: str) -> Callable[..., Scalar]:
    def rule(x: Scalar, **options: Any) -> Scalar:
        if options:
            raise NotImplementedError(f"{op} takes no {', '.join(options)}")
        return x.apply(op) if x.dtype.is_floating_point else x

    return rule


def _power(x: Scalar, exponent: Scalar) -> Scalar:
    if not x.dtype.is_floating_point:
        raise NotImplementedError("integers take only constant powers")
    return x.apply("pow", exponent)


def _times(x: Value, y: Value) -> Value:
    return (x[0] * y[0],) if len(x) == 1 else (x[0] * y[0] - x[1] * y[1], x[0] * y[1] + x[1] * y[0])


def _whole_power(x: Value, exponent: int) -> Value:
    if exponent < 2:
        return x if exponent else (x[0].like(1), x[0].like(0))[: len(x)]
    half = _whole_power(x, exponent // 2)
    return _times(_times(half, half), x) if exponent % 2 else _times(half, half)


def _over(x: Value, y: Value) -> Value:
    """Of complex numbers, scaled so that the divisor's square does not overflow."""
    scale = y[0].apply("abs").apply("maximum", y[1].apply("abs"))
    unit = (y[0] / scale, -(y[1] / scale))
    return tuple([half / scale / (unit[0] * unit[0] + unit[1] * unit[1]) for half in _times(x, unit)])


def _operation(op: str) -> Callable[..., Scalar]:
    return lambda x, *others: x.apply(op, *others)


# These take their operands in the result's dtype, or for a test, in the operands' common one.
_TESTS: dict[str, Callable[..., Scalar]] = {
    **{op: _operation(op) for op in COMPARISONS},
    "isnan": _is_nan,
    "isinf": lambda x: x.apply("abs").apply("eq", math.inf) if x.dtype.is_floating_point else _is_nan(x),
}
_OF_REALS: dict[str, Callable[..., Scalar]] = {
    **{op: _operation(op) for op in OPS.keys() - {"cast", "where", "div_trunc"}},
    **_TESTS,
    **{op: _whole_part(op) for op in ("floor", "ceil", "trunc", "round")},
    **{f"logical_{name}": _operation(f"bitwise_{name}") for name in ("and", "or", "xor")},
    "logical_not": Scalar.__invert__,
    "bitwise_not": Scalar.__invert__,
    "__lshift__": _operation("bitwise_left_shift"),
    "__rshift__": _operation("bitwise_right_shift"),
    "div": _divide,
    "floor_divide": lambda x, y: _divide(x, y, "floor"),
    "remainder": _remainder,
    "reciprocal": lambda x: x.like(1) / x,
    "rsqrt": lambda x: x.like(1) / x.apply("sqrt"),
    "softplus": _softplus,
    "elu": _elu,
    "pow": _power,
    "clamp": _clamp,
    "clamp_min": _clamp,
    "clamp_max": lambda x, max: _clamp(x, None, max),
    "relu": lambda x: _where(x.apply("le", 0), x.like(0), x),
    "sign": lambda x: x.apply("gt", 0).to(x.dtype) - x.apply("lt", 0).to(x.dtype),
    "fmax": lambda x, y: _where(x.apply("ge", y) | _is_nan(y), x, y),
    "fmin": lambda x, y: _where(x.apply("le", y) | _is_nan(y), x, y),
}


def _add(x: Value, y: Value, alpha: Value | None = None) -> Value:
    return tuple([a + b for a, b in zip(x, y if alpha is None else _times(y, alpha), strict=True)])


def _subtract(x: Value, y: Value, alpha: Value | None = None) -> Value:
    return tuple([a - b for a, b in zip(x, y if alpha is None else _times(y, alpha), strict=True)])


def _negate(x: Value) -> Value:
    return tuple([-half for half in x])


_OF_ANY: dict[str, Callable[..., Value]] = {
    "add": _add,
    "sub": _subtract,
    "rsub": lambda x, y, alpha=None: _subtract(y, x, alpha),
    "mul": _times,
    "neg": _negate,
    "_neg_view": _negate,
    "_conj": lambda x: (x[0], *_negate(x[1:])),
}
_OF_COMPLEX: dict[str, Callable[..., Value]] = {
    "div": _over,
    "reciprocal": lambda x: _over((x[0].like(1), x[0].like(0)), x),
    "exp": lambda x: (x[0].apply("exp") * x[1].apply("cos"), x[0].apply("exp") * x[1].apply("sin")),
    "eq": lambda x, y: (x[0].apply("eq", y[0]) & x[1].apply("eq", y[1]),),
    "ne": lambda x, y: (x[0].apply("ne", y[0]) | x[1].apply("ne", y[1]),),
}

_COPIES = ("to", "_to_copy", "convert_element_type", "clone", "alias", "expand", "broadcast_in_dim")
# Gives the value from the op's arguments.
_CONSTANTS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("zeros_like", "new_zeros"), lambda args: 0),
    **dict.fromkeys(("ones_like", "new_ones"), lambda args: 1),
    **dict.fromkeys(("full_like", "new_full", "full", "scalar_tensor"), lambda args: args[-1]),
}
_SPECIAL = ("where", "masked_fill", "complex", "view_as_real", "select")


def has_rule(name: str) -> bool:
    return any(name in table for table in (_OF_REALS, _OF_ANY, _COPIES, _CONSTANTS, _SPECIAL))


def apply_rule(
    name: str, builder: Builder, dtype: torch.dtype, values: Mapping[Tensor, Value], args: Any, kwargs: Any
) -> Value:
    """The value of the op's result, which has `dtype`. `values` has those of its tensors."""

    def operand(x: Any, dtype: torch.dtype = dtype) -> Any:
        if isinstance(x, Tensor) and x not in values:
            raise NotImplementedError("it makes a tensor of its own")
        is_option = x is None or isinstance(x, str)
        return x if is_option else convert(builder, values[x] if isinstance(x, Tensor) else x, dtype)

    first = args[0]
    if name in _COPIES or name in _CONSTANTS:
        return operand(first if name in _COPIES else _CONSTANTS[name](args))
    if name in ("where", "masked_fill"):
        condition, chosen, otherwise = args if name == "where" else (*args[1:], first)
        (is_chosen,) = operand(condition, torch.bool)
        return tuple([_where(is_chosen, *pair) for pair in zip(operand(chosen), operand(otherwise), strict=True)])
    if name == "complex":
        return (*operand(first, dtype.to_real()), *operand(args[1], dtype.to_real()))
    if name == "view_as_real":
        return values[first]
    if name == "select":  # of a complex number's halves
        if first.is_complex() or len(values[first]) != 2:
            raise NotImplementedError("select is not elementwise")
        return (values[first][args[2]],)
    if name == "abs" and first.is_complex():
        return (values[first][0].apply("hypot", values[first][1]),)
    if name == "pow" and not isinstance(args[1], (Tensor, complex)) and 0 <= args[1] <= 64 and args[1] % 1 == 0:
        return _whole_power(operand(first), int(args[1]))

    computed = torch.result_type(first, args[-1]) if name in _TESTS else dtype
    operands, options = [operand(x, computed) for x in args], {key: operand(x, computed) for key, x in kwargs.items()}
    if rule := _OF_ANY.get(name) or (computed.is_complex and _OF_COMPLEX.get(name)):
        return convert(builder, rule(*operands, **options), dtype)
    if computed.is_complex:
        raise NotImplementedError(f"{name} takes no complex numbers")

    def alone(x: Any) -> Any:
        return x[0] if isinstance(x, tuple) else x

    result = _OF_REALS[name](*map(alone, operands), **{key: alone(x) for key, x in options.items()})
    return convert(builder, (result,), dtype)
