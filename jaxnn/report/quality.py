"""The report's parts on how good the model is."""

from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from jaxnn import plots
from jaxnn.errors import SettingError
from jaxnn.explain.cases import as_cells, cell_text
from jaxnn.explain.quality import Outcomes
from jaxnn.explain.timeline import MOST_TIMES, timeline
from jaxnn.families.scores import class_probabilities
from jaxnn.plots.misses import draw_intervals, draw_timeline
from jaxnn.plots.subjects import WithHeldOut
from jaxnn.report.evidence import Evidence
from jaxnn.report.figures import Picture, picture
from jaxnn.report.numbers import figure_beside, figures
from jaxnn.results import summary
from jaxnn.results.assessment import HeldOut
from jaxnn.results.diagnostics import Diagnostics, diagnose
from jaxnn.results.fitted import Fitted
from jaxnn.results.intervals import predict_interval
from jaxnn.results.rare import percent, rare_class, score_order

MOST_RESPONSES = 6
WORST_ROWS = 10
COLUMNS_OF_WORST = 3
LATEST_TIMES = 60
LEVEL = 0.9
ROWS_WITH_INTERVALS = 2000
INTERVALS_DRAWN = 50
SHARES_FLAGGED = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.75)

Column: TypeAlias = tuple[str, list[str]]  # its heading and its cells


class Thresholds(NamedTuple):
    table: pd.DataFrame
    is_held_out: bool
    pictures: list[Picture]


class Intervals(NamedTuple):
    text: str
    pictures: list[Picture]


def diagnostics_of(found: Outcomes) -> Diagnostics:
    return diagnose(found.cases.design.response, found.predictions, found.cases.y, found.cases.weights)


def scores_on(fitted: Fitted, scored: Outcomes) -> pd.DataFrame:
    scores = fitted.scorer.scores(scored.predictions, scored.cases.y, scored.cases.weights)
    order = score_order(list(scores), diagnostics_of(scored))
    return pd.DataFrame({"network": {name: summary.with_error(float(scores[name]), np.nan) for name in order}})


def errors(fitted: Fitted, held_out: HeldOut | None, scored: Outcomes | None) -> list[Picture]:
    """Of the held-out predictions, or else of the supplied rows."""
    if fitted.assessment is not None:
        rows = None
        found = fitted.assessment.diagnostics
    elif scored is not None:
        rows = scored.cases
        found = diagnostics_of(scored)
    else:
        return []
    model = WithHeldOut(fitted, held_out)
    response = fitted.design.response
    if response.is_censored:
        caption = "Predicted curves should pass through the points, and the further apart they lie, the better."
        return [picture(plots.survival, caption, fitted, rows)]
    if not response.classes:
        caption = "On the dotted line, the prediction is right."
        names = response.names[:MOST_RESPONSES]
        pictures = [picture(plots.observed, caption, model, rows, response=name) for name in names]
        caption = "Errors by size of prediction. A mean away from zero is a bias, and a wider band is more noise."
        return pictures if len(names) > 1 else [*pictures, picture(plots.residuals, caption, model, rows)]

    threshold = None
    if found.tally is not None and rare_class(found) == 1:
        threshold = found.tally.best()["threshold"]
    captions = {
        plots.roc: "Cases found against false alarms, as the threshold falls. The dotted line is guessing.",
        plots.reliability: "On the dotted line, probabilities can be taken at face value. Bars are 95% intervals.",
    }
    counted = "Rows by observed and predicted class. Those off the diagonal are errors."
    return [
        picture(plots.confusion, counted, fitted, rows, threshold=threshold),
        *(picture(plot, caption, fitted, rows) for plot, caption in captions.items()),
    ]


def supplied_rows(fitted: Fitted, evidence: Evidence) -> list[Picture]:
    """Observed against predicted, unless `errors` already shows these rows."""
    found = evidence.fairest
    if found is None or found.is_held_out or fitted.assessment is None:
        return []
    response = fitted.design.response
    if response.classes or response.is_censored:
        return []
    return [picture(plots.observed, "Each point is a row.", fitted, found.cases)]


def thresholds(fitted: Fitted, scored: Outcomes | None) -> Thresholds | None:
    """A few of the table's rows, from the held-out predictions if the model has them counted."""
    rows = None
    tally = fitted.assessment.diagnostics.tally if fitted.assessment else None
    if tally is None and scored is not None:
        rows = scored.cases
        tally = diagnostics_of(scored).tally
    if tally is None or not tally.events[0] or not tally.others[0]:
        return None
    table = tally.table()
    nearest = [(table["flagged"] - share).abs().idxmin() for share in SHARES_FLAGGED]
    is_shown = table.index.isin(nearest) | table["threshold"].isin([0.5, tally.best()["threshold"]])
    shown = table[is_shown].set_index("threshold")[::-1]
    texts = shown.map(percent).assign(lift=shown["lift"].map("{:.1f}".format)).rename(index="{:g}".format)
    captions = {
        plots.precision_recall: "To find more cases is to raise more false alarms. The dotted line is guessing.",
        plots.gains: "What a review of the likeliest rows would find. The dotted line is guessing.",
    }
    return Thresholds(texts, rows is None, [picture(plot, caption, fitted, rows) for plot, caption in captions.items()])


