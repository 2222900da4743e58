"""The report's first lines: the model in a few plain sentences, and what to beware of.

The report's parts on what drives the model.

The report's parts on how good the model is.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from jaxnn import plots
from jaxnn._utils.messages import count, some
from jaxnn.ensemble.out_of_fold import CvPredictions
from jaxnn.errors import DataError, SettingError
from jaxnn.explain.base import affordable_rows, as_cells, cell_text
from jaxnn.explain.effects import effects
from jaxnn.explain.importance import importance, influence
from jaxnn.explain.interactions import interactions
from jaxnn.explain.residuals import MOST_TIMES, Outcomes, timeline
from jaxnn.families.scores import class_probabilities
from jaxnn.features.dataset import Dataset
from jaxnn.fitted import summary
from jaxnn.fitted.predictions import meaning, predict_interval, survival_family
from jaxnn.fitted.record import Fitted
from jaxnn.fitted.summary import how_well_found, percent, rare_class, score_order
from jaxnn.metrics.diagnostics import Diagnostics, diagnose
from jaxnn.plots.effect_plots import MOST_LEVELS
from jaxnn.plots.regression import draw_intervals, draw_timeline
from jaxnn.plots.style import WithHeldOut
from jaxnn.report.base import Evidence, Picture, figure, figure_beside, figures, picture

MOST_EFFECTS = 6
MOST_BARS = 15
COLUMNS_PAIRED = 8
PAIRS_SHOWN = 8
FEWEST_ROWS_FOR_PAIRS = 20
PASSES_OF_EFFECTS = 5 * MOST_EFFECTS  # all of them share one budget
NEGLIGIBLE = 1e-4  # share of the prediction's variance
NOTABLE = 0.01

MOST_RESPONSES = 6
WORST_ROWS = 10
COLUMNS_OF_WORST = 3
LATEST_TIMES = 60
LEVEL = 0.9
ROWS_WITH_INTERVALS = 2000
INTERVALS_DRAWN = 50
SHARES_FLAGGED = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.75)

Column: TypeAlias = tuple[str, list[str]]  # its heading and its cells

LEADING_COLUMNS = 3
MINOR = 0.05  # of the largest importance
FEW_ROWS = 200
NEARLY_PERFECT = 0.995  # r2 or auc
HARMLESS_NOTES = ("Events", "Monotone", "Never < 0", "Time", "Vectors")


class Pair(NamedTuple):
    first: str
    second: str
    share: float  # of the prediction's variance
    pictures: list[Picture]

    @property
    def is_notable(self) -> bool:
        return self.share >= NOTABLE


class Drivers(NamedTuple):
    sizes: pd.Series  # of the columns that vary, largest first
    importances: pd.DataFrame | None  # as text; None without a response
    pictures: list[Picture]
    pair: Pair | None


def drivers(fitted: Fitted, evidence: Evidence) -> Drivers:
    dataset = evidence.dataset
    ranking = _importance(fitted, evidence)
    pictures = []
    table = None
    if ranking is None:
        ranking = influence(fitted, dataset)
    else:
        metric = ranking.attrs["metric"]
        caption = f"How much {metric} worsens when a column is shuffled, ± one standard deviation."
        if (bars := min(len(ranking), MOST_BARS)) > 1:
            pictures.append(picture(plots.importance, caption, ranking, top=bars, lines=bars))
        table = pd.DataFrame({metric: map(summary.with_error, ranking["importance"], ranking["std"])}, ranking.index)
    sizes = ranking.iloc[:, 0][[_varies(dataset, name) for name in ranking.index]]
    names = sizes.index.tolist()
    if len(names) == len(ranking) == 2 and not any(encoder.has_levels for encoder in fitted.design.encoders):
        pictures.append(picture(plots.boundary, "The prediction over both columns, under the rows.", fitted, dataset))
    pictures += [_effect(fitted, dataset, name) for name in names[:MOST_EFFECTS]]
    return Drivers(sizes, table, pictures, _strongest_pair(fitted, dataset, names[:COLUMNS_PAIRED]))


def _importance(fitted: Fitted, evidence: Evidence) -> pd.DataFrame | None:
    if evidence.scored is None:
        return None
    try:
        return importance(fitted, evidence.scored.dataset)
    except DataError:  # too few rows to score
        return None


def _varies(dataset: Dataset, name: str) -> bool:
    values = dataset.predictors.column(name)
    known = values[dataset.design.encoder(name).is_known(values)]
    return len(known) > 0 and known.min() < known.max()


def _effects(fitted: Fitted, dataset: Dataset, names: list[str]) -> pd.DataFrame:
    rows = affordable_rows(fitted, PASSES_OF_EFFECTS)
    return effects(fitted, dataset, names, max_rows=rows, ratio=fitted.scorer.family.multiplies)


def _effect(fitted: Fitted, dataset: Dataset, name: str) -> Picture:
    table = _effects(fitted, dataset, [name])
    if "days_averaged" in table.attrs:
        return picture(plots.effects, f"The trend in {name}, averaged over its cycles.", table)
    levels = table.iloc[:, 0].nunique() if table.attrs["has_levels"] else 0
    caption = f"How the prediction moves with {name}, relative to its average."
    return picture(plots.effects, caption, table, lines=min(levels, MOST_LEVELS))


def _strongest_pair(fitted: Fitted, dataset: Dataset, names: list[str]) -> Pair | None:
    if len(names) < 2 or len(dataset) < FEWEST_ROWS_FOR_PAIRS:
        return None
    ranking = interactions(fitted, dataset, names, max_rows=affordable_rows(fitted, 2 * len(names) ** 2))
    first, second = ranking.index[0]
    share = ranking["share"].iloc[0]
    if not np.isfinite(share) or share < NEGLIGIBLE:
        return None
    try:
        table = _effects(fitted, dataset, [first, second])
    except DataError:  # no row has both
        return None
    levels = [table.iloc[:, k].nunique() * has_levels for k, has_levels in enumerate(table.attrs["has_levels"])]
    caption = f"How the prediction moves with {first} and {second} together."
    if "days_averaged" in table.attrs:
        caption += " Dates are averaged over their cycles, so what the two do within a cycle does not show."
    if (table["rows"] == 0).any():
        caption += " No row lies near a hatched cell."
    pictures = [picture(plots.effects, caption, table, lines=max(levels) + 2)]
    if len(ranking) > 1:
        caption = f"What each pair of the {len(names)} leading columns does beyond its separate effects."
        pictures.append(picture(plots.interactions, caption, ranking, top=PAIRS_SHOWN))
    return Pair(first, second, share, pictures)


class Thresholds(NamedTuple):
    table: pd.DataFrame
    is_held_out: bool
    pictures: list[Picture]


class Intervals(NamedTuple):
    text: str
    pictures: list[Picture]


def diagnostics_of(found: Outcomes) -> Diagnostics:
    return diagnose(found.dataset.design.response, found.predictions, found.dataset.y, found.dataset.weights)


def scores_on(fitted: Fitted, scored: Outcomes) -> pd.DataFrame:
    scores = fitted.scorer.scores(scored.predictions, scored.dataset.y, scored.dataset.weights)
    order = score_order(list(scores), diagnostics_of(scored))
    return pd.DataFrame({"network": {name: summary.with_error(float(scores[name]), np.nan) for name in order}})


def errors(fitted: Fitted, held_out: CvPredictions | None, scored: Outcomes | None) -> list[Picture]:
    """Of the held-out predictions, or else of the supplied rows."""
    if fitted.assessment is not None:
        rows = None
        found = fitted.assessment.diagnostics
    elif scored is not None:
        rows = scored.dataset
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
    return [picture(plots.observed, "Each point is a row.", fitted, found.dataset)]


def thresholds(fitted: Fitted, scored: Outcomes | None) -> Thresholds | None:
    """A few of the table's rows, from the held-out predictions if the model has them counted."""
    rows = None
    tally = fitted.assessment.diagnostics.tally if fitted.assessment else None
    if tally is None and scored is not None:
        rows = scored.dataset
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
    if dates.nunique() > MOST_TIMES and not found.dataset.design.response.classes:
        latest = timeline(found, dates, last=LATEST_TIMES)
        pictures.append(picture(draw_timeline, f"The latest {len(latest.times)} times, one by one.", latest))
    return pictures


