"""A generalized additive model (Hastie and Tibshirani 1986): a sum of one curve per column, on the link's scale.

A number's curve is a linear spline: straight between knots, and level beyond the outermost. It is the sum of up to
four components, each a group of inputs to a network without a hidden layer:

| Component | Basis | Its squared weights measure |
|---|---|---|
| Line | The number itself | The slope |
| Smooth | A few I-splines (Ramsay 1988) of the number's rank | Broad bends |
| Rough | A ramp from each knot to the next | First differences, as in P-splines (Eilers and Marx 1996) |
| Spikes | A hat at each knot whose value several rows have | Effects of single values, such as 0 or a list price |

The penalty is the sum of the groups' norms, as in COSSO (Lin and Zhang 2006). So one decay, which the folds choose,
gives each component a smoothness of its own. The first three bases rise, so signs alone make their sum monotone.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

import numpy as np

from jaxnn.core.group_lasso import GroupLassoNetwork
from jaxnn.core.network import Network, unflatten
from jaxnn.data.columns import transform
from jaxnn.data.levels import is_gap
from jaxnn.errors import FormulaError, SettingError
from jaxnn.features.base import Encoder, Feature, FeatureOptions, Form
from jaxnn.features.dataset import Dataset, per_dataset
from jaxnn.features.datetime import MONTH_STARTS, YEAR, Clock, Date
from jaxnn.features.design import Design
from jaxnn.features.layout import Layout, as_products, check_size
from jaxnn.learners.base import FoldData, Job, default_layout
from jaxnn.learners.mlp import MLP
from jaxnn.ops import Calendar, Clip, Mix, Scale, Standardise, Steps, run
from jaxnn.stats.binning import quantile_edges
from jaxnn.stats.outliers import is_rounding_noise, resolved_range, sorted_known

Pair: TypeAlias = tuple[str, str]

# Each is decay · √rows, since noise gives gradients of about 1 / √rows.
PENALTIES = (8, 2.5, 1.1, 0.55, 0.27, 0.12, 0.04, 0.008)
BLEND_PENALTIES = (1.1, 0.5, 0.2, 0.06)
BLEND_STEPS = 80
MIN_STEPS = 100
MAX_WORK = 1_200_000_000  # steps × rows × inputs, beyond which a fit takes fewer steps
RIDGE_BELOW = 5  # times 1 / √rows: the norm up to which a group's penalty is a ridge
# The root of each component's total variance. The smaller it is, the more the component is penalized.
LINE_SIZE = 1.5
SMOOTH_SIZE = 1.0
ROUGH_SIZE = 0.8
SPIKES_SIZE = 0.3
KNOTS_PER_ROOT_ROW = 3
MIN_KNOTS = 8
MAX_KNOTS = 100
MAX_ALL_KNOTS = 1500  # of all curves. Beyond this or the next, each curve has fewer knots.
MAX_CELLS = 13_000_000  # rows × knots of all curves
SMOOTH_SPLINES = 5
PAIR_KNOTS = 8
PAIR_LEVELS = 30
SMOOTH_HARMONICS = 2
SEASON_HARMONICS = 26


@dataclass(frozen=True, kw_only=True)
class Additive(MLP):
    """A linear network on spline bases of the columns, and on the tensor products of those of `pairs`."""

    name: str = "additive"
    hidden: tuple[int, ...] = ()
    combine: str = "best"  # an average of predictions would not be additive on the link's scale
    max_steps: int = 300
    tolerance: float = 1e-5
    pairs: tuple[Pair, ...] = ()

    @classmethod
    def from_settings(cls, dataset: Dataset, **given: object) -> Self:
        for name in ("hidden", "activation", "shortcuts", "penalty", "init", "combine"):
            if name in given and given[name] != getattr(cls, name):
                raise SettingError(f"{name} cannot apply to an additive model. Leave out {name} or additive.")
        if not dataset.is_scaled:
            raise SettingError("scale=False cannot apply to an additive model, whose terms are centred.")
        for term in dataset.design.terms:
            if len({variable.name for variable in term}) > 2:
                product = ":".join(variable.label for variable in term)
                raise FormulaError(f"An additive model's terms have one or two columns. Leave out {product}.")
        defaults: dict[str, object] = {"hidden": (), "combine": cls.combine}
        learner = super().from_settings(dataset, **defaults | given)
        if learner.solver != "lbfgs":
            return learner
        steps = min(max(MAX_WORK // (len(dataset) * len(learner.layout(dataset))), MIN_STEPS), cls.max_steps)
        usual = {"max_steps": steps, "tolerance": cls.tolerance}
        stopping: dict[str, Any] = {name: given.get(name, value) for name, value in usual.items()}
        return replace(learner, **stopping)

    def layout(self, dataset: Dataset) -> Layout:
        return _layout(dataset, self.pairs, self.max_one_hot)

    def job(self, dataset: Dataset) -> Job:
        linear = super().job(dataset)
        layout = linear.preprocessing.layout
        sizes = tuple(len(list(group)) for _, group in itertools.groupby(layout.input_features))
        floor = RIDGE_BELOW / math.sqrt(len(dataset))
        return linear._replace(network=GroupLassoNetwork.of(linear.network, sizes, floor))

    def initialize(self, network: Network, noise: np.ndarray, dataset: Dataset, fold: FoldData) -> np.ndarray:
        """Starts at the null model. The objective is convex in the weights, so no noise is needed."""
        starts = np.zeros_like(noise)
        unflatten(network, starts)[0]["b"] += fold.intercept
        return starts


def additive_decays(rows: int, penalties: Sequence[float] = PENALTIES) -> list[float]:
    """The decays among which the folds choose."""
    return [float(f"{penalty / math.sqrt(rows):.2g}") for penalty in penalties]


def additive_for_blend(dataset: Dataset, dtype: str) -> list[Additive]:
    """The additive learners of the automatic model: a few decays, each trained briefly."""
    decays = additive_decays(len(dataset), BLEND_PENALTIES)
    return [Additive(decay=decay, max_steps=BLEND_STEPS, dtype=dtype) for decay in decays]


@per_dataset
def _layout(dataset: Dataset, pairs: tuple[Pair, ...], max_one_hot: int) -> Layout:
    """Each column's components, and then each pair's products. Cached, so that all decays share the encoded rows."""
    design = dataset.design
    counted = dataset.counted()
    pairs = _checked_pairs(design, pairs)
    encoders = [design.encoder(name) for name in design.learned_columns]
    curves = sum(not encoder.has_levels for encoder in encoders)
    affordable = min(MAX_ALL_KNOTS, MAX_CELLS / len(counted)) / max(curves, 1)
    knots = int(np.clip(min(KNOTS_PER_ROOT_ROW * math.sqrt(len(counted)), affordable), MIN_KNOTS, MAX_KNOTS))

    usual = default_layout(dataset, max_one_hot).features
    groups: list[tuple[Feature, ...]] = []
    for encoder in encoders:
        if encoder.has_levels:
            groups += [(feature,) for feature in usual if feature.column == encoder.name]
        else:
            groups += [(feature,) for feature in _components(encoder, counted, knots)]
    margins = {name: _margin(design.encoder(name), counted) for pair in pairs for name in pair}
    groups += [(margins[first], margins[second]) for first, second in pairs]

    features = tuple(dict.fromkeys(itertools.chain(*groups)))
    ends = itertools.accumulate(len(feature.names) for feature in features)
    parts = {feature: range(end - len(feature.names), end) for feature, end in zip(features, ends, strict=True)}
    check_size(sum(math.prod(len(feature.names) for feature in group) for group in groups), len(dataset))
    inputs = [factors for group in groups for factors in itertools.product(*(parts[one] for one in group))]
    return Layout(features, as_products(inputs))


def _checked_pairs(design: Design, asked: Sequence[Pair]) -> tuple[Pair, ...]:
    """The pairs that were asked for and the formula's products, each once, under the table's own names."""
    products = [tuple(dict.fromkeys(variable.name for variable in term)) for term in design.terms]
    pairs: dict[frozenset[str], Pair] = {}
    for names in (*asked, *(names for names in products if len(names) == 2)):
        first, second = (design.encoder(name).name for name in names)
        if first == second:
            raise SettingError(f"additive pairs {first!r} with itself. Every column has its own curve already.")
        for name in (first, second):
            if name not in design.learned_columns:
                raise SettingError(f"additive pairs {name!r}, which is an offset. Its effect is fixed.")
            if design.encoder(name) in design.texts:
                raise SettingError(f"additive pairs {name!r}, which is free text. It can only have a term of its own.")
            if design.encoder(name).direction:
                raise SettingError(f"additive pairs {name!r}, which is monotone, and a pair could turn it round.")
        pairs.setdefault(frozenset((first, second)), (first, second))
    return tuple(pairs.values())


def _components(encoder: Encoder, dataset: Dataset, max_knots: int) -> Iterator[Feature]:
    """The features of a number, a date or a time of day."""
    name = encoder.name
    values = dataset.predictors.column(name)
    if isinstance(encoder, Date) and encoder.cycles(values).special_days:
        # A trend over years bends once a year, so that it leaves the season alone and ends at a steady level.
        years = round((np.nanmax(values) - np.nanmin(values)) / YEAR)
        max_knots = min(max_knots, max(years + 1, MIN_KNOTS))
    knots = _knots(values, max_knots)
    variables = dict.fromkeys(one for term in dataset.design.terms for one in term if one.name == name)
    for variable in variables:
        line = knots if variable.function else _line_ends(encoder, values, knots)
        if np.isfinite(heights := transform(line, variable.function)).all():
            yield _spline(name, f"line({variable.label})", line, heights[None], dataset, LINE_SIZE)
    steps = len(knots) - 1
    if steps > SMOOTH_SPLINES:
        places = (np.arange(steps) + 0.5) / steps * (SMOOTH_SPLINES - 1)
        slopes = np.maximum(1 - np.abs(places - np.arange(SMOOTH_SPLINES)[:, None]), 0)
        i_splines = np.pad(slopes.cumsum(1), ((0, 0), (1, 0)))
        yield _spline(name, f"smooth({name})", knots, i_splines, dataset, SMOOTH_SIZE)
    if steps > 1:
        yield _spline(name, f"rough({name})", knots, _ramps(knots), dataset, ROUGH_SIZE)
    may_have_spikes = steps > 1 and not encoder.direction and not isinstance(encoder, Date)
    if may_have_spikes and len(hats := _hats(values, knots)):
        yield _spline(name, f"spikes({name})", knots, hats, dataset, SPIKES_SIZE)
    if isinstance(encoder, Date) and not encoder.direction:
        yield from _cycles(encoder, values)
    if is_gap(values).any():
        yield encoder.gap_feature()


def _margin(encoder: Encoder, dataset: Dataset) -> Feature:
    """A column's basis within a pair: its commonest levels, or a few ramps, centred so as to leave the curves alone."""
    values = dataset.predictors.column(encoder.name)
    if encoder.has_levels:
        one_hot = encoder.features(None, values, FeatureOptions(PAIR_LEVELS, outputs=()))[0]
        shares = np.nan_to_num(one_hot(values)) @ dataset.weights / (encoder.is_known(values) @ dataset.weights or 1)
        centred = (*one_hot.operations, Scale(np.ones(len(shares)), -shares))
        return Feature(encoder.name, _numbered(f"centred({encoder.name})", len(shares)), Form.BASIS, centred)
    knots = _knots(values, PAIR_KNOTS)
    return _spline(encoder.name, f"coarse({encoder.name})", knots, _ramps(knots), dataset)


