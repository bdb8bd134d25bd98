"""torch.vmap: makes the batch one more leading dimension of a single call."""

from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor

from gpuprims.runtime.checks import wrap_dim
from gpuprims.runtime.dispatch.schema import Schema, Values
from gpuprims.runtime.torch_internals import below_vmap, is_batched, unwrap_batch, wrap_batch


def _has_items(operand: Any) -> bool:
    """Whether it has an entry for each item, and is not None or one number for all of them."""
    return operand is not None and (operand.dim() > 0 or is_batched(operand))


class Batching(NamedTuple):
    """A vmap rule that moves the batch to dimension 0. It does not support `Tensor[]`."""

    items: tuple[str, ...]  # the leading operands, which have one entry for each item
    dim: str = "dim"  # the option that gives the dimension to work along

    def fits(self, schema: Schema, operands: Values) -> bool:
        """Whether the items have one shape, and all else is the same for every example and row."""
        assert tuple(schema.names[: len(self.items)]) == self.items
        items = [x for x in operands[: len(self.items)] if _has_items(x)]
        others = [x for x in operands[len(self.items) :] if isinstance(x, Tensor)]
        are_alike = all(x.dim() == operands[0].dim() for x in items) and operands[0].dim() > 0
        return are_alike and not any(is_batched(x) or x.dim() > 1 for x in others)

    def run(self, op: Callable[..., Any], schema: Schema, operands: Values, options: Values, backend: str) -> Any:
        at = schema.names.index(self.dim) - len(operands)
        dim = wrap_dim(options[at] or 0, operands[0].dim())
        unwrapped = [unwrap_batch(x) if _has_items(x) else (x, None) for x in operands[: len(self.items)]]
        sizes = [x.shape[batch_dim] for x, batch_dim in unwrapped if batch_dim is not None]
        with below_vmap():
            if not sizes:  # the batch is that of an outer vmap
                return op(operands, options, backend)
            items = [
                x.movedim(batch_dim, 0)
                if batch_dim is not None
                else x.expand(sizes[0], *x.shape)
                if _has_items(x)
                else x
                for x, batch_dim in unwrapped
            ]
            result = op((*items, *operands[len(items) :]), (*options[:at], dim + 1, *options[at + 1 :]), backend)
        return tuple(map(wrap_batch, result)) if isinstance(result, tuple) else wrap_batch(result)
