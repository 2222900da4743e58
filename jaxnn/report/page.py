"""Gathers what the report says. The templates beside this file lay it out, and escape every value."""

import os
import re
from pathlib import Path

import numpy as np
import pandas as pd

import jaxnn
from jaxnn import plots
from jaxnn._plumbing.atomic import replacing
from jaxnn.encoders.cases import Cases
from jaxnn.errors import FileError
from jaxnn.explain.cases import read_cases
from jaxnn.explain.effects import effects
from jaxnn.explain.importance import importance, influence
from jaxnn.report.figures import SIZE, Picture, picture
from jaxnn.results import summary
from jaxnn.results.fitted import Fitted
from jaxnn.results.training import fingerprint
from jaxnn.tables.frames import Table

MOST_EFFECTS = 6
MOST_BARS = 15
MOST_RESPONSES = 6


def write_report(fitted: Fitted, data: Table, path: str | os.PathLike[str]) -> None:
    """Writes one HTML page that needs no network. `data` may be any table, with or without the response."""
    is_file = isinstance(data, str | os.PathLike)
    if is_file and Path(data).expanduser().resolve() == Path(path).expanduser().resolve():
        raise FileError(f"The report would overwrite its own table, {data}. Give it another name, such as report.html.")
    cases = read_cases(fitted, data)
    labelled = cases.take(cases.has_response) if cases.has_response.any() else None
    page = _render(
        "page.html",
        **_model(fitted),
        responses=", ".join(fitted.design.response.names),
        rows=len(cases.y),
        labelled_rows=len(labelled.y) if labelled else 0,
        is_training=labelled and fingerprint(labelled) == fitted.training.fingerprint,
        data_scores=labelled and _scores_on(fitted, labelled),
        meanings=fitted.scorer.meanings,
        quality=_quality(fitted, labelled),
        **_drivers(fitted, cases, labelled),
        training=_training(fitted),
        call=_call(fitted),
        has_placeholders=any("<" in source for source in fitted.training.given.values()),
        version=jaxnn.__version__,
    )
    with replacing(path) as file:
        file.write(page.encode(errors="replace"))


def notebook_html(fitted: Fitted) -> str:
    """The summary as tables."""
    return _render("notebook.html", **_model(fitted))


def _render(template: str, **values: object) -> str:
    import jinja2  # here, so that a fit does not wait for it

    loader = jinja2.PackageLoader("jaxnn.report", "templates")
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    return environment.get_template(template).render(values)


def _model(fitted: Fitted) -> dict[str, object]:
    assessment = fitted.assessment
    return {
        "facts": summary.facts(fitted),
        "assessment": assessment,
        "scores": assessment and summary.readable_scores(fitted),
        "finding": summary.rare_finding(fitted),
        "verdict": assessment and summary.verdict(fitted),
    }


def _scores_on(fitted: Fitted, cases: Cases) -> pd.DataFrame:
    scores = fitted.scorer.scores(fitted.predict_distribution(cases.predictors), cases.y, cases.weights)
    return pd.DataFrame({"network": {name: summary.with_error(float(score), np.nan) for name, score in scores.items()}})


def _quality(fitted: Fitted, cases: Cases | None) -> list[Picture]:
    """Of the held-out predictions, or else of `cases`."""
    if fitted.assessment is not None:
        cases = None
    elif cases is None:
        return []
    response = fitted.design.response
    if response.form == "Surv":
        caption = "Predicted curves should pass through the points, and the further apart they lie, the better."
        return [picture(plots.survival, caption, fitted, cases)]
    if not response.classes:
        caption = "Errors by size of prediction. A mean away from zero is a bias, and a wider band is more noise."
        names = response.names[:MOST_RESPONSES]
        return [picture(plots.residuals, caption, fitted, cases, response=name) for name in names]
    captions = {
        plots.confusion: "Rows by observed and predicted class. Those off the diagonal are errors.",
        plots.roc: "Members found against false alarms, as the threshold falls. The dotted line is guessing.",
        plots.reliability: "On the dotted line, probabilities can be taken at face value. Bars are 95% intervals.",
    }
    return [picture(plot, caption, fitted, cases) for plot, caption in captions.items()]


def _drivers(fitted: Fitted, cases: Cases, labelled: Cases | None) -> dict[str, object]:
    if labelled and len(labelled.y) > 1:
        ranking = importance(fitted, labelled)
        caption = f"How much {ranking.attrs['metric']} worsens when a column is shuffled, ± one standard deviation."
        size = SIZE[0], max(SIZE[1], 1 + 0.22 * min(len(ranking), MOST_BARS))
        pictures = [picture(plots.importance, caption, ranking, top=MOST_BARS, size=size)]
        texts = list(map(summary.with_error, ranking["importance"], ranking["std"]))
        table = pd.DataFrame({ranking.attrs["metric"]: texts}, ranking.index)
    else:
        ranking = influence(fitted, cases)
        pictures = []
        table = None
    names = [name for name in ranking.index if _varies(cases.predictors.column(name))][:MOST_EFFECTS]
    caption = "How the prediction moves with {}, relative to its average."
    curves = [picture(plots.effects, caption.format(name), effects(fitted, cases, name)) for name in names]
    if len(names) == len(ranking) == 2 and not any(encoder.has_levels for encoder in fitted.design.encoders):
        pictures.append(picture(plots.boundary, "The prediction over both columns, under the rows.", fitted, cases))
    return {"drivers": pictures + curves, "importances": table}


def _varies(values: np.ndarray) -> bool:
    known = values[~np.isnan(values)] if values.dtype.kind == "f" else values[values >= 0]
    return len(known) > 0 and known.min() < known.max()


def _training(fitted: Fitted) -> list[Picture]:
    training = fitted.training
    pictures = []
    if fitted.is_plain and fitted.assessment and len(training.candidates.get(fitted.assessment.metric, ())) > 1:
        pictures.append(picture(plots.sweep, "What was tried, ± one standard error. The ring marks the best.", fitted))
    if fitted.is_plain and len(training.ending.objective) > 1:
        pictures.append(picture(plots.restarts, "Where each random start ended. Lower is a closer fit.", fitted))
    if training.curves is not None:
        pictures.append(
            picture(plots.curves, "The loss during training. Dots mark the weights that were kept.", fitted)
        )
    return pictures


def _call(fitted: Fitted) -> str:
    given = fitted.training.given
    arguments = [repr(fitted.design.formula), "data", *(f"{name}={source}" for name, source in given.items())]
    call = f"model = jaxnn.fit({', '.join(arguments)})"
    if len(call) > 80:
        call = "model = jaxnn.fit(\n" + "".join(f"    {argument},\n" for argument in arguments) + ")"
    splitter = re.match(r"(\w+)\(", given.get("folds", ""))
    return "import jaxnn\n" + (f"from sklearn.model_selection import {splitter[1]}\n" if splitter else "") + f"\n{call}"
