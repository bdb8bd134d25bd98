"""Runs calls on a GPU that has little room for them. Each program needs a process of its own."""

import functools
from pathlib import Path

import torch
from calls import CALLS
from torch.cuda.green_contexts import GreenContext

import gpuprims
from gpuprims import sort
from gpuprims.runtime.architecture import KIB, gpu_of
from gpuprims.runtime.compiler import cache
from gpuprims.runtime.compiler.spec import Build, BuildSpec
from gpuprims.runtime.cuda import stream_getter


def _calls():
    x = torch.randn(4_000_000, device="cuda")
    ids, offsets = (x * 99).long().abs(), torch.tensor([9, 999, 99_999, 3_000_000], device="cuda")

    def accelerated_sort():
        with gpuprims.accelerate():
            return x.sort().indices

    return [
        *(functools.partial(call, x[:1_000_003]) for call in CALLS.values()),
        accelerated_sort,
        lambda: sort.sort_values(x),
        lambda: sort.sort_values(x, offsets=offsets),
        lambda: sort.sort_values(x.bfloat16()),
        lambda: sort.sort_values(ids),
        lambda: sort.sort_values(ids << 40),
        lambda: sort.argsort(ids << ids % 50),  # every scale, which takes many rounds
        lambda: sort.group_by(ids, 200)[0],
    ]


def _assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)


def beside_a_waiting_kernel():
    """First one block waits for the results, and then blocks that leave three multiprocessors free."""
    calls, gpu, side = _calls(), gpu_of(torch.device("cuda", 0)), torch.cuda.Stream()
    occupy = cache.load(Build(BuildSpec(Path(__file__).with_name("occupy.cu"), (), gpu)))
    expected = [call() for call in calls]  # loading a kernel may wait for the whole GPU
    for blocks, threads, shared_bytes in [(1, 640, 82 * KIB), (gpu.multiprocessors - 3, 1024, gpu.shared_bytes)]:
        flags = torch.zeros(3, dtype=torch.int32, device="cuda")
        torch.cuda.synchronize()
        with torch.cuda.stream(side):
            occupy(stream_getter(gpu), blocks, threads, shared_bytes, flags)
        while flags.tolist()[1] < blocks:
            pass
        actual = [call() for call in calls]
        flags[:1].copy_(torch.ones(1, dtype=torch.int32))
        torch.cuda.synchronize()
        assert flags.tolist() == [1, blocks, 0]
        _assert_same(actual, expected)


def on_few_multiprocessors():
    calls = _calls()
    expected = [call() for call in calls]
    torch.cuda.synchronize()
    context = GreenContext.create(num_sms=8, device_id=0)
    with torch.cuda.stream(context.Stream()):
        actual = [call() for call in calls]
        torch.cuda.current_stream().synchronize()
    context.set_context()
    actual += [call() for call in calls]
    torch.cuda.current_stream().synchronize()
    context.pop_context()
    _assert_same(actual, expected * 2)
