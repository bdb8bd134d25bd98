import gc
import math
import os
import zlib
from collections import defaultdict

import pytest
import torch
from hypothesis import HealthCheck, settings
from support import HAS_GPU, Backend

import gpuprims
from gpuprims import acceleration
from gpuprims.runtime.dispatch.registry import has_triton

if not HAS_GPU:
    os.environ["TRITON_INTERPRET"] = "1"
    if has_triton():
        import quick_interpreter  # Triton reads the variable as it is imported

        quick_interpreter.speed_up()
    gc.set_threshold(100_000)  # imports and the interpreter make many small objects, and few cycles
os.environ["GPUPRIMS_BACKGROUND_JOBS"] = "0"  # each test builds just what it needs, and waits for it
if "PYTEST_XDIST_WORKER" in os.environ:
    torch.set_num_threads(1)

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=25, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

SAMPLED_CASES = 2
CUDA = pytest.param("cuda", marks=pytest.mark.gpu)


def pytest_addoption(parser):
    parser.addoption("--all-cases", action="store_true", help="run every case of each kernel test")
    parser.addoption("--stress", action="store_true", help="the same, with tests/stress and 1,000 repeats of each call")


def _takes_a_sample(config):
    """Builds and Triton's interpreter are slow. Tests that are asked for by path or by -k are run whole."""
    option = config.option
    is_chosen = option.keyword or config.args_source == pytest.Config.ArgsSource.ARGS
    return not (option.all_cases or option.stress or is_chosen)


def pytest_report_header(config):
    return f"{SAMPLED_CASES} cases of each test and backend; --all-cases runs all" if _takes_a_sample(config) else []


def pytest_collection_modifyitems(config, items):
    # These take minutes, or take turns, so they would end last.
    items.sort(key=lambda item: "huge" not in item.fixturenames and not item.get_closest_marker("long"))
    if not _takes_a_sample(config):
        return
    groups = defaultdict(list)
    for item in items:
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        backends = [value for name, value in parameters.items() if name.endswith("backend")]
        is_slow = backends not in (["torch"], ["torch-gpu"]) if HAS_GPU else backends == ["triton"]
        if is_slow and not item.get_closest_marker("all_cases"):
            groups[(item.path, item.originalname, *backends)].append(item)
    dropped = set()
    for (_, name, *_), group in groups.items():
        step = math.ceil(len(group) / SAMPLED_CASES)
        dropped |= set(group) - set(group[zlib.crc32(name.encode()) % step :: step])  # each test starts at its own case
    config.hook.pytest_deselected(items=list(dropped))
    items[:] = [item for item in items if item not in dropped]


def pytest_runtest_setup(item):
    if item.get_closest_marker("stress") and not item.config.option.stress:
        pytest.skip("needs --stress")
    if item.get_closest_marker("gpu") and not HAS_GPU:
        pytest.skip("needs an NVIDIA GPU")


@pytest.fixture(autouse=True)
def _seed_and_release():
    torch.manual_seed(0)
    yield
    if HAS_GPU:
        torch.cuda.empty_cache()  # the workers share one GPU


def _using(name, device):
    with gpuprims.use_backend(name):
        yield Backend(name, torch.device(device))


@pytest.fixture(params=[CUDA, "triton", "torch", pytest.param("torch-gpu", marks=pytest.mark.gpu)])
def backend(request):
    """Each backend in turn. Without a GPU, Triton's kernels run in its interpreter."""
    on_gpu = HAS_GPU and request.param != "torch"
    yield from _using(request.param.removesuffix("-gpu"), "cuda:0" if on_gpu else "cpu")


@pytest.fixture(params=[CUDA, pytest.param("triton", marks=pytest.mark.gpu)])
def gpu_backend(request):
    yield from _using(request.param, "cuda:0")


@pytest.fixture(params=[CUDA, "triton"])
def acceleration_backend(request, monkeypatch):
    """Triton takes calls of any size. Without a GPU, accelerate() puts its interpreter in the CPU's place."""
    monkeypatch.setattr(acceleration.override, "MANY_ITEMS", 0)
    monkeypatch.setattr(acceleration, "DISPATCH_KEY", "CUDA" if HAS_GPU else "CPU")
    yield from _using(request.param, "cuda:0" if HAS_GPU else "cpu")


@pytest.fixture
def accelerated(acceleration_backend):
    with gpuprims.accelerate():
        yield acceleration_backend


@pytest.fixture
def deterministic(accelerated, monkeypatch):
    """accelerate() then takes every call that it can."""
    monkeypatch.setattr(torch.utils.deterministic, "fill_uninitialized_memory", False)
    torch.use_deterministic_algorithms(True)
    with torch.autograd.set_multithreading_enabled(False):  # so that the backend is preferred there too
        yield accelerated
    torch.use_deterministic_algorithms(False)
