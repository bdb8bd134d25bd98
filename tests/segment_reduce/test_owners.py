"""The CUDA kernel that reduces short inputs in one launch."""

import pytest
import test_message_passing as graphs
import test_segment_reduce as by_offsets
import test_segment_ways as ways
import torch
from support import assert_equal, assert_same_bits, nan, random, without_kernel

from gpuprims import explain
from gpuprims.segment_reduce import segment_reduce

pytestmark = [pytest.mark.gpu, pytest.mark.parametrize("gpu_backend", ["cuda"], indirect=True)]


@pytest.mark.parametrize("name", [*ways.DIFFERENTIABLE, "argmax", "argmin"])
def test_every_reduction(gpu_backend, name):
    by_indices = [("indices", shape) for shape in [(1, 5000, 20), (3, 257, 16), (1, 1, 1)]]
    for way, shape in [*by_indices, ("offsets", (3, 2500, 4)), ("sorted indices", (1, 3000, 1))]:
        ways.check(gpu_backend, name, way, shape, kernel="owners")


@pytest.mark.parametrize("way", graphs.WAYS)
@pytest.mark.parametrize("reduce", ["mean", "max"])
def test_gathers_weights_and_initial_values(gpu_backend, reduce, way):
    graphs.check(gpu_backend, reduce, way, 3000, (2, 11, 2, 12), heads=1, initial=True, kernel="owners")


@pytest.mark.parametrize("width", [1, 3, 16, 33, 100])
def test_any_mix_of_lengths(gpu_backend, width):
    for offsets in by_offsets.mixes(4000):
        by_offsets.check(gpu_backend, random((4000, width)), "sum", offsets, "owners")


@pytest.mark.parametrize(("width", "dtype"), [(64, torch.float32), (17, torch.float32), (40, torch.bfloat16)], ids=str)
def test_sums_have_the_bits_of_a_large_input(gpu_backend, width, dtype):
    """Lengths at and beside those that fill a chunk and a node of the tree, and some that span several rounds."""
    lengths = torch.tensor([0, 1, 63, 64, 65, 129, 2047, 2048, 2049, 0, 4097, 9000, *[70] * 90, *[3] * 900])
    for count in (len(lengths), 30 * len(lengths)):  # so that a block owns few, and then many
        ids = torch.repeat_interleave(lengths)[torch.randperm(int(lengths.sum()))]
        data = (random((len(ids), width)) * random((len(ids), 1)).mul(2).exp()).to(dtype)
        segments = {"indices": ids, "num_segments": count}
        actual = gpu_backend.run(segment_reduce, data, "sum", **segments, kernel="owners")
        with without_kernel("segment_reduce.cuda.owners"):
            assert_same_bits(actual, gpu_backend.run(segment_reduce, data, "sum", **segments, kernel="chunks"))


@pytest.mark.parametrize("length", [0, 1, 31, 513, 4097, 2**15])
def test_indices_are_not_sorted_first(gpu_backend, length):
    data, uniform = random(4 * length + 1).round()[1:].view(-1, 4), torch.randint(3000, (length,), dtype=torch.int32)
    for ids in (uniform, torch.full_like(uniform, 2999)):
        segments = {"indices": ids, "num_segments": 3000}
        sums = gpu_backend.run(segment_reduce, data, "sum", **segments, kernel="owners")
        assert_equal(sums, torch.zeros(3000, 4).index_add_(0, ids, data))
    assert not explain(segment_reduce, data.cuda(), "sum", **gpu_backend.put(segments)).children


def test_unsafe_boundaries_stay_inside(gpu_backend):
    data = torch.full((3, 5000, 16), nan, device="cuda")[1].fill_(1)
    ids = torch.tensor([2, -1, 0, 3, 2**32, 2, -(2**40), 2**63 - 1]).repeat(625)
    sums = gpu_backend.run(segment_reduce, data, "sum", indices=ids, num_segments=3, unsafe=True, kernel="owners")
    assert_equal(sums[:, 0], [625, 0, 1250])
    offsets = torch.randint(-5000, 10_000, (900,))
    sums = gpu_backend.run(segment_reduce, data, "sum", offsets=offsets, unsafe=True, kernel="owners")
    assert_equal(sums[:, 0], offsets.clamp(0, 5000).diff().clamp(min=0).float())
