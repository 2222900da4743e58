"""Shapley values by sampling. A *walk* turns a background row into the explained row, one column at a time.

Each step is a draw of that column's value. Four things make few draws enough:

- Every order of the columns is also walked backwards, which is exact for effects of one and of two columns.
- A walk asks one network, drawn by its share, and not the whole ensemble. It skips the columns that this ignores.
- What a column does alone is known for every background row, so a regression on it removes the luck of the draw.
- What the values then lack of their known sum goes to those that are least sure.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxnn.explain.controls import Controls, Regression
from jaxnn.explain.hybrids import runs
from jaxnn.explain.voices import Voice, voices
from jaxnn.results.fitted import Fitted

# A row is done when its standard errors are within both of these shares: of the largest value of any row, and its own.
TOLERANCE = 0.01
OWN_TOLERANCE = 0.06
FEWEST_WALKS = 48
MOST_WALKS = 4096
FEWEST_STEPS = 200_000  # of all rows together, so that a few rows get more precision at no felt cost
MOST_STEPS = 50_000  # of one row, which bounds the time on very many columns
PROBED_MEMBERS = 4
GOLDEN = (5**0.5 - 1) / 2


class Draws(NamedTuple):
    """Each array has an entry per walk."""

    starts: np.ndarray  # among the background's rows
    members: np.ndarray
    orders: np.ndarray  # (walks, columns)


class Walks:
    """`background` is (columns, rows), and `predictions` are its own. All explained rows take the same walks."""

    def __init__(self, fitted: Fitted, background: np.ndarray, predictions: np.ndarray, seed: int) -> None:
        self.networks = voices(fitted, background[:, 0])
        self.columns = next(iter(self.networks.values())).columns  # the others add nothing to any row
        self.background = background[self.columns]
        columns, rows = self.background.shape
        count = int(np.clip(MOST_STEPS // columns, FEWEST_WALKS, MOST_WALKS))
        generator = np.random.default_rng(seed)
        # Every background row comes once before any comes again, and any run of walks has each member's share.
        starts = np.concatenate([generator.permutation(rows) for _ in range(-(-count // rows))])[:count]
        places = (generator.random() + GOLDEN * np.arange(count)) % 1
        ends = fitted.shares.cumsum()
        members = np.searchsorted(ends / ends[-1], places, "right")
        orders = generator.permuted(np.tile(np.arange(columns), (count, 1)), axis=1)
        self.draws = Draws(starts, members, orders)
        self.outputs = predictions.shape[1]
        self.shares_a_unit = bool(fitted.design.response.classes)  # unlike several responses
        probed = [self.networks[k] for k in np.unique(members[: min(PROBED_MEMBERS, count // FEWEST_WALKS)])]
        self.controls = Controls(probed, fitted.shares, self.background, predictions)

    @np.errstate(invalid="ignore", over="ignore")  # far outside the training rows, a prediction may be infinite
    def estimate(
        self, rows: np.ndarray, totals: np.ndarray, tell_done: Callable[[int], object]
    ) -> tuple[np.ndarray, np.ndarray]:
        """The values and their standard errors, (rows, columns, outputs), of `columns` alone.

        Each row's values sum to its `totals`.
        """
        rows = rows[self.columns]
        shape = (len(totals), len(rows), totals.shape[1])
        values = np.zeros(shape)
        errors = np.zeros(shape)
        _, of_one_walk = self.controls.of(self.draws.starts[:1], self.draws.members[:1])
        regression = Regression(len(totals), of_one_walk)
        fewest = max(FEWEST_WALKS, FEWEST_STEPS // rows.size)
        active = np.arange(len(totals))
        while len(active):
            done = regression.walks
            wanted = min(max(fewest, done * 5 // 4), len(self.draws.starts))
            for run in runs(wanted - done, len(active) * values[0].size + of_one_walk.size):
                draws = Draws(*(array[done:wanted][run] for array in self.draws))
                alone, controls = self.controls.of(draws.starts, draws.members)
                regression.add(active, self._steps(rows[:, active], draws) + alone, controls)
            means, variances = regression.at_zero(active)
            values[active] = _summing_to(totals[active], means, variances)
            errors[active] = np.sqrt(variances)

            largest = np.abs(np.nan_to_num(values, posinf=0, neginf=0)).max(1)
            if self.shares_a_unit:
                largest = largest.max(1, keepdims=True)
            allowed = np.minimum(TOLERANCE * largest.max(0), OWN_TOLERANCE * largest[active])
            goes_on = (errors[active].max(1) > allowed).any(1) & (wanted < len(self.draws.starts))
            tell_done(int(np.sum(~goes_on)))
            active = active[goes_on]
        return values, errors

    def _steps(self, rows: np.ndarray, draws: Draws) -> np.ndarray:
        """What each column adds on each row's walks, (rows, walks, columns, outputs)."""
        columns, count = rows.shape
        steps = np.zeros((count, len(draws.starts), columns, self.outputs))
        for member in np.unique(draws.members):
            row, walk = np.nonzero(np.tile(draws.members == member, (count, 1)))
            for run in runs(len(row), columns * max(columns, self.outputs)):
                starts = self.background[:, draws.starts[walk[run]]]
                orders = draws.orders[walk[run]]
                steps[row[run], walk[run]] = _both_ways(self.networks[member], starts, rows[:, row[run]], orders)
        return steps


def _both_ways(network: Voice, starts: np.ndarray, ends: np.ndarray, orders: np.ndarray) -> np.ndarray:
    """Each column's mean step on the walks in an order and in its reverse, (walks, columns, outputs)."""
    is_same = (starts == ends) | (np.isnan(starts) & np.isnan(ends))
    may_add = ~is_same.T & network.reads  # any other column is skipped
    walk, place = np.nonzero(np.take_along_axis(may_add, orders, 1))
    has_moved = orders.argsort(1).T[:, walk] <= place
    starts = starts[:, walk]
    ends = ends[:, walk]
    # The reverse walk passes through the complements of the forward walk's rows, so one difference serves both.
    forward = network.predict(np.where(has_moved, ends, starts))
    backward = network.predict(np.where(has_moved, starts, ends))
    after = (forward - backward) / 2
    before = np.roll(after, 1, axis=0)
    is_first = np.diff(walk, prepend=-1) > 0
    before[is_first] = -after[np.roll(is_first, -1)]
    steps = np.zeros((*orders.shape, after.shape[1]))
    steps[walk, orders[walk, place]] = after - before
    return steps


def _summing_to(totals: np.ndarray, values: np.ndarray, variances: np.ndarray) -> np.ndarray:
    doubt = np.where(variances.sum(1, keepdims=True) > 0, variances, 1.0)
    return values + (totals - values.sum(1))[:, None] * doubt / doubt.sum(1, keepdims=True)
