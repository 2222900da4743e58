"""`jaxnn fit`, `jaxnn predict` and `jaxnn report`: arguments in, text and files out."""

from typing import Any, TypeVar

import click

import jaxnn
from jaxnn.cli.console import PlainGroup
from jaxnn.cli.options import FILE_OPTIONS, file_options, model_options
from jaxnn.cli.paths import check_outputs
from jaxnn.errors import FileError
from jaxnn.fitting.kinds import text

Value = TypeVar("Value")


@click.group(cls=PlainGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(jaxnn.__version__, prog_name="jaxnn", message="%(prog)s %(version)s")
def main() -> None:
    """Neural networks for tables: tuned, restarted and cross-validated in one command.

    \b
    jaxnn fit iris "Species ~ ." -o iris.jaxnn
    jaxnn predict iris.jaxnn new.csv -o predictions.csv
    jaxnn report iris.jaxnn iris -o iris.html

    DATA is delimited text, xlsx or Parquet; - for standard input; or one of the bundled tables iris, spirals and
    two_spirals.
    """


@main.command()
@click.argument("data")
@click.argument("formula", type=text)
@click.option("-o", "--output", metavar="MODEL", help="Save the model to this file.")
@click.option("--report", metavar="FILE.html", help="Write a page about the model.")
@click.option("--onnx", metavar="FILE.onnx", help="Export the model to ONNX.")
@model_options
@file_options
def fit(data: str, formula: str, output: str | None, report: str | None, onnx: str | None, **given: Any) -> None:
    """Fit a model to DATA, and print its summary.

    FORMULA is as in R, in quotes: "y ~ ." or "y ~ a + log(b)". With no settings this builds the automatic model. A
    setting marked * selects plain networks, and --hidden and --decay, if left out, are then cross-validated.
    """
    validation = given["validation"] if isinstance(given["validation"], str) else None
    check_outputs([output, report, onnx], [data, validation or data])
    from jaxnn.cli.tables import training_table

    given = _given(given)
    options = {name: given[name] for name in FILE_OPTIONS if name in given}
    settings = {name: value for name, value in given.items() if name not in options or name == "missing"}
    if settings.get("folds") in ("none", "None"):
        settings["folds"] = None
    table = training_table(data, formula, settings, options)
    if validation:
        settings["validation"] = training_table(validation, formula, settings, options)
    if onnx:
        from jaxnn.export import require_onnx

        require_onnx()
    model = jaxnn.fit(formula, table, **settings)
    # Files come first, so that a closed pipe cannot cost them.
    try:
        if output:
            model.save(output)
        if onnx:
            model.to_onnx(onnx)
        if report:
            model.report(table, report)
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
@click.option("--reasons", type=click.IntRange(1), metavar="N", help="Add the N columns that move each row most.")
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

    The result has DATA's columns as they were typed, then prediction and, for classes, probability_<class>. Without
    -o it is CSV on standard output.
    """
    if (reasons is None) != (background is None):
        raise click.UsageError("--reasons and --background go together, as in --reasons 3 --background training.csv.")
    if data == background == "-":
        raise click.UsageError("Only one of DATA and --background can come from standard input.")
    check_outputs([None if output == "-" else output], [model_file, data, background or data])
    from jaxnn.cli.tables import answers, beside, leading_reasons, read_new
    from jaxnn.files.write import write_table

    model = _load(model_file)
    new = read_new(data, model.fitted.design, _given(options))
    added = [answers(model, new.table, threshold, interval, times)]
    if reasons and background:
        others = read_new(background, model.fitted.design, _given(options)).table
        added.append(leading_reasons(model, new.table, others, reasons))
    write_table(beside(new.cells(), added), output)


@main.command()
@click.argument("model_file", metavar="MODEL")
@click.argument("data")
@click.option("-o", "--output", metavar="FILE.html", required=True, help="The page to write.")
@file_options
def report(model_file: str, data: str, output: str, **options: object) -> None:
    """Write one page about a saved MODEL: how good it is, and what drives it on DATA."""
    check_outputs([output], [model_file, data])
    from jaxnn.cli.tables import read_new

    model = _load(model_file)
    model.report(read_new(data, model.fitted.design, _given(options), with_response=True).table, output)


def _given(options: dict[str, Value]) -> dict[str, Value]:
    return {name: value for name, value in options.items() if value is not None and value != ()}


def _load(path: str) -> "jaxnn.Model":
    model = jaxnn.load(path)
    if not isinstance(model, jaxnn.Model):
        raise FileError(f"{path} holds a result of jaxnn.neuralnet. Use it in Python, through jaxnn.load.")
    return model
