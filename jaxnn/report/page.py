"""Gathers what the report says. The templates beside this file lay it out, and escape every value."""

import os
import re
from pathlib import Path

import jaxnn
from jaxnn import plots
from jaxnn._utils.files import replacing
from jaxnn.data.frames import Table
from jaxnn.ensemble.out_of_fold import CvPredictions
from jaxnn.errors import FileError
from jaxnn.fitted import summary
from jaxnn.fitted.record import Fitted
from jaxnn.fitted.summary import percent
from jaxnn.report import sections
from jaxnn.report.base import Picture, gather, picture
from jaxnn.report.sections import drivers


def write_report(
    fitted: Fitted, data: Table, path: str | os.PathLike[str], held_out: CvPredictions | None = None
) -> None:
    """Writes one HTML page that needs no network. `data` may be any table, with or without the response."""
    is_file = isinstance(data, str | os.PathLike)
    if is_file and Path(data).expanduser().resolve() == Path(path).expanduser().resolve():
        raise FileError(f"The report would overwrite its own table, {data}. Give it another name, such as report.html.")
    evidence = gather(fitted, data, held_out)
    scored = evidence.scored
    driving = drivers(fitted, evidence)
    response = fitted.design.response
    page = _render(
        "page.html",
        **_model(fitted),
        responses=", ".join(response.names),
        classes=response.classes,
        evidence=evidence,
        in_short=sections.in_short(fitted, evidence, driving),
        cautions=list(sections.cautions(fitted, evidence, driving)),
        data_scores=scored and sections.scores_on(fitted, scored),
        meanings=fitted.scorer.meanings,
        errors=sections.errors(fitted, held_out, scored),
        supplied_rows=sections.supplied_rows(fitted, evidence),
        thresholds=sections.thresholds(fitted, scored),
        over_time=sections.over_time(evidence),
        intervals=sections.intervals(fitted, evidence),
        worst=evidence.fairest and sections.worst_rows(fitted, evidence.fairest, driving.sizes.index.tolist()),
        drivers=driving,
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
    environment.filters["percent"] = percent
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


def _training(fitted: Fitted) -> list[Picture]:
    training = fitted.training
    pictures = []
    if fitted.is_plain and fitted.assessment and len(training.candidates.get(fitted.assessment.metric, ())) > 1:
        pictures.append(picture(plots.sweep, "What was tried, ± one standard error. The ring marks the best.", fitted))
    if fitted.is_plain and len(training.termination.objective) > 1:
        pictures.append(picture(plots.restarts, "Where each random start ended. Lower is a closer fit.", fitted))
    if training.curves is not None:
        pictures.append(picture(plots.curves, "The loss during training, for each random start.", fitted))
    return pictures


def _call(fitted: Fitted) -> str:
    given = fitted.training.given
    arguments = [repr(fitted.design.formula), "data", *(f"{name}={source}" for name, source in given.items())]
    call = f"model = jaxnn.fit({', '.join(arguments)})"
    if len(call) > 80:
        call = "model = jaxnn.fit(\n" + "".join(f"    {argument},\n" for argument in arguments) + ")"
    splitter = re.match(r"(\w+)\(", given.get("folds", ""))
    return "import jaxnn\n" + (f"from sklearn.model_selection import {splitter[1]}\n" if splitter else "") + f"\n{call}"
