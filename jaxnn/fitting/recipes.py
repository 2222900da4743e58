"""What the automatic model tries. The numbers were chosen on the tables that docs/accuracy.md lists."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from jaxnn.core.embedding import RAMPS, EmbeddedNetwork, ramps_between
from jaxnn.core.engine.adamw import Restraints
from jaxnn.core.engine.solvers import AdamW, Dials
from jaxnn.core.network import Network, flatten, start_from, unflatten
from jaxnn.core.rows import Rows, thin
from jaxnn.encoders.encoder import Feature, Form
from jaxnn.encoders.encoding import Limit
from jaxnn.fitting.candidates import Candidate, plain_candidate
from jaxnn.fitting.prepare import Preparation
from jaxnn.fitting.sample import Sample
from jaxnn.fitting.settings import Settings

HIDDEN = (64, 64)
LEAN_FROM = 20_000  # rows, above which fewer recipes are tried
LONG = 900  # rows, from which the first recipe gains from more steps
# The penalty on the summed loss, rows · λ, which suits a table of any length.
LINEAR_PENALTIES: tuple[float, ...] = (1000, 200, 40, 8, 1.6, 0.3, 0.03, 0.003)
SMALL_PENALTIES = (10, 2, 0.4, 0.08)
MOST_CELLS_FOR_SMALL = 3_000_000  # rows × inputs, beyond which full-batch steps cost more than they bring


@dataclass(frozen=True)
class Recipe:
    """One way to train an `EmbeddedNetwork`. Called with noise, it gives a start that suits the training rows."""

    name: str
    learning_rate: float
    restraints: Restraints
    sharpness: float = 1.0
    mix_spread: float = 0.15
    takes_logarithm: bool = False  # of a skewed response

    def __call__(self, net: Network, noise: np.ndarray, rows: Rows[np.ndarray]) -> np.ndarray:
        assert isinstance(net, EmbeddedNetwork)
        params = unflatten(net, start_from(net, noise, "fan_in"))
        embedding, _, *layers, last = params[: len(net.body)]
        values = np.sort(thin(rows, LEAN_FROM).x[list(net.embedded)].astype(float))
        edges = values[:, np.linspace(0, values.shape[1] - 1, RAMPS + 1).round().astype(int)]
        slope, shift = ramps_between(edges)
        embedding.update(slope=slope, shift=shift, mix=self.mix_spread * embedding["mix"])
        for dense, gate in zip(layers[::2], layers[1::2], strict=True):
            dense.update(b=0 * dense["b"])
            gate.update(sharpness=self.sharpness * gate["sharpness"])
        last.update(w=0.1 * last["w"], b=rows_intercept(net, rows))
        return np.asarray(flatten(params))


RECIPES = (
    Recipe("sharp", 0.02, Restraints(dropout=0.15, sparsity=0.07, mix_decay=1), sharpness=50),
    Recipe("gentle", 0.015, Restraints(dropout=0.15, gain_decay=0.1), mix_spread=0.3, takes_logarithm=True),
    Recipe("redundant", 0.02, Restraints(dropout=0.2, input_dropout=0.1, gain_decay=0.1, sparsity=0.03, mix_decay=1)),
    Recipe("smooth", 0.02, Restraints(dropout=0.1, gain_decay=0.1, mix_rate=0), mix_spread=0),
)


def rows_intercept(net: Network, rows: Rows[np.ndarray]) -> np.ndarray:
    """The output biases of a network that has found no signal."""
    y = rows.y.astype(float)
    offset = (
        np.zeros_like(y[: net.family.width]) if rows.offset is None else rows.offset[: net.family.width].astype(float)
    )
    return net.family.intercept(y, rows.weights[0].astype(float), offset)


def automatic_candidates(settings: Settings, sample: Sample) -> list[Candidate]:
    """Whole multiples of `effort` buy further starts, and the rest of it longer or shorter training."""
    rows = len(sample)
    effort = settings.effort or 1.0
    multiple = max(1, math.floor(effort))
    restarts = settings.restarts or multiple
    length = effort / multiple
    is_lean = rows > LEAN_FROM or effort < 0.5
    shared = Settings(loss=sample.family, dtype=settings.dtype, solver="lbfgs", tolerance=1e-4)
    straight = replace(shared, hidden=(), max_steps=80)

    def plain(
        name: str, given: Settings, penalties: Sequence[float], limit: Limit, logs: bool = False
    ) -> list[Candidate]:
        candidates = []
        for penalty in penalties:
            candidate = plain_candidate(replace(given, decay=penalty / rows), sample)
            preparation = replace(candidate.preparation, limit=limit, logs_response=logs)
            candidates.append(
                replace(candidate, preparation=preparation, words={"recipe": name, "decay": penalty / rows})
            )
        return candidates

    penalties = _linear_penalties(sample)
    linear = plain("linear", straight, penalties, "range")
    net = _embedded_network(sample)
    is_skewed = _is_skewed(sample)
    candidates = []
    for recipe in RECIPES[:2] if is_lean else RECIPES:
        preparation = replace(linear[0].preparation, limit="soft", logs_response=recipe.takes_logarithm and is_skewed)
        candidates.append(_deep_candidate(recipe, net, preparation, rows, length, restarts))
    if not is_lean and rows * len(sample.layout) <= MOST_CELLS_FOR_SMALL:
        small = replace(shared, hidden=(12,), activation="tanh", max_steps=math.ceil(150 * length), restarts=restarts)
        candidates += plain("small", small, SMALL_PENALTIES, "soft")
    if is_skewed:
        candidates += plain("log-linear", straight, penalties, "soft", logs=True)
    return candidates + linear


def _linear_penalties(sample: Sample) -> tuple[float, ...]:
    if len(sample) > LEAN_FROM:
        return 40, 0.3
    # Cross-entropy curves at most a quarter as much as squared error, so a penalty weighs more against it.
    return LINEAR_PENALTIES[2:] if sample.design.response.classes else LINEAR_PENALTIES


def _deep_candidate(
    recipe: Recipe, net: Network, preparation: Preparation, rows: int, length: float, restarts: int
) -> Candidate:
    batch_size = 64 if rows <= LEAN_FROM else 256
    snapshots = 6 if rows <= LEAN_FROM else 3
    steps = length * math.sqrt(600 * rows)
    if recipe is RECIPES[0] and LONG <= rows <= LEAN_FROM:
        steps *= 2
    # Many rows overfit less, and decay acts at every step, so a long run needs less of both.
    ease = min(1, math.sqrt(LEAN_FROM / 4 / rows))
    restraints = Restraints(*(ease * value for value in recipe.restraints))
    dials = Dials[float](
        learning_rate=recipe.learning_rate,
        tolerance=0.0,
        max_steps=snapshots * math.ceil(steps / snapshots),
        restraints=restraints._replace(mix_rate=recipe.restraints.mix_rate),
    )
    solver = AdamW(batch_size=batch_size, roles=net.roles)
    return Candidate(
        net, solver, dials, preparation, {"recipe": recipe.name}, restarts, init=recipe, snapshots=snapshots
    )


def _embedded_network(sample: Sample) -> EmbeddedNetwork:
    def is_curved(feature: Feature) -> bool:
        """A curve of an indicator, or of a number with two values, would add nothing."""
        if feature.form is Form.NUMBER:
            return _has_three_values(sample.cases.predictors.column(feature.column))
        return feature.form is Form.SCORE

    layout = sample.layout
    embedded = tuple(np.flatnonzero(layout.inputs_from(list(map(is_curved, layout.features)))).tolist())
    return EmbeddedNetwork(
        (len(layout), *HIDDEN, sample.family.outputs),
        loss=sample.family,
        embedded=embedded if len(embedded) <= 1000 else (),
        width=4 if len(embedded) <= 100 else 2,
    )


def _has_three_values(values: np.ndarray) -> bool:
    return bool(((values > np.fmin.reduce(values)) & (values < np.fmax.reduce(values))).any())


def _is_skewed(sample: Sample) -> bool:
    """Whether the response is positive with a long right tail, which its logarithm shortens."""
    y = sample.cases.counted().y
    if not sample.family.suits_logarithm or sample.design.offsets or y.min() <= 0 or not np.ptp(y, axis=0).all():
        return False
    raw = _skewness(y / y.max(0))
    return bool(((raw > 0.5) & (np.abs(_skewness(np.log(y))) < raw)).all())


def _skewness(values: np.ndarray) -> np.ndarray:
    return ((values - values.mean(0)) ** 3).mean(0) / values.std(0) ** 3
