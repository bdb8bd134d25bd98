"""Runs the tests of on_every_rank.py in real processes."""

import subprocess
import sys
from pathlib import Path

import pytest
from forked import run_forked
from support import HAS_GPU, ROOT, environment


def torchrun(ranks, *command, **variables):
    start = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    process = subprocess.run(
        [*start, f"--nproc-per-node={ranks}", *command],
        env=environment(OMP_NUM_THREADS=1, GLOO_SOCKET_IFNAME="lo", **variables),
        cwd=ROOT,
        capture_output=True,
        text=True,
        timeout=1500,
    )
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


# Meshes of 2 and 3 ranks are made of the first of 4.
ON_EVERY_RANK = ["-x", "-q", "--tb=short", "-p", "no:cacheprovider", str(Path(__file__).with_name("on_every_rank.py"))]


@pytest.mark.long
def test_every_rank_on_the_cpu(tmp_path):
    """The ranks are forks of one process, so that they share its slow imports."""
    code = f"""
import os, sys, pytest, torch, torch._dynamo, torch.distributed.tensor
def run_rank(rank):
    os.environ["RANK"] = str(rank)
    torch.set_num_threads(1)
    sys.exit(pytest.main({ON_EVERY_RANK}))
torch.multiprocessing.start_processes(run_rank, nprocs=4, start_method="fork")
"""
    variables = {"TEST_DEVICE": "cpu", "TEST_TRANSPORT": "gloo", "TEST_STORE": (tmp_path / "store").as_uri()}
    process = run_forked(code, WORLD_SIZE=4, GLOO_SOCKET_IFNAME="lo", CUDA_VISIBLE_DEVICES="", **variables)
    assert process.stdout.count(" passed") == 4


@pytest.mark.gpu
@pytest.mark.long
@pytest.mark.all_cases
@pytest.mark.parametrize(("transport", "ranks"), [("gloo", 4), ("nccl", 1)])
def test_every_rank_on_a_gpu(transport, ranks):
    assert " passed" in torchrun(ranks, "-m", "pytest", *ON_EVERY_RANK, TEST_DEVICE="cuda", TEST_TRANSPORT=transport)


def test_the_example():
    assert "agree" in torchrun(1 if HAS_GPU else 2, "examples/sharded.py")


@pytest.mark.gpu
def test_the_benchmark():
    assert "topk" in torchrun(1, "-m", "benchmarks.sharded", "--items", "4096")


def test_plain_tensors_load_none_of_it():
    code = "import sys, torch, gpuprims; gpuprims.scan.cumsum(torch.nn.Parameter(torch.ones(3))); print(*sys.modules)"
    assert not {"gpuprims.distributed", "torch.distributed.tensor"} & set(run_forked(code).stdout.split())
