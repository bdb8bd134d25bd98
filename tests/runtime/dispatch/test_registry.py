import platform
import threading
from dataclasses import replace
from unittest import mock

import pytest
import torch
from forked import run_forked
from support import HAS_GPU, run_python

import gpuprims
from gpuprims.runtime.architecture import KIB, MODELS, describe_gpu, gpu_of
from gpuprims.runtime.backend import preference
from gpuprims.runtime.dispatch.preparation import dry_run
from gpuprims.runtime.dispatch.registry import REGISTRY, PolicyTable
from gpuprims.scan import cumsum


def test_each_primitive_has_both_backends():
    assert len(REGISTRY) >= 5
    assert all({entry.backend for entry in entries} == {"cuda", "triton"} for entries in REGISTRY.values())


def test_a_key_may_have_a_policy_of_its_own():
    def call_on(model):
        x = torch.empty(999, device="meta")
        with dry_run(describe_gpu(*MODELS[model], 80)):
            return gpuprims.explain(gpuprims.vectoradd.add, x, x)

    usual = call_on("sm_80")
    own = replace(usual.policy, threads=96)
    (table,) = (entry.policies for entry in REGISTRY["vectoradd"] if entry.kernel == usual.kernel)
    with mock.patch.dict(table, sm_80=own):
        assert [call_on(model).policy for model in ("sm_80", "sm_86", "sm_89")] == [own, own, usual.policy]
        assert call_on("sm_80").builds[0].unit.name != usual.builds[0].unit.name
    with pytest.raises(ValueError, match="sm_75"):
        PolicyTable(own, sm_75=own)


def test_other_gpus_take_the_nearest_key_within_their_own_limits():
    assert describe_gpu(75, 64 * KIB, 40) is None
    for capability, key in [(86, "sm_80"), (89, "sm_89"), (103, "sm_100"), (120, "sm_100")]:
        gpu = describe_gpu(capability, 99 * KIB, 80)
        assert (gpu.key, gpu.capability, gpu.shared_bytes, gpu.needs_ptx) == (key, capability, 99 * KIB, False)


def test_other_systems_than_linux_have_no_kernels(monkeypatch):
    monkeypatch.setattr(platform, "system", lambda: "Windows")
    assert gpu_of.__wrapped__(torch.device("cuda:0")) is None


def test_a_forced_key():
    older, newer = (describe_gpu(90, 227 * KIB, 132, forced_key=key) for key in ("sm_89", "sm_100"))
    assert (older.key, older.capability, older.shared_bytes, older.needs_ptx) == ("sm_89", 89, 99 * KIB, True)
    assert (newer.key, newer.capability, newer.needs_ptx) == ("sm_100", 90, False)
    with pytest.raises(ValueError, match="GPUPRIMS_ARCH"):
        describe_gpu(90, 227 * KIB, 132, forced_key="90")


@pytest.mark.gpu
@pytest.mark.parametrize("key", ["sm_80", "sm_89", "sm_100"])
def test_another_architectures_kernels_run(key):
    assert (
        f"({key})"
        in run_python("import runpy; runpy.run_module('gpuprims', run_name='__main__')", GPUPRIMS_ARCH=key).stdout
    )


def test_explain_names_the_choice_and_runs_nothing(backend):
    x, out = backend.put((torch.ones(5), torch.zeros(5)))
    choice = gpuprims.explain(cumsum, x, out=out)
    assert choice.backend == backend.name
    assert (choice.policy is None) == (backend.name == "torch")
    assert all(part in str(choice) for part in (choice.kernel, str(choice.policy), "was asked for"))
    assert not out.any()
    with pytest.raises(ValueError, match="gpuprims"):
        gpuprims.explain(torch.cumsum, x, 0)


def test_cpu_tensors_take_torch():
    assert gpuprims.explain(cumsum, torch.ones(5)).backend == "torch"


def test_use_backend_nests_and_belongs_to_its_thread():
    seen = []
    with gpuprims.use_backend("triton"):
        with pytest.raises(KeyError), gpuprims.use_backend("torch"):
            raise KeyError
        thread = threading.Thread(target=lambda: seen.append(preference.backend))
        thread.start()
        thread.join()
        seen.append(preference.backend)
    assert seen == [preference.backend, "triton"]
    with pytest.raises(ValueError, match="backend"), gpuprims.use_backend("opencl"):
        pass


@pytest.mark.skipif(HAS_GPU, reason="needs a machine without a GPU")
def test_asking_for_a_missing_backend_is_an_error():
    with gpuprims.use_backend("cuda"), pytest.raises(RuntimeError, match="NVIDIA GPU"):
        cumsum(torch.ones(5))


def test_the_backend_variable():
    code = "import torch, gpuprims; print(gpuprims.explain(gpuprims.scan.cumsum, torch.ones(5)).backend)"
    assert run_forked(code, GPUPRIMS_BACKEND="triton", TRITON_INTERPRET=1).stdout == "triton\n"
    assert "GPUPRIMS_BACKEND" in run_forked(code, check=False, GPUPRIMS_BACKEND="fast").stderr


def test_backward_uses_the_backend_of_its_forward(backend):
    total = cumsum(backend.put(torch.ones(7)).requires_grad_())
    with gpuprims.use_backend("auto"), gpuprims.record_calls() as calls:
        total.sum().backward()
    assert [(call.backend, call.reasons[0]) for call in calls] == [
        (backend.name, f"the {backend.name} backend was asked for")
    ]


def test_importing_has_no_side_effects(tmp_path):
    code = """
import os, sys, torch
before = dict(os.environ)
import gpuprims
assert os.environ == before and not torch.cuda.is_initialized()
assert not {"triton", "torch.utils.cpp_extension"} & set(sys.modules)
"""
    run_python(code, HOME=tmp_path, XDG_CACHE_HOME=None, GPUPRIMS_CACHE_DIR=None)
    assert not list(tmp_path.iterdir())


def test_the_demo_checks_every_primitive():
    output = run_forked("import runpy; runpy.run_module('gpuprims', run_name='__main__')").stdout
    assert output.count(" ok ") == len(REGISTRY)
    assert all(word in output for word in ("GPU:", "compiler:", "backends:"))
