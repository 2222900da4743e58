"""Classical inference for a linear model: its coefficients, their covariance, and the likelihood's contour around them.

| Family | Covariance | As in R |
|---|---|---|
| A full likelihood | The inverse of the observed information H | `glm`, `polr`, `multinom` |
| A mean and a variance function | The same of the expected information, times Pearson's dispersion | `lm`, `glm` |
| A full likelihood, with fractional weights | The sandwich, since they are sampling weights | `survey::svyglm` |
| Any other loss, or with class weights | Huber's sandwich H⁻¹ G H⁻¹, with Powell's (1991) kernel at a corner | `rq` |
| Any family, with `groups` | The cluster-robust sandwich (Liang and Zeger 1986) | `sandwich::vcovCL` |

All of it is in float64, and needs only the family's loss and gradient.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxnn.ensemble.member import Ensemble, Member
from jaxnn.families.glm import Binomial, Poisson
from jaxnn.features.base import Form
from jaxnn.features.dataset import Dataset
from jaxnn.features.design import Design
from jaxnn.features.layout import Layout
from jaxnn.stats.significance import chi_squared_limit, critical_value

MAX_COEFFICIENTS = 2000
MAX_CONTOUR_AXES = 100  # each costs two predictions in a band
CHUNK_ROWS = 2**14
NEWTON_STEPS = 60
DIFFERENCE = 1e-4  # the step of central finite differences
COLLINEAR = 1e-11  # an input is collinear if earlier ones leave less than this share of it unexplained
BAND_LEVEL = 0.95


@dataclass(frozen=True, eq=False)
class Coefficients:
    """A linear model's estimates in the table's own units. Arrays are (outputs, terms), NaN where there is none."""

    terms: tuple[str, ...]
    estimates: np.ndarray
    std_errors: np.ndarray
    degrees: int | None  # of freedom, for Student's t; None for the normal distribution
    collinear: tuple[str, ...]  # the terms that earlier ones determine
    separated: tuple[str, ...]  # the terms whose estimates are infinite
    overdispersion: float | None = None  # Pearson's dispersion, if significantly above the 1 that the errors assume


class LinearInference(NamedTuple):
    coefficients: Coefficients | None  # None under a penalty
    # The estimate, and then both ends of each axis of its confidence region: (1 + 2 · axes, sums, 1 + inputs).
    contour: np.ndarray | None


class _Problem:
    """The summed, penalized loss as a function of θ, (sums, 1 + inputs), where z = θ · [1, x] + offset.

    Only the entries `free` are parameters. The others belong to a reference level or class, to a collinear input, or
    to a parameter that all rows share and that therefore has no slopes.
    """

    def __init__(self, dataset: Dataset, member: Member, decay: float) -> None:
        self.family = family = member.network.family
        x, offset = member.encode(dataset.predictors)
        self.x = np.vstack([np.ones(len(dataset)), x])
        self.offset = np.zeros((family.sums, 1)) if offset is None else offset
        self.y = member.preprocessor.response.targets(family, dataset.y)
        self.weights = dataset.loss_weights * dataset.weights.sum()
        self.penalty = np.zeros((family.sums, len(self.x)))
        self.penalty[:, 1:] = decay * self.weights.sum()
        # The loss over the negative log likelihood, for each unit of z.
        self.dispersions = family.dispersions if isinstance(family, Poisson) else np.ones(family.sums)
        self.is_reference = np.append(False, _is_reference(member.preprocessor.layout))
        self.is_kept = np.ones(len(self.x), bool) if decay else _independent(self.gram, self.is_reference)
        self.free = np.tile(self.is_kept, (family.sums, 1))
        self.free[family.outputs :, 1:] = False
        # Without a penalty, the first of several classes is the reference, and has no parameters.
        self.first_output = int(family.outputs == len(dataset.design.response.classes) and not decay)
        self.free[: self.first_output] = False

    @cached_property
    def gram(self) -> np.ndarray:
        return _weighted_gram(self.x, self.weights, self.x)

    def z(self, theta: np.ndarray) -> np.ndarray:
        return theta @ self.x + self.offset

    def loss(self, theta: np.ndarray) -> float:
        losses = np.asarray(self.family.loss(self.z(theta), self.y))
        return float(losses @ self.weights + (self.penalty * theta**2).sum() / 2)

    def gradients(self, z: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.asarray(self.family.gradient(z, y))

    def curvatures(self, z: np.ndarray, y: np.ndarray, unit: int, step: float = DIFFERENCE) -> np.ndarray:
        """The derivative of each row's gradient in one unit of z, (sums, rows)."""
        move = step * np.eye(len(z))[:, unit, None]
        return (self.gradients(z + move, y) - self.gradients(z - move, y)) / (2 * step)

    def hessian(self, z: np.ndarray, y: np.ndarray, step: float = DIFFERENCE) -> np.ndarray:
        inputs = [self.x if free.all() else self.x[free] for free in self.free]
        blocks: list[list[np.ndarray]] = [[] for _ in inputs]
        for column, right in enumerate(inputs):
            for row, curvature in enumerate(self.curvatures(z, y, column, step)):
                if row < column:  # by symmetry
                    blocks[row].append(blocks[column][row].T)
                else:
                    blocks[row].append(_weighted_gram(inputs[row], curvature * self.weights, right))
        return np.block(blocks) + np.diag(self.penalty[self.free])

    def rescaled(self, covariance: np.ndarray, dispersions: np.ndarray) -> np.ndarray:
        """A covariance of the free parameters, times a dispersion for each unit of z."""
        deviations = np.sqrt(dispersions)[self.free.nonzero()[0]]
        return covariance * np.outer(deviations, deviations)

    def as_theta(self, parameters: np.ndarray) -> np.ndarray:
        """θ, (..., sums, 1 + inputs), from its free parameters, (..., free)."""
        theta = np.zeros((*parameters.shape[:-1], *self.free.shape))
        theta[..., self.free] = parameters
        return theta


