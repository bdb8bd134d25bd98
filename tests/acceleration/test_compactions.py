"""accelerate() under torch's unique and unique_consecutive."""

import pytest
import torch
from torch.testing import assert_close

import gpuprims

FORMS = {
    "unique": lambda x: x.unique(),
    "counts": lambda x: x.unique(return_counts=True),
    "inverse": lambda x: x.t().unique(sorted=False, return_inverse=True)[1].shape,
    "rows": lambda x: x.unique(return_inverse=True, return_counts=True, dim=0),
    "runs": lambda x: x.unique_consecutive(return_inverse=True, return_counts=True),
    "runs of columns": lambda x: x.unique_consecutive(dim=-1),
    "all three results": lambda x: torch.ops.aten._unique2(x, True, True, True),
}


def with_ours(function, *args):
    with gpuprims.record_calls() as calls:
        result = function(*args)
    return result, any(call.kernel.startswith("compact.") and call.backend != "torch" for call in calls)


@pytest.mark.all_cases
@pytest.mark.parametrize("name", FORMS)
def test_every_form(deterministic, name):
    x = torch.randint(2, (9, 3)).to(torch.float32 if len(name) % 2 else torch.int32)
    with gpuprims.use_backend("torch"):
        expected = FORMS[name](x)
    actual, is_ours = with_ours(FORMS[name], deterministic.put(x))
    assert is_ours
    assert_close(actual, expected, check_device=False)


def test_results_that_are_not_asked_for_are_empty(deterministic):
    _, *others = torch.ops.aten._unique2(deterministic.put(torch.ones(3)))
    assert [(each.shape, each.dtype) for each in others] == [((0,), torch.int64)] * 2


@pytest.mark.gpu
def test_only_large_calls_are_taken():
    with gpuprims.accelerate():
        for size, is_taken in [(10**6, False), (2**24, True)]:
            x = torch.randint(19, (size,), device="cuda")
            assert with_ours(FORMS["counts"], x)[1] == is_taken
            assert with_ours(FORMS["runs"], x)[1] == is_taken
            assert not with_ours(torch.unique_consecutive, x)[1]
            assert not with_ours(FORMS["counts"], x.float())[1]
