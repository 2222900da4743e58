"""A text's *scores*: the cross-fitted predictions of linear models of its n-grams, as in stacking (Wolpert 1992).

They are to a text what target encoding is to a category. `mean` averages the n-grams' mean responses, and `ridge` is a
ridge regression on the n-grams and the other columns, of which the score is the n-grams' part.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from jaxnn._utils.system import check_cancelled
from jaxnn.data.levels import GAP
from jaxnn.features.base import TrainingColumn
from jaxnn.features.ngrams import MIN_NGRAM_ROWS
from jaxnn.features.target_encoding import CROSS_FITS, inner_folds, standardised_response

if TYPE_CHECKING:
    from scipy.sparse import csc_array, csr_array

SCORE_MODELS = ("mean", "ridge")
MIN_WEIGHT = 1e-12  # of a row, so that float32 does not round it to 0
MIN_SPREAD = 0.01  # below which dense inputs are not scaled up further

PRIOR_ROWS = 3  # by which an n-gram's difference in the mean response is shrunk
RELEVANCE_FLOOR = 0.5  # the share of the mean squared relevance that every n-gram has
PRIOR_TF_IDF = 0.4  # by which an n-gram's mean response is shrunk: about the sum of its values in three short texts

PENALTIES = (0.03, 0.1, 0.3, 1, 3, 10)  # on the summed squared errors of vectors with a mean square length of 1
LANCZOS_STEPS = 10

MAX_COVARIATES = 128
MAX_LEVELS = 32  # of one category, that get a covariate
COVARIATE_PENALTY = 3.0


class _Problem(NamedTuple):
    """What all inner folds share. Each has the rows first."""

    vectors: "csr_array"
    columns: "csc_array"  # the same, in the layout in which a sum over the rows is twice as fast
    presence: "csc_array"
    squares: "csr_array"  # of the vectors
    covariates: np.ndarray
    y: np.ndarray
    weights: np.ndarray


class _Fit(NamedTuple):
    """The linear models of one inner fold."""

    means: np.ndarray  # (n-grams, outputs)
    ridges: np.ndarray  # (penalties, n-grams, outputs)
    # For each penalty, sums over the held-out rows, net of the covariates
    products: np.ndarray  # of prediction · y
    squares: np.ndarray  # of prediction²


def cross_fit_scores(vectors: "csr_array", training: TrainingColumn) -> tuple[np.ndarray, np.ndarray]:
    """Fits `SCORE_MODELS` in inner folds, which also choose the penalty, and scales each to unit variance.

    Returns:
        The coefficients from all rows, (n-grams, scores), and the training rows' held-out scores, (scores, rows).
    """
    y, weights = scaled_response(training)
    held_out = np.zeros((len(y), len(SCORE_MODELS) * y.shape[1]))
    _, fold_of_row = inner_folds(training, CROSS_FITS)
    folds = [fold_of_row == fold for fold in np.unique(fold_of_row)]
    if len(folds) == 1:
        return np.zeros((vectors.shape[1], held_out.shape[1])), held_out.T
    columns = vectors.tocsc()
    problem = _Problem(vectors, columns, columns.sign(), vectors.power(2), other_columns(training, y), y, weights)
    fits = [_fit(problem, is_held) for is_held in folds]
    # The best correlation, and not the least error, since a network rescales its inputs.
    best = np.argmax(sum(fit.products for fit in fits) / np.sqrt(sum(fit.squares for fit in fits) + 1e-12))
    whole = _fit(problem, np.zeros(len(y), bool))
    final, *coefficients = (np.hstack([fit.means, fit.ridges[best]]) for fit in [whole, *fits])
    # The intercepts are left out, so each fold's scores have a level of their own, which must be evened out.
    levels = (vectors.T @ weights / weights.sum()) @ np.array(coefficients)
    for is_held, own, level in zip(folds, coefficients, levels, strict=True):
        held_out[is_held] = vectors[is_held] @ own - level + levels.mean(0)
    spreads = np.sqrt(held_out.var(0).reshape(len(SCORE_MODELS), -1).mean(1)).clip(MIN_SPREAD).repeat(y.shape[1])
    return final / spreads, (held_out / spreads).T


def ngram_relevance(presence: "csr_array", training: TrainingColumn) -> np.ndarray:
    """How much each n-gram tells of what the other columns leave of the response."""
    y, weights = scaled_response(training)
    residuals = partial_out(other_columns(training, y), weights)
    return _relevance(presence, residuals(y), weights)


def scaled_response(training: TrainingColumn) -> tuple[np.ndarray, np.ndarray]:
    """The standardised response, and weights with a mean of 1."""
    weights = training.weights / training.weights.mean()
    return standardised_response(training).astype(np.float32), weights.astype(np.float32).clip(MIN_WEIGHT)


def _fit(problem: _Problem, is_held: np.ndarray) -> _Fit:
    check_cancelled()
    weights = ~is_held * problem.weights
    residuals = partial_out(problem.covariates, weights)
    y = residuals(problem.y)
    # New rows gain nothing from an n-gram of one training row, so the held-out ones must not.
    is_known = problem.presence.T @ (~is_held).astype(np.float32) >= MIN_NGRAM_ROWS
    scales = is_known * _relevance(problem.presence, y, weights)
    scales /= np.sqrt(np.average(problem.squares @ scales**2, 0, weights)) or 1
    ridges, predictions = ridge_path(problem.vectors, problem.columns, scales, y, weights, residuals)
    return _Fit(
        means=is_known[:, None] * _ngram_means(problem.columns, problem.y, weights),
        ridges=ridges,
        products=(predictions * y[is_held]).sum(-1) @ problem.weights[is_held],
        squares=(predictions**2).sum(-1) @ problem.weights[is_held],
    )


def other_columns(training: TrainingColumn, y: np.ndarray) -> np.ndarray:
    """The other columns as (rows, covariates): numbers by their ranks, and categories by their commonest levels.

    Whether the text is a gap is one too. Of very many, those that correlate most with the response.
    """
    is_empty = training.values == GAP
    columns = [is_empty] if is_empty.any() else []
    for encoder, values in training.others:
        if encoder.has_levels:
            columns += [values == level for level in pd.Series(values).value_counts().index[:MAX_LEVELS]]
        else:
            ranks = pd.Series(values).rank(pct=True).fillna(0.5)
            columns.append(np.sqrt(12) * ranks.to_numpy())  # of unit variance
    x = np.array(columns, np.float32).reshape(-1, len(y))
    strengths = np.linalg.norm(x @ (y - y.mean(0)), axis=1) / (x.std(1) + MIN_SPREAD)
    return x[np.argsort(-strengths, kind="stable")[:MAX_COVARIATES]].T


def partial_out(covariates: np.ndarray, weights: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """The function that gives the residuals of values, (rows, outputs), from a ridge regression on the covariates.

    A regression of residuals on residuals has the coefficients of the joint one (Frisch and Waugh 1933).
    """
    shares = weights / weights.sum()
    x = covariates - shares @ covariates
    weighted = x.T * weights
    inverse = np.linalg.inv(weighted @ x + COVARIATE_PENALTY * np.eye(x.shape[1])).astype(np.float32)
    return lambda values: values - shares @ values - x @ (inverse @ (weighted @ values))


def _relevance(presence: "csr_array | csc_array", y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """A factor for each n-gram that lets the telling ones learn fastest, as in NB-SVM (Wang and Manning 2012).

    Its square grows with the distance between the mean responses of the rows with and without the n-gram, which unlike
    NB-SVM's log-count ratio suits any response. `y` has a mean of 0.
    """
    rows = presence.T @ weights
    sums = presence.T @ (weights[:, None] * y)
    distances = np.linalg.norm(sums, axis=1) / (rows * (1 - rows / weights.sum()) + PRIOR_ROWS)
    relative = distances / distances.mean() if distances.any() else distances
    return np.asarray(np.sqrt(RELEVANCE_FLOOR + (1 - RELEVANCE_FLOOR) * relative))


def _ngram_means(vectors: "csc_array", y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The target encoding of each n-gram: its mean response, weighted by its TF-IDF and shrunk to that of all n-grams.

    For classes it is multinomial naive Bayes, with the logarithm taken to first order.
    """
    totals = (vectors.T @ weights)[:, None]
    sums = vectors.T @ (weights[:, None] * y)
    return np.asarray((sums - totals * sums.sum(0) / (totals.sum() or 1)) / (totals + PRIOR_TF_IDF))