@np.errstate(all="ignore")  # a trial step may overflow, and is then shortened
def infer_linear(dataset: Dataset, ensemble: Ensemble, decay: float, is_clustered: bool) -> LinearInference:
    """The inference for a fitted linear model. With `is_clustered`, the rows of one group may err together."""
    member = ensemble.members[int(ensemble.weights.argmax())]
    if member.network.weight_count > (MAX_CONTOUR_AXES if decay else MAX_COEFFICIENTS):
        return LinearInference(None, None)
    dataset = dataset.counted()
    problem = _Problem(dataset, member, decay)
    theta = _trained(member, problem)
    is_infinite = np.zeros(theta.shape, bool)
    needs_sandwich = problem.family.covariance == "sandwich"
    if not decay and not needs_sandwich:
        theta, is_infinite = _maximum_likelihood(problem)
    clusters = pd.factorize(dataset.groups)[0] if is_clustered else None
    is_likelihood = problem.family.covariance == "likelihood"
    # A likelihood would count each weight as so many rows, which only a whole number can be.
    is_sampled = is_likelihood and not _is_whole(dataset.weights)
    is_robust = needs_sandwich or is_clustered or is_sampled or dataset.class_weight is not None
    covariance, degrees = _covariance(problem, theta, clusters, is_robust)
    inflation = np.ones(len(theta)) if is_robust else _overdispersion(problem, theta)
    coefficients = None
    if not decay and not target_encoded_columns(member, dataset.design):
        coefficients = _coefficients(member, problem, theta, covariance, degrees, is_infinite)
        if inflation.max() > 1:
            coefficients = replace(coefficients, overdispersion=float(inflation.max()))
    if len(covariance) > MAX_CONTOUR_AXES or not np.isfinite(covariance).all():
        return LinearInference(coefficients, None)
    follows_likelihood = is_likelihood and not is_robust
    if is_sampled and is_infinite.any() and not is_clustered:
        # The sandwich sees no error in a level without events. So use the likelihood of Kish's effective rows.
        covariance, degrees = _covariance(problem, theta, None, is_robust=False)
        inflation *= problem.weights @ problem.weights / problem.weights.sum()
        follows_likelihood = True
    dispersions = problem.dispersions * inflation if follows_likelihood else None
    contour = _contour(problem, theta, problem.rescaled(covariance, inflation), degrees, dispersions)
    return LinearInference(coefficients, contour)