def over_time(evidence: Evidence) -> list[Picture]:
    found = evidence.fairest
    dates = evidence.dates
    if found is None or dates is None or dates.iloc[found.positions].nunique() < 2:
        return []
    whole = timeline(found, dates)
    pictures = [picture(draw_timeline, "Where the lines part for long, the model misses a change.", whole)]
    if dates.nunique() > MOST_TIMES and not found.cases.design.response.classes:
        latest = timeline(found, dates, last=LATEST_TIMES)
        pictures.append(picture(draw_timeline, f"The latest {len(latest.times)} times, one by one.", latest))
    return pictures


def intervals(fitted: Fitted, evidence: Evidence) -> Intervals | None:
    """Of the first response."""
    cases = evidence.cases
    cases = cases.take(np.random.default_rng(0).permutation(len(cases))[:ROWS_WITH_INTERVALS])
    try:
        table = predict_interval(fitted, cases.predictors, LEVEL)
    except SettingError:  # it has none: for classes, without folds, or with too few rows
        return None
    bounds = table.to_numpy().reshape(len(cases), 2, -1)[..., 0]
    name = fitted.design.response.names[0]
    widths = np.quantile(bounds[:, 1] - bounds[:, 0], [0.1, 0.5, 0.9])
    narrow, usual, wide = (figure_beside(width, widths[-1]) for width in widths)
    text = (
        f"Each prediction of {name} comes with an interval that should hold the true value {LEVEL:.0%} of the time. "
        f"It is typically {usual} wide"
    )
    text += "." if narrow == wide else f", and for most rows from {narrow} to {wide}."
    observed = cases.y[:, 0]
    if cases.has_response.any() and not evidence.is_training:
        is_inside = (bounds[:, 0] <= observed) & (observed <= bounds[:, 1])
        covered = np.average(is_inside, weights=cases.weights * cases.has_response)
        text += f" The intervals hold {percent(covered)} of {cases.has_response.sum():,} supplied rows."
    drawn = slice(INTERVALS_DRAWN)
    predicted = fitted.predict(cases.predictors.take(drawn))[:, 0]
    caption = "Rows drawn at random. About one new value in ten falls outside its interval."
    return Intervals(text, [picture(draw_intervals, caption, predicted, bounds[drawn], observed[drawn], name)])


def worst_rows(fitted: Fitted, found: Outcomes, leading: list[str]) -> pd.DataFrame:
    """The rows that are predicted worst, as text, with their cells in the `leading` columns."""
    worst, columns = _least_likely(fitted, found) if fitted.design.response.classes else _furthest(fitted, found)
    rows = found.cases.predictors.take(worst)
    columns += [(name, _cell_texts(as_cells(rows, name))) for name in leading[:COLUMNS_OF_WORST]]
    names, cells = zip(*columns, strict=True)
    return pd.DataFrame(cells, list(names), _cell_texts(rows.index.to_flat_index())).T


def _cell_texts(cells: pd.Series | pd.Index) -> list[str]:
    """Among times of day, midnight is written out too."""
    texts = list(map(cell_text, cells))
    if cells.dtype.kind != "M" or not any(":" in text for text in texts):
        return texts
    return [text if ":" in text or pd.isna(cell) else f"{text} 00:00" for cell, text in zip(cells, texts, strict=True)]


def _least_likely(fitted: Fitted, found: Outcomes) -> tuple[np.ndarray, list[Column]]:
    response = fitted.design.response
    codes = response.codes(found.cases.y)
    chances = class_probabilities(found.predictions[:, : response.width])[np.arange(len(codes)), codes]
    worst = np.argsort(chances, kind="stable")[:WORST_ROWS]
    observed = list(map(str, response.labels(codes[worst])))
    return worst, [("observed", observed), ("its probability", list(map(percent, chances[worst])))]


def _furthest(fitted: Fitted, found: Outcomes) -> tuple[np.ndarray, list[Column]]:
    response = fitted.design.response
    y = found.cases.y[:, : response.width]
    predictions = found.predictions[:, : response.width]
    misses = (y - predictions) / fitted.scorer.scale
    # A censored time is at least as long as it says, so only a shorter prediction is known to miss.
    is_open = response.is_censored & (found.cases.y[:, -1] == 0)
    misses[is_open] = np.maximum(misses[is_open], 0)
    worst = np.argsort(-np.abs(misses).max(1), kind="stable")[:WORST_ROWS]
    columns = []
    for k, name in enumerate(response.names[:MOST_RESPONSES]):
        of = f" {name}" if response.width > 1 else ""
        texts = figures(np.concatenate([y[worst, k], predictions[worst, k]]))
        observed = [f"over {text}" if is_open[row] else text for row, text in zip(worst, texts, strict=False)]
        columns += [(f"observed{of}", observed), (f"predicted{of}", texts[len(worst) :])]
    return worst, columns
