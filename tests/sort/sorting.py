"""What the tests of sorts share."""

import torch
from support import assert_equal, assert_same_bits, inf, nan, random

from gpuprims.sort import sort, sort_by_key, sort_values

SIGNED = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def oracle(x, dim, descending, offsets):
    """torch's stable order. On a GPU it is right only if no NaN has the sign bit."""
    if x.is_cuda and x.is_floating_point():
        x = torch.where(x.isnan(), nan, x + 0)
    order = x.argsort(dim=dim, descending=descending, stable=True)
    if offsets is None:
        return order
    segments = torch.bucketize(order.contiguous(), offsets.to(order), right=True)
    return order.gather(dim, segments.argsort(dim=dim, stable=True))


def _as_integers(x):
    return x.view(SIGNED[x.itemsize])


def _gather(x, dim, order):
    return _as_integers(x).gather(dim, order).view(x.dtype)


def check(backend, x, dim=-1, descending=False, offsets=None, kernel=None, values=None):
    """`sort_by_key` if there are values, and else `sort` and `sort_values`."""
    order = oracle(x, dim, descending, offsets)
    expected = _gather(x, dim, order)
    options = {"dim": dim, "descending": descending, "offsets": offsets, "kernel": kernel}
    if values is not None:
        sorted_keys, moved = backend.run(sort_by_key, x, values, **options)
        assert_same_bits(sorted_keys, expected)
        assert_same_bits(moved, _gather(values, dim, order))
        return

    sorted_keys, indices = backend.run(sort, x, **options)
    assert_same_bits(indices, order)
    assert_same_bits(sorted_keys, expected)
    if kernel == "radix":  # which only takes keys with values
        options["kernel"] = None
    alone = backend.run(sort_values, x, **options).to(x.device)
    assert ((alone == expected) | (alone.isnan() & expected.isnan())).all()
    assert_equal(_as_integers(alone).sort(dim).values, _as_integers(x).sort(dim).values)


def any_bits(shape, dtype):
    x = random(shape, SIGNED[dtype.itemsize]).view(dtype) if dtype != torch.bool else random(shape, dtype)
    if dtype.is_floating_point:
        special = torch.tensor([0.0, -0.0, inf, -inf, nan, -nan], dtype=torch.float64).to(dtype)
        x.view(-1)[::3] = special[torch.randint(6, x.view(-1)[::3].shape)]
        _as_integers(x).view(-1)[::17] = -1
    return x
