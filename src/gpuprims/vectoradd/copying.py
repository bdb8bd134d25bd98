"""Copies between layouts for the other primitives. Adding zero to the bits transposes four times as fast as `copy_`."""

from torch import Tensor

from gpuprims.runtime.case import INTEGERS, Case
from gpuprims.vectoradd import add

FEWEST_ITEMS = 2**19  # that win back the host's time for the views


def as_integers(tensor: Tensor) -> Tensor:
    """The same bits, in a type that every op moves unchanged."""
    return tensor.view(next(dtype for dtype in INTEGERS if dtype.itemsize == tensor.element_size()))


class QuicklyCopied(Case):
    @staticmethod
    def copy(source: Tensor, target: Tensor) -> Tensor:
        if target.numel() < FEWEST_ITEMS or (source.dtype, source.shape) != (target.dtype, target.shape):
            return target.copy_(source)
        add(as_integers(source), 0, out=as_integers(target))
        return target
