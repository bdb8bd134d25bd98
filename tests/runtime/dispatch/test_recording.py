"""record_calls and explain."""

import re
import threading

import pytest
import torch

import gpuprims
from gpuprims import scan, sort
from gpuprims.runtime.architecture import MODELS, describe_gpu
from gpuprims.runtime.dispatch.preparation import dry_run
from gpuprims.segment_reduce import segment_reduce


def mean_by_ids(data, ids, count=2):
    return segment_reduce(data, "mean", indices=ids, num_segments=count)


def test_it_holds_nested_and_backward_calls_every_time(acceleration_backend):
    size = acceleration_backend.size(3, 40_000)  # too many to go without grouping
    data, ids = acceleration_backend.put((torch.ones(size, 2), torch.arange(size) % 2))
    for _ in range(2):
        with gpuprims.record_calls() as calls:
            mean_by_ids(data.requires_grad_(), ids).backward(data.new_ones(2, 2))
        assert [(call.name, call.depth, call.is_backward) for call in calls] == [
            ("segment_reduce", 0, False),
            ("group_by", 1, False),
            ("segment_spread", 0, True),
            ("bincount", 1, True),
        ]
        assert {call.backend for call in calls} == {acceleration_backend.name}
    assert [line.split() for line in str(calls).splitlines()][2] == [
        "group_by",
        "forward",
        calls[1].backend,
        calls[1].kernel,
    ]


def test_explain_prints_the_tree():
    data, ids = torch.empty(99_999, 2, device="meta"), torch.empty(99_999, dtype=torch.int64, device="meta")
    with dry_run(describe_gpu(*MODELS["sm_90"], 132)):
        call = gpuprims.explain(mean_by_ids, data, ids, 5000)
        with gpuprims.use_backend("triton"):
            mixed = gpuprims.explain(mean_by_ids, data, ids, 5000)
    assert [(each.kernel, each.depth) for each in call.walk()] == [
        ("segment_reduce.cuda.chunks", 0),
        ("sort.cuda.many_groups", 1),
        ("sort.cuda.long_rows", 2),
    ]
    assert "\n  nests sort:\n    backend: cuda\n    kernel:  sort.cuda.long_rows\n" in str(call)
    assert [each.backend for each in mixed.walk()] == ["triton", "cuda", "triton"]


def test_it_holds_only_calls_that_run_in_its_block():
    x = torch.ones(3)
    with gpuprims.record_calls() as outer:
        gpuprims.explain(scan.cumprod, x)
        scan.cumsum(x)
        with pytest.raises(IndexError), gpuprims.record_calls() as inner:  # noqa: PT012
            thread = threading.Thread(target=sort.argsort, args=(x,))
            thread.start()
            thread.join()
            scan.cummax(x, 5)
    scan.cummin(x)
    assert [[call.name for call in calls] for calls in (outer, inner)] == [["cumsum", "argsort"], ["argsort"]]
    assert "tensors are on cpu" in str(outer)


def test_compiled_and_transformed_calls_are_held():
    x, compiled = torch.ones(3), torch.compile(scan.cumsum, fullgraph=True, backend="aot_eager")
    compiled(x)
    with gpuprims.record_calls() as calls:
        compiled(x)
        torch.func.grad(lambda x: scan.cumprod(x).sum())(x)
    assert [(call.name, call.backend) for call in calls] == [("cumsum", "torch"), ("cumprod", "torch")]


def test_a_dry_run_leaves_no_plan():
    x = torch.ones(77)
    with dry_run(describe_gpu(*MODELS["sm_90"], 132)):
        assert gpuprims.explain(sort.sort, x).backend == "cuda"
    assert gpuprims.explain(sort.sort, x).backend == "torch"


def test_the_version_is_a_release_number():
    assert re.fullmatch(r"\d+\.\d+\.\d+", gpuprims.__version__)