def ridge_path(
    vectors: "csr_array",
    columns: "csc_array",
    scales: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    residuals: Callable[[np.ndarray], np.ndarray],
) -> tuple[np.ndarray, np.ndarray]:
    """Ridge regressions of `y` on the `residuals` of the n-grams times `scales`, at each of `PENALTIES`.

    They are solved in one Krylov subspace (Lanczos 1950), which is the same for every penalty. `columns` are the
    `vectors` again.

    Returns:
        The coefficients of the unscaled n-grams, (penalties, n-grams, outputs), and the predictions for the rows that
        weigh nothing, (penalties, rows, outputs).
    """
    transposed = columns.T
    scales = scales[:, None]

    def correlate(values: np.ndarray) -> np.ndarray:
        return np.ravel(scales * (transposed @ (weights[:, None] * values)))

    shape = len(scales), y.shape[1]
    basis = np.zeros((LANCZOS_STEPS, shape[0] * shape[1]), np.float32)
    is_held = weights == 0
    predictions = np.zeros((LANCZOS_STEPS, *y[is_held].shape), np.float32)
    gram = np.zeros((LANCZOS_STEPS, LANCZOS_STEPS))
    gradient = image = correlate(y)
    for step in range(LANCZOS_STEPS):
        new = image - (basis[:step] @ image) @ basis[:step]
        new -= (basis[:step] @ new) @ basis[:step]  # since rounding leaves some of the basis in it
        length = np.linalg.norm(new)
        if length <= 1e-4 * np.linalg.norm(image):
            break
        basis[step] = new / length
        fitted = residuals(vectors @ (scales * basis[step].reshape(shape)))
        predictions[step] = fitted[is_held]
        image = correlate(fitted)
        gram[step, : step + 1] = gram[: step + 1, step] = basis[: step + 1] @ image
    penalized = gram + np.multiply.outer(PENALTIES, np.eye(LANCZOS_STEPS))
    solutions = np.linalg.solve(penalized, basis @ gradient).astype(np.float32)
    return scales * (solutions @ basis).reshape(len(PENALTIES), *shape), np.tensordot(solutions, predictions, 1)
