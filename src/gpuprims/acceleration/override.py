"""How one of torch's ops is served by ours. Each function has the signature of the op's schema."""

import operator
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from torch import Tensor

from gpuprims.runtime.backend import preference
from gpuprims.runtime.compiler.fallback import is_available
from gpuprims.runtime.dispatch.plan import copy_to_out
from gpuprims.runtime.problem import INTEGERS

# A Triton launch takes 15 us more host time than torch's, which an H100 wins back on about this many items.
MANY_ITEMS = 2**24


def never(*args: Any, **kwargs: Any) -> bool:
    return False


def always(*args: Any, **kwargs: Any) -> bool:
    return True


def _spanned_bytes(tensor: Tensor) -> int:
    if tensor.is_contiguous():  # as every empty tensor is
        return tensor.nbytes
    strides = tensor.stride()
    return (sum(map(operator.mul, tensor.shape, strides)) - sum(strides) + 1) * tensor.itemsize


def overlaps(written: Tensor, operands: tuple[Any, ...]) -> bool:
    """Such a call is left to torch, which refuses most of them."""
    first = written.data_ptr()
    last = first + _spanned_bytes(written)
    for each in operands:  # any() of a generator takes twice as long
        if isinstance(each, Tensor) and (start := each.data_ptr()) < last and first < start + _spanned_bytes(each):
            return True
    return False


def is_large(input: Tensor) -> bool:
    return input.numel() >= MANY_ITEMS


def has_cuda_backend() -> bool:
    return preference.backend != "triton" and is_available("cuda")


def holds_integers(input: Tensor, *args: Any, **kwargs: Any) -> bool:
    return input.dtype in INTEGERS  # torch's kernels tell true bools apart by their bytes


class Override(NamedTuple):
    run: Callable[..., Any]
    accepts: Callable[..., bool] | None = None
    # Raises where torch's kernel would touch foreign memory. It is for calls that go to torch.
    check: Callable[..., object] = never
    # Whether torch gives our very bits, once it is given `exact_options`. Then only speed is at stake.
    is_exact: Callable[..., bool] = never
    exact_options: Mapping[str, Any] = {}
    repays_triton: Callable[[Tensor], bool] = is_large
    # Whether ours is faster or more right. It is asked first, of any arguments, and not in torch's deterministic mode.
    is_better: Callable[..., bool] | None = None
    # torch builds the op from others and has no derivative of it, so it is taken only where none is needed.
    is_composite: bool = False

    def into_out(self, may_be_first: bool = False) -> "Override":
        """The `out=` form of an override that gives a new tensor of its first argument's dtype."""

        def without_out(function: Any) -> Any:
            if function in (None, never, always):
                return function
            return lambda *args, out, **kwargs: function(*args, **kwargs)

        def run(*args: Any, out: Tensor, **kwargs: Any) -> Tensor:
            copy_to_out(self.run(*args, **kwargs), (out,), args)
            return out

        def accepts(*args: Any, out: Tensor, **kwargs: Any) -> bool:
            is_alike = (out.dtype, out.device) == (args[0].dtype, args[0].device)
            is_apart = not overlaps(out, args[may_be_first:])
            return is_alike and is_apart and (self.accepts is None or self.accepts(*args, **kwargs))

        others = {name: without_out(getattr(self, name)) for name in ("check", "is_exact", "is_better")}
        return self._replace(run=run, accepts=accepts, **others)