def intervals(fitted: Fitted, evidence: Evidence) -> Intervals | None:
    """Of the first response."""
    dataset = evidence.dataset
    dataset = dataset.take(np.random.default_rng(0).permutation(len(dataset))[:ROWS_WITH_INTERVALS])
    try:
        table = predict_interval(fitted, dataset.predictors, LEVEL)
    except SettingError:  # it has none: for classes, without folds, or with too few rows
        return None
    bounds = table.to_numpy().reshape(len(dataset), 2, -1)[..., 0]
    name = fitted.design.response.names[0]
    widths = np.quantile(bounds[:, 1] - bounds[:, 0], [0.1, 0.5, 0.9])
    narrow, usual, wide = (figure_beside(width, widths[-1]) for width in widths)
    text = (
        f"Each prediction of {name} comes with an interval that should hold the true value {LEVEL:.0%} of the time. "
        f"It is typically {usual} wide"
    )
    text += "." if narrow == wide else f", and for most rows from {narrow} to {wide}."
    observed = dataset.y[:, 0]
    if dataset.has_response.any() and not evidence.is_training:
        is_inside = (bounds[:, 0] <= observed) & (observed <= bounds[:, 1])
        covered = np.average(is_inside, weights=dataset.weights * dataset.has_response)
        text += f" The intervals hold {percent(covered)} of {dataset.has_response.sum():,} supplied rows."
    drawn = slice(INTERVALS_DRAWN)
    predicted = fitted.predict(dataset.predictors.take(drawn))[:, 0]
    caption = "Rows drawn at random. About one new value in ten falls outside its interval."
    return Intervals(text, [picture(draw_intervals, caption, predicted, bounds[drawn], observed[drawn], name)])


