"""The report's parts on what drives the model."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxnn import plots
from jaxnn.encoders.cases import Cases
from jaxnn.errors import DataError
from jaxnn.explain.cases import affordable_rows
from jaxnn.explain.effects import effects
from jaxnn.explain.importance import importance, influence
from jaxnn.explain.interactions import interactions
from jaxnn.plots.effect_curves import MOST_LEVELS
from jaxnn.report.evidence import Evidence
from jaxnn.report.figures import Picture, picture
from jaxnn.results import summary
from jaxnn.results.fitted import Fitted

MOST_EFFECTS = 6
MOST_BARS = 15
COLUMNS_PAIRED = 8
PAIRS_SHOWN = 8
FEWEST_ROWS_FOR_PAIRS = 20
PASSES_OF_EFFECTS = 5 * MOST_EFFECTS  # all of them share one budget
NEGLIGIBLE = 1e-4  # share of the prediction's variance
NOTABLE = 0.01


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
    cases = evidence.cases
    ranking = _importance(fitted, evidence)
    pictures = []
    table = None
    if ranking is None:
        ranking = influence(fitted, cases)
    else:
        metric = ranking.attrs["metric"]
        caption = f"How much {metric} worsens when a column is shuffled, ± one standard deviation."
        if (bars := min(len(ranking), MOST_BARS)) > 1:
            pictures.append(picture(plots.importance, caption, ranking, top=bars, lines=bars))
        table = pd.DataFrame({metric: map(summary.with_error, ranking["importance"], ranking["std"])}, ranking.index)
    sizes = ranking.iloc[:, 0][[_varies(cases, name) for name in ranking.index]]
    names = sizes.index.tolist()
    if len(names) == len(ranking) == 2 and not any(encoder.has_levels for encoder in fitted.design.encoders):
        pictures.append(picture(plots.boundary, "The prediction over both columns, under the rows.", fitted, cases))
    pictures += [_effect(fitted, cases, name) for name in names[:MOST_EFFECTS]]
    return Drivers(sizes, table, pictures, _strongest_pair(fitted, cases, names[:COLUMNS_PAIRED]))


def _importance(fitted: Fitted, evidence: Evidence) -> pd.DataFrame | None:
    if evidence.scored is None:
        return None
    try:
        return importance(fitted, evidence.scored.cases)
    except DataError:  # too few rows to score
        return None


def _varies(cases: Cases, name: str) -> bool:
    values = cases.predictors.column(name)
    known = values[cases.design.encoder(name).is_known(values)]
    return len(known) > 0 and known.min() < known.max()


def _effects(fitted: Fitted, cases: Cases, names: list[str]) -> pd.DataFrame:
    rows = affordable_rows(fitted, PASSES_OF_EFFECTS)
    return effects(fitted, cases, names, max_rows=rows, ratio=fitted.scorer.family.multiplies)


def _effect(fitted: Fitted, cases: Cases, name: str) -> Picture:
    table = _effects(fitted, cases, [name])
    if "days_averaged" in table.attrs:
        return picture(plots.effects, f"The trend in {name}, averaged over its cycles.", table)
    levels = table.iloc[:, 0].nunique() if table.attrs["has_levels"] else 0
    caption = f"How the prediction moves with {name}, relative to its average."
    return picture(plots.effects, caption, table, lines=min(levels, MOST_LEVELS))


def _strongest_pair(fitted: Fitted, cases: Cases, names: list[str]) -> Pair | None:
    if len(names) < 2 or len(cases) < FEWEST_ROWS_FOR_PAIRS:
        return None
    ranking = interactions(fitted, cases, names, max_rows=affordable_rows(fitted, 2 * len(names) ** 2))
    first, second = ranking.index[0]
    share = ranking["share"].iloc[0]
    if not np.isfinite(share) or share < NEGLIGIBLE:
        return None
    try:
        table = _effects(fitted, cases, [first, second])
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
