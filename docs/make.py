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
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from matplotlib import pyplot

import jaxnn
from jaxnn import errors, estimators
from jaxnn.r_interface.result import NeuralNet

DOCS = Path(__file__).resolve().parent
EXAMPLE = re.compile(
    r"(?P<block>^```python\n(?P<code>.*?)^```\n)(?P<text>\n```text\n.*?^```\n)?(?P<picture>\n!\[[^\n]*\]\((?P<file>\S+)\)\n)?",
    re.DOTALL | re.MULTILINE,
)
API_HEAD = """# The API

<!-- docs/make.py writes this page from the docstrings. -->

A table is [of any kind](tables.md#what-counts-as-a-table). The examples assume these names:

```python
import jax
import numpy as np
import pandas as pd

import jaxnn
from jaxnn import core, plots

iris = jaxnn.datasets.iris()
```
"""


def public_names() -> Iterator[tuple[str, dict[str, Any]]]:
    """Each section of the API page, with its objects by name."""

    def among(owner: object, names: list[str]) -> dict[str, Any]:
        found = {name: getattr(owner, name) for name in names if not name.startswith("_")}
        return {name: one for name, one in found.items() if callable(one) or isinstance(one, property)}

    yield "jaxnn", among(jaxnn, ["fit", "cross_validate", "load", "read_table", "neuralnet", "enable_cache"])
    yield "Model", {"Model": jaxnn.Model} | among(jaxnn.Model, list(vars(jaxnn.Model)))
    yield "Sweep", {"Sweep": jaxnn.Sweep}
    yield "NeuralNet", among(NeuralNet, list(vars(NeuralNet)))
    yield "jaxnn.estimators", among(estimators, ["NeuralNetClassifier", "NeuralNetRegressor"])
    yield "jaxnn.plots", among(jaxnn.plots, jaxnn.plots.__all__)
    yield "jaxnn.datasets", among(jaxnn.datasets, list(jaxnn.datasets.BUNDLED))
    yield "jaxnn.errors", among(errors, list(vars(errors)))
    yield "jaxnn.core", among(jaxnn.core, jaxnn.core.__all__)


def signature(name: str, one: Any) -> str:
    """Without types, which the docstring gives in words."""
    if isinstance(one, type | property):
        return name
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(one).parameters.values()
        if parameter.name != "self"
    ]
    return re.sub(
        r"<class '(\w+)'>|<function .*? at \w+>",
        lambda match: match[1] or "...",
        f"{name}{inspect.Signature(parameters)}",
    )


def as_markdown(docstring: str) -> str:
    def section(match: re.Match[str]) -> str:
        title = match[1]
        body = textwrap.dedent(match[2]).strip()
        if title == "Examples":
            return f"```pycon\n{body}\n```\n"
        if title == "Returns":
            return f"Returns: {body}\n"
        return f"{title}:\n\n" + re.sub(r"^(\S[^:\n]*):", r"- `\1`:", body, flags=re.MULTILINE) + "\n"

    return re.sub(r"^(\w+):\n((?:    .*\n)+)", section, docstring + "\n", flags=re.MULTILINE)


def api_page() -> str:
    parts = [API_HEAD]
    for title, objects in public_names():
        parts.append(f"## {title}\n")
        for name, one in objects.items():
            call = signature(name, one)
            parts.append(f"### {name}\n" + (f"\n`{call}`\n" if call != name else ""))
            parts.append(as_markdown(inspect.getdoc(one) or ""))
    return "\n".join(parts)


def with_outputs(page: Path) -> str:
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