def worst_rows(fitted: Fitted, found: Outcomes, leading: list[str]) -> pd.DataFrame:
    """The rows that are predicted worst, as text, with their cells in the `leading` columns."""
    worst, columns = _least_likely(fitted, found) if fitted.design.response.classes else _furthest(fitted, found)
    rows = found.dataset.predictors.take(worst)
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
    codes = response.codes(found.dataset.y)
    chances = class_probabilities(found.predictions[:, : response.width])[np.arange(len(codes)), codes]
    worst = np.argsort(chances, kind="stable")[:WORST_ROWS]
    observed = list(map(str, response.labels(codes[worst])))
    return worst, [("observed", observed), ("its probability", list(map(percent, chances[worst])))]


def _furthest(fitted: Fitted, found: Outcomes) -> tuple[np.ndarray, list[Column]]:
    response = fitted.design.response
    y = found.dataset.y[:, : response.width]
    predictions = found.predictions[:, : response.width]
    misses = (y - predictions) / fitted.scorer.scale
    # A censored time is at least as long as it says, so only a shorter prediction is known to miss.
    is_open = response.is_censored & (found.dataset.y[:, -1] == 0)
    misses[is_open] = np.maximum(misses[is_open], 0)
    worst = np.argsort(-np.abs(misses).max(1), kind="stable")[:WORST_ROWS]
    columns = []
    for k, name in enumerate(response.names[:MOST_RESPONSES]):
        of = f" {name}" if response.width > 1 else ""
        texts = figures(np.concatenate([y[worst, k], predictions[worst, k]]))
        observed = [f"over {text}" if is_open[row] else text for row, text in zip(worst, texts, strict=False)]
        columns += [(f"observed{of}", observed), (f"predicted{of}", texts[len(worst) :])]
    return worst, columns


def in_short(fitted: Fitted, evidence: Evidence, drivers: Drivers) -> list[str]:
    """Paragraphs."""
    parts = (_purpose(fitted), _how_good(fitted, evidence), _comparison(fitted), _what_drives(drivers))
    return [part for part in parts if part]


