"""Derivatives. Autograd itself sums a gradient over broadcast dimensions, and casts it to its input's dtype."""

from typing import Any

from torch import Tensor

from gpuprims.runtime.dispatch.gradient import Gradient


def _save_add(ctx: Any, result: Tensor, arguments: Any) -> None:
    terms = (("input", arguments.input, 1), ("other", arguments.other, arguments.alpha))
    ctx.terms = [
        (name, scale, result.is_complex() and not term.is_complex())
        for name, term, scale in terms
        if term is not None and term.requires_grad
    ]


def _add_backward(ctx: Any, upstream: Tensor) -> dict[str, Tensor]:
    gradients = {}
    for name, scale, drops_imaginary in ctx.terms:
        factor = scale.conjugate() if isinstance(scale, complex) else scale
        gradient = upstream if isinstance(scale, int) and scale == 1 else upstream * factor
        gradients[name] = gradient.real if drops_imaginary else gradient
    return gradients


def _save_add_n(ctx: Any, result: Tensor, arguments: Any) -> None:
    ctx.count = len(arguments.tensors)


ADD = Gradient(_save_add, _add_backward)
ADD_N = Gradient(_save_add_n, lambda ctx, upstream: {"tensors": [upstream] * ctx.count})
