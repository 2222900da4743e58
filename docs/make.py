"""Writes the generated parts of the manual: python docs/make.py [PAGE...]

The API page comes from the docstrings. In the README and the guides, each example is run, and the `text` block and the
picture that follow it are replaced by what it printed and drew.
"""

import contextlib
import inspect
import io
import re
import sys
import tempfile
import textwrap
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from markdown.extensions.toc import slugify
from matplotlib import pyplot

import jaxnn
from jaxnn import errors
from jaxnn.estimators import NeuralNetClassifier, NeuralNetRegressor
from jaxnn.r_interface.result import NeuralNet
from jaxnn.selection.settings import SETTINGS

DOCS = Path(__file__).resolve().parent
EXAMPLE = re.compile(
    r"(?P<block>^```python\n(?P<code>.*?)^```\n)(?P<text>\n```text\n.*?^```\n)?(?P<picture>\n!\[[^\n]*\]\((?P<file>\S+)\)\n)?",
    re.DOTALL | re.MULTILINE,
)
MEMBER = FunctionType | property | cached_property
API_HEAD = """# The API

<!-- docs/make.py writes this page from the docstrings. -->

{contents}

A table is [of any kind](tables.md#what-counts-as-a-table). [Settings](settings.md) has the defaults of `fit`, and
how to choose others. The examples assume these names:

```python
import jax
import numpy as np
import pandas as pd

import jaxnn
from jaxnn import core, plots

iris = jaxnn.datasets.iris()
```
"""


def members(owner: type) -> dict[str, Any]:
    """A class and its public methods and properties, by their qualified names."""
    names = [name for name, obj in vars(owner).items() if isinstance(obj, MEMBER) and not name.startswith("_")]
    return {owner.__name__: owner} | {f"{owner.__name__}.{name}": getattr(owner, name) for name in names}


def callables(module: ModuleType, names: Iterable[str]) -> dict[str, Any]:
    """The functions and classes among a module's names, qualified as the examples write them."""
    prefix = module.__name__.removeprefix("jaxnn.")
    found = {name: getattr(module, name) for name in names if not name.startswith("_")}
    return {f"{prefix}.{name}": obj for name, obj in found.items() if callable(obj)}


SECTIONS = {
    "Fitting and loading": callables(
        jaxnn, ["fit", "cross_validate", "compare", "contrast", "neuralnet", "load", "read_table", "enable_cache"]
    ),
    "Models and sweeps": members(jaxnn.Model) | members(jaxnn.Sweep),
    "Plots": callables(jaxnn.plots, jaxnn.plots.__all__),
    "The result of neuralnet": members(NeuralNet),
    "Estimators": members(NeuralNetClassifier) | members(NeuralNetRegressor),
    "Bundled tables": callables(jaxnn.datasets, jaxnn.datasets.BUNDLED),
    "Errors": callables(errors, vars(errors)),
    "The core": callables(jaxnn.core, jaxnn.core.__all__),
}
# Users get these from a function, or never make them.
NOT_CONSTRUCTED = (jaxnn.Model, jaxnn.Sweep, NeuralNet, jaxnn.core.Status, jaxnn.core.WeightMap, Exception)
# Only `fit` lists the settings.
SHARE_SETTINGS = (jaxnn.cross_validate, NeuralNetClassifier, NeuralNetRegressor)


def parameters(obj: Any) -> list[inspect.Parameter] | None:
    """The parameters to show, without annotations, or None for an object that users do not call."""
    if not callable(obj) or (isinstance(obj, type) and issubclass(obj, NOT_CONSTRUCTED)):
        return None
    found = inspect.signature(obj).parameters.values()
    shown = [parameter.replace(annotation=parameter.empty) for parameter in found if parameter.name != "self"]
    if obj in SHARE_SETTINGS:
        shown = [parameter for parameter in shown if parameter.name not in SETTINGS]
        shown.append(inspect.Parameter("settings", inspect.Parameter.VAR_KEYWORD))
    return shown


def docstring(obj: Any) -> str:
    text = inspect.getdoc(obj) or ""
    if obj in SHARE_SETTINGS:
        listed = "".join(f"\n    {name}: {about.help}" for name, about in SETTINGS.items())
        return text.replace(listed, "\n    **settings: The settings of `fit`.")
    return text


def signature(name: str, given: list[inspect.Parameter]) -> str:
    arguments = str(inspect.Signature(given))
    arguments = re.sub(r"<class '(\w+)'>", r"\1", arguments)
    arguments = re.sub(r"<function .*? at \w+>", "...", arguments)
    return f"`{name}{arguments}`\n"


def as_markdown(text: str) -> str:
    """Converts the sections of a Google-style docstring."""

    def section(match: re.Match[str]) -> str:
        title = match[1]
        body = textwrap.dedent(match[2]).strip()
        if title == "Examples":
            return f"```pycon\n{body}\n```\n"
        if title == "Returns":
            return f"**Returns:** {body}\n"
        items = re.sub(r"^(\S[^:\n]*):", r"- `\1`:", body, flags=re.MULTILINE)
        return f"**{title.replace('Args', 'Arguments')}**\n\n{items}\n"

    return re.sub(r"^(\w+):\n((?:    .*\n)+)", section, text + "\n", flags=re.MULTILINE)


def link(name: str, text: str) -> str:
    return f"[{text}](#{slugify(name, '-')})"


def contents() -> str:
    rows = ["| Section | Names |", "|---|---|"]
    for title, objects in SECTIONS.items():
        names = ", ".join(link(name, name.rpartition(".")[2]) for name in objects)
        rows.append(f"| **{link(title, title)}** | {names} |")
    return "\n".join(rows)


def api_page() -> str:
    parts = [API_HEAD.format(contents=contents())]
    for title, objects in SECTIONS.items():
        parts.append(f"## {title}\n")
        for name, obj in objects.items():
            parts.append(f"### {name}\n")
            if (given := parameters(obj)) is not None:
                parts.append(signature(name, given))
            parts.append(as_markdown(docstring(obj)))
    return "\n".join(parts)


def with_outputs(page: Path) -> str:
    """Runs a page's examples, saves their pictures, and returns the page with what they printed."""
    names: dict[str, Any] = {"__name__": "__main__"}

    def run(example: re.Match[str]) -> str:
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(example["code"], names)
        if example["picture"] and pyplot.get_fignums():
            pyplot.savefig(page.parent / example["file"], dpi=110, bbox_inches="tight")
        pyplot.close("all")
        lines = [line.rstrip() for line in printed.getvalue().splitlines()]
        text = "\n".join(["", "```text", *lines, "```", ""]) if lines else ""
        return example["block"] + text + (example["picture"] or "")

    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        return EXAMPLE.sub(run, page.read_text("utf-8"))


if __name__ == "__main__":
    every_page = [DOCS / "api.md", DOCS.parent / "README.md", *sorted(DOCS.glob("guides/*.md"))]
    for path in [Path(name).resolve() for name in sys.argv[1:]] or every_page:
        path.write_text(api_page() if path.name == "api.md" else with_outputs(path), "utf-8")