def _purpose(fitted: Fitted) -> str:
    response = fitted.design.response
    what = _joined(list(response.names))
    if len(response.classes) == 2:
        what = f"the probability that {what} is “{response.classes[1]}”"
    elif response.classes:
        what += f", one of {len(response.classes):,} classes,"
    columns = fitted.design.learned_columns
    source = _joined(list(columns)) if len(columns) <= LEADING_COLUMNS else count(len(columns), "column")
    if given := _given(fitted):
        source += f", given {given}"
    text = f"This model predicts {what} from {source}. It learned from {count(fitted.training.rows, 'row')}."
    if response.is_censored:
        horizon = survival_family(fitted, "The report").knots[-1]
        text += f" For each row it gives the chance of lasting to any time, and the mean time up to {horizon:,g}."
    return text


def _given(fitted: Fitted) -> str:
    """The columns of the offsets, such as an exposure. Even the simplest guess has them."""
    return _joined([offset.name for offset in fitted.design.offsets])


def _how_good(fitted: Fitted, evidence: Evidence) -> str:
    scored = evidence.scored
    if fitted.assessment is not None:
        scores = fitted.assessment.scores["network"]
        diagnostics = fitted.assessment.diagnostics
        rows = "held-out rows"
        where = "On rows that it had not seen"
    elif scored is not None:
        found = fitted.scorer.scores(scored.predictions, scored.dataset.y, scored.dataset.weights)
        scores = {name: float(score) for name, score in found.items()}
        diagnostics = diagnostics_of(scored)
        rows = "supplied rows"
        where = "On the rows that it learned from" if evidence.is_training else "On the supplied rows"
    else:
        return ""
    if finding := how_well_found(fitted.design.response, diagnostics, rows):
        return " ".join(finding)
    if "accuracy" in scores:
        return f"{where}, it picks the right class {percent(scores['accuracy'])} of the time."
    if "concordance" in scores:
        return f"{where}, it tells which of two has the event first {percent(scores['concordance'])} of the time."
    if "mae" not in scores:
        name = _headline(fitted)
        return f"{where}, its {name} is {figure(scores[name])}: the {fitted.scorer.meanings[name]}."
    text = f"{where}, it is off by {_misses(fitted, scores)} on average"
    if fitted.design.response.width == 1 and scores.get("r2", 0) > 0:
        text += f", and explains {percent(scores['r2'])} of the variation{_thanks_to_offsets(fitted)}"
    return f"{text}."


def _thanks_to_offsets(fitted: Fitted) -> str:
    given = _given(fitted)
    if not given:
        return ""
    if fitted.assessment is None:
        return f", with the help of {given}"
    return f". A guess from {given} alone explains {percent(max(_explained_by_offsets(fitted), 0))}"


def _explained_by_offsets(fitted: Fitted) -> float:
    if fitted.assessment is None or not fitted.design.offsets:
        return 0
    return fitted.assessment.scores["constant"].get("r2", 0)


def _misses(fitted: Fitted, scores: Mapping[str, float]) -> str:
    response = fitted.design.response
    if response.width > 1:
        return _joined([f"{figure(scores[f'mae_{name}'])} in {name}" for name in response.names])
    variable = response.variables[0]
    if variable.function == "log" and scores["mae"] < 10:
        return f"{figure(scores['mae'])} (a factor of {np.exp(scores['mae']):.2f} in {variable.name})"
    return figure(scores["mae"])


def _headline(fitted: Fitted) -> str:
    """The score that a reader can best compare."""
    assessment = fitted.assessment
    names = list(assessment.scores["network"]) if assessment else list(fitted.scorer.names)
    rare = rare_class(assessment.diagnostics) if assessment else None
    preferred = ["accuracy", "mae"]
    if rare is not None:
        preferred = ["average_precision", "auc"] if rare == 1 else ["auc"]
    return next(name for name in (*preferred, *names) if name in names)


