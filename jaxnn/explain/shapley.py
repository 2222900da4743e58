"""Why each row got its prediction: Shapley values of the table's own columns (Štrumbelj and Kononenko, 2014).

The worth of a set of columns is the mean prediction when they hold the row's values, and the others those of a
background row. A column's value is what it adds to that worth, averaged over all orders in which columns can join.

Shapley values by sampling. A *walk* turns a background row into the explained row, one column at a time.

Each step is a draw of that column's value. Four things make few draws enough:

- Every order of the columns is also walked backwards, which is exact for effects of one and of two columns.
- A walk asks one network, drawn by its share, and not the whole ensemble. It skips the columns that this ignores.
- What a column does alone is known for every background row, so a regression on it removes the luck of the draw.
- What the values then lack of their known sum goes to those that are least sure.

One network of an ensemble, as walks ask it. Of a wide table's columns, it often reads only a few.

Control variates: what foretells a walk's steps and has a known mean, so that a regression removes its luck.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxnn._utils.messages import progress_bar
from jaxnn._utils.validation import refuse, whole_number
from jaxnn.data.frames import Table
from jaxnn.errors import DataError, LimitError
from jaxnn.explain.base import BUDGET, MOST_ROWS, as_grid, cost_of_a_row, for_each_output, predict_grid, runs, subject
from jaxnn.features.design import Predictors
from jaxnn.features.layout import Layout
from jaxnn.features.preprocessor import Preprocessor
from jaxnn.fitted.record import Fitted
from jaxnn.ops import Fill, Products

MOST_PROBES = 64  # values of a column at which its effect alone is found
LEADING_COLUMNS = 4  # whose effects alone also foretell the steps of the others
LEADING_MEMBERS = 12

# A row is done when its standard errors are within both of these shares: of the largest value of any row, and its own.
TOLERANCE = 0.01
OWN_TOLERANCE = 0.06
FEWEST_WALKS = 48
MOST_WALKS = 4096
FEWEST_STEPS = 200_000  # of all rows together, so that a few rows get more precision at no felt cost
MOST_STEPS = 50_000  # of one row, which bounds the time on very many columns
PROBED_MEMBERS = 4
GOLDEN = (5**0.5 - 1) / 2

BASELINE = "baseline"
MOST_EXACT_COLUMNS = 16
FEW_ROWS = 20
PREDICTIONS_FOR_FEW_ROWS = 200_000  # worth waiting for, whatever the model's size
ROWS_AT_ONCE = 128
VALUES_AT_ONCE = 12_800


class Voice(NamedTuple):
    """A network that is asked about some of the design's columns. The others stay as they are in `row`."""

    network: Fitted
    row: np.ndarray  # parsed values, (all columns,)
    columns: np.ndarray  # the positions of those that are asked about
    reads: np.ndarray  # which of them can change its prediction

    def predict(self, grid: np.ndarray) -> np.ndarray:
        """From (columns, rows) to (rows, outputs)."""
        values = list(np.broadcast_to(self.row[:, None], (len(self.row), grid.shape[1])))
        for position, column in zip(self.columns, grid, strict=True):
            values[position] = column
        return predict_grid(self.network, values)


def voices(fitted: Fitted, row: np.ndarray) -> dict[int, Voice]:
    """The members that have a share, by position. All are asked about the columns that any of them reads."""
    members = np.flatnonzero(fitted.ensemble.weights).tolist()
    networks = [fitted.alone(member) for member in members]
    reads = np.array([_reads(network) for network in networks])
    columns = np.flatnonzero(reads.any(0)) if reads.any() else np.arange(1)
    each = zip(members, networks, reads, strict=True)
    return {member: Voice(_lean(network), row, columns, own[columns]) for member, network, own in each}


