import math

import pytest
import torch
from support import assert_equal, assert_same_bits, random

from gpuprims.segment_reduce import segment_expand


@pytest.mark.parametrize(
    ("shape", "axis", "dtype"),
    [((-1,), 0, torch.int64), ((-1, 4), 0, torch.float32), ((2, -1, 3), 1, torch.float16), ((3, -1), -1, torch.bool)],
    ids=str,
)
def test_it_is_index_select_and_repeat_interleave(backend, shape, axis, dtype):
    count = backend.size(9, 5000)
    values = random([count if size == -1 else size for size in shape], dtype)
    ids, lengths = torch.randint(count, (2 * count,), dtype=torch.int32), (3 * torch.rand(count) ** 2).long() ** 2
    actual = backend.run(segment_expand, values, indices=ids, axis=axis, kernel="spread")
    assert_same_bits(actual, values.index_select(axis, ids))
    for output_size in (None, int(lengths.sum())):
        actual = backend.run(segment_expand, values, lengths=lengths, axis=axis, output_size=output_size)
        assert_same_bits(actual, values.repeat_interleave(lengths, axis))


@pytest.mark.parametrize(("shape", "offset"), [((1, 50_000, 136), 0), ((1, 50_000, 136), 1), ((2, 26_000, 256), 0)])
def test_a_table_so_large_that_it_is_taken_in_strips(gpu_backend, shape, offset):
    values = random(math.prod(shape) + offset)[offset:].view(shape)
    ids = torch.randint(shape[1], (2 * shape[1] + 77,))
    expected = values.index_select(1, ids)
    assert_same_bits(gpu_backend.run(segment_expand, values, indices=ids, axis=1, kernel="spread"), expected)
    ids[::7], expected[:, ::7] = -1, 0
    assert_same_bits(gpu_backend.run(segment_expand, values, indices=ids, axis=1, ignore_index=-1), expected)


def test_items_in_no_segment_give_zero(backend):
    values, offsets = torch.tensor([5, 6, 7]), torch.tensor([1, 2, 2, 4])
    assert_equal(backend.run(segment_expand, values, offsets=offsets), [0, 5, 7, 7])
    assert_equal(backend.run(segment_expand, values, offsets=offsets, output_size=5), [0, 5, 7, 7, 0])
    assert_equal(backend.run(segment_expand, values, indices=torch.tensor([2, -9, 0]), ignore_index=-9), [7, 0, 5])
    assert_equal(backend.run_anywhere(segment_expand, values[:0], offsets=offsets[:1]), [0])
    assert_equal(backend.run_anywhere(segment_expand, values[:0], lengths=offsets[:0]), [])


def test_rows_of_lengths_and_ids_of_elements(backend):
    values = torch.tensor([[1.0, 2], [3, 4]])
    assert_equal(
        backend.run(segment_expand, values, lengths=torch.tensor([[2, 1], [0, 3]]), axis=1), [[1, 1, 2], [4] * 3]
    )
    ids = torch.tensor([[1, 0], [0, 0], [1, 1]])
    assert_equal(backend.run(segment_expand, values, indices=ids), values.gather(0, ids))


def test_its_gradient_does_not_stall(gpu_backend):
    values = torch.zeros(4, 8, dtype=torch.bfloat16, device="cuda", requires_grad=True)
    segment_expand(values, indices=torch.arange(2**18, device="cuda") % 4).sum().backward()
    assert_equal(values.grad, [[65536] * 8] * 4)


@pytest.mark.parametrize("way", ["lengths", "indices"])
def test_derivatives_and_compilation(backend, way):
    values, ways = backend.put((random((3, 2), torch.float64), {way: torch.tensor([2, 0, 2])}))

    def function(values):
        return segment_expand(values, **ways).sin()

    assert torch.autograd.gradgradcheck(function, values.requires_grad_(), fast_mode=True)
    compiled = torch.compile(function, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(*(torch.autograd.grad(each(values).sum(), values) for each in (compiled, function)))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({}, RuntimeError, "exactly one"),
        ({"lengths": [1, 1], "indices": [0]}, RuntimeError, "exactly one"),
        ({"lengths": [1, -1]}, RuntimeError, "negative"),
        ({"lengths": [2, -1], "output_size": 1}, RuntimeError, "negative"),
        ({"lengths": [1, 1], "output_size": 3}, RuntimeError, "must sum"),
        ({"lengths": [1, 1], "output_size": 1.0}, TypeError, "output_size"),
        ({"lengths": [2**62, 2**61]}, RuntimeError, "too large"),
        ({"lengths": [1, 1, 1]}, RuntimeError, "a row for each segment"),
        ({"lengths": [1.0, 1]}, RuntimeError, "lengths must be int32"),
        ({"lengths": 1}, RuntimeError, "lengths must have"),
        ({"offsets": [0, 2, 1]}, RuntimeError, "offsets must not decrease"),
        ({"offsets": [0, 1, 3], "output_size": 2}, RuntimeError, "offsets must not decrease"),
        ({"offsets": [0, 0, 0], "output_size": -1}, RuntimeError, "output_size"),
        ({"indices": [2]}, RuntimeError, "indices must lie"),
        ({"indices": [-1], "ignore_index": -2}, RuntimeError, "indices must lie"),
        ({"indices": [0], "output_size": 2}, RuntimeError, "indices must have the shape"),
        ({"indices": [[0]]}, RuntimeError, "indices must be 1-D"),
        ({"indices": [0], "axis": 1}, IndexError, "axis"),
    ],
    ids=str,
)
def test_errors(options, error, message):
    ways = {name: torch.tensor(options[name]) for name in options.keys() & {"lengths", "offsets", "indices"}}
    with pytest.raises(error, match=message):
        segment_expand(torch.ones(2), **{**options, **ways})
