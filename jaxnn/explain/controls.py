"""Control variates: what foretells a walk's steps and has a known mean, so that a regression removes its luck."""

from collections.abc import Sequence

import numpy as np

from jaxnn.explain.hybrids import runs
from jaxnn.explain.voices import Voice

MOST_PROBES = 64  # values of a column at which its effect alone is found
LEADING_COLUMNS = 4  # whose effects alone also foretell the steps of the others
LEADING_MEMBERS = 12


class Controls:
    """Of a walk's background row and its member. Over all of those, each control has mean 0 and variance 1 or 0.

    `background` is (columns, rows), and `predictions` are its own. `networks` stand in for the whole ensemble.
    """

    def __init__(
        self, networks: Sequence[Voice], shares: np.ndarray, background: np.ndarray, predictions: np.ndarray
    ) -> None:
        self.levels = _standardised(predictions.argsort(0).argsort(0))  # ranks, which no wild row can sway
        probes, self.nearest = zip(*map(_probes, background), strict=True)
        middle = background[:, np.abs(self.levels).sum(1).argmin()]
        effects = _effects_alone(networks, middle, probes)
        self.effects = [effect - effect[nearest].mean(0) for effect, nearest in zip(effects, self.nearest, strict=True)]

        everyone = np.arange(len(predictions))
        columns = range(len(background))
        sizes = np.array([self._alone(column, everyone).var(0).sum() for column in columns])
        self.leading = np.argsort(-sizes, kind="stable")[:LEADING_COLUMNS]
        own = (self._own(column, everyone) for column in columns)
        self.means, spreads = np.array([(values.mean(0), values.std(0)) for values in own]).swapaxes(0, 1)
        self.spreads = np.where(spreads > 0, spreads, np.inf)

        self.members = np.argsort(-shares, kind="stable")[: min(LEADING_MEMBERS, np.count_nonzero(shares) - 1)]
        self.shares = shares[self.members]

    def of(self, starts: np.ndarray, members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each column's effect alone at the starts, (walks, columns, outputs), and the controls on one more axis."""
        raw = np.stack([self._own(column, starts) for column in range(len(self.effects))], 1)
        own = (raw - self.means) / self.spreads
        of_leading = own[..., 0][:, self.leading].swapaxes(1, 2)[:, None]
        indicators = ((members[:, None] == self.members) - self.shares) / np.sqrt(self.shares)
        parts = (own, of_leading, indicators[:, None, None])
        controls = [np.broadcast_to(part, (*own.shape[:3], part.shape[3])) for part in parts]
        return raw[..., 0], np.concatenate(controls, -1)

    def _alone(self, column: int, rows: np.ndarray) -> np.ndarray:
        return self.effects[column][self.nearest[column][rows]]

    def _own(self, column: int, rows: np.ndarray) -> np.ndarray:
        """(rows, outputs, controls). A column's effect may grow with the prediction, or change its shape."""
        alone = self._alone(column, rows)
        level = self.levels[rows]
        place = np.broadcast_to(self.nearest[column][rows, None] / len(self.effects[column]) - 0.5, alone.shape)
        return np.stack([alone, level, alone * level, place, place**2], -1)


class Regression:
    """Of each explained row's steps on the controls, from running sums. Its value at 0 is the mean step."""

    def __init__(self, rows: int, controls: np.ndarray) -> None:
        """`controls` are those of any walks, and give the shape."""
        _, columns, outputs, count = controls.shape
        ridge = np.diag([0.0] + [1.0] * count)  # a control may not vary among the first walks
        self.walks = 0
        self.ridge = ridge
        self.gram = np.zeros((columns, outputs, *ridge.shape))
        self.cross = np.zeros((columns, outputs, len(ridge), rows))
        self.squares = np.zeros((rows, columns, outputs))

    def add(self, rows: np.ndarray, steps: np.ndarray, controls: np.ndarray) -> None:
        """`steps` are (rows, walks, columns, outputs). A row that is left out once must not come again."""
        x = np.insert(controls, 0, 1.0, axis=-1).transpose(1, 2, 3, 0)
        self.walks += len(controls)
        self.gram += x @ x.mT
        self.cross[..., rows] += x @ steps.transpose(2, 3, 1, 0)
        self.squares[rows] += (steps**2).sum(1)

    def at_zero(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The estimates and their variances, (rows, columns, outputs)."""
        inverse = np.linalg.inv(self.gram + self.ridge)
        cross = self.cross[..., rows]
        slopes = inverse @ cross
        explained = (slopes * (2 * cross - self.gram @ slopes)).sum(2).transpose(2, 0, 1)
        noise = np.maximum(self.squares[rows] - explained, 0) / (self.walks - len(self.ridge))
        return slopes[:, :, 0].transpose(2, 0, 1), noise * inverse[..., 0, 0]


def _standardised(values: np.ndarray) -> np.ndarray:
    return (values - values.mean(0)) / np.maximum(values.std(0), 1)


def _probes(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Some of a column's values, evenly by rank, and for each row the position of the nearest among them."""
    distinct, ranks = np.unique(values, return_inverse=True)
    count = min(len(distinct), MOST_PROBES)
    chosen = np.linspace(0, len(distinct) - 1, count).round().astype(int)
    nearest = np.linspace(0, count - 1, len(distinct)).round().astype(np.uint8)
    return distinct[chosen], nearest[ranks]


def _effects_alone(networks: Sequence[Voice], row: np.ndarray, probes: Sequence[np.ndarray]) -> list[np.ndarray]:
    """For each column, the predictions for `row` with only that column set to each of its probes."""
    counts = list(map(len, probes))
    column = np.repeat(np.arange(len(probes)), counts)
    values = np.concatenate(probes)
    found = []
    for run in runs(len(values), len(row)):
        grid = np.where(np.arange(len(row))[:, None] == column[run], values[run], row[:, None])
        found.append(np.mean([network.predict(grid) for network in networks], 0))
    return np.split(np.nan_to_num(np.concatenate(found), posinf=0, neginf=0), np.cumsum(counts)[:-1])
