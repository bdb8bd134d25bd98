"""What the stress tests run in processes of their own."""

import math
import random
from pathlib import Path

import torch
from random_calls import SIZES_THAT_REACH_EVERY_KERNEL, draw, random_cases, results_and_gradients
from support import Backend

import gpuprims
from gpuprims.runtime.architecture import Gpu
from gpuprims.runtime.compiler import cache
from gpuprims.runtime.compiler.spec import BuildSpec

GPU = torch.device("cuda:0")
MAX_ITEMS = 2_200_000  # past the last size at which a call changes kernel, and short of inexact float32 sums


def guard_memory():
    any_gpu = Gpu("sm_80", 80, 0, 1, needs_ptx=True)  # asking for the real one would start torch's own allocator
    library = cache.ensure_built(BuildSpec(Path(__file__).with_name("guarded_allocator.cu"), (), any_gpu))
    torch.cuda.memory.change_current_allocator(
        torch.cuda.memory.CUDAPluggableAllocator(str(library), "allocate", "release")
    )


def _run_on_the_gpu(backend, sample, keywords):
    with gpuprims.use_backend(backend):
        return [x.cpu() for x in results_and_gradients(sample.function, Backend(backend, GPU).put(keywords))]


def compare_with_the_cpu(backend, seed, rounds):
    sizes = random.Random(seed)
    torch.manual_seed(seed)
    torch.set_num_threads(1)
    for sample, case in random_cases() * rounds:
        size = round(math.exp(sizes.uniform(math.log(2), math.log(MAX_ITEMS))))
        keywords = draw(sample, case, size)
        torch.testing.assert_close(
            _run_on_the_gpu(backend, sample, keywords),
            results_and_gradients(sample.function, keywords),
            rtol=sample.tolerance,
            atol=sample.tolerance,
            equal_nan=True,
            msg=lambda text, label=f"{sample.name} on {size} items of {case}": f"{label}: {text}",
        )
    torch.cuda.synchronize()


def run_every_kernel(backend, primitive):
    """Prints those that ran for the samples of `primitive`."""
    torch.manual_seed(0)
    torch.set_num_threads(1)
    with gpuprims.record_calls() as calls:
        for size in SIZES_THAT_REACH_EVERY_KERNEL:
            for sample, case in random_cases(primitive):
                _run_on_the_gpu(backend, sample, draw(sample, case, size))
    torch.cuda.synchronize()
    print(*{call.kernel for call in calls}, sep="\n")
