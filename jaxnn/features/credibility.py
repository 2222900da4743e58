"""The own effect of a text that repeats, as a company's name does: the mean of what its words leave unexplained.

That mean is shrunk by its credibility (Bühlmann and Straub 1970), as a mixed model's random effect is. A new text has
an effect of 0, so its words alone predict it.
"""

import numpy as np
import pandas as pd

from jaxnn.data.levels import GAP
from jaxnn.features.base import TrainingColumn
from jaxnn.features.ngram_scores import SCORE_MODELS, other_columns, partial_out, scaled_response
from jaxnn.features.ngrams import MIN_NGRAM_ROWS
from jaxnn.ops import Steps
from jaxnn.stats.binning import bin_sums

MAX_REMEMBERED = 2**14  # texts × outputs of one column, which bounds the model file


def mostly_repeat(keys: np.ndarray) -> bool:
    """Whether most rows share their text with another."""
    return bool(2 * pd.Series(keys[keys != GAP]).duplicated(keep=False).sum() > len(keys))


def repeated_means(keys: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The keys of the texts that repeat, and their mean scores, (texts, scores). `scores` is (scores, rows)."""
    by_text = pd.DataFrame(scores.T).groupby(keys)
    rows = by_text.size().to_numpy()
    means = by_text.mean()[rows >= _min_rows(rows, len(scores) // len(SCORE_MODELS))].drop(GAP, errors="ignore")
    return means.index.to_numpy(float), means.to_numpy(np.float32)


def own_effects(training: TrainingColumn, scores: np.ndarray) -> tuple[Steps, np.ndarray]:
    """Learns each text's effect beyond the other columns and its cross-fitted `scores`, which are (scores, rows).

    Returns:
        The effect of each key, and the training rows' effects, (outputs, rows). Each of those is from the rows before
        it in a random order, as in CatBoost's ordered target statistics (Prokhorenkova et al. 2018).
    """
    y, weights = scaled_response(training)
    residuals = partial_out(np.hstack([other_columns(training, y), scores.T]), weights)(y)
    keys, codes = np.unique(training.values, return_inverse=True)
    prior = _prior_weight(codes, residuals, weights)
    min_rows = _min_rows(np.bincount(codes), y.shape[1])

    def shrunk(sums: np.ndarray) -> np.ndarray:
        return sums[:, 2:] / (sums[:, 1:2] + prior) * (sums[:, :1] >= min_rows)

    terms = pd.DataFrame(np.column_stack([np.ones(len(y)), weights, weights[:, None] * residuals]), dtype=float)
    order = np.random.default_rng(0).permutation(len(y))
    shuffled = terms.iloc[order]
    before = (shuffled.groupby(codes[order]).cumsum() - shuffled).sort_index().to_numpy()
    effects = shrunk(terms.groupby(codes).sum().to_numpy())
    is_kept = effects.any(1)
    return _at_keys(keys[is_kept], effects[is_kept]), shrunk(before).T


def _min_rows(rows: np.ndarray, outputs: int) -> int:
    """The rows that a text needs to be remembered. With one, the model file would hold that row's response."""
    beyond_budget = np.sort(rows)[::-1][MAX_REMEMBERED // outputs :]
    return max(MIN_NGRAM_ROWS, 1 + int(beyond_budget.max(initial=0)))


def _prior_weight(codes: np.ndarray, residuals: np.ndarray, weights: np.ndarray) -> float:
    """The variance within texts over that between them, by the analysis of variance."""
    totals = np.bincount(codes, weights)
    means = bin_sums(codes, weights[:, None] * residuals) / totals[:, None]
    within = (weights @ (residuals - means[codes]) ** 2).sum() / max(len(codes) - len(totals), 1)
    between = (totals @ means**2).sum() - (len(totals) - 1) * within
    return float(within * (totals.sum() - totals @ totals / totals.sum()) / between) + 1e-9 if between > 0 else np.inf


def _at_keys(keys: np.ndarray, effects: np.ndarray) -> Steps:
    """The step function that is 0 but at the rising `keys`."""
    table = np.zeros((2 * len(keys) + 2, effects.shape[1]))
    table[1:-1:2] = effects
    return Steps(np.column_stack([keys, keys + 1]).ravel().astype(float), table)