def target_encoded_columns(member: Member, design: Design) -> list[str]:
    """The target-encoded columns. Their inputs depend on the response, which these standard errors ignore."""
    features = member.preprocessor.layout.features
    return [one.column for one in features if one.form is Form.SCORE and design.encoder(one.column).has_levels]


def contour_ensemble(member: Member, contour: np.ndarray) -> Ensemble:
    """The linear model at each point of its contour."""
    outputs = member.network.family.outputs
    members = []
    for theta in contour:
        dense = {"b": theta[:outputs, 0], "w": theta[:outputs, 1:]}
        shared = [{"shared": theta[outputs:, 0]}] if len(theta) > outputs else []
        members.append(replace(member, params=(dense, *shared)))
    return Ensemble(tuple(members), np.full(len(members), 1 / len(members)))


def _weighted_gram(left: np.ndarray, weights: np.ndarray, right: np.ndarray) -> np.ndarray:
    """left · diag(weights) · rightᵀ, in chunks of rows that stay in the cache."""
    chunks = (slice(start, start + CHUNK_ROWS) for start in range(0, len(weights), CHUNK_ROWS))
    return np.sum([(left[:, rows] * weights[rows]) @ right[:, rows].T for rows in chunks], axis=0)


def _is_whole(values: np.ndarray) -> bool:
    return np.allclose(values, values.round(), rtol=1e-12, atol=0)


def _is_reference(layout: Layout) -> np.ndarray:
    """Which inputs have the first level of a category as a factor."""
    is_first = [
        position == 0 and feature.form is Form.BINARY and len(feature.names) > 1
        for feature in layout.features
        for position in range(len(feature.names))
    ]
    return np.asarray(np.append(is_first, False)[layout.products.factors].any(1))


def _independent(gram: np.ndarray, is_reference: np.ndarray) -> np.ndarray:
    """The inputs that earlier ones do not determine. Reference levels come last, which gives treatment contrasts."""
    rest = gram.copy()
    is_kept = np.zeros(len(gram), bool)
    for position in np.argsort(is_reference, kind="stable"):
        if rest[position, position] > COLLINEAR * gram[position, position]:
            is_kept[position] = True
            rest -= np.outer(rest[position], rest[position] / rest[position, position])
    return is_kept


def _trained(member: Member, problem: _Problem) -> np.ndarray:
    """The trained model as θ, with the same z from the free parameters alone."""
    dense, *shared = member.params
    theta = np.zeros(problem.free.shape)
    theta[: len(dense["b"])] = np.column_stack([dense["b"], dense["w"]])
    if shared:
        theta[len(dense["b"]) :, 0] = shared[0]["shared"]
    theta -= problem.first_output * theta[0]
    kept = problem.is_kept
    if not kept.all():
        theta[:, kept] = np.linalg.solve(problem.gram[np.ix_(kept, kept)], problem.gram[kept] @ theta.T).T
    return theta * problem.free


def _inverse(hessian: np.ndarray) -> np.ndarray:
    """The pseudo-inverse, with absolute eigenvalues. The matrix is scaled to a unit diagonal, so units drop out."""
    size = np.sqrt(np.abs(hessian.diagonal()))
    size = np.where(size > 0, size, 1)
    values, vectors = np.linalg.eigh(np.nan_to_num(hessian / np.outer(size, size)))
    values = np.abs(values)
    vectors = vectors / size[:, None]
    return np.asarray(vectors / np.where(values > 1e-14 * values.max(), values, np.inf) @ vectors.T)


