"""An additive model's terms: their values in given rows, and as a rating table that holds the whole model."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxnn.data.frames import Table
from jaxnn.data.levels import GAP, UNSEEN
from jaxnn.ensemble.member import Member
from jaxnn.errors import SettingError
from jaxnn.explain.base import chunks, for_each_output, output_labels
from jaxnn.explain.shapley import BASELINE, column_labels
from jaxnn.features.base import Feature, Form
from jaxnn.features.categorical import Category
from jaxnn.features.datetime import WEEKDAYS
from jaxnn.fitted.record import Fitted
from jaxnn.ops import Calendar, Clip, Steps

OTHER = "(other)"


class _Variable(NamedTuple):
    """What a curve is a function of: a column, or a calendar field of one."""

    column: str
    field: str | None = None

    @classmethod
    def of(cls, feature: Feature) -> "_Variable":
        return cls(feature.column, next((one.field for one in feature.operations if isinstance(one, Calendar)), None))


class _AdditiveNetwork:
    """An additive model's one network, with its weights on the link's scale and its inputs by term."""

    def __init__(self, fitted: Fitted, caller: str) -> None:
        if not fitted.is_additive:
            raise SettingError(f"{caller} needs an additive model. Fit with additive=True, or call contributions.")
        self.fitted = fitted
        self.member: Member = fitted.ensemble.members[fitted.ensemble.weights.argmax()]
        self.preprocessor = self.member.preprocessor
        layer = self.member.params[0]
        response = self.preprocessor.response
        outputs = len(layer["b"])
        self.weights = response.scale[:outputs, None] * np.asarray(layer["w"], float)
        self.baseline = response.scale[:outputs] * np.asarray(layer["b"], float) + response.center[:outputs]
        self.terms: dict[tuple[_Variable, ...], list[int]] = defaultdict(list)
        for position, features in enumerate(self.preprocessor.layout.input_features):
            self.terms[tuple(map(_Variable.of, features))].append(position)
        self._labels = dict(zip(fitted.design.columns, column_labels(fitted), strict=True))

    def label(self, term: tuple[_Variable, ...]) -> str:
        return ":".join(f"{field}({column})" if field else self._labels[column] for column, field in term)


def terms(fitted: Fitted, new: Table) -> pd.DataFrame:
    """Each term's value in each row, then the formula's offset and the baseline."""
    model = _AdditiveNetwork(fitted, "terms")
    predictors = fitted.design.predictors(new)
    names = list(map(model.label, model.terms))
    if fitted.design.offsets:
        names.append(" + ".join(f"offset({offset.label})" for offset in fitted.design.offsets))
    names.append(BASELINE)

    values = np.empty((len(model.baseline), len(names), len(predictors)))
    for rows in chunks(len(predictors), model.weights.shape[1]):
        x = model.preprocessor.inputs(predictors.take(rows))
        for position, inputs in enumerate(model.terms.values()):
            values[:, position, rows] = model.weights[:, inputs] @ x[inputs]
    if predictors.offset is not None:
        values[:, -2] = predictors.offset
    values[:, -1] = model.baseline[:, None]
    header = for_each_output(fitted, names) if len(values) > 1 else pd.Index(names, name="column")
    return pd.DataFrame(values.reshape(len(header), len(predictors)).T, predictors.index, header)


def rating_table(fitted: Fitted) -> pd.DataFrame:
    """The baseline, and each term's effect at every level, knot and gap."""
    model = _AdditiveNetwork(fitted, "rating_table")
    if texts := fitted.design.texts:
        raise SettingError(f"{texts[0].name!r} is text, whose values no table can list. Use terms or words.")
    family = model.member.network.family
    names = [BASELINE]
    values: list[object] = [None]
    effects = [model.baseline[:, None]]
    for term, inputs in model.terms.items():
        shown, at_each = _tabulate(model, term, inputs)
        names += [model.label(term)] * len(shown)
        values += shown
        effects.append(at_each)
    if family.form == "ordered":
        cuts = family.describe(np.ravel(model.member.params[-1].get("shared", [])).astype(float))
        names += cuts
        values += [None] * len(cuts)
        effects.append(np.array([list(cuts.values())]))

    effect = np.hstack(effects).ravel()
    outputs = len(model.baseline)
    table = pd.DataFrame({"term": names * outputs, "value": pd.Series(values * outputs, dtype=object)})
    if outputs > 1:
        table.insert(0, "output", output_labels(fitted).repeat(len(names)))
    with np.errstate(over="ignore"):
        return table.assign(effect=effect, factor=np.exp(effect) if family.link else np.nan)


def _tabulate(
    model: _AdditiveNetwork, term: tuple[_Variable, ...], inputs: list[int]
) -> tuple[list[object], np.ndarray]:
    """A term's values as they are shown, which for a pair are tuples, and its effect at each: (outputs, values)."""
    preprocessor = model.preprocessor
    layout = preprocessor.layout
    firsts = np.cumsum([0, *(len(feature.names) for feature in layout.features)]).tolist()
    shown = []
    factors = []
    for side, variable in enumerate(term):
        features = list(dict.fromkeys(layout.input_features[position][side] for position in inputs))
        labels, parts = _grid(model.fitted, variable, features, is_in_pair=len(term) > 1)
        own = [firsts[layout.features.index(one)] + part for one in features for part in range(len(one.names))]
        is_filled = np.isnan(parts) | preprocessor.fill.is_constant[own, None]
        parts = np.where(is_filled, preprocessor.fill.value[own, None], parts)
        shown.append(labels)
        factors.append(parts[np.searchsorted(own, layout.products.factors[inputs, side])])

    weights = model.weights[:, inputs] / preprocessor.standardise.scale[inputs]
    centre = (weights @ preprocessor.standardise.center[inputs])[:, None]
    if len(term) == 1:
        return shown[0], weights @ factors[0] - centre
    surface = (weights[:, None] * factors[0].T) @ factors[1]
    return [(first, second) for first in shown[0] for second in shown[1]], surface.reshape(len(weights), -1) - centre


def _grid(
    fitted: Fitted, variable: _Variable, features: list[Feature], is_in_pair: bool
) -> tuple[list[object], np.ndarray]:
    """The values at which a variable is tabulated, as they are shown, and the features' parts there.

    Alone, a gap or an unseen level has an effect of 0 unless training had some, and only then a row.
    """
    design = fitted.design
    encoder = design.encoder(variable.column)
    if variable.field:
        steps = [one for feature in features for one in feature.operations if isinstance(one, Steps)]
        levels = np.append(steps[0].edges[0] - 1, steps[0].edges)
        labels = WEEKDAYS if variable.field == "weekday" else levels.astype(int).tolist()
        return list(labels), np.vstack([one(levels[None]) for one in steps])

    if isinstance(encoder, Category):
        points = np.arange(len(encoder.levels))
        shown: list[object] = list(encoder.levels)
        if is_in_pair or encoder.rare_rows:
            points = np.append(points, UNSEEN)
            shown.append(OTHER)
    else:
        splines = [feature for feature in features if feature.form is Form.BASIS]
        ramps = [one for feature in splines for one in feature.operations if isinstance(one, Clip)]
        points = np.unique(np.concatenate([ends for one in ramps for ends in (one.low, one.high)]))
        shown = pd.Index(encoder.in_own_units(points)).tolist()
    if is_in_pair or design.extents[design.position(variable.column)].has_gaps:
        points = np.append(points, GAP if encoder.has_levels else np.nan)
        shown.append(None)
    return shown, np.vstack([feature(points) for feature in features])
