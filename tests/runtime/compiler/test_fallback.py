"""A backend that cannot build gives way to the next. CPU tensors stand in for a GPU's, and mocks for its compilers."""

import re
import tempfile
from pathlib import Path
from unittest import mock

import pytest
import torch
from support import assert_equal

import gpuprims
from gpuprims import bincount, scan, segment_reduce, select, sort, vectoradd
from gpuprims.runtime import cuda
from gpuprims.runtime.architecture import MODELS, describe_gpu
from gpuprims.runtime.compiler import build, cache, fallback
from gpuprims.runtime.compiler.fallback import BuildError
from gpuprims.runtime.dispatch import registry
from gpuprims.runtime.dispatch.operation import forget_plans

NVCC_OUTPUT = "[1/3] nvcc -c cuda.cu\nFAILED: cuda.o\ncuda.cu:5:10: fatal error: Python.h: No such file\nninja: stopped"
X, IDS = torch.arange(12.0).flip(0), torch.arange(12) % 3
CALLS = {
    "scan": lambda: scan.cumsum(X),
    "in place": lambda: scan.cumsum(y := X.clone(), out=y),
    "out": lambda: bincount.bincount(IDS, X, length=3, out=torch.ones(3)),
    "two results": lambda: torch.stack(sort.sort(X)),
    "two outs": lambda: torch.stack(sort.sort(X, out=(torch.empty(12), torch.empty_like(IDS)))),
    "nested": lambda: segment_reduce.segment_reduce(X, "sum", indices=IDS, num_segments=3),
    "gradient": lambda: torch.autograd.grad(scan.cumsum(y := X.clone().requires_grad_()), y, X)[0],
}


@pytest.fixture(autouse=True)
def triton_run(monkeypatch, tmp_path):
    """Neither backend can build."""
    from gpuprims.scan.triton.boxes import scan_boxes  # not before conftest has chosen the interpreter

    run = mock.Mock(side_effect=RuntimeError("Failed to find C compiler."))
    monkeypatch.setattr(type(scan_boxes), "run", run)
    monkeypatch.setattr("gpuprims.runtime.triton.launch.raw_stream_getter", mock.Mock())
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(build, "build", mock.Mock(side_effect=RuntimeError(NVCC_OUTPUT)))
    monkeypatch.setattr(registry, "find_target", lambda device, preferred: describe_gpu(*MODELS["sm_90"], 7))
    monkeypatch.setattr(cache, "_loaded", {})
    monkeypatch.setattr(fallback, "_unavailable", {})
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setenv("GPUPRIMS_CACHE_DIR", str(tmp_path))
    forget_plans()
    with gpuprims.use_backend("auto"):
        yield run
    forget_plans()


@pytest.mark.parametrize("name", CALLS)
def test_torch_serves_after_one_warning_for_each_backend(name, triton_run):
    with gpuprims.use_backend("torch"):
        expected = CALLS[name]()
    with pytest.warns(UserWarning, match="cannot build") as caught:
        results = [CALLS[name](), CALLS[name](), scan.cumprod(torch.ones(5))]
    for result, wanted in zip(results, [expected, expected, torch.ones(5)], strict=True):
        assert_equal(result, wanted)
    assert [re.search(r"its (\w+) kernels", str(each.message))[1] for each in caught] == ["cuda", "triton"]
    assert triton_run.call_count == 1
    assert build.build.call_count == 1


def test_the_warning_and_explain_give_the_cause_and_the_log():
    with pytest.warns(UserWarning, match="cannot build") as caught:
        choice = gpuprims.explain(scan.cumsum, X)
    assert choice.backend == "triton"
    for text in (str(caught[0].message), str(choice)):
        log = re.search(r": fatal error: Python.h: No such file \(the log is (.+)\)", text)[1]
        assert NVCC_OUTPUT in Path(log).read_text()


@pytest.mark.filterwarnings("ignore:gpuprims cannot build")
@pytest.mark.parametrize("name", ["cuda", "triton"])
def test_a_backend_that_was_asked_for_raises(name):
    scan.cumsum(X)
    with gpuprims.use_backend(name), pytest.raises(BuildError, match=f"its {name} kernels"):
        scan.cumsum(X)


def test_the_suite_fails_on_every_build_that_fails():
    for _ in range(2):
        with pytest.raises(UserWarning, match="cannot build"):
            scan.cumsum(X)


@pytest.mark.filterwarnings("ignore:gpuprims cannot build")
def test_a_nested_call_falls_back_by_itself(monkeypatch):
    monkeypatch.setattr(cache, "find", lambda wanted: mock.Mock() if "many_groups" in wanted.unit.name else None)
    monkeypatch.setattr(cuda, "stream_getter", mock.Mock())
    choice = gpuprims.explain(sort.group_by, IDS, 10**6)
    assert [call.backend for call in choice.walk()] == ["cuda", "triton"]
    assert "declines: it cannot be built" in str(choice.children[0])


@pytest.mark.filterwarnings("ignore:gpuprims cannot build")
def test_a_composition_of_cuda_kernels_gives_way_to_tritons_own():
    assert gpuprims.explain(select.topk, torch.ones(10**5), 5).kernel == "select.triton.radix"
    assert gpuprims.explain(bincount.histogram, X, [0, 1, 2]).kernel == "bincount.triton.counts"


@pytest.mark.filterwarnings("ignore:gpuprims cannot build")
def test_a_later_kernel_that_fails_leaves_an_in_place_input_intact(triton_run):
    triton_run.side_effect = [mock.MagicMock(), RuntimeError("Failed to find C compiler.")]
    total = X.clone()
    assert_equal(vectoradd.add_n([total] + [X] * 40, out=total), 41 * X)
    assert triton_run.call_count == 2


@pytest.mark.filterwarnings("ignore:gpuprims cannot build")
def test_a_launch_that_fails_is_no_failure_to_build(triton_run):
    triton_run.side_effect = None
    triton_run.return_value = compiled = mock.MagicMock()
    compiled.run.side_effect = RuntimeError("device-side assert triggered")
    with pytest.raises(RuntimeError, match=r"^device-side assert"):
        scan.cumsum(X)
    assert triton_run.call_args.kwargs["enable_fp_fusion"] is True


@pytest.mark.filterwarnings("ignore:gpuprims cannot build")
@pytest.mark.parametrize("hook", ["jit_cache_hook", "jit_post_compile_hook"])
def test_a_programs_compile_hook_is_no_failure_to_build(hook, triton_run, monkeypatch):
    from triton.knobs import runtime

    def compile_unless_hooked(*arguments, **options):
        if getattr(runtime, hook):
            raise TypeError("Object of type TritonForm is not JSON serializable")
        return mock.MagicMock()

    triton_run.side_effect = compile_unless_hooked
    monkeypatch.setattr(runtime, hook, print)
    assert gpuprims.explain(scan.cumsum, X).backend == "triton"
    with gpuprims.record_calls() as calls:
        scan.cumsum(X)
    assert [call.backend for call in calls] == ["triton"]
    assert getattr(runtime, hook) is print
