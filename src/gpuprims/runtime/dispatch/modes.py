"""Asks what torch is doing around a call: tracing it, transforming it or recording its gradient."""

from typing import Any

import torch
from torch import Tensor, is_grad_enabled
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling
from torch.nn import Parameter

from gpuprims.runtime import torch_internals
from gpuprims.runtime.backend import preference
from gpuprims.runtime.torch_internals import are_transforms_active, is_in_a_mode, is_in_forward_ad


def is_plain(value: object) -> bool:
    """Whether `value`, if it is a tensor, is no more than its memory."""
    if type(value) is Tensor or type(value) is Parameter:
        return not torch_internals.is_lazy_or_wrapped(value)
    return not isinstance(value, Tensor)


def has_subclass(values: tuple[Any, ...]) -> bool:
    for value in values:
        if (
            type(value) is not Tensor
            and value is not None
            and type(value) is not Parameter
            and isinstance(value, Tensor)
        ):
            return True
    return False


def is_eager() -> bool:
    """Whether nothing is watching or transforming torch calls on this thread."""
    return not (is_dynamo_compiling() or is_in_a_mode() or torch.jit.is_tracing() or are_transforms_active())


def can_read(*operands: Tensor | None) -> bool:
    """Whether the torch backend may branch on their values: that neither waits for a device nor breaks a transform."""
    return is_eager() and all(each is None or (each.is_cpu and is_plain(each)) for each in operands)


def is_served_on_cpu(first: Tensor, *others: Tensor | None) -> bool:
    """`can_read`, for code outside the torch backend. Triton's interpreter takes CPU tensors too."""
    return first.is_cpu and can_read(first, *others) and preference.backend != "triton"


def needs_gradient(values: tuple[Any, ...]) -> bool:
    for value in values:  # any() of a generator takes three times as long
        if isinstance(value, Tensor) and value.requires_grad:
            return is_grad_enabled()
    return False


def may_need_gradient(values: tuple[Any, ...]) -> bool:
    """For choosing an op that has a derivative.

    Under vmap a tensor hides that it requires grad, and a torch.jit trace also serves later inputs that do.
    """
    is_hidden = is_grad_enabled() and are_transforms_active()
    return is_hidden or needs_gradient(values) or torch.jit.is_tracing()


def needs_torchs_derivatives(values: tuple[Any, ...]) -> bool:
    """torch.func's derivatives and forward-mode autograd work only on torch's own ops."""
    if are_transforms_active():
        return is_in_forward_ad() or not torch_internals.are_all_transforms_vmap()
    # Under accelerate() a call comes from below autograd, where tangents cannot be asked for.
    if not is_in_forward_ad() or torch_internals.is_below_autograd():
        return False
    tensors = [value for value in values if isinstance(value, Tensor) and not value.is_inference()]
    return any(forward_ad.unpack_dual(tensor).tangent is not None for tensor in tensors)
