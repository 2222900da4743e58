"""Every example in the manual runs, and so does every notebook."""

import doctest
import inspect
import os
import re
from pathlib import Path

import nbformat
import pytest
from matplotlib import pyplot
from nbclient import NotebookClient

import jaxnn
from docs import make
from jaxnn import estimators

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
PUBLIC = {name: one for objects in make.SECTIONS.values() for name, one in objects.items()}


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::jaxnn.JaxnnWarning")
@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for example in examples(page):
        exec(compile(example, page.name, "exec"), names)
        pyplot.close("all")


@pytest.mark.parametrize("name", PUBLIC)
def test_each_public_name_has_an_example_that_holds(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(*examples(ROOT / "docs/api.md"), names)
    example = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, names, name, None, 0)
    runner = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS)
    failed, attempted = runner.run(example)
    pyplot.close("all")
    assert attempted
    assert not failed


@pytest.mark.parametrize("name", [name for name, one in PUBLIC.items() if make.parameters(one)])
def test_each_argument_is_described(name):
    arguments = re.search(r"^Args:\n((?:    .*\n)+)", make.docstring(PUBLIC[name]), re.MULTILINE)[1]
    heads = re.findall(r"^    (\S[^:\n]*):", arguments, re.MULTILINE)
    described = re.findall(r"\w+", " ".join(heads))
    assert sorted(described) == sorted(parameter.name for parameter in make.parameters(PUBLIC[name]))


@pytest.mark.parametrize("module", [jaxnn, jaxnn.core, jaxnn.plots, jaxnn.datasets, jaxnn.errors, estimators])
def test_the_api_page_misses_no_public_name(module):
    own = [name for name, one in vars(module).items() if callable(one) and one.__module__ == module.__name__]
    names = [name for name in getattr(module, "__all__", own) if not name.startswith("_")]
    page = (ROOT / "docs/api.md").read_text("utf-8")
    for name in names:
        one = getattr(module, name)
        if callable(one):
            assert one in PUBLIC.values(), name
        elif not inspect.ismodule(one):
            assert f"`{name}`" in page


def test_the_api_page_is_that_of_the_docstrings():
    assert (ROOT / "docs/api.md").read_text("utf-8") == make.api_page(), "Run: python docs/make.py docs/api.md"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!http|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_navigation_lists_each_page_once():
    navigation = (ROOT / "mkdocs.yml").read_text("utf-8").partition("\nnav:")[2]
    pages = [page.relative_to(ROOT / "docs").as_posix() for page in ROOT.glob("docs/**/*.md")]
    assert sorted(re.findall(r"\S+\.md", navigation)) == sorted(pages)


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.name)
def test_notebook_is_stored_with_pictures_and_runs(path, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    assert any("image/png" in output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", ()))
    client = NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}})
    client.execute(env=os.environ | {"PYTHONPATH": str(ROOT)})
