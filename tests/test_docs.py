import ast
import doctest
import inspect
import re

import pytest
from support import ROOT

import gpuprims

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
API = (ROOT / "docs/api.md").read_text()


def blocks(text, language):
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def public_functions(module):
    for name in module.__all__:
        value = getattr(module, name)
        if inspect.ismodule(value):
            yield from public_functions(value)
        elif inspect.isfunction(value):
            yield f"{module.__name__.rpartition('.')[2]}.{name}", value


@pytest.mark.parametrize(
    "code", [pytest.param(code, id=page.name) for page in PAGES for code in blocks(page.read_text(), "python")]
)
def test_example_runs(code):
    names = {}
    exec(code, names)
    assert "torch" in names


def test_the_api_examples_print_what_they_show():
    examples = doctest.DocTestParser().get_doctest("\n".join(blocks(API, "pycon")), {}, "api.md", None, 0)
    report = []
    assert not doctest.DocTestRunner(verbose=False).run(examples, out=report.append).failed, "".join(report)


def test_every_function_has_its_signature_and_an_example():
    sections = dict(re.findall(r"^### (\S+)\n\n(.*?)(?=^#)", API, re.DOTALL | re.MULTILINE))
    functions = dict(public_functions(gpuprims))
    assert sections.keys() == functions.keys()
    for name, function in functions.items():
        signature = inspect.signature(function)
        bare = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
        actual, shown = f"{function.__name__}{inspect.Signature(bare)}", sections[name].split("`")[1]
        assert ast.unparse(ast.parse(f"def {shown}: ...")) == ast.unparse(ast.parse(f"def {actual}: ..."))
        assert f"{function.__name__}(" in blocks(sections[name], "pycon")[0]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([\w./]*)(?:#([\w-]+))?\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        headings = re.findall(r"^#+ (.+)", target.read_text(), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
