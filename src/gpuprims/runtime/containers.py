"""Arguments and results that are one tensor, or a list or tuple of them."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor


def packed_like(container: Any, parts: Sequence[Any]) -> Any:
    """`parts` in a container of the same kind. If that is one tensor, there is one part."""
    if type(container) is tuple:
        return tuple(parts)
    if isinstance(container, Tensor):
        return parts[0]
    if isinstance(container, list):
        return list(parts)
    if hasattr(container, "n_fields"):  # one of torch.return_types
        return type(container)(parts)
    return type(container)(*parts) if hasattr(container, "_fields") else tuple(parts)


def tensors_in(value: Any) -> list[Tensor]:
    return [each for each in (value if isinstance(value, (list, tuple)) else [value]) if isinstance(each, Tensor)]


def map_tensors(function: Callable[[Any], Any], value: Any) -> Any:
    """Applies `function` to each tensor in `value`, and keeps all else."""
    if isinstance(value, (list, tuple)):
        return packed_like(value, [map_tensors(function, each) for each in value])
    return function(value) if isinstance(value, Tensor) else value
