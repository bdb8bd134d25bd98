"""The package as users get it: from a wheel, and with a cache filled ahead of time."""

import functools
import itertools
import random
import shutil
import subprocess
import sys

import pytest
import torch
from forked import run_forked
from random_shapes import draw_case
from support import HAS_GPU, ROOT, environment, kernels_with_source, run_python

import gpuprims
from gpuprims.commands.build import function_names, list_builds
from gpuprims.runtime.architecture import MODELS, describe_gpu
from gpuprims.runtime.backend import AUTOMATIC
from gpuprims.runtime.dispatch.registry import REGISTRY
from gpuprims.runtime.samples import load_samples


def run(*command, folder=None, **variables):
    process = subprocess.run(
        [sys.executable, *command], cwd=folder, env=environment(**variables), capture_output=True, text=True
    )
    assert process.returncode == 0, process.stdout + process.stderr
    return process


def build_command(*arguments, check=True, **variables):
    code = f"import runpy, sys; sys.argv += {('build', *arguments)}; runpy.run_module('gpuprims', run_name='__main__')"
    return run_forked(code, check, CUDA_VISIBLE_DEVICES="", **variables)


def files_in(package):
    return {path.relative_to(package) for path in package.rglob("*.*") if "__pycache__" not in path.parts}


def test_a_wheel_holds_everything_and_runs_elsewhere(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(ROOT / "src", source / "src", ignore=shutil.ignore_patterns("*.egg-info", "__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    run("-m", "pip", "wheel", "--no-deps", "--no-build-isolation", "--no-index", "-w", tmp_path, source)
    run("-m", "pip", "install", "--no-deps", "--no-index", "--target", site, *tmp_path.glob("*.whl"))
    assert files_in(site / "gpuprims") == files_in(ROOT / "src/gpuprims")
    assert "Requires-Dist: triton" not in next(site.glob("*.dist-info/METADATA")).read_text()  # torch brings its own
    code = "import runpy, gpuprims; print(gpuprims.__file__); runpy.run_module('gpuprims', run_name='__main__')"
    output = run("-c", code, folder=tmp_path, PYTHONPATH=site).stdout
    assert output.startswith(str(site))
    assert output.count(" cuda " if HAS_GPU else " torch ") >= 5


def test_build_reaches_every_cuda_kernel():
    specs = list_builds([describe_gpu(*MODELS["sm_86"], 80)], function_names(), [torch.uint8, torch.float16])
    kernels = {kernel for primitive in REGISTRY for kernel in kernels_with_source(primitive, "cuda")}
    assert {".".join(spec.source.with_suffix("").parts[-3:]) for spec in specs} == kernels


@functools.cache
def builds_of(model, function, dtype):
    return {spec.name: spec for spec in list_builds([describe_gpu(*MODELS[model], 100)], [function], [dtype])}


def test_build_is_small():
    def builds(functions):
        pairs = itertools.product(functions, (torch.float32, torch.int64))
        return {name: spec for pair in pairs for name, spec in builds_of("sm_90", *pair).items()}.values()

    others = [*load_samples("select"), *load_samples("compact")]
    left_out = {"segment_graphs", "segment_expand", "histogram", *[sample.function.__name__ for sample in others]}
    core = builds(name for name in function_names() if name not in left_out)
    assert len([spec for spec in core if spec.source.stem != "slope_gradient"]) <= 300
    assert len(builds(function_names())) <= 380


@pytest.mark.parametrize(("model", "multiprocessors"), [("sm_90", 132), ("sm_89", 24)])
def test_random_calls_find_all_their_kernels_in_a_filled_cache(model, multiprocessors, pytestconfig):
    """The cache is the set of names that `build` would fill it with, since compiling them takes a core half an hour."""
    gpu, rng = describe_gpu(*MODELS[model], multiprocessors), random.Random(model)
    for sample, dtype in itertools.product(load_samples(), (torch.int64, torch.bfloat16, torch.float32)):
        if dtype in sample.dtypes:
            filled = builds_of(model, sample.build_name or sample.function.__name__, dtype)
            for _ in range(500 if pytestconfig.option.stress else 15):
                with gpuprims.use_backend(AUTOMATIC):
                    calls = sample.list_calls(case := draw_case(rng, sample), dtype, gpu)
                for build in (build for call in calls for build in call.builds):
                    assert build.unit.name in filled, (case, dtype, build)
                    assert build.variant in build.unit.variants, (case, dtype, build)


def test_a_cache_built_ahead_needs_no_gpu_to_fill_and_no_tools_to_use(tmp_path):
    architecture = "sm_{}{}".format(*torch.cuda.get_device_capability()) if HAS_GPU else "sm_90"
    arguments = ("--arch", architecture, "--function", "add_n", "--dtype", "int64")
    assert "4 kernels, of which 4 are" in build_command(*arguments, GPUPRIMS_CACHE_DIR=tmp_path).stdout
    assert len(list(tmp_path.glob("*.so"))) == 4
    assert "of which 0 are" in build_command(*arguments, GPUPRIMS_CACHE_DIR=tmp_path, PATH="").stdout
    if HAS_GPU:
        code = "import torch, gpuprims; assert gpuprims.vectoradd.add_n([torch.ones(99).long().cuda()] * 3)[0] == 3"
        assert not run_python(
            code, GPUPRIMS_CACHE_DIR=tmp_path, GPUPRIMS_BACKEND="cuda", GPUPRIMS_ARCH=None, PATH=""
        ).stderr


@pytest.mark.parametrize("arguments", [(), ("--arch", "sm_75"), ("--arch", "sm_90", "--jobs", "0")])
def test_bad_arguments_of_build(arguments):
    process = build_command(*arguments, check=False)
    assert process.returncode == 2
    assert "--" in process.stderr.splitlines()[-1]
