import re

import pytest
from support import ROOT

EXAMPLES = [
    pytest.param(code, id=page.name)
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    for code in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
]


@pytest.mark.parametrize("code", EXAMPLES)
def test_example_runs(code):
    names = {}
    exec(code, names)
    assert "torch" in names
