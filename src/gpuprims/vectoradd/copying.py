"""Layout copies for the other primitives. Adding zero to the bits transposes four times as fast as `copy_` does."""

import torch
from torch import Tensor

from gpuprims.runtime.dispatch.modes import may_need_gradient
from gpuprims.runtime.problem import Launch, Problem, TensorSpec
from gpuprims.vectoradd import operations

MIN_ITEMS = 2**19  # a smaller copy would not repay the host time of the two views
_INTEGER_OF_SIZE = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def as_integers(tensor: Tensor) -> Tensor:
    """The same bits, in a type that every op moves unchanged."""
    return tensor.view(_INTEGER_OF_SIZE[tensor.dtype.itemsize])


def gather_bits(tensor: Tensor, dim: int, positions: Tensor) -> Tensor:
    """`tensor.gather`, as integers unless it needs a gradient. torch's changes some NaNs, and lacks some dtypes."""
    if tensor.is_complex() or (tensor.is_floating_point() and may_need_gradient((tensor,))):
        return tensor.gather(dim, positions)
    return as_integers(tensor).gather(dim, positions).view(tensor.dtype)


class FastCopyProblem(Problem):
    """A problem whose large copies go through `add`, and so through its tiled transpose."""

    @staticmethod
    def prepare_copy(source: TensorSpec, target: TensorSpec) -> Launch:
        is_plain = (source.dtype, source.shape) == (target.dtype, target.shape) and target.dtype.itemsize <= 8
        if target.numel < MIN_ITEMS or not is_plain:
            return Problem.prepare_copy(source, target)
        dtype = _INTEGER_OF_SIZE[target.dtype.itemsize]
        add = operations.add.nest(
            input=source._replace(dtype=dtype), number=0, alpha=1, out=target._replace(dtype=dtype)
        )
        return lambda source, target: add(source.view(dtype), target.view(dtype))

    def prepare_possible_copies(self) -> None:
        for spec in filter(None, self.copied_specs):
            large = TensorSpec.contiguous((MIN_ITEMS,), spec.dtype)
            self.prepare_copy(large, large)

    @property
    def copied_specs(self) -> tuple[TensorSpec | None, ...]:
        return self.inputs
