"""The command's options. They only turn text into values: `fit` and `read_table` check those."""

import re
from collections.abc import Callable
from typing import Any, TypeAlias

import click

from jaxnn.fitting import kinds
from jaxnn.fitting.kinds import text
from jaxnn.fitting.settings import ABOUT, GRID, About

Parse: TypeAlias = Callable[[str], object]
Decorator: TypeAlias = Callable[[Callable[..., None]], Callable[..., None]]


def _grid(context: click.Context, _: click.Parameter, typed: tuple[str, ...]) -> dict[str, list[object]] | None:
    options = {option.name: option for option in context.command.params}
    grid: dict[str, list[object]] = {}
    for one in typed:
        name, _equals, values = one.partition("=")
        name = name.strip().replace("-", "_")
        if name not in options or not values:
            raise click.BadParameter(f"{one!r} is not a setting with its candidates, such as decay=0/0.01.")
        # In these two, commas already part the layers.
        candidates = re.split("/" if name in ("hidden", "activation") else "[/,]", values)
        grid.setdefault(name, []).extend(options[name].type(value.strip(), options[name]) for value in candidates)
    return grid or None


def _together(*options: Decorator) -> Decorator:
    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def _option(name: str, kind: Parse | None, metavar: str, help: str, **more: Any) -> Decorator:
    return click.option(name, type=kind, metavar=metavar, help=help, **more)


def _switch(names: str, help: str) -> Decorator:
    """On, off, or left out."""
    return click.option(names, default=None, help=help)


def _explaining(parse: Parse | None) -> Parse | None:
    """Some releases of click show only the value that a function refused, and not its reason."""
    if parse is None or isinstance(parse, type):
        return parse

    def convert(typed: str) -> object:
        try:
            return parse(typed)
        except ValueError as error:
            raise click.BadParameter(str(error)) from None

    return convert


def _of_setting(name: str, about: About) -> Decorator:
    flag = name.replace("_", "-")
    help = " ".join(filter(None, ["*" if about.is_plain else "", about.help, about.kind.hint]))
    if about.kind is kinds.SWITCH:
        return _switch(f"--{flag}/--no-{flag}", help)
    if about.kind is GRID:
        help += " Type hidden=5/5,4 or decay=0/0.01. Repeatable."
        return _option(f"--{flag}", str, "SETTING=A/B", help, multiple=True, callback=_grid)
    return _option(f"--{flag}", _explaining(about.kind.parse), about.kind.metavar, help)


_TYPED = {name: about for name, about in ABOUT.items() if about.kind.parse}
model_options = _together(
    *(_of_setting(name, _TYPED[name]) for name in sorted(_TYPED, key=lambda n: _TYPED[n].is_plain))
)

FILE_OPTIONS = ("sheet", "encoding", "delimiter", "decimal", "dayfirst", "yearfirst", "header", "missing")
file_options = _together(
    _option("--sheet", text, "NAME", "The sheet of a workbook."),
    _option("--encoding", str, "NAME", "For text other than UTF-8, UTF-16 and Windows-1252."),
    _option("--delimiter", text, "CHARACTER", "What parts the cells: one character, or tab."),
    _option("--decimal", str, ".|,", "The decimal mark."),
    _switch("--dayfirst/--monthfirst", "Whether 01/02/2024 is in February or in January."),
    click.option("--yearfirst", is_flag=True, default=None, help="Read 24/01/31 as a day in 2024."),
    _switch("--header/--no-header", "Whether the first row names the columns. If not, they are V1, V2, ..."),
    _option("--missing", text, "TEXT", "A further spelling of a missing cell. Repeatable.", multiple=True),
)
