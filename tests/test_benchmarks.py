import json

import pytest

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
