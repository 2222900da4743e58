"""`jaxnn fit`, `jaxnn predict`, `jaxnn forecast`, `jaxnn report` and `jaxnn contrast`, with their options.

Options only turn text into values, which `fit` and `read_table` check. Errors and warnings become plain messages in
UTF-8 on standard error, never a traceback.
"""

import atexit
import gc
import io
import os
import re
import sys
import textwrap
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import click

import jaxnn
from jaxnn._utils.files import require_writable
from jaxnn.errors import FileError, JaxnnError
from jaxnn.selection.settings import ADDITIVE, GRID, SETTINGS, SWITCH, SettingInfo, typed_text

if TYPE_CHECKING:
    import pandas as pd

INTERRUPTED = 130  # what a shell reports for Ctrl-C
GC_THRESHOLD = 100_000  # new objects between collections; at the default, a quarter of the imports' time goes to them

Parse: TypeAlias = Callable[[str], object]
Decorator: TypeAlias = Callable[[Callable[..., None]], Callable[..., None]]

_SETTINGS = {name: about for name, about in SETTINGS.items() if about.kind.parse}

FILE_OPTIONS = ("sheet", "encoding", "delimiter", "decimal", "dayfirst", "yearfirst", "header", "skip", "missing")

Value = TypeVar("Value")


def check_outputs(outputs: Iterable[str | None], inputs: Iterable[str]) -> None:
    """Refuse, before any work, an output that is not writable, or is an input or another output."""
    inputs = list(inputs)
    taken = set()
    for name in (name for name in outputs if name is not None):
        path = Path(os.path.realpath(os.path.expanduser(name)))
        if name == "-":
            raise FileError("Only predictions can go to standard output. Give a file's name in place of -.")
        if path.is_dir() or name.endswith(("/", os.sep)):
            raise FileError(f"Cannot write {name}: it is a folder. Name a file in it.")
        if os.path.exists(name) and not os.path.isfile(name):  # a pipe or a device
            continue
        if path in taken or any(_is_same(path, source) for source in inputs):
            raise FileError(f"Cannot write {name}: that would overwrite a file that this command uses. Name another.")
        if path.exists() and not os.access(path, os.W_OK):
            raise FileError(f"Cannot write {name}: it is read-only.")
        try:
            require_writable(path.parent)
        except OSError as error:
            reason = "its folder does not exist" if isinstance(error, FileNotFoundError) else error.strerror
            raise FileError(f"Cannot write {name}: {reason}.") from error
        taken.add(path)


def _is_same(path: Path, source: str) -> bool:
    with suppress(OSError):
        return os.path.samestat(path.stat(), os.stat(0 if source == "-" else os.path.expanduser(source)))
    return False


class PlainGroup(click.Group):
    """Runs a subcommand, and turns whatever the user can put right into a message."""

    def main(self, *args: Any, **kwargs: Any) -> Any:
        if not args and kwargs.get("args") is None:  # the process is the command's own
            gc.set_threshold(GC_THRESHOLD)
            atexit.register(gc.freeze)  # or Python would collect all of JAX's objects just before it exits
        # On Windows click would expand the * of a formula to the names of files.
        return super().main(*args, **{**kwargs, "windows_expand_args": False})

    def invoke(self, context: click.Context) -> object:
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(encoding="utf-8", errors="backslashreplace")
        try:
            with warnings.catch_warnings():
                warnings.showwarning = _show_warning
                return super().invoke(context)
        except KeyboardInterrupt:
            context.exit(INTERRUPTED)
        except BrokenPipeError:
            raise  # click ends quietly
        except (JaxnnError, OSError) as error:
            raise click.ClickException(str(error)) from error
        except MemoryError as error:
            raise click.ClickException("This machine ran out of memory. Use fewer rows, or a smaller model.") from error


def _show_warning(message: Warning | str, *where: object, **more: object) -> None:
    click.echo(f"Warning: {message}", err=True)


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
    """A flag that is on, off, or None if left out."""
    return click.option(names, default=None, help=help)


def _explaining(parse: Parse | None) -> Parse | None:
    """Wrap a parser so that click shows why it refused a value. Some releases show only the value."""
    if parse is None or isinstance(parse, type):
        return parse

    def convert(typed: str) -> object:
        try:
            return parse(typed)
        except ValueError as error:
            raise click.BadParameter(str(error)) from None

    return convert


def _of_setting(name: str, about: SettingInfo) -> Decorator:
    flag = name.replace("_", "-")
    help = " ".join(filter(None, ["*" if about.is_plain else "", about.help, about.kind.hint]))
    if about.kind is SWITCH:
        return _switch(f"--{flag}/--no-{flag}", help)
    if about.kind is GRID:
        help += " Type hidden=5/5,4 or decay=0/0.01. Repeatable."
        return _option(f"--{flag}", str, "SETTING=A/B", help, multiple=True, callback=_grid)
    may_stand_alone = {"is_flag": False, "flag_value": ""} if about.kind is ADDITIVE else {}
    return _option(f"--{flag}", _explaining(about.kind.parse), about.kind.metavar, help, **may_stand_alone)


