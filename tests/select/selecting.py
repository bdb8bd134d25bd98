"""What the tests of selections share."""

import torch
from support import assert_equal, assert_same_bits, inf, nan, random

import gpuprims
from gpuprims.select import kthvalue, topk

HARD_ROWS = {
    "normal": random,
    "all equal": torch.ones,
    "all NaN": lambda n: torch.full((n,), nan).copysign(random(n)),
    "mostly -inf": lambda n: random(n).masked_fill(torch.rand(n) < 0.999, -inf),
    "ascending": lambda n: torch.arange(n).float(),
    "packed": lambda n: 1 + torch.rand(n) / 1000,
    "zeros of both signs": lambda n: random(n).sign() * (torch.rand(n) < 0.001),
    "periodic": lambda n: (torch.arange(n) % 64 == 7) * random(n),
}


def hard_rows(length):
    return torch.stack([make(length) for make in HARD_ROWS.values()])


def check_topk(backend, x, k, dim=-1, largest=True, kernel=None, **options):
    values, indices = backend.run(topk, x, k, dim, largest, kernel=kernel, **options)
    expected = (
        gpuprims.sort.sort(x, dim, largest)
        if x.dtype == torch.bool
        else x.sort(dim=dim, descending=largest, stable=True)
    )
    assert_equal(indices.long(), expected.indices.narrow(dim, 0, k))
    assert_same_bits(
        values,
        x.view({1: torch.uint8, 2: torch.int16}.get(x.itemsize, x.dtype)).gather(dim, indices.long()).view(x.dtype),
    )


def check_kth(backend, x, k, kernel=None):
    expected = x.sort(stable=True)
    values, indices = backend.run(kthvalue, x, k, kernel=kernel)
    assert_equal(indices, expected.indices[..., k - 1])
    assert_equal(values, expected.values[..., k - 1])


def top_p_by_sort(probs, p):
    values, order = probs.double().sort(descending=True, stable=True)
    is_kept = torch.nn.functional.pad(values.cumsum(-1)[..., :-1], (1, 0)) < p
    return is_kept.scatter(-1, order, is_kept)