def _maximum_likelihood(problem: _Problem) -> tuple[np.ndarray, np.ndarray]:
    """θ by Newton's method from the null model, and which of its entries run off to infinity.

    Where classes are separated, or a level has no event, the likelihood levels off while the steps stay large.
    """
    family = problem.family
    offset = np.broadcast_to(problem.offset, (family.sums, len(problem.weights)))[: family.width]
    theta = np.zeros(problem.free.shape)
    theta[: family.outputs, 0] = family.intercept(problem.y, problem.weights / problem.weights.sum(), offset)
    theta -= problem.first_output * theta[0]
    loss = problem.loss(theta)
    for _ in range(NEWTON_STEPS):
        z = problem.z(theta)
        gradient = ((problem.gradients(z, problem.y) * problem.weights) @ problem.x.T)[problem.free]
        parameters = -_inverse(problem.hessian(z, problem.y)) @ gradient
        step = problem.as_theta(parameters)
        is_last = -gradient @ parameters < 1e-10 * problem.weights.mean()
        lengths = (length for length in 0.5 ** np.arange(30) if problem.loss(theta + length * step) <= loss)
        length = next(lengths, 0)
        theta = theta + length * step
        loss = problem.loss(theta)
        if is_last or not length:
            break
    is_infinite = (np.abs(step) * np.abs(problem.x).max(1) > 0.01) & bool(family.link)
    is_infinite[family.outputs :] = False
    return theta, is_infinite


def _covariance(
    problem: _Problem, theta: np.ndarray, clusters: np.ndarray | None, is_robust: bool
) -> tuple[np.ndarray, int | None]:
    """The covariance of the free parameters, and its degrees of freedom."""
    family = problem.family
    z = problem.z(theta)
    errors = problem.gradients(z, problem.y)
    rows = len(problem.weights)
    y = np.asarray(family.predict(z)) if family.covariance == "quasi" else problem.y  # for the expected information
    step = DIFFERENCE
    if family.covariance == "sandwich" and not family.link:
        bandwidth = float(np.median(np.abs(z - problem.y))) * 3 * rows ** (-1 / 3)  # of Powell's kernel
        step = max(bandwidth, DIFFERENCE)
    inverse = _inverse(problem.hessian(z, y, step))
    # Under a penalty, this is the effective number of parameters.
    parameters = (len(inverse) - inverse.diagonal() @ problem.penalty[problem.free]) / family.outputs
    degrees = round(rows - parameters)
    if family.covariance == "likelihood" and not is_robust:
        return problem.rescaled(inverse, problem.dispersions), None
    if degrees < 1:
        return np.full_like(inverse, np.nan), None
    if not is_robust:
        variances = np.array([problem.curvatures(z, y, unit)[unit] for unit in range(len(z))])
        return problem.rescaled(inverse, (errors**2 / variances) @ problem.weights / degrees), degrees

    scores = np.vstack([errors[unit] * problem.weights * problem.x[free] for unit, free in enumerate(problem.free)])
    if clusters is not None:
        scores = np.array([np.bincount(clusters, one) for one in scores])
    units = scores.shape[1]
    correction = units / max(units - 1, 1) * (rows - 1) / degrees  # HC1, or its version for clusters
    return correction * inverse @ (scores @ scores.T) @ inverse, min(max(units - 1, 1), degrees)


def _overdispersion(problem: _Problem, theta: np.ndarray) -> np.ndarray:
    """Pearson's dispersion of each Poisson or binomial response, where a χ² test finds it above 1. Otherwise 1.

    A count of variance v has a squared Pearson residual of variance about 2 + 1/v, where the test assumes 2. So the
    test weights each by its precision, or else rare counts would fail it by chance.
    """
    found = np.ones(len(theta))
    if not isinstance(problem.family, Poisson | Binomial):
        return found
    z = problem.z(theta)
    errors = problem.gradients(z, problem.y) / problem.dispersions[:, None]
    for unit, free in enumerate(problem.free):
        variances = problem.curvatures(z, problem.y, unit)[unit] / problem.dispersions[unit]
        # A weight is so many copies of a count, but the exposure of a rate.
        is_rate = isinstance(problem.family, Poisson) and not _is_whole(problem.y[unit])
        copies = np.ones_like(problem.weights) if is_rate else problem.weights
        variances = np.maximum(variances * problem.weights / copies, np.finfo(float).tiny)
        squares = (errors[unit] * problem.weights / copies) ** 2 / variances
        residual_share = 1 - free.sum() / copies.sum()
        precisions = copies / (1 + 0.5 / variances)
        degrees = round(residual_share * precisions.sum())
        if degrees > 0 and squares @ precisions / degrees > chi_squared_limit(degrees):
            found[unit] = max(np.average(squares, weights=copies) / residual_share, 1)
    return found


