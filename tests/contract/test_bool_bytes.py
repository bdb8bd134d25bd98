"""torch reads every byte but 0 as true, and a view can hold any byte."""

import pytest
import torch
from calls import REGULAR, SAMPLES
from support import assert_equal, random_offsets, scan_shape
from torch.utils._pytree import tree_leaves

import gpuprims
from gpuprims import scan, sort, vectoradd

TAKE_BOOLS = [name for name, sample in SAMPLES.items() if torch.bool in sample.dtypes]


def any_bytes(shape):
    return torch.tensor([0, 1, 2, 128, 255], dtype=torch.uint8)[torch.randint(5, shape)].view(torch.bool)


def check(run, call, x, **options):
    with gpuprims.use_backend("torch"):
        expected = call(x.view(torch.uint8) != 0, **options)
    for ours, theirs in zip(tree_leaves(run(call, x, **options)), tree_leaves(expected), strict=True):
        assert_equal(ours.double(), theirs.double())


def test_the_smallest_example(backend):
    x = torch.tensor([2, 0, 1], dtype=torch.uint8).view(torch.bool)
    assert backend.run(scan.cumsum, x).tolist() == [1, 1, 2]
    assert backend.run(sort.argsort, x).tolist() == [1, 0, 2]


@pytest.mark.parametrize("name", TAKE_BOOLS)
def test_every_function(backend, name):
    def call(x):
        return SAMPLES[name].function(**SAMPLES[name].keywords(x, REGULAR, {}))

    for size in backend.size([70], [70, 4001]):
        check(backend.run, call, any_bytes((size,)))


@pytest.mark.parametrize(
    "call",
    [
        lambda x: scan.cumsum(x, dtype=torch.float32),
        lambda x: scan.linear_recurrence(x, x),
        lambda x: vectoradd.add(x, 2),
    ],
    ids=["to floats", "to slopes", "to integers"],
)
def test_conversions(backend, call):
    for size in backend.size([70], [70, 4001]):
        check(backend.run, call, any_bytes((size,)))


@pytest.mark.parametrize("kernel", ["columns", "lines"])
def test_scans_of_outer_dimensions(backend, kernel):
    check(backend.run, scan.cumsum, any_bytes(scan_shape(backend, kernel)), dim=1)


@pytest.mark.parametrize("call", [sort.sort, sort.sort_values])
def test_long_sorts(gpu_backend, call):
    for shape, offsets in [((100_000,), None), ((2, 150_000), None), ((100_000,), random_offsets(100_000, 99))]:
        check(gpu_backend.run_anywhere, call, any_bytes(shape), offsets=offsets)
