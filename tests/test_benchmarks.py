import json

import pytest

from benchmarks import chart, sweep
from benchmarks.__main__ import main
from benchmarks.workloads import WORKLOADS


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


def test_the_chart_shows_each_peers_time_over_ours(tmp_path):
    assert chart.HEADLINES.keys() <= {workload.name for workload in WORKLOADS}
    results = [{"name": "scan/f32 2^28", "times": {"default": 2, "torch": 7, "cub": 3}}]
    (tmp_path / "report.json").write_text(json.dumps({"gpu": "a GPU", "results": results}))
    chart.main([str(tmp_path / "report.json"), str(tmp_path / "chart.svg")])
    assert all(gain in (tmp_path / "chart.svg").read_text() for gain in ("3.5x", "1.5x"))
