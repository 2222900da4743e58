"""What the automatic model tries. The numbers were chosen on the tables that docs/accuracy.md lists."""

import math
from dataclasses import dataclass, replace

import numpy as np

from jaxnn.core.embedding import RAMPS, EmbeddedNetwork, ramps_between
from jaxnn.core.engine.adamw import Restraints
from jaxnn.core.engine.rows import Rows, thin
from jaxnn.core.engine.solvers import AdamW, Dials
from jaxnn.core.network import Network, flatten, start_from, unflatten
from jaxnn.fitting.candidates import Candidate, plain_candidate
from jaxnn.fitting.sample import Sample
from jaxnn.fitting.settings import Settings

HIDDEN = (64, 64)
LARGE = 20_000  # rows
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

    def __call__(self, net: EmbeddedNetwork, noise: np.ndarray, rows: Rows) -> np.ndarray:
        embedding, _, *layers, last = params = unflatten(net, start_from(net, noise, "fan_in"))
        values = np.sort(thin(rows, LARGE).x[:, list(net.embedded)].T.astype(float))
        edges = values[:, np.linspace(0, values.shape[1] - 1, RAMPS + 1).round().astype(int)]
        slope, shift = ramps_between(edges)
        embedding.update(slope=slope, shift=shift, mix=self.mix_spread * embedding["mix"])
        for dense, gate in zip(layers[::2], layers[1::2], strict=True):
            dense.update(b=0 * dense["b"])
            gate.update(sharpness=self.sharpness * gate["sharpness"])
        last.update(w=0.1 * last["w"], b=_intercept(net, rows))
        return flatten(params)


RECIPES = (
    Recipe("sharp", 0.02, Restraints(dropout=0.15, sparsity=0.07, mix_decay=1), sharpness=50),
    Recipe("gentle", 0.015, Restraints(dropout=0.15, gain_decay=0.1), mix_spread=0.3, takes_logarithm=True),
    Recipe("redundant", 0.02, Restraints(dropout=0.2, input_dropout=0.1, gain_decay=0.1, sparsity=0.03, mix_decay=1)),
    Recipe("smooth", 0.02, Restraints(dropout=0.1, gain_decay=0.1, mix_rate=0), mix_spread=0),
)


def automatic_candidates(settings: Settings, sample: Sample) -> list[Candidate]:
    """Whole multiples of `effort` buy further starts, and the rest of it longer or shorter training."""
    effort, rows = settings.get("effort", 1.0), len(sample.y)
    restarts = settings.get("restarts", max(1, math.floor(effort)))
    length = effort / max(1, math.floor(effort))
    is_lean = rows > LARGE or effort < 0.5
    shared = {"loss": sample.scorer.loss, "dtype": settings.get("dtype"), "solver": "lbfgs", "tolerance": 1e-4}

    def plain(name: str, limit: str, penalties: tuple[float, ...], **more: object) -> list[Candidate]:
        made = (plain_candidate(shared | more | {"decay": penalty / rows}, sample) for penalty in penalties)
        return [replace(one, settings={"recipe": name, "decay": one.dials.decay}, limit=limit) for one in made]

    # Cross-entropy curves at most a quarter as much as squared error, so a penalty weighs more against it.
    penalties = LINEAR_PENALTIES[2:] if sample.design.response.classes else LINEAR_PENALTIES
    penalties, straight = penalties if rows <= LARGE else (40, 0.3), {"hidden": (), "max_steps": 80}
    linear = plain("linear", "range", penalties, **straight)
    net, recipes = _embedded_network(sample, linear[0].network), RECIPES[:2] if is_lean else RECIPES
    candidates = [_candidate(recipe, net, sample, length, restarts, linear[0].dtype) for recipe in recipes]
    if not is_lean and rows * len(sample.design.inputs) <= MOST_CELLS_FOR_SMALL:
        more = {"hidden": (12,), "activation": "tanh", "max_steps": math.ceil(150 * length), "restarts": restarts}
        candidates += plain("small", "soft", SMALL_PENALTIES, **more)
    if _is_skewed(sample):
        candidates += [replace(one, log_response=True) for one in plain("log-linear", "soft", penalties, **straight)]
    return candidates + linear


def _candidate(recipe: Recipe, net: Network, sample: Sample, length: float, restarts: int, dtype: str) -> Candidate:
    rows, restraints = len(sample.y), recipe.restraints
    batch_size, snapshots = (64, 6) if rows <= LARGE else (256, 3)
    steps = length * math.sqrt(600 * rows) * (2 if recipe is RECIPES[0] and LONG <= rows <= LARGE else 1)
    steps = snapshots * math.ceil(steps / snapshots)
    # Many rows overfit less, and decay acts at every step, so a long run needs less of both.
    ease = min(1, math.sqrt(LARGE / 4 / rows))
    restraints = Restraints(*(ease * value for value in restraints))._replace(mix_rate=restraints.mix_rate)
    return Candidate(
        net,
        AdamW(batch_size=batch_size, layout=net.layout),
        Dials(0.0, recipe.learning_rate, 0.0, steps, restraints=restraints),
        {"recipe": recipe.name},
        restarts,
        init=recipe,
        dtype=dtype,
        limit="soft",
        log_response=recipe.takes_logarithm and _is_skewed(sample),
        snapshots=snapshots,
    )


def _embedded_network(sample: Sample, linear: Network) -> EmbeddedNetwork:
    design, values = sample.design, sample.predictors.values

    def is_curved(product: tuple[int, ...]) -> bool:
        """A curve of an indicator, or of a number with two values, would add nothing."""
        parts = [design.parts[i] for i in product]
        return any(p.kind == "mean" or (p.is_number and _has_three_values(values[p.column])) for p in parts)

    embedded = tuple(j for j, product in enumerate(design.inputs) if is_curved(product))
    return EmbeddedNetwork(
        (linear.sizes[0], *HIDDEN, linear.sizes[-1]),
        loss=linear.loss,
        output_activation=linear.output_activation,
        embedded=embedded if len(embedded) <= 1000 else (),
        width=4 if len(embedded) <= 100 else 2,
    )


def _has_three_values(values: np.ndarray) -> bool:
    return bool(((values > np.fmin.reduce(values)) & (values < np.fmax.reduce(values))).any())


def _is_skewed(sample: Sample) -> bool:
    """Whether the response is positive with a long right tail, which its logarithm shortens."""
    y, design = sample.y[sample.weights > 0], sample.design
    if design.response.classes or design.offsets or sample.scorer.loss not in ("squared", "absolute", "huber"):
        return False
    if y.min() <= 0 or not np.ptp(y, axis=0).all():
        return False
    raw, logged = (((v - v.mean(0)) ** 3).mean(0) / v.std(0) ** 3 for v in (y / y.max(0), np.log(y)))
    return bool(((raw > 0.5) & (np.abs(logged) < raw)).all())


def _intercept(net: Network, rows: Rows) -> np.ndarray:
    """The output biases at which a network with no signal predicts the mean."""
    mean = (rows.weights * rows.y).sum(0, dtype=float)
    if net.loss == "poisson":
        exposure = 1 if rows.offset is None else (rows.weights * np.exp(rows.offset.astype(float))).sum(0)
        return np.log(np.maximum(mean, 1e-6) / exposure)
    if net.loss != "cross_entropy" and net.output_activation != "softmax":
        return np.zeros_like(mean)
    shares = np.clip(mean, 1e-3, 1 - 1e-3)
    return np.log(shares / (1 - shares) if len(shares) == 1 else shares)
