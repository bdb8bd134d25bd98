import importlib

import pytest
from support import HAS_GPU, ROOT

SMALL = {
    "auroc": {"count": 5000},
    "coalesce": {"nodes": 30, "count": 500},
    "gae": {"steps": 50, "environments": 8},
    "graph_attention": {"nodes": 300},
    "moe_routing": {"tokens": 40, "width": 16},
    "running_moments": {"series": 3, "steps": 500},
    "top_p": {"rows": 3, "vocabulary": 2000},
}


def test_none_is_left_out():
    assert {path.stem for path in ROOT.glob("examples/*.py")} == {*SMALL, "compare", "sharded"}


@pytest.mark.parametrize("name", SMALL)
def test_example_agrees_with_torch(name, capsys):
    importlib.import_module(name).main(**{} if HAS_GPU else SMALL[name])
    assert "in torch" in capsys.readouterr().out
