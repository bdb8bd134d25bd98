"""Shows this machine's set-up, then checks and times each primitive against torch."""

import statistics
import time
from collections.abc import Callable

import torch
from rich.console import Console
from rich.table import Table
from torch import Tensor

import gpuprims
from gpuprims.runtime.architecture import gpu_of
from gpuprims.runtime.compiler import cache
from gpuprims.runtime.compiler.fallback import BuildError
from gpuprims.runtime.compiler.toolkit import require_toolkit
from gpuprims.runtime.dispatch.registry import has_triton
from gpuprims.runtime.samples import Demo, sample_modules

RUNS = 5


def _demos(device: torch.device) -> list[Demo]:
    torch.manual_seed(0)
    values = torch.randint(-8, 9, (2**24 if device.type == "cuda" else 2**20,), device=device).float()
    return [module.demo(values) for module in sample_modules().values()]


def _microseconds(function: Callable[..., Tensor], demo: Demo, device: torch.device) -> float:
    synchronize = torch.get_device_module(device).synchronize
    times = []
    for _ in range(RUNS):
        synchronize()
        start = time.perf_counter()
        function(*demo.arguments, **demo.keywords)
        synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e6


def _describe_machine(device: torch.device) -> dict[str, str]:
    gpu = gpu_of(device)
    backends = ["triton", "torch"] if gpu and has_triton() else ["torch"]
    try:
        toolkit = require_toolkit()
        compiler = f"nvcc {toolkit.version} ({toolkit.nvcc})"
        backends = ["cuda", *backends] if gpu else backends
    except BuildError as error:
        compiler = error.cause
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else "none; running on the CPU"
    return {
        "GPU": f"{name} ({gpu.key})" if gpu else name,
        "torch": torch.__version__,
        "compiler": compiler,
        "backends": ", ".join(backends),
        "cache": str(cache.directory()),
    }


def main() -> int:
    console = Console(highlight=False, markup=False, soft_wrap=True)
    device = torch.device("cuda", torch.cuda.current_device()) if torch.cuda.is_available() else torch.device("cpu")
    for name, value in _describe_machine(device).items():
        console.print(f"{name + ':':10}{value}")

    table = Table("primitive", "backend", "check", "gpuprims (us)", "torch (us)", box=None, pad_edge=False)
    for column in table.columns[3:]:
        column.justify = "right"
    failures = 0
    for demo in _demos(device):
        with console.status(f"{demo.name} (a first run builds its kernel)"):
            ours, theirs = (function(*demo.arguments, **demo.keywords) for function in (demo.ours, demo.theirs))
            # After the call, which is when Triton finds that it cannot build.
            backend = gpuprims.explain(demo.ours, *demo.arguments, **demo.keywords).backend
            times = [f"{_microseconds(function, demo, device):,.0f}" for function in (demo.ours, demo.theirs)]
        failures += not ours.equal(theirs)
        table.add_row(demo.name, backend, "ok" if ours.equal(theirs) else "WRONG", *times)
    console.print()
    console.print(table)
    return 1 if failures else 0