def _model_options(*left_out: str) -> Decorator:
    names = sorted((name for name in _SETTINGS if name not in left_out), key=lambda name: _SETTINGS[name].is_plain)
    return _together(*(_of_setting(name, _SETTINGS[name]) for name in names))


file_options = _together(
    _option("--sheet", typed_text, "NAME", "The sheet of a workbook."),
    _option("--encoding", str, "NAME", "For text other than UTF-8, UTF-16 and Windows-1252."),
    _option("--delimiter", typed_text, "CHARACTER", "What parts the cells: one character, or tab."),
    _option("--decimal", str, ".|,", "The decimal mark."),
    _switch("--dayfirst/--monthfirst", "Whether 01/02/2024 is in February or in January."),
    click.option("--yearfirst", is_flag=True, default=None, help="Read 24/01/31 as a day in 2024."),
    _switch("--header/--no-header", "Whether the first row names the columns. If not, they are V1, V2, ..."),
    _option("--skip", click.IntRange(0), "N", "The number of lines above the header."),
    _option("--missing", typed_text, "TEXT", "A further spelling of a missing cell. Repeatable.", multiple=True),
)


@click.group(cls=PlainGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(jaxnn.__version__, prog_name="jaxnn", message="%(prog)s %(version)s")
def main() -> None:
    """Neural networks for tables: tuned, restarted and cross-validated in one command.

    \b
    jaxnn fit iris "Species ~ ." -o iris.jaxnn
    jaxnn predict iris.jaxnn new.csv -o predictions.csv
    jaxnn forecast sales.jaxnn past.csv --future plan.csv
    jaxnn report iris.jaxnn iris -o iris.html
    jaxnn contrast trial.csv "y ~ age + sex" arm

    DATA is a file of delimited text, xlsx, Parquet, Stata, SPSS, SAS or ARFF; - for standard input; or one of the
    bundled tables iris, spirals and two_spirals.
    """


@main.command()
@click.argument("data")
@click.argument("formula", type=typed_text)
@click.option("-o", "--output", metavar="MODEL", help="Save the model to this file.")
@click.option("--report", metavar="FILE.html", help="Write a page about the model.")
@click.option("--onnx", metavar="FILE.onnx", help="Export the model to ONNX.")
@_model_options()
@file_options
def fit(data: str, formula: str, output: str | None, report: str | None, onnx: str | None, **given: Any) -> None:
    """Fit a model to DATA, and print its summary.

    FORMULA is as in R, in quotes: "y ~ ." or "y ~ a + log(b)". With no settings this builds the automatic model. A
    setting marked * selects plain networks, and --hidden and --decay, if left out, are then cross-validated.
    """
    validation = given["validation"] if isinstance(given["validation"], str) else None
    check_outputs([output, report, onnx], [data, validation or data])
    if onnx and given["horizon"] is not None:
        raise click.UsageError("A model with --horizon cannot be exported to ONNX. Save it with -o.")
    table, settings = _table_and_settings(data, formula, given)
    if onnx:
        from jaxnn.export import require_onnx

        require_onnx()
    model = jaxnn.fit(formula, table, **settings)
    # Files come first, so that a closed pipe cannot cost them.
    try:
        if output:
            model.save(output)
        if report:
            model.report(table, report)
        if onnx:  # last, since it refuses some models
            model.to_onnx(onnx)
    finally:
        click.echo(model.summary())


@main.command()
@click.argument("model_file", metavar="MODEL")
@click.argument("data")
@click.option("-o", "--output", metavar="FILE", help="A .csv, .tsv, .csv.gz, .xlsx or .parquet file to write.")
@click.option("--threshold", type=float, metavar="P", help="Of two classes, predict the event from this probability.")
@click.option("--interval", type=float, metavar="LEVEL", help="Add lower and upper bounds that cover this share: 0.9.")
@click.option(
    "--time", "times", type=float, multiple=True, metavar="T", help="Add the chance of surviving T. Repeatable."
)
@click.option("--reasons", type=click.IntRange(1), metavar="N", help="Add the N columns that most explain a row.")
@click.option("--background", metavar="FILE", help="For --reasons: rows to compare with, such as the training table.")
@file_options
def predict(
    model_file: str,
    data: str,
    output: str | None,
    threshold: float | None,
    interval: float | None,
    times: tuple[float, ...],
    reasons: int | None,
    background: str | None,
    **options: object,
) -> None:
    """Predict each row of DATA with a saved MODEL.

    The result has DATA's own columns, then prediction and, for classes, probability_<class>. Without -o it
    is CSV on standard output.
    """
    if (reasons is None) != (background is None):
        raise click.UsageError("--reasons and --background go together, as in --reasons 3 --background training.csv.")
    if data == background == "-":
        raise click.UsageError("Only one of DATA and --background can come from standard input.")
    check_outputs([None if output == "-" else output], [model_file, data, background or data])
    from jaxnn.cli.predictions import join_columns, leading_reasons, passed_through, prediction_columns, read_new
    from jaxnn.io.write import stores_types, write_table

    model = _load(model_file)
    new = read_new(data, model.fitted.design, _given(options))
    added = [prediction_columns(model, new.table, threshold, interval, times)]
    if reasons and background:
        others = read_new(background, model.fitted.design, _given(options)).table
        added.append(leading_reasons(model, new.table, others, reasons, threshold))
    write_table(join_columns(passed_through(new, stores_types(output)), added), output)


@main.command()
@click.argument("model_file", metavar="MODEL")
@click.argument("past")
@click.option("--future", metavar="FILE", help="The predictors that are known ahead, if the model has any.")
@click.option("--level", type=float, default=0.9, metavar="LEVEL", help="Of the intervals: 0.9 by default.")
@click.option("-o", "--output", metavar="FILE", help="A .csv, .tsv, .csv.gz, .xlsx or .parquet file to write.")
@file_options
def forecast(
    model_file: str, past: str, future: str | None, level: float, output: str | None, **options: object
) -> None:
    """Forecast each series of PAST with a MODEL that was fitted with --horizon.

    The result has the series, the time, prediction (the mean), median, lower and upper. Without -o it is CSV on
    standard output.
    """
    if past == future == "-":
        raise click.UsageError("Only one of PAST and --future can come from standard input.")
    check_outputs([None if output == "-" else output], [model_file, past, future or past])
    from jaxnn.cli.predictions import forecast_table
    from jaxnn.io.write import write_table

    write_table(forecast_table(_load(model_file), past, future, level, _given(options)), output)


@main.command()
@click.argument("model_file", metavar="MODEL")
@click.argument("data")
@click.option("-o", "--output", metavar="FILE.html", required=True, help="The page to write.")
@file_options
def report(model_file: str, data: str, output: str, **options: object) -> None:
    """Write one page about a saved MODEL: how good it is, and what drives it on DATA."""
    check_outputs([output], [model_file, data])
    from jaxnn.cli.predictions import design_of, read_new

    model = _load(model_file)
    model.report(read_new(data, design_of(model), _given(options), with_response=True).table, output)


@main.command()
@click.argument("data")
@click.argument("formula", type=typed_text)
@click.argument("column", type=typed_text)
@click.option("-o", "--output", metavar="FILE", help="Also write the table to a .csv, .tsv, .xlsx or .parquet file.")
@click.option("--by", type=typed_text, metavar="COLUMN", help="Estimate the effect in each of these subgroups.")
@click.option("--level", type=float, default=0.95, metavar="LEVEL", help="Of the intervals: 0.95 by default.")
@click.option("--until", type=float, metavar="T", help="For Surv(), compare the mean time survived up to T.")
@_model_options("time", "series", "horizon")
@file_options
def contrast(
    data: str,
    formula: str,
    column: str,
    output: str | None,
    by: str | None,
    level: float,
    until: float | None,
    **given: Any,
) -> None:
    """Print the average effect of COLUMN in DATA, adjusted for the other columns of FORMULA.

    Each level is set against the first, and a number gives the effect of one more unit.
    """
    check_outputs([output], [data, given["validation"] if isinstance(given["validation"], str) else data])
    from jaxnn.io.write import write_table

    table, settings = _table_and_settings(data, formula, given, column, by)
    result = jaxnn.contrast(formula, table, column, by, level, until=until, **settings)
    try:
        if output:
            write_table(result.reset_index(allow_duplicates=True), output)
    finally:
        click.echo(f"{result.to_string(float_format='{:.4g}'.format)}\n\n{textwrap.fill(result.attrs['note'], 100)}")


def _table_and_settings(
    data: str, formula: str, given: dict[str, Any], *columns: str | None
) -> tuple["pd.DataFrame", dict[str, Any]]:
    """Reads DATA, and parts the settings of a fit from the options for reading."""
    from jaxnn.cli.predictions import training_table

    given = _given(given)
    options = {name: given[name] for name in FILE_OPTIONS if name in given}
    settings = {name: value for name, value in given.items() if name not in options or name == "missing"}
    if settings.get("folds") in ("none", "None"):
        settings["folds"] = None
    table = training_table(data, formula, settings, options, *columns)
    if isinstance(settings.get("validation"), str):
        settings["validation"] = training_table(settings["validation"], formula, settings, options, *columns)
    return table, settings


def _given(options: dict[str, Value]) -> dict[str, Value]:
    return {name: value for name, value in options.items() if value is not None and value != ()}


def _load(path: str) -> "jaxnn.Model":
    model = jaxnn.load(path)
    if not isinstance(model, jaxnn.Model):
        raise FileError(f"{path} holds a result of jaxnn.neuralnet. Use it in Python, through jaxnn.load.")
    return model
