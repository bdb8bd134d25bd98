"""Derivatives. Autograd itself sums a gradient over broadcast dimensions, and casts it to its input's dtype."""

from typing import Any

from torch import Tensor

from gpuprims.runtime.operation import Gradient


def _save_add(ctx: Any, result: Tensor, input: Tensor | None, other: Tensor | None, number: Any, alpha: Any) -> None:
    ctx.alpha = alpha
    ctx.drops_imaginary = [result.is_complex() and t is not None and not t.is_complex() for t in (input, other)]


def _add_backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
    gradients: list[Tensor | None] = []
    for scale, needed, real in zip((1, ctx.alpha), ctx.needs_input_grad, ctx.drops_imaginary, strict=False):
        if needed:
            factor = scale.conjugate() if isinstance(scale, complex) else scale
            gradient = upstream if isinstance(scale, int) and scale == 1 else upstream * factor
            gradients.append(gradient.real if real else gradient)
        else:
            gradients.append(None)
    return tuple(gradients)


def _save_add_n(ctx: Any, result: Tensor, *tensors: Tensor) -> None:
    ctx.count = len(tensors)


ADD = Gradient(_save_add, _add_backward)
ADD_N = Gradient(_save_add_n, lambda ctx, upstream: (upstream,) * ctx.count)
