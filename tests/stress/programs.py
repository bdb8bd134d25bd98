"""What the stress tests run in processes of their own."""

import math
import random
from pathlib import Path
from unittest import mock

import torch
from drawn_calls import MAKERS, results_and_gradients
from support import Backend

import gpuprims
from gpuprims.runtime import cache, operation, registry
from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.unit import Unit

GPU, CPU = torch.device("cuda:0"), torch.device("cpu")
MOST_ITEMS = 2_200_000  # past the last size at which a call changes kernel, and short of inexact float32 sums


def guard_memory():
    any_gpu = Gpu("sm_80", 80, 0, 1, needs_ptx=True)  # asking for the real one would start torch's own allocator
    library = cache.ensure_built(Unit(Path(__file__).with_name("guarded_allocator.cu"), (), any_gpu))
    torch.cuda.memory.change_current_allocator(
        torch.cuda.memory.CUDAPluggableAllocator(str(library), "allocate", "release")
    )


def compare_with_the_cpu(backend, seed, rounds):
    sizes = random.Random(seed)
    torch.manual_seed(seed)
    torch.set_num_threads(1)
    for _ in range(rounds):
        for name, make in MAKERS.items():
            size = round(math.exp(sizes.uniform(math.log(2), math.log(MOST_ITEMS))))
            drawn = make(size)
            with gpuprims.use_backend(backend):
                actual = results_and_gradients(Backend(backend, GPU), drawn)
            expected = results_and_gradients(Backend("torch", CPU), drawn)
            tolerance = 1e-4 if any(word in name for word in ("exp", "softmax", "recurrence", "mean")) else 0
            message = lambda text, case=f"{name} of {size}": f"{case}: {text}"  # noqa: E731
            torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance, equal_nan=True, msg=message)
    torch.cuda.synchronize()


def run_every_kernel(backend, primitive):
    """Prints those of `primitive` that ran."""
    torch.manual_seed(0)
    torch.set_num_threads(1)
    kernels = set()

    def choose(*request):
        choice, launch = registry.choose(*request)
        kernels.add(choice.kernel)
        return choice, launch

    with gpuprims.use_backend(backend), mock.patch.object(operation, "choose", choose):
        for size in (40, 3001, 150_002, 700_001, 1_300_001):
            for drawn in (make(size) for make in MAKERS.values()):
                if drawn.func.__module__ == f"gpuprims.{primitive}":
                    results_and_gradients(Backend(backend, GPU), drawn)
    torch.cuda.synchronize()
    print(*kernels, sep="\n")