def _reads(network: Fitted) -> list[bool]:
    """For each of the design's columns, whether it is an offset, or behind an input that has a weight."""
    (member,) = network.ensemble.members
    layout = member.preprocessor.layout
    factors = layout.products.factors
    if member.network.is_linear:  # the lasso sets most weights to zero
        weights = member.params[0]["w"]
        factors = factors[np.asarray(weights).any(0)]
    names = {feature.column for feature in compress(layout.features, _are_among(layout, factors))}
    names |= {variable.name for variable in network.design.offsets}
    return [name in names for name in network.design.columns]


def _lean(network: Fitted) -> Fitted:
    (member,) = network.ensemble.members
    lean = replace(member, preprocessor=_without_unused_features(member.preprocessor))
    return replace(network, ensemble=replace(network.ensemble, members=(lean,)))


def _without_unused_features(preprocessor: Preprocessor) -> Preprocessor:
    """It gives the same inputs. A screened network's encoding works out every column's features, and takes a few."""
    layout = preprocessor.layout
    factors = layout.products.factors
    is_used = _are_among(layout, factors)
    is_kept = np.repeat(is_used, _parts_of_each(layout))
    renumbered = np.where(factors >= 0, is_kept.cumsum()[factors] - 1, -1)
    return replace(
        preprocessor,
        layout=Layout(tuple(compress(layout.features, is_used)), Products(renumbered)),
        fill=Fill(preprocessor.fill.value[is_kept], preprocessor.fill.is_constant[is_kept]),
    )


def _are_among(layout: Layout, factors: np.ndarray) -> np.ndarray:
    """Which features have a part among the `factors`."""
    features = np.arange(len(layout.features))
    return np.isin(features, features.repeat(_parts_of_each(layout))[factors[factors >= 0]])


