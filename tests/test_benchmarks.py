import json
import sys

import pytest
import torch

import gpuprims
from benchmarks import chart, models, problems, sweep, timing, tune
from benchmarks.__main__ import main, tabulate
from benchmarks.measure import measure
from benchmarks.workloads import WORKLOADS, NoSlower, row
from gpuprims import acceleration
from gpuprims.runtime.architecture import gpu_of
from gpuprims.runtime.dispatch.registry import REGISTRY, PolicyTable
from gpuprims.vectoradd.policy import Strided


def test_names_are_unique_and_filter(capsys):
    assert len({workload.name for workload in WORKLOADS}) == len(WORKLOADS)
    assert main(["--list", "scan/f32 2^28"]) == 0
    assert capsys.readouterr().out == "scan/f32 2^28\n"
    with pytest.raises(SystemExit):
        main(["no such workload"])


@pytest.mark.gpu
def test_a_report_holds_every_contender(tmp_path, capsys):
    assert main(["scan/f32 2^18", "--json", str(tmp_path / "report.json")]) == 0
    report = json.loads((tmp_path / "report.json").read_text())
    assert set(report["results"][0]["times"]) == {"default", "cuda", "triton", "torch", "cub"}
    assert report["cub"] in capsys.readouterr().out


def test_a_sweep_is_decided_by_its_seed_and_reaches_every_function():
    names, again, other = ([each.name for each in sweep.draw_workloads(40, seed, 10**9)] for seed in (1, 1, 2))
    assert names == again != other
    assert all(any(f": {function} " in name for name in names) for function in sweep.FUNCTIONS)


@pytest.mark.gpu
def test_a_drawn_workload_runs_by_name(capsys):
    assert main(["--sweep", "9", "--most-items", "5e4", "sweep/0:", "--only", "default", "torch"]) == 0
    assert "sweep/0: cumsum" in capsys.readouterr().out


@pytest.mark.gpu
@pytest.mark.parametrize("arguments", [["host/add, fresh"], ["--sweep", "1", "--fresh"]], ids=["host", "sweep"])
def test_no_shape_repeats_while_a_fresh_workload_is_timed(arguments, monkeypatch):
    shapes = []
    monkeypatch.setattr(timing, "host_time", lambda calls: shapes.extend(call().shape for call in calls) or 1)
    assert main([*arguments, "--only", "default"]) == 0
    assert len(set(shapes)) == len(shapes) >= sweep.NEIGHBOURS


@pytest.fixture
def on_the_cpu(monkeypatch):
    """accelerate() then intercepts the CPU's calls, and leaves them all to torch."""
    monkeypatch.setattr(acceleration, "DISPATCH_KEY", "CPU")
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: None)


def test_unchanged_code_is_allowed_some_time_for_each_intercepted_call(on_the_cpu):
    x = torch.randn(9, requires_grad=True)
    problem = problems.unchanged(lambda: torch.autograd.grad(x.cumsum(0).sum(), x))  # a cumsum in each pass
    result = measure(row("model/scan", NoSlower(), lambda: problem), ["default"], copy_rate=1)
    assert (result.intercepted_calls, result.wrong) == (2, [])
    assert result.target == pytest.approx(1.03 * result.times["torch"] + 14)
    assert list(tabulate([result], ["default"]).columns[-2].cells) == ["2"]


def test_a_changed_answer_is_reported(on_the_cpu):
    problem = problems.unchanged(lambda: (torch.rand(9),))
    assert measure(row("model/random", NoSlower(), lambda: problem), ["default"], copy_rate=1).wrong == ["default"]


def test_a_fresh_model_meets_each_size_once_under_accelerate(on_the_cpu, monkeypatch):
    sizes = []

    def step(size):
        with gpuprims.record_calls() as calls:
            result = torch.ones(size).cumsum(0)
        sizes.extend([size] * len(calls))
        return (result,)

    model = models.Model(lambda device: lambda size: lambda: step(size), small=9, large=99)
    monkeypatch.setitem(models.MODELS, "scan", model)
    measure(row("model/scan", NoSlower(), models.steps, "scan", 9, True, "cpu"), ["default"], copy_rate=1)
    timed = [size for size in sizes if size != 9][: models.NEW_SIZES]
    assert sorted(timed) == list(range(10, 10 + models.NEW_SIZES))


@pytest.mark.gpu
@pytest.mark.parametrize("options", [[], ["--fresh"]], ids=["repeated", "fresh"])
def test_an_accelerated_sweep_counts_its_calls(tmp_path, options):
    arguments = ["--sweep", "1", "--accelerated", "--most-items", "5e4", "--only", "default", *options]
    assert main([*arguments, "--json", str(tmp_path / "report.json")]) == 0
    (result,) = json.loads((tmp_path / "report.json").read_text())["results"]
    assert result["intercepted_calls"] >= 1
    assert result["target"] > result["times"]["torch"]


def test_the_chart_shows_each_peers_time_over_ours(tmp_path):
    assert chart.HEADLINES.keys() <= {workload.name for workload in WORKLOADS}
    results = [{"name": "scan/f32 2^28", "times": {"default": 2, "torch": 7, "cub": 3}}]
    (tmp_path / "report.json").write_text(json.dumps({"gpu": "a GPU", "results": results}))
    chart.main([str(tmp_path / "report.json"), str(tmp_path / "chart.svg")])
    assert all(gain in (tmp_path / "chart.svg").read_text() for gain in ("3.5x", "1.5x"))


def test_tuning_keeps_the_fastest_neighbour_until_none_is_faster(monkeypatch):
    def time_variants(table, variants, use):
        return [1 + abs(each.threads - 512) / 256 + abs(each.vectors - 2) for each in variants]

    monkeypatch.setattr(tune, "time_variants", time_variants)
    assert tune.search(PolicyTable(Strided(256, 1)), "sm_90", tune.Use()) == (Strided(512, 2), 3)


def test_every_candidate_is_a_field_of_a_registered_policy():
    policies = {
        type(entry.policies.default): entry.policies.default for entries in REGISTRY.values() for entry in entries
    }
    assert all(len(tune.neighbours(policies[kind])) > 1 for kind in tune.CANDIDATES)


def test_every_policy_stands_in_a_named_table_and_prints_as_an_entry_of_it():
    for entry in (entry for entries in REGISTRY.values() for entry in entries if entry.policies.default):
        policy = entry.policies["sm_89"]
        names = vars(sys.modules[type(policy).__module__])
        assert names[tune.table_name(policy, "sm_89")] is entry.policies
        assert eval(f"PolicyTable(None, sm_89={policy})", names)["sm_89"] == policy


@pytest.mark.gpu
def test_tuning_prints_an_entry_that_mends_a_slow_policy(capsys, monkeypatch):
    slow = Strided(threads=32, vectors=1)
    monkeypatch.setattr(timing, "device_time", lambda call: 1 + (gpuprims.explain(call).policy == slow))
    monkeypatch.setitem(tune.CANDIDATES, Strided, {"threads": (128,)})
    own_key = gpu_of(torch.device("cuda:0")).key
    with tune.with_policy(REGISTRY["vectoradd"][1].policies, slow, own_key):
        assert tune.main(["vectoradd/f16 1024^2"]) == 0
    key, _, policy = capsys.readouterr().out.splitlines()[-1].partition("=")
    assert key == own_key
    assert eval(policy) == Strided(threads=128, vectors=1)
