"""Runs calls on meta tensors as if on a given GPU: their kernels are compiled, and their launches listed.

Modules keep some of the stand-ins, so use it in a process of its own.
"""

import functools
import re
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.runtime.jit import JITFunction, create_function_from_signature

from gpuprims.runtime import cuda
from gpuprims.runtime.compiler import build, cache, toolkit
from gpuprims.runtime.dispatch import registry

DEFAULT_SHARED_BYTES, RESERVED_BYTES = 48 * 1024, 1024

# load_inline hides what the compiler says.
REPORTING_NVCC = """#!/bin/sh
"{nvcc}" -Xptxas=-v -include "{header}" '-DLAUNCH_LOG="{folder}/launches"' "$@" 2> "{folder}/report"
status=$?; cat "{folder}/report" >&2; exit $status
"""


class Launch(NamedTuple):
    kernel: str
    threads: int
    registers: int  # of a thread
    shared_bytes: int  # static and dynamic


def _usage(report):
    """The registers and static shared memory of each mangled kernel name."""
    pattern = r"Compiling entry function '(\w+)'.*?Used (\d+) registers(?:[^\n]*? (\d+) bytes smem)?"
    return {name: (int(used), int(static or 0)) for name, used, static in re.findall(pattern, report, re.DOTALL)}


def _build_cuda(spec, folder, launches):
    """The spec's `run`, which lists its launches instead of making them."""
    real, nvcc = toolkit.require_toolkit(), folder / "nvcc"
    nvcc.write_text(REPORTING_NVCC.format(nvcc=real.nvcc, header=Path(__file__).with_suffix(".cuh"), folder=folder))
    nvcc.chmod(0o755)
    module = cache._import(build.build(spec, replace(real, nvcc=nvcc), folder))
    usage = _usage((folder / "report").read_text())

    def run(*arguments):
        (folder / "launches").write_text("")
        result = module.run0(*arguments)
        for line in (folder / "launches").read_text().splitlines():
            threads, dynamic, name = re.match(r"(\d+) (\d+) .*kKernel = (?:\w+::)*(\w+)", line).groups()
            registers, static = map(
                max, zip(*(usage[key] for key in usage if f"{len(name)}{name}" in key), strict=True)
            )
            launches.append(Launch(name, int(threads), registers, static + int(dynamic)))
        return result

    return run


def _compile_triton(function, gpu, args, kwargs):
    """Specialises the arguments as JITFunction.run does."""
    target = GPUTarget("cuda", gpu.capability, 32)
    backend = make_backend(target)
    binder = create_function_from_signature(function.signature, function.params, backend)
    options, signature, constants, attributes = function._pack_args(backend, kwargs, *binder(*args, **kwargs))
    kernel = triton.compile(ASTSource(function, signature, constants, attributes), target, options.__dict__)
    cubin = next(path for name, path in kernel.metadata_group.items() if name.endswith(".cubin"))
    report = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", cubin], text=True)
    registers, static = map(int, re.search(r"REG:(\d+).*SHARED:(\d+)", report).groups())
    # Triton asks for more than the default only by its own share, and knows nothing of what inline PTX declares.
    assert (
        kernel.metadata.shared > DEFAULT_SHARED_BYTES
        or kernel.metadata.shared + static <= DEFAULT_SHARED_BYTES + RESERVED_BYTES
    )
    return Launch(kernel.name, 32 * options.num_warps, registers, kernel.metadata.shared)


def empty_meta(shape, strides, dtype):
    return torch.empty_strided(shape, strides, dtype=dtype, device="meta")


@contextmanager
def without_a_gpu(gpu, current_call):
    """`current_call()` gives the running call if its own kernels should be compiled, and else None."""
    launches = []
    with ExitStack() as stack:

        @functools.cache
        def built(wanted):
            return _build_cuda(wanted.alone, stack.enter_context(build.build_folder()), launches)

        def run_cuda(wanted, *arguments):
            call = current_call()
            return built(wanted)(*arguments) if call and wanted in call.builds else 0

        def run_triton(function, *args, grid, warmup, **kwargs):
            call = current_call()
            if call and call.backend == "triton" and not warmup:  # the warm-up gives no handle, so launches come here
                launches.append(_compile_triton(function, gpu, args, kwargs))

        # Launchers that are imported later take the stand-in from torch_internals, which is among these.
        modules = [module for name, module in sys.modules.items() if name.startswith("gpuprims.")]
        for owner, name, stand_in in [
            (registry, "find_target", lambda device, preferred: gpu),
            (cache, "find", lambda wanted: functools.partial(run_cuda, wanted)),
            (cuda, "stream_getter", lambda gpu: int),
            *[(module, "empty_cuda", empty_meta) for module in modules if hasattr(module, "empty_cuda")],
            (JITFunction, "run", run_triton),
        ]:
            stack.enter_context(mock.patch.object(owner, name, stand_in))
        yield launches
