"""torch.vmap: makes the batch one more leading dimension of a single call."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._C import DispatchKey, DispatchKeySet, _ExcludeDispatchKeyGuard
from torch._C._functorch import _add_batch_dim, _unwrap_batched, current_level, is_batchedtensor
from torch.utils._pytree import tree_map

from gpuprims.runtime.checks import wrap_dim


def _is_items(operand: Any) -> bool:
    """As opposed to nothing, or one number for all of them."""
    return operand is not None and (operand.dim() > 0 or is_batchedtensor(operand))


class Batching(NamedTuple):
    items: int = 1  # how many leading operands have one entry for each item
    dim: int = 0  # where the dimension to work along stands among the options

    def fits(self, operands: tuple[Any, ...]) -> bool:
        """Whether the items have one shape, and all else is the same for every example and row."""
        items = [x for x in operands[: self.items] if _is_items(x)]
        others = [x for x in operands[self.items :] if isinstance(x, Tensor)]
        are_alike = all(x.dim() == operands[0].dim() for x in items) and operands[0].dim() > 0
        return are_alike and not any(is_batchedtensor(x) or x.dim() > 1 for x in others)

    def run(self, op: Callable[..., Any], operands: tuple[Any, ...], options: tuple[Any, ...], backend: str) -> Any:
        level, dim = current_level(), wrap_dim(options[self.dim] or 0, operands[0].dim())
        unwrapped = [_unwrap_batched(x, level) if _is_items(x) else (x, None) for x in operands[: self.items]]
        sizes = [x.shape[at] for x, at in unwrapped if at is not None]
        with _ExcludeDispatchKeyGuard(DispatchKeySet(DispatchKey.FuncTorchBatched)):
            if not sizes:  # the batch is that of an outer vmap
                return op(operands, options, backend)
            items = [
                x.movedim(at, 0) if at is not None else x.expand(sizes[0], *x.shape) if _is_items(x) else x
                for x, at in unwrapped
            ]
            options = (*options[: self.dim], dim + 1, *options[self.dim + 1 :])
            result = op((*items, *operands[self.items :]), options, backend)
        return tree_map(lambda part: _add_batch_dim(part, 0, level), result)


def of_whole_batch(condition: Tensor) -> Tensor:
    """Whether `condition` holds everywhere, in every example too: a check has no batching rule."""
    return torch.func.debug_unwrap(condition).all()


def assert_on_device(condition: Tensor, message: str) -> None:
    """Raise on the CPU; on a GPU, fail a device-side assertion without waiting for it."""
    torch._assert_async(of_whole_batch(condition), message)
