"""The package as users get it: from a wheel, and with a cache filled ahead of time."""

import shutil
import subprocess
import sys

import pytest
import torch
from support import HAS_GPU, ROOT, environment, registered_kernels, run_python

import gpuprims
from gpuprims import scan, segment_reduce, sort
from gpuprims.commands.build import function_names, list_builds
from gpuprims.runtime.architecture import MODELS, describe_gpu
from gpuprims.runtime.backend import AUTOMATIC
from gpuprims.runtime.dispatch.preparation import dry_run
from gpuprims.runtime.dispatch.registry import REGISTRY

H100 = describe_gpu(*MODELS["sm_90"], 132)


def run(*command, folder=None, check=True, **variables):
    process = subprocess.run(
        [sys.executable, *command], cwd=folder, env=environment(**variables), capture_output=True, text=True
    )
    assert not check or process.returncode == 0, process.stdout + process.stderr
    return process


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
    specs = list_builds([describe_gpu(*MODELS["sm_86"], 80)], function_names(), [torch.uint8, torch.float32])
    kernels = {kernel for primitive in REGISTRY for kernel in registered_kernels(primitive, "cuda")}
    assert {".".join(spec.source.with_suffix("").parts[-3:]) for spec in specs} == kernels


def builds_of(function):
    with gpuprims.use_backend(AUTOMATIC), dry_run(H100), gpuprims.record_calls() as calls:
        function()
    return {spec for call in calls for spec in call.builds}


def test_build_covers_usual_calls():
    def usual_calls():
        x, ids = torch.empty(20_000, device="meta"), torch.empty(20_000, dtype=torch.int64, device="meta")
        scan.cumsum(ids, exclusive=True)
        scan.cummax(x, reverse=True)
        scan.linear_recurrence(x, x, initial=x[0])
        for groups in (8, 64, 500, 5000):
            sort.group_by(ids, groups, index_dtype=torch.int32)
        for size in (300_000, 300_001, 1_200_000, 1_200_001):
            sort.sort(x.new_empty(size))
            sort.sort_values(ids.new_empty(size))
        data = x.view(10, 500, 4).requires_grad_()
        segment_reduce.segment_reduce(data, "max", offsets=ids[:9], axis=1).sum().backward()

    functions = ["cumsum", "cummax", "linear_recurrence", "group_by", "sort", "sort_values", "segment_max"]
    assert builds_of(usual_calls) <= set(list_builds([H100], functions, [torch.float32, torch.int64]))


def test_the_copies_of_large_strided_inputs_are_built_ahead():
    x = torch.empty(9, 999, 777, device="meta")
    specs = builds_of(lambda: [scan.cumsum(view) for view in (x[0].t(), x.mT, x[..., :64], x[0, 0, 0].expand_as(x))])
    copies = {spec for spec in specs if "vectoradd" in spec.source.parts}
    assert {spec.source.stem for spec in copies} == {"strided", "transposed"}
    assert copies <= set(list_builds([H100], ["cumsum"], [torch.float32]))


def test_a_cache_built_ahead_needs_no_gpu_to_fill_and_no_tools_to_use(tmp_path):
    architecture = "sm_{}{}".format(*torch.cuda.get_device_capability()) if HAS_GPU else "sm_90"
    command = ("-m", "gpuprims", "build", "--arch", architecture, "--function", "add_n", "--dtype", "float32")
    variables = {"GPUPRIMS_CACHE_DIR": tmp_path, "CUDA_VISIBLE_DEVICES": ""}
    assert "2 kernels, of which 2 are" in run(*command, **variables).stdout
    assert len(list(tmp_path.glob("*.so"))) == 2
    assert "of which 0 are" in run(*command, **variables, PATH="").stdout
    if HAS_GPU:
        code = "import torch, gpuprims; assert gpuprims.vectoradd.add_n([torch.ones(99).cuda()] * 3)[0] == 3"
        assert not run_python(
            code, GPUPRIMS_CACHE_DIR=tmp_path, GPUPRIMS_BACKEND="cuda", GPUPRIMS_ARCH=None, PATH=""
        ).stderr


@pytest.mark.parametrize("arguments", [(), ("--arch", "sm_75"), ("--arch", "sm_90", "--jobs", "0")])
def test_bad_arguments_of_build(arguments):
    process = run("-m", "gpuprims", "build", *arguments, check=False, CUDA_VISIBLE_DEVICES="")
    assert process.returncode == 2
    assert "--" in process.stderr.splitlines()[-1]