def _knots(values: np.ndarray, max_knots: int) -> np.ndarray:
    """Two or more knots at quantiles of the values, rounded for the rating table."""
    known = sorted_known(values)
    if not len(known) or known[0] == known[-1] or is_rounding_noise(values):
        last = known[-1] if len(known) else 0.0
        return np.array([last, last + max(abs(last), 1)])
    knots = quantile_edges(known, max_knots - 1)
    gaps = np.diff(knots, prepend=-np.inf, append=np.inf)
    return np.array(list(map(_rounded, knots.tolist(), np.minimum(gaps[:-1], gaps[1:]).tolist())))


def _rounded(value: float, gap: float) -> float:
    """Rounds a knot to two digits of its `gap` to the nearest one, or of itself, so that none becomes 0."""
    return round(value, 1 - math.floor(math.log10(min(gap, abs(value) or gap))))


def _line_ends(encoder: Encoder, values: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """The ends of the linear part: half a range beyond the usual values, but not below 0 if none is negative."""
    usual = resolved_range(values)
    if len(knots) == 2 or isinstance(encoder, Clock) or not usual.low < usual.high:
        return knots[[0, -1]]
    margin = usual.high / 2 - usual.low / 2
    low = _rounded(usual.low - margin, margin)
    return np.array([max(low, 0) if usual.low >= 0 else low, _rounded(usual.high + margin, margin)])


def _ramps(knots: np.ndarray) -> np.ndarray:
    """The heights at the knots of the splines that each rise by 1 from one knot to the next."""
    return np.tri(len(knots), len(knots) - 1, -1).T


def _hats(values: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """The heights of the splines that are 1 at one knot and 0 at the others, for the knots at repeated values."""
    distinct, counts = np.unique(sorted_known(values), return_counts=True)
    nearest = np.interp(knots, distinct, np.arange(len(distinct))).round().astype(int)  # since knots are rounded
    return np.eye(len(knots))[counts[nearest] > 1]


def _spline(
    column: str, name: str, knots: np.ndarray, heights: np.ndarray, dataset: Dataset, size: float = 1
) -> Feature:
    """Linear splines with the given `heights`, (parts, knots), centred and scaled to a total variance near size²."""
    values = dataset.predictors.column(column)
    is_known = ~is_gap(values)
    weights = dataset.weights[is_known]
    below, fraction = np.divmod(np.interp(values[is_known], knots, np.arange(len(knots))), 1)
    # Each row's weight is split between the knots on either side of it.
    to_left = np.bincount(below.astype(int), weights * (1 - fraction), len(knots) + 1)
    to_right = np.bincount(below.astype(int) + 1, weights * fraction, len(knots) + 1)
    shares = (to_left + to_right)[:-1] / (weights.sum() or 1)
    heights = heights / (np.abs(heights).max() or 1)
    heights = heights - (heights @ shares)[:, None]
    heights = size * heights / (math.sqrt((heights**2 @ shares).sum()) or 1)

    steps = len(knots) - 1
    ramps = Scale(np.ones(steps), np.zeros(steps)), Clip(knots[:-1], knots[1:]), Standardise(knots[:-1], np.diff(knots))
    operations = (*ramps, Mix(np.diff(heights)), Scale(np.ones(len(heights)), heights[:, 0]))
    return Feature(column, _numbered(name, len(heights)), Form.BASIS, operations)


def _cycles(date: Date, values: np.ndarray) -> Iterator[Feature]:
    """The features of a date's cycles: Fourier terms, and one-hot hours or days. An unseen one counts as a gap."""
    cycles = date.cycles(values)
    to_local = date.to_local(values)
    days = np.arange(1, 366)
    fields = (
        ("hour", cycles.hour, np.arange(24), date.unseen_hours),
        ("weekday", cycles.week, np.arange(7), date.unseen_weekdays),
        ("day", cycles.month, np.arange(1, 32), ()),
        ("day_of_year", cycles.season, days, days[np.isin(np.digitize(days, MONTH_STARTS), date.unseen_months)]),
    )
    for field, is_shown, levels, unseen in fields:
        if not is_shown:
            continue
        bases = {"smooth": _fourier(len(levels), SMOOTH_HARMONICS)}
        if levels is days:
            bases["rough"] = _fourier(len(levels), SEASON_HARMONICS)
        # The one-hot input of a single row would put its response into the model file.
        seen, counts = np.unique(np.floor(run((to_local, Calendar(field)), values[None])), return_counts=True)
        repeats = np.isin(levels, seen[counts > 1])
        if 0 < repeats.sum() * len(values) <= 3 * MAX_CELLS:
            bases["each"] = np.eye(len(levels))[:, repeats]
        for component, basis in bases.items():
            table = np.pad(basis, ((0, 1), (0, 0)), constant_values=np.nan)
            table[:-1][np.isin(levels, unseen)] = np.nan
            operations = to_local, Calendar(field), Steps(levels[1:].astype(float), table)
            names = _numbered(f"{component}({field}({date.name}))", basis.shape[1])
            yield Feature(date.name, names, Form.BASIS, operations)


def _fourier(period: int, harmonics: int) -> np.ndarray:
    """Sines and cosines, (period, 2 · harmonics), each divided by its frequency, so that a ridge penalizes slopes."""
    frequencies = np.arange(1, harmonics + 1)
    angles = 2 * np.pi / period * np.outer(np.arange(period), frequencies)
    return np.hstack([np.sin(angles), np.cos(angles)]) / np.tile(frequencies, 2)


def _numbered(name: str, count: int) -> tuple[str, ...]:
    return (name,) if count == 1 else tuple(f"{name}[{part}]" for part in range(1, count + 1))
