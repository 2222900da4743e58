"""The own effect of a text that repeats, as a company's name does: the mean of what its words leave unexplained.

That mean is shrunk by its credibility (Bühlmann and Straub 1970), as a mixed model's random effect is. A new text has
an effect of 0, so its words alone predict it.
"""

import numpy as np
import pandas as pd

from jaxnn._utils.system import one_blas_thread
from jaxnn.features.base import TrainingColumn
from jaxnn.features.ngram_scores import other_columns, partial_out, scaled_response
from jaxnn.features.ngrams import MIN_NGRAM_ROWS
from jaxnn.ops import Steps


def own_effects(training: TrainingColumn, scores: np.ndarray, cross_fitted: np.ndarray) -> tuple[Steps, np.ndarray]:
    """Learns each text's effect beyond the other columns and its scores, which are (scores, rows).

    Args:
        training: The column, whose values are the texts' keys.
        scores: The rows' scores as the model will compute them.
        cross_fitted: Their scores as networks train on them.

    Returns:
        The effect of each key, and the training rows' effects, (outputs, rows). Each of those is from the rows before
        it in a random order, as in CatBoost's ordered target statistics (Prokhorenkova et al. 2018).
    """
    y, weights = scaled_response(training)
    others = other_columns(training, y)
    with one_blas_thread:
        x = np.hstack([others, cross_fitted.T])
        held_out = partial_out(x, weights)(y)
        slopes = np.linalg.lstsq(x - x.mean(0), y - held_out)[0][others.shape[1] :]
        in_sample = held_out - (scores - cross_fitted).T @ slopes
    keys, codes = np.unique(training.values, return_inverse=True)
    prior = _prior_weight(codes, held_out, weights)

    def shrunk(sums: np.ndarray) -> np.ndarray:
        """A text of one row gets 0, or the model file would hold that row's response."""
        return sums[:, 2:] / (sums[:, 1:2] + prior) * (sums[:, :1] >= MIN_NGRAM_ROWS)

    def terms(residuals: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame(np.column_stack([np.ones(len(y)), weights, weights[:, None] * residuals]), dtype=float)

    order = np.random.default_rng(0).permutation(len(y))
    shuffled = terms(held_out).iloc[order]
    before = (shuffled.groupby(codes[order]).cumsum() - shuffled).sort_index().to_numpy()
    effects = shrunk(terms(in_sample).groupby(codes).sum().to_numpy())
    is_kept = effects.any(1)
    return _at_keys(keys[is_kept], effects[is_kept]), shrunk(before).T


def _prior_weight(codes: np.ndarray, residuals: np.ndarray, weights: np.ndarray) -> float:
    """The variance within texts over that between them, by the analysis of variance."""
    totals = np.bincount(codes, weights)
    means = np.column_stack([np.bincount(codes, weights * one) for one in residuals.T]) / totals[:, None]
    within = (weights @ (residuals - means[codes]) ** 2).sum() / max(len(codes) - len(totals), 1)
    between = (totals @ means**2).sum() - (len(totals) - 1) * within
    return float(within * (totals.sum() - totals @ totals / totals.sum()) / between) + 1e-9 if between > 0 else np.inf


def _at_keys(keys: np.ndarray, effects: np.ndarray) -> Steps:
    """The step function that is 0 but at the rising `keys`."""
    table = np.zeros((2 * len(keys) + 2, effects.shape[1]))
    table[1:-1:2] = effects
    return Steps(np.column_stack([keys, keys + 1]).ravel().astype(float), table)
