"""The package as users get it: from a wheel, and with a cache filled ahead of time."""

import shutil
import subprocess
import sys

import pytest
import torch
from support import HAS_GPU, ROOT, environment, run_python

from gpuprims import scan, segment_reduce, sort
from gpuprims.commands.build import list_units
from gpuprims.commands.catalogue import CATALOGUE
from gpuprims.runtime import registry
from gpuprims.runtime.architecture import MODELS, describe_gpu
from gpuprims.runtime.cuda import listing_units
from gpuprims.runtime.operation import forget_plans
from gpuprims.runtime.registry import REGISTRY
from gpuprims.vectoradd.copying import QuicklyCopied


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


def test_the_catalogue_reaches_every_cuda_kernel():
    units = list_units([describe_gpu(*MODELS["sm_86"], 80)], list(CATALOGUE), [torch.uint8, torch.float32])
    kernels = {entry.kernel for entries in REGISTRY.values() for entry in entries if entry.backend == "cuda"}
    assert {".".join(unit.source.with_suffix("").parts[-3:]) for unit in units} == kernels


def test_the_catalogue_covers_usual_calls(monkeypatch):
    def usual_calls(dtype):
        x, ids = torch.empty(20_000, device="meta"), torch.empty(20_000, dtype=torch.int64, device="meta")
        scan.cumsum(ids, exclusive=True)
        scan.cummax(x, reverse=True)
        scan.linear_recurrence(x, x, initial=x[0])
        for groups in (8, 64, 500, 5000):
            sort.group_by(ids, groups, index_dtype=torch.int32)
        data = x.view(10, 500, 4).requires_grad_()
        segment_reduce.segment_reduce(data, "max", offsets=ids[:9], axis=1).sum().backward()

    gpus, dtypes = [describe_gpu(*MODELS["sm_90"], 132)], [torch.float32, torch.int64]
    listed = {unit.name for unit in list_units(gpus, list(CATALOGUE), dtypes)}
    monkeypatch.setitem(CATALOGUE, "usual", usual_calls)
    assert [unit for unit in list_units(gpus, ["usual"], dtypes) if unit.name not in listed] == []


def test_the_copies_of_large_strided_inputs_are_built_ahead(monkeypatch):
    gpu = describe_gpu(*MODELS["sm_90"], 132)
    listed = {unit.name for unit in list_units([gpu], ["cumsum"], [torch.float32])}
    monkeypatch.setattr(registry, "find_target", lambda device, preferred: gpu)
    x = torch.empty(9, 999, 777, device="meta")
    with listing_units() as units:
        for view in (x[0].t(), x.mT, x[..., :64], x[0, 0, 0].expand_as(x)):
            QuicklyCopied.copy(view, x.new_empty(view.shape))
    forget_plans()  # those launch nothing
    assert {unit.source.stem for unit in units} == {"strided", "transposed"}
    assert {unit.name for unit in units} <= listed


def test_a_cache_built_ahead_needs_no_gpu_to_fill_and_no_tools_to_use(tmp_path):
    architecture = "sm_{}{}".format(*torch.cuda.get_device_capability()) if HAS_GPU else "sm_90"
    command = ("-m", "gpuprims", "build", "--arch", architecture, "--function", "add_n", "--dtype", "float32")
    variables = {"GPUPRIMS_CACHE_DIR": tmp_path, "CUDA_VISIBLE_DEVICES": ""}
    assert "7 kernels, of which 7 are" in run(*command, **variables).stdout  # five copy strided inputs
    assert len(list(tmp_path.glob("*.so"))) == 7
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
