"""The command's options. They only turn text into values: `fit` and `read_table` check those."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import click


def text(typed: str) -> str:
    """Under an ASCII locale, Python hands over the bytes of other letters undecoded."""
    return typed.encode(errors="surrogateescape").decode(errors="replace")


def _widths(typed: str) -> list[int]:
    words = re.findall(r"[^\s,\[\]]+", typed)
    if words in (["0"], ["none"]):
        return []
    if not all(word.isdecimal() for word in words):
        raise ValueError(f"{typed!r} is not a list of widths. Write 5 for one layer, 5,4 for two, or 0 for none.")
    return list(map(int, words))


def _one_or_several(typed: str) -> str | list[str]:
    return [name.strip() for name in typed.split(",")] if "," in typed else typed


def _number_or_name(typed: str) -> float | str:
    with suppress(ValueError):
        return float(typed)
    return typed


def _folds(typed: str) -> int | str:
    return int(typed) if typed.removeprefix("-").isdecimal() else text(typed)


def _class_weight(typed: str) -> str | dict[str, float]:
    if typed == "balanced":
        return typed
    try:
        pairs = [pair.rsplit("=", 1) for pair in text(typed).split(",")]
        return {label.strip(): float(weight) for label, weight in pairs}
    except ValueError:
        raise ValueError(f"{typed!r} is neither balanced nor a list such as yes=5,no=1.") from None


def _grid(context: click.Context, _: click.Parameter, typed: tuple[str, ...]) -> dict[str, list[Any]] | None:
    options, grid = {option.name: option for option in context.command.params}, dict[str, list[Any]]()
    for one in typed:
        name, _equals, values = one.partition("=")
        name = name.strip().replace("-", "_")
        if name not in options or not values:
            raise click.BadParameter(f"{one!r} is not a setting with its candidates, such as decay=0/0.01.")
        # In these two, commas already part the layers.
        candidates = re.split("/" if name in ("hidden", "activation") else "[/,]", values)
        grid.setdefault(name, []).extend(options[name].type(value.strip(), options[name]) for value in candidates)
    return grid or None


def _together(*options: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def decorate(command: Any) -> Any:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def _option(name: str, kind: Any, metavar: str, help: str, **more: Any) -> Callable[[Any], Any]:
    return click.option(name, type=kind, metavar=metavar, help=help, **more)


def _switch(names: str, help: str) -> Callable[[Any], Any]:
    """On, off, or left out."""
    return click.option(names, default=None, help=help)


model_options = _together(
    _option("--task", str, "NAME", "classification or regression, where the response leaves it open."),
    _option("--loss", _number_or_name, "NAME", "cross_entropy, squared, absolute, huber, poisson, or a quantile: 0.9."),
    _option("--weights", text, "COLUMN", "The column of row weights."),
    _option("--class-weight", _class_weight, "WEIGHTS", "balanced, or a list such as yes=5,no=1."),
    _option("--folds", _folds, "N", "A count (5 by default), a column of fold labels, or none."),
    _option("--groups", text, "COLUMN", "Rows with the same value stay in one fold."),
    _option("--metric", text, "SCORE", "The held-out score to choose by, such as error, auc or mae."),
    _option("--effort", float, "X", "The automatic model's work, as a multiple of the default."),
    _option("--restarts", int, "N", "The number of random starts."),
    _option("--seed", int, "N", "The same seed gives the same model."),
    _option("--dtype", str, "NAME", "float32 or float64."),
    _option("--hidden", _widths, "WIDTHS", "* 5 is one layer, 5,4 two, and 0 a linear model."),
    _option("--activation", _one_or_several, "NAME", "* logistic, tanh, relu, silu or softplus; or one per layer."),
    _option("--decay", float, "X", "* The weight decay."),
    _option("--penalty", str, "NAME", "* l2 or elimination."),
    _switch("--shortcuts/--no-shortcuts", "* Links that skip layers."),
    _option("--solver", str, "NAME", "* lbfgs, rprop, adam or gd."),
    _option("--max-steps", int, "N", "* The most steps for each start."),
    _option("--tolerance", float, "X", "* The size of gradient at which a start has converged."),
    _option("--learning-rate", float, "X", "* For adam, gd and rprop."),
    _option("--batch-size", int, "N", "* The rows in a mini-batch."),
    _option("--init", str, "NAME", "* fan_in or normal."),
    _option("--validation", _number_or_name, "SHARE|FILE", "* Rows that are watched, to stop training early."),
    _option("--combine", str, "HOW", "average the starts, or (*) keep the best."),
    _switch("--scale/--no-scale", "Standardise numbers, or (*) leave them as they are."),
    _option(
        "--grid",
        str,
        "SETTING=A/B",
        "* Candidates to choose among, such as hidden=5/5,4 or decay=0/0.01. Repeatable.",
        multiple=True,
        callback=_grid,
    ),
    _option("--checkpoint", str, "FOLDER", "Keep finished work here, and resume from it."),
    _switch("--progress/--no-progress", "The progress bar. By default it shows on a terminal."),
)

FILE_OPTIONS = ("sheet", "encoding", "delimiter", "decimal", "dayfirst", "header", "missing")
file_options = _together(
    _option("--sheet", text, "NAME", "The sheet of a workbook."),
    _option("--encoding", str, "NAME", "For text other than UTF-8, UTF-16 and Windows-1252."),
    _option("--delimiter", text, "CHARACTER", "What parts the cells: one character, or tab."),
    _option("--decimal", str, ".|,", "The decimal mark."),
    _switch("--dayfirst/--monthfirst", "Whether 01/02/2024 is in February or in January."),
    _switch("--header/--no-header", "Whether the first row names the columns. If not, they are V1, V2, ..."),
    _option("--missing", text, "TEXT", "A further spelling of a missing cell. Repeatable.", multiple=True),
)
