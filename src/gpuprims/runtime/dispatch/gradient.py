"""Gives one derivative to both of an operation's routes: the eager one, and the registered op."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gpuprims.runtime.backend import preference, use_backend
from gpuprims.runtime.dispatch.plan import Result
from gpuprims.runtime.dispatch.schema import Schema, Values
from gpuprims.runtime.torch_internals import direct_apply


class Gradient(NamedTuple):
    save: Callable[[Any, Result, Any], None]  # (ctx, result, arguments), which has a field for each parameter
    backward: Callable[..., dict[str, Any]]  # (ctx, *upstream) -> gradients by operand, with a list for a list


def register_gradient(
    gradient: Gradient, schema: Schema, op: Any, library: torch.library.Library
) -> Callable[..., Any]:
    """Returns the eager route, which takes the operands and then the pair of a plan's `run` and the options."""
    names, make_arguments = schema.names, schema.arguments._make

    def save(ctx: Any, result: Result, operands: Values, options: Values, backend: str) -> None:
        ctx.backend = backend
        gradient.save(ctx, result, make_arguments(schema.group(operands) + options))

    def backward(ctx: Any, *upstream: Tensor) -> Values:
        if ctx.backend != preference.backend:
            with use_backend(ctx.backend):
                return backward(ctx, *upstream)
        return tuple(map(gradient.backward(ctx, *upstream).get, names))

    def op_backward(ctx: Any, *upstream: Tensor) -> Values:
        upstream = upstream[0] if schema.returns_list else upstream  # type: ignore[assignment]
        return backward(ctx, *upstream) + (None,) * (len(ctx.needs_input_grad) - len(names))

    def eager_forward(ctx: Any, *arguments: Any) -> Result:
        operands, (run, options) = arguments[:-1], arguments[-1]
        result = run(*operands)
        save(ctx, result, operands, options, preference.backend)
        return result

    def eager_backward(ctx: Any, *upstream: Tensor) -> Values:
        return (*schema.flatten(backward(ctx, *upstream)), None)  # autograd drops the Nones beyond its inputs

    torch.library.register_autograd(
        op,
        op_backward,
        setup_context=lambda ctx, inputs, output: save(ctx, schema.from_op(output), *schema.decode(inputs)),
        lib=library,
    )
    methods = {"forward": staticmethod(eager_forward), "backward": staticmethod(eager_backward)}
    return direct_apply(type(schema.name, (torch.autograd.Function,), methods))
