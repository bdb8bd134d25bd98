"""Maps items to unsigned keys that are in the sort's order. A kernel takes that order as one constexpr argument."""

import functools
import inspect
from dataclasses import dataclass

import triton
import triton.language as tl

from gpuprims.sort.problem import Ordered


@dataclass(frozen=True)
class KeyOrder:
    bits: int
    sign: int
    infinity: int  # 0 for integers
    descending: bool

    @staticmethod
    def of(problem: Ordered) -> "KeyOrder":
        return KeyOrder(8 * problem.dtype.itemsize, problem.sign_bit, problem.infinity_bits, problem.descending)

    @property
    def dtype(self) -> tl.dtype:
        return tl.uint64 if self.bits == 64 else tl.uint32

    @property
    def largest(self) -> int:
        return 2**self.bits - 1

    @property
    def nan(self) -> int:
        """The key of every NaN, in ascending order."""
        return self.sign + self.infinity + 1

    @functools.cached_property
    def cache_key(self) -> str:
        """Triton's disk cache keys a constexpr by this. It holds the properties, whose code may change in a release."""
        properties = inspect.getmembers(type(self), lambda member: isinstance(member, property))
        return repr([self, *((name, getattr(self, name)) for name, _ in properties)])


@triton.jit
def to_keys(x: tl.tensor, ORDER: tl.constexpr) -> tl.tensor:
    """A float's key lies as far from the middle of the range as its magnitude says."""
    bits = x.to(tl.core.get_int_dtype(x.dtype.primitive_bitwidth, False), bitcast=True).to(ORDER.dtype)
    middle = tl.full((), ORDER.sign, ORDER.dtype)
    if ORDER.infinity == 0:
        keys = bits ^ middle
    else:
        magnitude = bits & (middle - 1)
        keys = tl.where(bits >= middle, middle - magnitude, middle + magnitude)
        keys = tl.where(magnitude > ORDER.infinity, tl.full((), ORDER.nan, ORDER.dtype), keys)
    return keys ^ tl.full((), ORDER.largest, ORDER.dtype) if ORDER.descending else keys


@triton.jit
def load_keys(X: tl.tensor, inside: tl.tensor, ORDER: tl.constexpr) -> tl.tensor:
    """Padding has the largest key."""
    return tl.where(inside, to_keys(tl.load(X, inside, 0), ORDER), tl.full((), ORDER.largest, ORDER.dtype))
