"""Which builds a call waits for. CPU tensors stand in for a GPU's, and mocks for its compiler and kernels."""

import threading
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from support import assert_equal

import gpuprims
from gpuprims import acceleration, scan, segment_reduce, sort
from gpuprims.runtime import cuda
from gpuprims.runtime.architecture import MODELS, describe_gpu
from gpuprims.runtime.compiler import background, cache
from gpuprims.runtime.dispatch import building, registry
from gpuprims.runtime.dispatch.operation import forget_plans

IDS = torch.tensor([2, 0, 2, 1])


@pytest.fixture
def builds(monkeypatch):
    """Those that calls have waited for, and those that they have left to the background."""
    state = SimpleNamespace(waited=[], requested=[], is_background_done=False)

    def find(build):
        is_requested = build.unit in state.requested or build.alone in state.requested
        return (lambda *arguments: 0) if build in state.waited or (is_requested and state.is_background_done) else None

    def request(specs, is_urgent=False):
        state.requested += specs
        return not state.is_background_done

    monkeypatch.setattr(cache, "find", find)
    monkeypatch.setattr(cache, "load", state.waited.append)
    monkeypatch.setattr(background, "request", request)
    monkeypatch.setattr(building, "_requested", set())
    monkeypatch.setattr(registry, "find_target", lambda device, preferred: describe_gpu(*MODELS["sm_90"], 132))
    monkeypatch.setattr(cuda, "stream_getter", lambda gpu: None)
    monkeypatch.setenv("GPUPRIMS_BACKGROUND_JOBS", "1")
    forget_plans()
    with gpuprims.use_backend("auto"):
        yield state
    forget_plans()


@pytest.fixture
def accelerated_cpu(builds, monkeypatch):
    monkeypatch.setattr(acceleration, "DISPATCH_KEY", "CPU")
    monkeypatch.setattr(acceleration, "RETRY_SECONDS", 0)
    monkeypatch.setattr(acceleration, "_has_kernels", lambda device, preferred: True)
    with gpuprims.accelerate():
        yield builds


def mean_by_indices(rows, width):
    data, ids = (torch.empty(shape, device="meta") for shape in ((rows, width), rows))
    return segment_reduce.segment_reduce(data, "mean", indices=ids.long(), num_segments=rows // 9 + 1)


def test_nested_kernels_are_built_side_by_side_under_one_message(builds, monkeypatch, caplog):
    everyone = threading.Barrier(3, timeout=60)
    monkeypatch.setattr(cache, "load", lambda build: (builds.waited.append(build), everyone.wait()))
    mean_by_indices(40_000, 16)
    assert len(builds.waited) == 3
    (message,) = caplog.messages
    assert message.startswith("gpuprims: building segment_reduce for float32. ")


@pytest.mark.parametrize(
    "call",
    [
        mean_by_indices,
        lambda rows, width: sort.argsort(torch.empty(width, rows, device="meta")),
        lambda rows, width: scan.cumsum(torch.empty(rows, width, device="meta"), 0),
    ],
    ids=["mean by indices", "argsort", "cumsum down columns"],
)
def test_only_the_first_shape_waits(builds, call):
    call(50, 16)
    first, builds.is_background_done = builds.waited[:], True
    for rows in (1, 3, 70, 1000, 9001, 131_072, 700_001, 9_000_000):
        for width in (1, 2, 3, 8, 33, 128, 1001):
            gpuprims.explain(call, rows, width)
    assert builds.waited == first != []


@pytest.mark.parametrize("is_cached", [False, True])
def test_the_background_builds_a_long_sort_by_variants_unless_its_unit_is_cached(builds, monkeypatch, is_cached):
    monkeypatch.setattr(cache, "is_built", lambda spec: is_cached)
    sort.sort(torch.empty(100_000, device="meta"))
    (unit,) = [build.unit for build in builds.waited]
    expected = [unit.variants] if is_cached else [(variant,) for variant in unit.variants]
    assert len(unit.variants) > 1
    assert [spec.variants for spec in builds.requested if spec.source == unit.source] == expected


def test_calls_that_share_a_small_kernel_each_get_their_large_ones(builds):
    builds.is_background_done = True
    offsets = torch.empty(9, dtype=torch.int64, device="meta")
    segment_reduce.segment_reduce(torch.empty(500, 8, device="meta"), "mean", offsets=offsets)
    mean_by_indices(0, 8), mean_by_indices(500, 8)
    first = builds.waited[:]
    for rows in (50_000, 5_000_000):
        gpuprims.explain(mean_by_indices, rows, 8)
    assert builds.waited == first


def test_a_call_builds_after_the_main_thread_has_ended(builds, monkeypatch):
    monkeypatch.setattr("concurrent.futures.thread._shutdown", True)
    assert gpuprims.explain(mean_by_indices, 40_000, 16).backend == "cuda"
    assert len(builds.waited) == 3


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (lambda: IDS.cumsum(0), [2, 2, 4, 5]),
        (lambda: IDS.argsort(), [1, 3, 0, 2]),
        (lambda: IDS.bincount(), [1, 1, 2]),
        (lambda: IDS.cummin(0).indices, [0, 1, 1, 1]),
    ],
    ids=["cumsum", "sort", "bincount", "cummin"],
)
def test_torch_serves_an_exact_call_until_its_kernel_is_built(accelerated_cpu, call, expected, caplog):
    with gpuprims.record_calls() as calls:
        assert_equal(call(), expected)
        accelerated_cpu.is_background_done = True
        call()
    assert [each.backend for each in calls] == ["torch", "cuda"]
    assert "still being built" in calls[0].reasons[0]
    assert accelerated_cpu.waited == caplog.messages == []


@pytest.mark.parametrize(
    "call",
    [
        lambda x: x.cumsum(0),
        lambda x: x.sort(),
        lambda x: IDS.bincount(x),
        lambda x: IDS.cumsum(0, dtype=x.dtype),
        lambda x: x.half().cummax(0),
    ],
    ids=["cumsum", "sort", "weights", "cumsum to floats", "16-bit cummax"],
)
def test_any_other_accelerated_call_waits(accelerated_cpu, call):
    assert gpuprims.explain(call, IDS.float()).backend == "cuda"
    assert accelerated_cpu.waited


def test_a_call_that_no_kernel_takes_is_not_said_to_be_building(accelerated_cpu):
    with gpuprims.record_calls() as calls:
        IDS.cumsum(0, dtype=torch.uint16)
    assert "no kernel takes torch.uint16" in calls[0].reasons


def test_an_exact_call_waits_if_nothing_builds_in_the_background(accelerated_cpu, monkeypatch):
    monkeypatch.setattr(background, "request", mock.Mock(return_value=False))
    assert gpuprims.explain(IDS.cumsum, 0).backend == "cuda"
    assert accelerated_cpu.waited
