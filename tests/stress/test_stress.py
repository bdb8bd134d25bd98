"""Long runs, for `pytest --stress`."""

import contextlib
import gc
import random
import resource
import shutil
import sys
from pathlib import Path

import pytest
import torch
from calls import CALLS, each_call
from support import assert_same_bits, registered_kernels, run_python

from gpuprims.runtime.architecture import MIB
from gpuprims.runtime.dispatch import operation, plan_cache
from gpuprims.runtime.dispatch.registry import REGISTRY

pytestmark = [pytest.mark.gpu, pytest.mark.stress]
PROGRAMS = f"import sys; sys.path.append({str(Path(__file__).parent)!r}); import programs\n"


@pytest.mark.parametrize("primitive", sorted(REGISTRY))
@pytest.mark.parametrize("tool", ["memcheck", "racecheck", "initcheck"])
def test_the_sanitizer_finds_nothing(gpu_backend, tool, primitive):
    assert shutil.which("compute-sanitizer"), "the CUDA toolkit's compute-sanitizer must be on the PATH"
    # initcheck must see torch's kernels write.
    others = [] if tool == "initcheck" else ["--kernel-name-exclude", "kns=6native"]
    process = run_python(
        f"{PROGRAMS}programs.run_every_kernel({gpu_backend.name!r}, {primitive!r})",
        under=["compute-sanitizer", "--tool", tool, "--error-exitcode", "1", "--show-backtrace", "device", *others],
        PYTORCH_NO_CUDA_MEMORY_CACHING=1,
    )
    assert set(registered_kernels(primitive, gpu_backend.name)) <= set(process.stdout.split())


@pytest.mark.parametrize("seed", range(4))
def test_random_calls_in_poisoned_memory_agree_with_the_cpu(gpu_backend, seed):
    run_python(f"{PROGRAMS}programs.guard_memory(); programs.compare_with_the_cpu({gpu_backend.name!r}, {seed}, 20)")


def test_the_guarded_allocator_sees_poison_and_overruns():
    code = f"""{PROGRAMS}import torch, gpuprims
programs.guard_memory()
x = torch.empty(9, device="cuda")
print(x.isnan().all().item())
storage = torch._C._construct_storage_from_data_pointer(x.data_ptr(), x.device, 40)
x.new_empty(0).set_(storage).zero_()
del x
torch.cuda.synchronize()
"""
    process = run_python(code, check=False)
    assert process.stdout.startswith("True")
    assert "a guard was overwritten" in process.stdout + process.stderr


@each_call
def test_memory_may_run_out_at_any_allocation(gpu_backend, call):
    x = torch.randn(3_000_000, device="cuda")
    expected = call(x)
    torch.cuda.empty_cache()
    budget, total = torch.cuda.memory_reserved(), torch.cuda.get_device_properties(0).total_memory
    hoard, failures = [], 0
    try:
        torch.cuda.set_per_process_memory_fraction(budget / total)
        for size in (MIB, 2**14, 1):  # fill the gaps in what is reserved already
            with contextlib.suppress(torch.OutOfMemoryError):
                while True:
                    hoard.append(x.new_empty(size, dtype=torch.uint8))
        while True:
            try:
                actual = call(x)
                break
            except torch.OutOfMemoryError:
                failures += 1
                torch.cuda.set_per_process_memory_fraction((budget + failures * 2 * MIB) / total)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert failures
    assert_same_bits(actual, expected)


def test_many_calls_of_varying_shape_leak_nothing(gpu_backend):
    """The length 4,096 is left out: it has Triton kernels of its own, which only the second round might compile."""
    x, sizes = torch.randn(4096, device="cuda"), random.Random(0)

    def footprint_after(count):
        for _ in range(count // len(CALLS)):
            for call in CALLS.values():
                call(x[: sizes.randrange(2049, 4096)])
        assert all(len(each._plans) <= plan_cache.MAX_KEYS for each in operation.OPERATIONS.values())
        operation.forget_plans()
        gc.collect()
        return torch.cuda.memory_allocated(), sys.getallocatedblocks(), resource.getrusage(0).ru_maxrss * 1024

    before, after = footprint_after(50_000), footprint_after(50_000)
    on_gpu, objects, resident = (late - early for early, late in zip(before, after, strict=True))
    assert on_gpu == 0
    assert objects < 1000
    assert resident < 16 * MIB
