import pytest
import torch
from support import INTEGERS, assert_equal

import gpuprims
from gpuprims.runtime.architecture import MODELS, describe_gpu
from gpuprims.runtime.dispatch.preparation import dry_run
from gpuprims.sort import group_by


def check(backend, ids, groups, index_dtype=torch.int64):
    kernel = "few_groups" if groups <= 1024 else "many_groups"
    if backend.name == "triton" and groups > 1024:
        order, offsets = backend.run_anywhere(group_by, ids, groups, index_dtype=index_dtype)
    else:
        order, offsets = backend.run(group_by, ids, groups, index_dtype=index_dtype, kernel=kernel)
    keys = ids.long().where((ids.long() >= 0) & (ids.long() < groups), groups)
    counts = keys.bincount(minlength=groups + 1)
    assert_equal(order, keys.argsort(stable=True).to(index_dtype))
    assert_equal(offsets, (counts.cumsum(0) - counts).to(index_dtype))


def test_example(backend):
    order, offsets = backend.run(group_by, torch.tensor([2, -1, 0, 2, 7, 0]), 3)
    assert (order.tolist(), offsets.tolist()) == ([2, 5, 0, 3, 1, 4], [0, 2, 2, 4])


@pytest.mark.parametrize("groups", [0, 1, 16, 256, 1024, 1025, 100_000])
def test_counts_of_groups_and_ids(backend, groups):
    for count in backend.size([0, 1, 32, 97], [0, 1, 1023, 1024, 1025, 16_384, 300_001]):
        check(backend, torch.randint(-2, groups + 3, (count,)), groups)


@pytest.mark.gpu
@pytest.mark.parametrize("groups", [8, 512, 5000, 3_000_000])
def test_many_skewed_ids(gpu_backend, groups):
    ids = (torch.rand(4_500_001) ** 8 * (groups + 2)).long()
    check(gpu_backend, ids, groups)
    ids[5::1000], ids[7::1000] = -1, 2**32 + 1  # which must not be taken for 1
    check(gpu_backend, ids, groups, torch.int32)


@pytest.mark.parametrize(("count", "sorts"), [(0, []), (400, ["short_rows"]), (50_000, ["long_rows"])])
def test_many_groups_nest_a_sort(count, sorts):
    with dry_run(describe_gpu(*MODELS["sm_90"], multiprocessors=132)), gpuprims.record_calls() as calls:
        group_by(torch.empty(count, dtype=torch.int64, device="meta"), 4000)
    nested = [(f"sort.cuda.{kernel}", 1) for kernel in sorts]
    assert [(call.kernel, call.depth) for call in calls] == [("sort.cuda.many_groups", 0), *nested]


@pytest.mark.gpu
def test_many_groups_in_a_graph():
    ids = torch.zeros(50_000, dtype=torch.int32, device="cuda")
    assert gpuprims.explain(group_by, ids, 4000).kernel.endswith("many_groups")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = group_by(ids, 4000)
    for limit in (5000, 3):
        ids.random_(limit)
        graph.replay()
        for actual, expected in zip(result, group_by(ids.cpu(), 4000), strict=True):
            assert_equal(actual, expected)


@pytest.mark.parametrize("dtype", [torch.bool, *INTEGERS], ids=str)
@pytest.mark.parametrize("groups", [256, 70_000])
def test_any_integer_type_and_stride(backend, dtype, groups):
    check(backend, torch.randint(-300, 300, (150,)).to(dtype)[1::2], groups, torch.int32)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda ids: group_by(ids.float(), 2), RuntimeError, "ids"),
        (lambda ids: group_by(ids[None], 2), RuntimeError, "ids"),
        (lambda ids: group_by([0, 1], 2), TypeError, "ids"),
        (lambda ids: group_by(ids, -1), RuntimeError, "num_groups"),
        (lambda ids: group_by(ids, 2.5), TypeError, "num_groups"),
        (lambda ids: group_by(ids, 2, index_dtype=torch.int16), RuntimeError, "index_dtype"),
        (lambda ids: group_by(ids[:1].expand(2**31), 2, index_dtype=torch.int32), RuntimeError, "index_dtype"),
    ],
)
def test_errors(backend, call, error, message):
    with pytest.raises(error, match=message):
        call(backend.put(torch.arange(3)))
