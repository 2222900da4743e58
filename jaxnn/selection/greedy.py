"""Greedy ensemble selection (Caruana et al. 2004)."""

from typing import NamedTuple

import numpy as np

from jaxnn.metrics.scorer import Scorer


class Sample(NamedTuple):
    """Rows on which candidates are compared."""

    predictions: np.ndarray  # (candidates, rows, outputs)
    y: np.ndarray
    weights: np.ndarray

    def of_candidates(self, chosen: np.ndarray) -> "Sample":
        return self._replace(predictions=self.predictions[chosen])

    def of_rows(self, chosen: np.ndarray) -> "Sample":
        return Sample(self.predictions[:, chosen], self.y[chosen], self.weights[chosen])

    def mixed_with(self, other: "Sample", share: float) -> "Sample":
        """The rows of both, with `share` of the weight on the other's."""
        return Sample(
            np.concatenate([self.predictions, other.predictions], axis=1),
            np.concatenate([self.y, other.y]),
            np.append((1 - share) * self.weights / self.weights.sum(), share * other.weights / other.weights.sum()),
        )

    def blended(self, weights: np.ndarray) -> np.ndarray:
        """The predictions, (rows, outputs), for a weight of each candidate."""
        return np.tensordot(weights, self.predictions, 1)


def select_greedily(scorer: Scorer, sample: Sample, rounds: int) -> np.ndarray:
    """The weight of each candidate. Each round adds, with replacement, the one that most improves the average."""
    # The loss settles ties, which are common in a score that counts errors.
    metrics = list(dict.fromkeys([scorer.default_metric, scorer.selection_metric]))
    counts = np.zeros(len(sample.predictions))
    total = np.zeros_like(sample.predictions[0])
    for size in range(1, rounds + 1):
        with_each = (total + sample.predictions) / size
        best = np.lexsort([scorer.cost(metric, with_each, sample.y, sample.weights) for metric in metrics])[0]
        counts[best] += 1
        total += sample.predictions[best]
    return counts / rounds