def _coefficients(
    member: Member,
    problem: _Problem,
    theta: np.ndarray,
    covariance: np.ndarray,
    degrees: int | None,
    is_infinite: np.ndarray,
) -> Coefficients:
    """Undoes the scaling of the inputs and the response. The errors of the intercepts follow by the delta method."""
    family = problem.family
    scaling = member.preprocessor.standardise
    response = member.preprocessor.response
    outputs = range(problem.first_output, family.outputs)

    def in_own_units(theta: np.ndarray, output: int) -> tuple[Mapping[str, float], np.ndarray]:
        slopes = theta[output, 1:] / scaling.scale * response.scale[output]
        bias = theta[output, 0] * response.scale[output] + response.center[output] - slopes @ scaling.center
        return family.intercepts(float(bias), theta[family.outputs :, 0]), slopes[is_shown]

    def estimates(theta: np.ndarray) -> np.ndarray:
        each = (in_own_units(theta, output) for output in outputs)
        return np.array([[*intercepts.values(), *slopes] for intercepts, slopes in each])

    is_shown = (problem.is_kept | ~problem.is_reference)[1:]
    intercepts = list(in_own_units(theta, outputs[0])[0])
    terms = np.array([*intercepts, *np.array(member.preprocessor.layout.input_names, object)[is_shown]], object)
    moves = DIFFERENCE * problem.as_theta(np.eye(len(covariance)))
    jacobian = np.stack([estimates(theta + move) - estimates(theta - move) for move in moves], -1) / (2 * DIFFERENCE)
    errors = np.sqrt(np.maximum(((jacobian @ covariance) * jacobian).sum(-1), 0))

    is_collinear = np.pad(~problem.is_kept[1:][is_shown], (len(intercepts), 0))
    is_separated = np.pad(is_infinite[outputs, 1:][:, is_shown], ((0, 0), (len(intercepts), 0)))
    return Coefficients(
        terms=tuple(terms),
        estimates=np.where(is_collinear, np.nan, estimates(theta)),
        std_errors=np.where(is_collinear | is_separated, np.nan, errors),
        degrees=degrees,
        collinear=tuple(terms[is_collinear]),
        separated=tuple(terms[is_separated.any(0)]),
    )


def _contour(
    problem: _Problem, theta: np.ndarray, covariance: np.ndarray, degrees: int | None, dispersions: np.ndarray | None
) -> np.ndarray:
    """The ends of the principal axes of the confidence region, each at the critical value of one parameter.

    With `dispersions`, the loss over them is a negative log likelihood. Where that is far from quadratic, as for a
    level without events, an end is moved to where the deviance reaches that value. That is a split normal
    approximation.
    """
    critical = critical_value(BAND_LEVEL, degrees)
    variances, vectors = np.linalg.eigh(covariance)
    axes = problem.as_theta(critical * (vectors * np.sqrt(np.maximum(variances, 0))).T)
    ends = np.stack([axes, -axes], 1).reshape(-1, *theta.shape)
    if dispersions is not None:
        limits = problem.loss(theta) + dispersions * critical**2 / 2
        largest_inputs = np.abs(problem.x).max(1)
        for far in np.flatnonzero((np.abs(ends) @ largest_inputs).max(1) > 1):
            unit = np.abs(ends[far]).max(1).argmax()
            ends[far] *= _step_to_limit(problem, theta, ends[far], limits[unit])
    return np.concatenate([theta[None], theta + ends])


def _step_to_limit(problem: _Problem, theta: np.ndarray, direction: np.ndarray, limit: float) -> float:
    """The multiple of a direction at which the loss reaches `limit`, by bisection of its logarithm."""
    low = -25.0
    high = 1.0
    for _ in range(16):
        middle = (low + high) / 2
        if problem.loss(theta + 2**middle * direction) < limit:
            low = middle
        else:
            high = middle
    return float(2**low)
