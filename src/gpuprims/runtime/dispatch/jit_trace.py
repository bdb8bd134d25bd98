"""Support for torch.jit.trace, under which a number that comes from a tensor's size or contents is a 0-d tensor."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from gpuprims.runtime.torch_internals import traced_graph, traced_value, tracing_paused

_library = torch.library.Library("gpuprims", "FRAGMENT")


def untraced(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Call `function` unseen by the tracer, which would turn the sizes that it reads into tensors."""
    if not torch.jit.is_tracing():
        return function(*args, **kwargs)
    with tracing_paused():
        return function(*args, **kwargs)


def traceable_size(function: Callable[[Tensor], int]) -> Callable[[Tensor], Any]:
    """Make a size that depends on the data an op in a trace. It then is a 0-d tensor, as other sizes are."""
    name = _library.define(f"{function.__name__}(Tensor input) -> Tensor")
    _library.impl(name, lambda input: torch.tensor(function(input), device="cpu"), "CompositeExplicitAutograd")
    op = getattr(torch.ops.gpuprims, name).default
    return lambda input: op(input) if torch.jit.is_tracing() else function(input)


def link_number(result: Tensor, position: int, number: Tensor, is_integer: bool) -> None:
    """A trace holds a custom op's numbers as constants. This makes the op that gave `result` read one from `number`."""
    node = traced_value(result).node()
    kind, jit_type = ("aten::Int", torch.IntType) if is_integer else ("aten::ScalarImplicit", torch.NumberType)
    conversion = traced_graph().create(kind, [traced_value(number)], 1)
    conversion.insertBefore(node)
    node.replaceInput(position, conversion.output().setType(jit_type.get()))
