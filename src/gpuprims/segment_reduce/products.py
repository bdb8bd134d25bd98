"""Products in torch's ops, and their aux result, from which one division gives the product of all the items but one.

The aux result is the float64 product of the ordinary items, and of the signs of the others. Its low three bits say
whether there is a zero, an inf and a NaN, and the next three whether there are two. float64 has the range and the
precision to spare for items of up to 32 bits, so wider ones do not use it.
"""

import math
import struct
from collections.abc import Callable

import torch
from torch import Tensor

from gpuprims.runtime import torch_internals
from gpuprims.runtime.operators import State
from gpuprims.runtime.problem import widest_float
from gpuprims.scan.reference import scan_in_pairs

ZERO, INFINITE, NAN = KINDS = (1, 2, 4)
ANY_KIND, TWICE_SHIFT, COUNT_MASK = 7, 3, 63
# A product beyond this, over an item and times a gradient, is still beyond float32, and still within float64.
LIMIT = 1e200
_LIMIT_BITS = int.from_bytes(struct.pack("<d", LIMIT), "little")
CUDA_ENCODING = f"ProductEncoding<{ZERO}, {INFINITE}, {NAN}, {TWICE_SHIFT}, {_LIMIT_BITS:#x}>"


def _times_power_of_two(x: Tensor, exponent: Tensor) -> Tensor:
    """In two halves, since the power alone may be out of range."""
    limit = 2 * (math.frexp(torch.finfo(x.dtype).max)[1] - 1)
    half = exponent.clamp(-limit, limit) / 2
    return x * half.floor().exp2() * half.ceil().exp2()


def _frexp(x: Tensor, exponent: Tensor | int = 0) -> State:
    """A fraction near 1 and its exponent, so that no partial product overflows. Integers and complex stay whole."""
    if not x.is_floating_point():
        return (x,)
    own = x.abs().log2().floor().nan_to_num(0, 0, 0)
    return _times_power_of_two(x, -own), own + exponent


def _multiply(earlier: State, later: State) -> State:
    return _frexp(earlier[0] * later[0], sum(earlier[1:] + later[1:]))


def multiply_segments(items: Tensor, ids: Tensor, starts: Tensor) -> Tensor:
    """`starts.scatter_reduce(1, ids, items, "prod")` by a sort and a scan, since a GPU's atomics take any order.

    The last segment's result is arbitrary.
    """
    ids, order = ids.sort(dim=1, stable=True)
    edges = torch.nn.functional.pad(ids, (0, 0, 1, 1), value=-1).diff(dim=1) != 0
    running = scan_in_pairs(_frexp(items.gather(1, order.expand(items.shape))), edges[:, :-1], _multiply)
    slots = ids.masked_fill(~edges[:, 1:], starts.shape[1] - 1).expand(items.shape)
    ones = _frexp(torch.ones_like(starts))
    totals = _multiply(
        _frexp(starts), tuple(one.scatter(1, slots, part) for one, part in zip(ones, running, strict=True))
    )
    return _times_power_of_two(*totals) if len(totals) > 1 else totals[0]


def has_aux(data: Tensor) -> bool:
    is_narrow = data.is_floating_point() and data.dtype.itemsize <= 4 and widest_float(data) == torch.float64
    return is_narrow and not torch_internals.are_transforms_active()  # torch 2.11's vmap cannot view a float's bits


def _split(items: Tensor) -> tuple[Tensor, Tensor]:
    kinds = (items == 0) * ZERO + items.isinf() * INFINITE + items.isnan() * NAN
    return torch.where(kinds == 0, items, torch.ones_like(items).copysign(items)).double(), kinds


def encode_aux(items: Tensor, initial: float, multiply: Callable[..., Tensor], add: Callable[..., Tensor]) -> Tensor:
    """`multiply` and `add` reduce each segment."""
    (ordinary, kinds), (start, own_kind) = _split(items), _split(items.new_full((), initial))
    product = multiply(ordinary) * start
    bits = product.abs().clamp(1 / LIMIT, LIMIT).copysign(product).view(torch.int64) & ~COUNT_MASK
    for kind in KINDS:
        count = add(kinds == kind) + (own_kind == kind)
        bits = bits | (count > 0) * kind | (count > 1) * (kind << TWICE_SHIFT)
    return bits.view(torch.float64)


def product_of_others(aux: Tensor, items: Tensor) -> Tensor:
    bits, (ordinary, kinds) = aux.view(torch.int64), _split(items)
    product, rest = (
        (bits & ~COUNT_MASK).view(torch.float64) / ordinary,
        (bits & ~kinds | bits >> TWICE_SHIFT) & ANY_KIND,
    )
    special = torch.where(rest == ZERO, 0, torch.where(rest == INFINITE, torch.inf, torch.nan))
    return torch.where(rest == 0, product, special * product.sign())