def _comparison(fitted: Fitted) -> str:
    assessment = fitted.assessment
    if assessment is None:
        return ""
    name = _headline(fitted)
    scores = assessment.scores
    given = _given(fitted)
    guess = f"a guess from {given} alone" if given else "a guess that ignores every column"
    called = {"linear": "a linear model", "constant": guess}
    rivals = [model for model in called if model in scores]
    if name == "mae":
        claims = [f"{called[model]} is off by {_misses(fitted, scores[model])}" for model in rivals]
    elif name in ("accuracy", "concordance"):
        claims = [f"{called[model]} is right {percent(scores[model][name])} of the time" for model in rivals]
    else:
        claims = [f"its {name.replace('_', ' ')} is {figure(scores['network'][name])}"]
        claims += [f"that of {called[model]} is {figure(scores[model][name])}" for model in rivals]
    text = f"For comparison, {_joined(claims)}."
    if assessment.no_better_than:
        return f"{text} Within the noise, it does no better than {called[assessment.no_better_than[-1]]}."
    return f"{text} The model's lead, judged by {assessment.metric}, is larger than the noise."


def _what_drives(drivers: Drivers) -> str:
    sizes = drivers.sizes
    leading = sizes[sizes > max(MINOR * sizes.max(), 0)].index[:LEADING_COLUMNS].tolist()
    if not leading or len(sizes) < 2:
        return ""
    text = f"It relies most on {_joined(leading)}."
    if drivers.pair and drivers.pair.is_notable:
        text += f" The effect of {drivers.pair.first} also depends on {drivers.pair.second}."
    return text


def cautions(fitted: Fitted, evidence: Evidence, drivers: Drivers) -> Iterator[str]:
    training = fitted.training
    assessment = fitted.assessment
    if assessment is None:
        yield "It was not tested on held-out rows, so expect it to do worse on new rows than on those it learned from."
    elif "constant" in assessment.no_better_than:
        beyond = f" beyond {_given(fitted)}" if fitted.design.offsets else ""
        finding = f"It has learned nothing{beyond} that carries over to new rows."
        yield f"{finding} Do not rely on it, or on the effects below."
    elif assessment.no_better_than:
        yield "A linear model would serve as well, and is easier to explain."
    if assessment and len(drivers.sizes) > 1:
        best = np.nanmax([0, *(assessment.scores["network"].get(name, 0) for name in ("r2", "auc"))])
        is_nearly_perfect = 1 - best < (1 - NEARLY_PERFECT) * (1 - _explained_by_offsets(fitted))
        if is_nearly_perfect and drivers.sizes.iloc[1] < MINOR * drivers.sizes.iloc[0]:
            yield f"It is nearly perfect by {drivers.sizes.index[0]} alone. Check that this is known in time."
    if assessment and evidence.dates is not None and training.fold_kind == "random":
        yield (
            f"The held-out rows were drawn at random over {evidence.dates.name}, and lie among the training rows. A "
            f"forecast may be worse. To test one, fit with time={evidence.dates.name!r}."
        )
    if training.rows < FEW_ROWS:
        yield f"With only {count(training.rows, 'row')}, the scores and the effects are themselves uncertain."
    if any(variable.function == "log" for variable in fitted.design.response.variables) and meaning(fitted):
        yield f"It predicts {meaning(fitted)}."
    family = fitted.scorer.family
    if family.metric is None and not family.classifies:
        yield f"It was fitted to the {family.label} loss, so its predictions need not be right on average."
    if "class_weight" in training.given:
        yield "The classes were weighted, so its probabilities overstate those that were given more weight."
    if training.rows_without_response:
        yield f"{count(training.rows_without_response, 'row')} had no response, and taught it nothing."
    if fitted.design.left_out:
        yield f"Left out: {some(f'{name} {reason}' for name, reason in fitted.design.left_out)}."
    for label, note in training.notes.items():
        if label not in HARMLESS_NOTES:
            yield f"{label}: {note}."
    yield "It shows what goes together in rows like those it learned from, and not what causes what."


def _joined(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