def _parts_of_each(layout: Layout) -> Sequence[int]:
    return [len(feature.names) for feature in layout.features]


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
        ends = fitted.ensemble.weights.cumsum()
        members = np.searchsorted(ends / ends[-1], places, "right")
        orders = generator.permuted(np.tile(np.arange(columns), (count, 1)), axis=1)
        self.draws = Draws(starts, members, orders)
        self.outputs = predictions.shape[1]
        self.shares_a_unit = bool(fitted.design.response.classes)  # unlike several responses
        probed = [self.networks[k] for k in np.unique(members[: min(PROBED_MEMBERS, count // FEWEST_WALKS)])]
        self.controls = Controls(probed, fitted.ensemble.weights, self.background, predictions)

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


class Shapley(NamedTuple):
    """Contributions as arrays."""

    values: np.ndarray  # (rows, columns, outputs)
    baseline: np.ndarray  # (outputs,)
    is_exact: bool
    standard_error: float  # the largest of any value
    background_rows: int


def contributions(
    fitted: Fitted, new: Table | Predictors, background: Table, exact: bool | None = None, seed: int = 0
) -> pd.DataFrame:
    """A column for each predictor, and `baseline`. With several classes or responses they are (output, column)."""
    predictors = new if isinstance(new, Predictors) else fitted.design.predictors(new)
    found = shapley_values(fitted, as_grid(predictors), read_background(fitted, background, seed), exact, seed)
    baselines = np.broadcast_to(found.baseline, (len(predictors), 1, len(found.baseline)))
    cells = np.concatenate([found.values, baselines], axis=1).swapaxes(1, 2)
    columns = for_each_output(fitted, [*column_labels(fitted), BASELINE])
    table = pd.DataFrame(cells.reshape(len(predictors), len(columns)), predictors.index, columns)
    table.attrs = {
        "of": subject(fitted),
        "exact": found.is_exact,
        "standard_error": found.standard_error,
        "background_rows": found.background_rows,
    }
    return table


def column_labels(fitted: Fitted) -> list[str]:
    """The predictors' names, but one called "baseline" gets a trailing underscore."""
    names = fitted.design.columns
    spare = BASELINE
    while spare in names:
        spare += "_"
    return [spare if name == BASELINE else name for name in names]


def read_background(fitted: Fitted, background: Table, seed: int = 0) -> np.ndarray:
    """Its parsed values, (columns, rows). Of very many rows, a sample."""
    predictors = fitted.design.predictors(background)
    if not len(predictors):
        raise DataError("The background has no rows. Give the rows to compare with, such as the training table.")
    _ = predictors.offset  # a gap in it is refused here, where the row still has its own index
    generator = np.random.default_rng(whole_number("seed", seed, 0))
    if len(predictors) > MOST_ROWS:
        predictors = predictors.take(generator.choice(len(predictors), MOST_ROWS, replace=False))
    return as_grid(predictors)


def shapley_values(
    fitted: Fitted, rows: np.ndarray, background: np.ndarray, exact: bool | None = None, seed: int = 0
) -> Shapley:
    """`rows` and `background` are parsed values, (columns, rows)."""
    columns, count = rows.shape
    exact = _is_exact(fitted, exact, count, background.shape[1])
    of_background = predict_grid(fitted, background)
    baseline = of_background.mean(0)
    walks = None if exact else Walks(fitted, background, of_background, seed)
    values = np.zeros((count, columns, len(baseline)))
    standard_error = 0.0
    cells = len(baseline) * (columns if walks is None else len(walks.columns))
    at_once = int(np.clip(VALUES_AT_ONCE // cells, 1, ROWS_AT_ONCE))
    with progress_bar(count, "Explaining", unit="rows") as bar:
        for start in range(0, count, at_once):
            some = rows[:, start : start + at_once]
            totals = predict_grid(fitted, some) - baseline
            if walks is None:
                values[start : start + at_once] = _exact(fitted, some, background, baseline, totals)
                bar.update(len(totals))
            else:
                values[start : start + at_once, walks.columns], errors = walks.estimate(some, totals, bar.update)
                standard_error = float(np.fmax(standard_error, np.fmax.reduce(errors, axis=None)))
    return Shapley(values, baseline, exact, standard_error, background.shape[1])


def _is_exact(fitted: Fitted, wanted: bool | None, rows: int, background: int) -> bool:
    """It depends on sizes alone, so that results repeat."""
    columns = len(fitted.design.columns)
    if wanted not in (None, True, False):
        raise refuse("exact", wanted, "True, False or None")
    if columns > MOST_EXACT_COLUMNS:
        if wanted:
            raise LimitError(
                f"Exact contributions take at most {MOST_EXACT_COLUMNS} columns, and this model has {columns:,}. "
                "Leave exact out."
            )
        return False
    if wanted is not None:
        return bool(wanted)
    predictions = (2**columns - 2) * background * rows
    is_affordable = predictions * cost_of_a_row(fitted) <= BUDGET
    return is_affordable or (rows <= FEW_ROWS and predictions <= PREDICTIONS_FOR_FEW_ROWS)


def _exact(
    fitted: Fitted, rows: np.ndarray, background: np.ndarray, baseline: np.ndarray, totals: np.ndarray
) -> np.ndarray:
    """From the worth of every set of columns, above the baseline."""
    columns, count = rows.shape
    sets = np.arange(1, 2**columns - 1)  # neither none nor all, whose worth is known
    is_member = (sets >> np.arange(columns)[:, None]) % 2 == 1
    sizes = is_member.sum(0)
    # The share of orders in which just `size` given columns come before another one.
    chance = np.array([1 / (columns * math.comb(columns - 1, size)) for size in range(columns)])
    factors = np.where(is_member, chance[sizes - 1], -chance[sizes])

    values = np.repeat(totals[:, None] / columns, columns, axis=1)
    for run in runs(count * len(sets), background.shape[1] * max(columns, len(baseline))):
        row, of_set = np.divmod(np.arange(run.start, run.stop), len(sets))
        hybrids = np.where(is_member[:, of_set, None], rows[:, row, None], background[:, None])
        predictions = predict_grid(fitted, hybrids.reshape(columns, -1))
        worth = predictions.reshape(len(row), -1, len(baseline)).mean(1) - baseline
        np.add.at(values, row, factors.T[of_set, :, None] * worth[:, None])
    return values
