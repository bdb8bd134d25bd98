"""Real kernels, from an empty cache."""

import pytest
from support import run_python

PROGRAM = """
import logging, os, threading, time, torch, gpuprims
from gpuprims.runtime.compiler import background, cache
from gpuprims.runtime.dispatch.operation import forget_plans

def is_building():
    return any(thread.name == background.THREAD_NAME for thread in threading.enumerate())

x, ids = torch.randn(3001, 36, device="cuda"), torch.randint(9, (999,), device="cuda")
alone = gpuprims.scan.cumsum(x, 0)
logging.getLogger("gpuprims").addFilter(lambda record: os._exit(3))  # no later call may wait
with gpuprims.accelerate(), gpuprims.record_calls() as calls:
    early = ids.bincount()
    while is_building():
        time.sleep(0.3)
    assert ids.bincount().equal(early)
assert [call.backend for call in calls] == ["torch", "cuda"], calls

cache._loaded.clear()
forget_plans()
assert gpuprims.scan.cumsum(x, 0).equal(alone)
assert all(len(spec.variants) > 1 for spec in cache._loaded)
for rows in (2, 70, 3001):
    for width in (1, 2, 3, 8, 33, 128, 1001):
        assert gpuprims.scan.cumsum(torch.ones(rows, width, device="cuda"), 0)[-1].eq(rows).all()
"""


@pytest.mark.gpu
def test_other_sizes_are_built_meanwhile_and_give_the_same_bits(tmp_path):
    process = run_python(PROGRAM, GPUPRIMS_CACHE_DIR=tmp_path, GPUPRIMS_BACKGROUND_JOBS=4, GPUPRIMS_BACKEND=None)
    assert process.stderr.count("gpuprims: building cumsum for float32") == 1
