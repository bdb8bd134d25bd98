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


@pytest.mark.long
@pytest.mark.all_cases
@pytest.mark.parametrize(
    ("device", "transport", "ranks"),
    [
        ("cpu", "gloo", 4),
        pytest.param("cuda", "gloo", 4, marks=pytest.mark.gpu),
        pytest.param("cuda", "nccl", 1, marks=pytest.mark.gpu),
    ],
)
def test_every_rank(device, transport, ranks):
    """Meshes of 2 and 3 ranks are made of the first of the 4."""
    tests = Path(__file__).with_name("on_every_rank.py")
    options = ["-x", "-q", "--tb=short", "-p", "no:cacheprovider"]
    assert " passed" in torchrun(ranks, "-m", "pytest", *options, tests, TEST_DEVICE=device, TEST_TRANSPORT=transport)


def test_the_example():
    assert "agree" in torchrun(1 if HAS_GPU else 2, "examples/sharded.py")


@pytest.mark.gpu
def test_the_benchmark():
    assert "topk" in torchrun(1, "-m", "benchmarks.sharded", "--items", "4096")


def test_plain_tensors_load_none_of_it():
    code = "import sys, torch, gpuprims; gpuprims.scan.cumsum(torch.nn.Parameter(torch.ones(3))); print(*sys.modules)"
    assert not {"gpuprims.distributed", "torch.distributed.tensor"} & set(run_forked(code).stdout.split())
