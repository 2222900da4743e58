"""The model of heteroscedastic noise: how large a residual is expected to be in each row.

The logarithm of its size is an additive model of the columns and the prediction, fitted as a gamma regression. Each
feature is cut into bins, whose effects have a Gaussian prior: a random walk along a number, and independent draws for a
category. Features enter by forward selection, while their Bayes factor outweighs their number.

The shape of a count's distribution changes with its mean, so counts get quantile residuals (`CountNoise`).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jaxnn.features.design import Predictors
from jaxnn.stats.binning import MIN_BIN_ROWS, Bins, commonest, level_bins, quantile_bins
from jaxnn.stats.sampling import sample_rows

MAX_BINS = 30
MAX_TERMS = 6
SWEEPS = 6  # of backfitting
OUTLIER = 4.0  # times the scale: a larger residual counts as this large, so that no single row bends the scale
PRIOR_VARIANCES = np.array([0.1, 0.3, 1.0, 3.0, 10.0])  # of the change in log scale from end to end of a feature

MAX_LIKELIHOOD_ROWS = 5000  # for the three parameters of `CountNoise`
MIN_COUNT_MEAN = 1e-12
MAX_COUNT_MEAN = 1e100
MAX_ODDS = 1e8  # beyond this, odds / (1 + odds) keeps too few of their digits
MIN_TAIL = 1e-300


@dataclass(frozen=True, eq=False)
class NoiseTerm:
    """The additive effect of one of the `noise_features` on the log scale."""

    feature: int
    knots: np.ndarray  # rising: the means of a number's bins, or the codes of a category's common levels
    logs: np.ndarray  # at each knot, and last for a gap or any other level

    def __call__(self, values: np.ndarray) -> np.ndarray:
        if not len(self.knots):
            return np.full(len(values), self.logs[-1])
        at_knots = np.interp(values, self.knots, self.logs[:-1])
        is_known = ~np.isnan(values) if values.dtype.kind == "f" else np.isin(values, self.knots)
        return np.where(is_known, at_knots, self.logs[-1])


@dataclass(frozen=True, eq=False)
class NoiseScale:
    """The typical size of a residual: exp(level + Σ terms). Without terms it is the same everywhere."""

    level: float
    terms: tuple[NoiseTerm, ...]

    def __call__(self, features: Sequence[np.ndarray]) -> np.ndarray:
        logs = np.full(len(features[0]), self.level)
        return np.exp(sum((term(features[term.feature]) for term in self.terms), logs))


@dataclass(frozen=True)
class CountNoise:
    """The zero-inflated negative binomial distribution NB-P (Greene 2008), as a function of its mean.

    A share `zeros` of the counts is 0. The others, of mean μ, have the variance μ + dispersion · μᵖ, p = `power`.
    A count's normal score is Φ⁻¹(P(Y ≤ count)). Means and counts are given in the response's own unit.
    """

    step: int  # in which the response counts: 1, or 12 if all its values are dozens
    dispersion: float
    power: float
    zeros: float

    def deviation(self, mean: np.ndarray) -> np.ndarray:
        """The standard deviation."""
        size, odds = self._parameters(mean)
        return self.step * np.sqrt((1 - self.zeros) * size * odds * (1 + odds + self.zeros * size * odds))

    def log_likelihood(self, mean: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Each row's log likelihood."""
        from scipy.special import betaln  # which is slow to import

        size, odds = self._parameters(mean)
        counts = y / self.step
        logs = np.log1p(-self.zeros) - size * np.log1p(odds) - counts * np.log1p(1 / odds)
        logs -= betaln(size, counts + 1) + np.log(size + counts)
        return np.where(y == 0, np.logaddexp(logs, np.log(max(self.zeros, MIN_TAIL))), logs)

    def normal_score(self, mean: np.ndarray, y: np.ndarray) -> np.ndarray:
        from scipy.special import ndtri  # which is slow to import

        is_upper = y >= mean
        return np.where(is_upper, -1, 1) * ndtri(self._tail(mean, y, is_upper))

    def quantile_residuals(self, mean: np.ndarray, y: np.ndarray, uniforms: np.ndarray) -> np.ndarray:
        """Randomised quantile residuals (Dunn and Smyth 1996): `uniforms` place each within its count's probability."""
        from scipy.special import ndtri  # which is slow to import

        is_upper = y >= mean
        tails = (1 - uniforms) * self._tail(mean, y - self.step, is_upper) + uniforms * self._tail(mean, y, is_upper)
        return np.where(is_upper, -1, 1) * ndtri(tails.clip(MIN_TAIL, 1 - np.finfo(float).eps))

    def quantile(self, mean: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """The least count whose normal score reaches `scores`, by doubling and then bisection."""
        means = mean.ravel()
        scores = scores.ravel()
        low = np.full(len(means), -1.0)
        high = np.full(len(means), np.inf)
        trial = np.floor(means.clip(0) / self.step)
        active = np.flatnonzero(means < MAX_COUNT_MEAN)
        while len(active):
            reaches = self.normal_score(means[active], self.step * trial[active]) >= scores[active]
            high[active[reaches]] = trial[active[reaches]]
            low[active[~reaches]] = trial[active[~reaches]]
            below, above = low[active], high[active]
            trial[active] = np.where(np.isinf(above), 2 * below + 1, np.floor((below + above) / 2))
            active = active[(below < trial[active]) & (trial[active] < np.minimum(above, MAX_COUNT_MEAN**2))]
        return np.where(np.isnan(mean), np.nan, self.step * high.reshape(mean.shape))

    def _parameters(self, mean: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The negative binomial's size θ, and its odds μ/θ."""
        mean = np.clip(mean / self.step / (1 - self.zeros), MIN_COUNT_MEAN, MAX_COUNT_MEAN)
        odds = self.dispersion * mean ** (self.power - 1)
        return mean / odds, odds

    def _tail(self, mean: np.ndarray, y: np.ndarray, is_upper: np.ndarray) -> np.ndarray:
        """P(Y > y) where `is_upper`, and elsewhere P(Y ≤ y). Taking one from 1 would lose a far tail's digits."""
        from scipy.special import betainc  # which is slow to import

        size, odds = self._parameters(mean)
        following = np.clip(np.floor(y / self.step) + 1, 1, MAX_COUNT_MEAN**2)
        is_mirrored = is_upper & (odds < MAX_ODDS)
        a = np.where(is_mirrored, following, size)
        b = np.where(is_mirrored, size, following)
        tail = betainc(a, b, np.where(is_mirrored, odds, 1) / (1 + odds))
        tail = (1 - self.zeros) * np.where(is_upper == is_mirrored, tail, 1 - tail)
        return np.where(y < 0, is_upper, np.where(is_upper, tail, self.zeros + tail))


def fit_count_noise(mean: np.ndarray, y: np.ndarray, weights: np.ndarray, seed: int) -> CountNoise:
    """The dispersion, the power and the share of zeros by maximum likelihood, given each row's mean."""
    from scipy.optimize import minimize  # which is slow to import

    step = int(np.gcd.reduce(y.astype(np.int64))) or 1
    typical = max(float(np.average(y, weights=weights)) / step, 1)
    rows = sample_rows(len(y), MAX_LIKELIHOOD_ROWS, seed)

    def as_noise(parameters: np.ndarray) -> CountNoise:
        log_odds, power, zeros = parameters.tolist()  # the odds at the typical count depend little on the power
        return CountNoise(step, float(np.exp(log_odds)) * typical ** (1 - power), power, zeros)

    def loss(parameters: np.ndarray) -> float:
        """On a log scale, so that one tolerance suits rare counts and gross outliers."""
        losses = -as_noise(parameters).log_likelihood(mean[rows], y[rows])
        return float(np.log(max(np.average(losses, weights=weights[rows]), MIN_TAIL)))

    bounds = [(-7, np.log(typical) + 7), (1, 2), (0, 0.99)]
    start = [np.log(typical) / 2, 1.5, 0.1]
    return as_noise(minimize(loss, start, method="L-BFGS-B", bounds=bounds, options={"eps": 1e-5, "gtol": 1e-4}).x)


@dataclass(frozen=True, eq=False)
class Noise:
    """One response's scale, and quantiles of its held-out residuals in units of that scale.

    A new row's residual falls below `quantiles[k]` with the chance whose logit is `logits[k]`.
    """

    scale: NoiseScale
    rows: int  # the effective number behind the quantiles
    logits: np.ndarray
    quantiles: np.ndarray
    is_never_negative: bool = False  # of the response itself
    is_whole: bool = False  # whether the response takes only whole numbers
    max_shift: float | None = None  # how far, in scales, a prediction may lie from the centre of its distribution
    counts: CountNoise | None = None  # if given, the residuals are its quantile residuals


def noise_features(predictors: Predictors, predictions: np.ndarray) -> list[np.ndarray]:
    """The features that the scale may depend on: each of the table's columns, then each prediction."""
    for text in predictors.design.texts:  # only whether it is a gap, so that no text's hash is saved
        predictors = predictors.replace(text.name, np.minimum(predictors.column(text.name), 0))
    return [*predictors.values, *predictions.T]


class Bases(NamedTuple):
    """For each feature, functions of its bins that are orthonormal over the rows and independent under the prior."""

    knots: list[np.ndarray]
    bins: np.ndarray  # (features, rows); the last bin is for gaps and rare levels
    functions: np.ndarray  # (features, bins, functions)
    variances: np.ndarray  # (features, functions)


def make_bases(features: Sequence[np.ndarray]) -> Bases:
    """Bins each feature, and takes the eigenvectors of its bins' prior covariance."""
    rows = len(features[0])
    max_bins = min(rows // MIN_BIN_ROWS, MAX_BINS)
    binned = [_bin(values, max_bins) for values in features]
    width = max(len(one.knots) for one in binned) + 1
    bins = np.array([one.bins for one in binned]) % width
    shares = np.array([np.bincount(one, minlength=width) for one in bins]) / rows
    covariance = -_prior_distances(shares, np.array(list(map(_is_number, features)))) / 2
    roots = np.sqrt(shares)[:, :, None]
    centring = roots * (np.eye(width) - shares[:, None, :])
    variances, vectors = np.linalg.eigh(centring @ covariance @ centring.swapaxes(1, 2))
    functions = vectors / np.where(roots > 0, roots, np.inf)
    return Bases([one.knots for one in binned], bins, functions, np.maximum(variances, 0))


def _bin(values: np.ndarray, max_bins: int) -> Bins:
    if _is_number(values):
        return quantile_bins(values, max_bins)
    return level_bins(values, commonest(values, 2 * max_bins))


def _is_number(values: np.ndarray) -> bool:
    return values.dtype.kind == "f"


def _prior_distances(shares: np.ndarray, is_number: np.ndarray) -> np.ndarray:
    """The prior variance of the difference between two bins: for a number, the share of the rows between them."""
    width = shares.shape[1]
    place = shares.cumsum(1) - shares / 2
    between = np.abs(place[:, :, None] - place[:, None, :])
    is_ordered = is_number[:, None] & (np.arange(width) < width - 1)
    return np.where(is_ordered[:, :, None] & is_ordered[:, None, :], between, (1 - np.eye(width)) / 3)


class LearnedScale(NamedTuple):
    scale: NoiseScale
    cross_fitted: np.ndarray  # each row's scale, as learned without that row


def choose_scale(
    bases: Bases | None, features: Sequence[np.ndarray], sizes: np.ndarray, parts: np.ndarray
) -> LearnedScale:
    """Learns the scale of the absolute residuals, `sizes`. It is constant unless cross-validation on `parts` gains."""
    typical = float(np.median(sizes) or sizes.mean() or 1)
    sizes = np.maximum(sizes, typical / 100)
    constant = LearnedScale(NoiseScale(float(np.log(typical)), ()), np.full(len(sizes), typical))
    if bases is None:
        return constant
    scale = _fit_scale(bases, sizes, np.ones(len(sizes), bool))
    if not scale.terms:
        return constant
    cross_fitted = np.empty(len(sizes))
    for part in np.unique(parts):
        cross_fitted[parts == part] = _fit_scale(bases, sizes, parts != part)(features)[parts == part]
    helps = _gamma_loss(sizes, cross_fitted) < _gamma_loss(sizes, np.exp(_level(sizes)))
    return LearnedScale(scale, cross_fitted) if helps else constant


def _gamma_loss(sizes: np.ndarray, scale: np.ndarray | float) -> float:
    """The gamma regression's loss, which past `OUTLIER` grows only as a logarithm."""
    ratios = sizes / scale
    beyond = OUTLIER * np.log(np.maximum(ratios / OUTLIER, 1))
    return float(np.mean(np.log(scale) + np.minimum(ratios, OUTLIER) + beyond))


def _level(sizes: np.ndarray) -> float:
    """The logarithm of the best constant scale."""
    level = np.log(np.median(sizes))
    for _ in range(SWEEPS):
        level += np.log(np.minimum(sizes / np.exp(level), OUTLIER).mean())
    return float(level)


def _fit_scale(bases: Bases, sizes: np.ndarray, among: np.ndarray) -> NoiseScale:
    """Forward selection on the rows `among`, with Fisher scoring of one term at a time."""
    bins = bases.bins.compress(among, axis=1)  # a mask as the index would leave each feature's row strided
    sizes = sizes[among]
    count, width = bases.variances.shape
    level = _level(sizes)
    coefficients: dict[int, np.ndarray] = {}
    ratios = sizes / np.exp(level)  # to the scale so far

    def scoring_step(features: np.ndarray) -> tuple[np.ndarray, float]:
        """Fisher scoring's step in each function's coefficient, and the variance of that estimate."""
        errors = np.minimum(ratios, OUTLIER) - 1
        sums = np.array([np.bincount(bins[feature], errors, width) for feature in features])
        steps = np.einsum("fb,fbk->fk", sums, bases.functions[features]) / len(sizes)
        return steps, max(float(errors @ errors) / len(sizes), 1e-3) / len(sizes)

    while len(coefficients) < MAX_TERMS:
        evidence = _log_bayes_factor(*scoring_step(np.arange(count)), bases.variances).max(-1)
        evidence[list(coefficients)] = -np.inf
        if evidence.max() < np.log(count):
            break
        coefficients[int(evidence.argmax())] = np.zeros(width)
        for feature in SWEEPS * list(reversed(coefficients)):
            (step,), variance = scoring_step(np.array([feature]))
            old = coefficients[feature]
            variances = bases.variances[feature]
            prior = PRIOR_VARIANCES[_log_bayes_factor(old + step, variance, variances).argmax()] * variances
            coefficients[feature] = (old + step) * prior / (prior + variance)
            ratios *= np.exp(bases.functions[feature] @ (old - coefficients[feature]))[bins[feature]]
            mean = np.minimum(ratios, OUTLIER).mean()
            level += np.log(mean)
            ratios /= mean
    return NoiseScale(float(level), tuple(_term(bases, feature, own) for feature, own in coefficients.items()))


def _term(bases: Bases, feature: int, coefficients: np.ndarray) -> NoiseTerm:
    knots = bases.knots[feature]
    logs = bases.functions[feature] @ coefficients
    return NoiseTerm(feature, knots, np.append(logs[: len(knots)], logs[-1]))


def _log_bayes_factor(estimates: np.ndarray, variance: float, variances: np.ndarray) -> np.ndarray:
    """The log Bayes factor against no effect, for each of `PRIOR_VARIANCES` on the last axis."""
    ratio = PRIOR_VARIANCES[:, None] * variances[..., None, :] / variance
    return (estimates[..., None, :] ** 2 / variance * ratio / (1 + ratio) - np.log1p(ratio)).sum(-1) / 2
