"""Interventional Shapley values of the table's own columns (Štrumbelj and Kononenko 2014).

A coalition's worth is the weighted mean prediction when its columns hold the explained row's values, and the others a
background row's. A column's Shapley value is its marginal contribution to that worth, averaged over all permutations
of the columns. Few columns allow the exact sum over coalitions. Otherwise permutations are sampled, each with one
background row, and five things save draws:

- Antithetic sampling (Mitchell et al. 2022): a permutation is paired with its reverse, which is exact for effects of
  one and of two columns.
- A permutation is predicted by one member, drawn by its ensemble weight, so that many more are affordable.
- Control variates: each column's main effect is known for every background row, and is regressed out.
- Each value is sampled only until it is precise enough, so later draws skip most columns.
- What the estimates lack of their known sum is shared out in proportion to their variances.

The method, the draws and the stopping rule depend on the model, the background and the row, and on no other row.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxnn._utils.messages import progress_bar
from jaxnn._utils.system import one_blas_thread
from jaxnn._utils.validation import refuse, whole_number
from jaxnn.data.frames import Table
from jaxnn.errors import LimitError
from jaxnn.explain.base import (
    BUDGET,
    MAX_ROWS,
    Quantity,
    as_grid,
    chunks,
    for_each_output,
    from_grid,
    prediction_cost,
    read_rows,
    with_texts,
)
from jaxnn.explain.coalitions import Grid, Mixer, member_mixer
from jaxnn.features.design import Design, Predictors
from jaxnn.fitted.record import Fitted
from jaxnn.stats.sampling import resample, sample_rows

BASELINE = "baseline"
MAX_BATCH_ROWS = 128
MAX_BATCH_VALUES = 12_800

MAX_EXACT_COLUMNS = 16
EXACT_BUDGET = BUDGET // 400  # for one row
ALWAYS_EXACT_PREDICTIONS = 1000  # for one row, whatever the model's size

# A value is done when its standard error is within both of these shares: of the standard deviation of the background's
# predictions or its row's largest value, whichever is larger, and of its row's largest value.
TOLERANCE = 0.01
OWN_TOLERANCE = 0.06
MIN_PERMUTATIONS = 48
MAX_PERMUTATIONS = 4096
MIN_STEPS = 1000  # permutations × columns, for one row
MAX_STEPS = 50_000
GOLDEN_RATIO = (5**0.5 - 1) / 2

MAX_PROBES = 64  # values of a column at which its main effect is found
PROBED_MEMBERS = 4
LEADING_COLUMNS = 4  # whose main effects are control variates for the other columns too
LEADING_MEMBERS = 12


class Contributions(NamedTuple):
    """Shapley values as a table, with what the plots need to know about it."""

    table: pd.DataFrame  # as `Model.contributions` describes it
    quantity: Quantity

    @classmethod
    def from_frame(cls, table: pd.DataFrame) -> "Contributions":
        return cls(table, Quantity.from_attrs(table))


class Background(NamedTuple):
    """The rows that an explained row is compared with."""

    grid: np.ndarray  # parsed values, (columns, rows)
    weights: np.ndarray  # they sum to 1
    design: Design  # which holds their texts


class Shapley(NamedTuple):
    """Shapley values as arrays."""

    values: np.ndarray  # (rows, columns, outputs)
    baseline: np.ndarray  # (outputs,)
    is_exact: bool
    standard_error: float  # the largest of any value
    background_rows: int

    def tabulate(self, fitted: Fitted, index: pd.Index) -> Contributions:
        baselines = np.broadcast_to(self.baseline, (len(index), 1, len(self.baseline)))
        cells = np.concatenate([self.values, baselines], axis=1).swapaxes(1, 2)
        columns = for_each_output(fitted, [*column_labels(fitted), BASELINE])
        return Contributions(pd.DataFrame(cells.reshape(len(index), len(columns)), index, columns), Quantity.of(fitted))


def contributions(
    fitted: Fitted, new: Table | Predictors, background: Table, exact: bool | None = None, seed: int = 0
) -> pd.DataFrame:
    """What `Model.contributions` gives."""
    predictors = new if isinstance(new, Predictors) else fitted.design.predictors(new)
    found = shapley_values(fitted, predictors, read_background(fitted, background, seed), exact, seed)
    table, quantity = found.tabulate(fitted, predictors.index)
    table.attrs = {
        "exact": found.is_exact,
        "standard_error": found.standard_error,
        "background_rows": found.background_rows,
        **quantity.attrs,
    }
    return table


def column_labels(fitted: Fitted) -> list[str]:
    """The predictors' names, but one called "baseline" gets a trailing underscore."""
    names = fitted.design.columns
    spare = BASELINE
    while spare in names:
        spare += "_"
    return [spare if name == BASELINE else name for name in names]


def read_background(fitted: Fitted, background: Table, seed: int = 0) -> Background:
    """A table's rows, or a sample of very many, weighted by the column that weighted the fit if it has that."""
    dataset = read_rows(fitted, background, with_response=False)
    _ = dataset.predictors.offset  # a gap in it is refused here, where the row still has its own index
    dataset = dataset.take(sample_rows(len(dataset), MAX_ROWS, whole_number("seed", seed, 0)))
    return Background(as_grid(dataset.predictors), dataset.weights / dataset.weights.sum(), dataset.design)


def shapley_values(
    fitted: Fitted, predictors: Predictors, background: Background, exact: bool | None = None, seed: int = 0
) -> Shapley:
    """The Shapley values of parsed rows."""
    fitted = with_texts(fitted, predictors.design, background.design)
    rows = as_grid(predictors)
    columns, count = rows.shape
    exact = _is_exact(fitted, exact, len(background.weights))
    predictions = fitted.predict(from_grid(fitted.design, background.grid))
    baseline = np.average(predictions, 0, background.weights)
    with one_blas_thread:
        sampler = None if exact else PermutationSampler(fitted, background, predictions, seed)
    values = np.zeros((count, columns, len(baseline)))
    standard_error = 0.0
    cells = len(baseline) * (columns if sampler is None else len(sampler.columns))
    with one_blas_thread, progress_bar(count, "Explaining", unit="rows") as bar:
        for batch in chunks(count, max(cells, MAX_BATCH_VALUES // MAX_BATCH_ROWS), MAX_BATCH_VALUES):
            totals = fitted.predict(from_grid(fitted.design, rows[:, batch])) - baseline
            if sampler is None:
                values[batch] = _exact(fitted, rows[:, batch], background, baseline, totals)
                bar.update(len(totals))
            else:
                values[batch, sampler.columns], errors = sampler.estimate(rows[:, batch], totals, bar.update)
                standard_error = float(np.fmax(standard_error, np.fmax.reduce(errors, axis=None)))
    return Shapley(values, baseline, exact, standard_error, len(background.weights))


def _is_exact(fitted: Fitted, wanted: bool | None, background_rows: int) -> bool:
    """Whether to sum over all coalitions. By default that depends on the cost of one row."""
    columns = len(fitted.design.columns)
    if wanted not in (None, True, False):
        raise refuse("exact", wanted, "True, False or None")
    if columns > MAX_EXACT_COLUMNS:
        if wanted:
            raise LimitError(
                f"Exact contributions take at most {MAX_EXACT_COLUMNS} columns, and this model has {columns:,}. "
                "Leave exact out."
            )
        return False
    if wanted is not None:
        return bool(wanted)
    predictions = (2**columns - 2) * background_rows
    return predictions <= ALWAYS_EXACT_PREDICTIONS or predictions * prediction_cost(fitted) <= EXACT_BUDGET


def _exact(
    fitted: Fitted, rows: np.ndarray, background: Background, baseline: np.ndarray, totals: np.ndarray
) -> np.ndarray:
    """Shapley's sum over all coalitions, (rows, columns, outputs). `totals` are the predictions less the baseline."""
    columns, count = rows.shape
    coalitions = np.arange(1, 2**columns - 1)  # as bits; neither the empty nor the full one, whose worth is known
    is_inside = (coalitions >> np.arange(columns)[:, None]) % 2 == 1
    sizes = is_inside.sum(0)
    # The share of permutations in which just `size` given columns come before another one.
    share = np.array([1 / (columns * math.comb(columns - 1, size)) for size in range(columns)])
    factors = np.where(is_inside, share[sizes - 1], -share[sizes])

    values = np.repeat(totals[:, None] / columns, columns, axis=1)
    for chunk in chunks(count * len(coalitions), len(background.weights) * max(columns, len(baseline))):
        row, coalition = np.divmod(np.arange(chunk.start, chunk.stop), len(coalitions))
        mixed = np.where(is_inside[:, coalition, None], rows[:, row, None], background.grid[:, None])
        predictions = fitted.predict(from_grid(fitted.design, mixed.reshape(columns, -1)))
        worth = background.weights @ predictions.reshape(len(row), -1, len(baseline)) - baseline
        np.add.at(values, row, factors.T[coalition, :, None] * worth[:, None])
    return values


class PermutationSampler:
    """Estimates Shapley values from sampled permutations. All explained rows use the same sequence of draws.

    A draw is a permutation of the columns, a background row and a member. `predictions` are the background's.
    """

    def __init__(self, fitted: Fitted, background: Background, predictions: np.ndarray, seed: int) -> None:
        ensemble = fitted.ensemble
        self.mixers = {
            position: member_mixer(fitted.design, ensemble.members[position], background.grid[:, 0])
            for position in np.flatnonzero(ensemble.weights).tolist()
        }
        # Only the columns that some member reads are permuted: the others contribute nothing.
        self.columns = np.unique(np.concatenate([mixer.sources for mixer in self.mixers.values()]))
        count = int(np.clip(MAX_STEPS // len(self.columns), MIN_PERMUTATIONS, MAX_PERMUTATIONS))
        generator = np.random.default_rng(seed)
        rows = len(background.weights)
        self.starts = np.concatenate([resample(background.weights, rows, generator) for _ in range(0, count, rows)])
        self.starts = self.starts[:count]
        # A low-discrepancy sequence gives each member its weight in any stretch of draws.
        places = (generator.random() + GOLDEN_RATIO * np.arange(count)) % 1
        ends = ensemble.weights.cumsum()
        self.members = np.searchsorted(ends / ends[-1], places, "right")
        self.permutations = generator.permuted(np.tile(np.arange(len(self.columns)), (count, 1)), axis=1)

        self.design = fitted.design
        self.background = background.grid
        self.encoded_starts: dict[int, np.ndarray] = {}  # by member, for its own draws
        self.outputs = predictions.shape[1]
        self.has_one_unit = bool(fitted.design.response.classes)  # unlike several responses
        self.spread = _weighted_moments(predictions, background.weights)[1]
        probed = np.unique(self.members[: min(PROBED_MEMBERS, count // MIN_PERMUTATIONS)])
        self.controls = ControlVariates(
            [self.mixers[member] for member in probed.tolist()],
            self.design,
            ensemble.weights,
            background,
            self.columns,
            predictions,
        )

    @np.errstate(invalid="ignore", over="ignore")  # far outside the training rows, a prediction may be infinite
    def estimate(
        self, rows: np.ndarray, totals: np.ndarray, count_done: Callable[[int], object]
    ) -> tuple[np.ndarray, np.ndarray]:
        """The values of `self.columns` and their standard errors, (rows, columns, outputs). They sum to `totals`."""
        shape = (len(totals), len(self.columns), self.outputs)
        means = np.zeros(shape)
        variances = np.zeros(shape)
        grid = Grid(self.design, rows)
        encoded = {member: self.mixers[member].encode(grid) for member in np.unique(self.members).tolist()}
        _, one_draw = self.controls.at(self.starts[:1], self.members[:1])
        regression = Regression(len(totals), one_draw.shape[1:])
        is_open = np.ones(shape[:2], bool)  # which values need more draws
        while len(active := np.flatnonzero(is_open.any(1))):
            done = regression.draws
            wanted = min(max(MIN_PERMUTATIONS, MIN_STEPS // len(self.columns), done * 3 // 2), len(self.starts))
            for chunk in chunks(wanted - done, len(active) * means[0].size + one_draw.size):
                draws = np.arange(done, wanted)[chunk]
                main_effects, controls = self.controls.at(self.starts[draws], self.members[draws])
                regression.add(active, self._marginals(rows, encoded, is_open, draws) + main_effects, controls)
            means[is_open], variances[is_open] = (found[is_open[active]] for found in regression.intercepts(active))
            is_open &= self._is_imprecise(means, np.sqrt(variances)) & (wanted < len(self.starts))
            count_done(len(active) - int(is_open.any(1).sum()))
        return _summing_to(totals, means, variances), np.sqrt(variances)

    def _is_imprecise(self, values: np.ndarray, errors: np.ndarray) -> np.ndarray:
        largest = np.abs(np.nan_to_num(values, posinf=0, neginf=0)).max(1)
        scale = np.fmax(largest, self.spread)
        if self.has_one_unit:
            largest = largest.max(1, keepdims=True)
            scale = scale.max(1, keepdims=True)
        return (errors > np.minimum(TOLERANCE * scale, OWN_TOLERANCE * largest)[:, None]).any(2)

    def _marginals(
        self, rows: np.ndarray, encoded: dict[int, np.ndarray], is_open: np.ndarray, draws: np.ndarray
    ) -> np.ndarray:
        """Marginal contributions, (rows with an open value, draws, columns, outputs). Only open ones are valid."""
        active = np.flatnonzero(is_open.any(1))
        marginals = np.zeros((len(active), len(draws), len(self.columns), self.outputs))
        explained = rows[self.columns][:, active].T[:, None]
        for member in np.unique(self.members[draws]).tolist():
            mixer = self.mixers[member]
            its_draws = np.flatnonzero(self.members == member)
            if member not in self.encoded_starts:
                self.encoded_starts[member] = mixer.encode(
                    Grid(self.design, self.background[:, self.starts[its_draws]])
                )
            at = np.flatnonzero(self.members[draws] == member)
            starts = self.encoded_starts[member][np.searchsorted(its_draws, draws[at])]
            permutations = self.permutations[draws[at]]
            sources = np.searchsorted(self.columns, mixer.sources)
            unit_ranks = permutations.argsort(1).astype(np.int32).take(sources, 1)

            # A column contributes nothing if the member ignores it, or if both rows have the same value.
            others = self.background[np.ix_(self.columns, self.starts[draws[at]])].T
            is_same = (explained == others) | (np.isnan(explained) & np.isnan(others))
            moves = ~is_same & (np.bincount(sources, minlength=len(self.columns)) > 0)
            row, draw, rank = np.nonzero(np.take_along_axis(moves, permutations[None], 2))
            column = permutations[draw, rank]

            # A step's marginal is the change since the previous step. For the first, the last step has it reversed.
            is_first = np.diff(row * len(at) + draw, prepend=-1) > 0
            previous = np.arange(len(row)) - 1
            previous[is_first] = np.flatnonzero(np.roll(is_first, -1))
            is_needed = is_open[active[row], column]
            is_needed[previous[is_needed]] = True
            needed = np.flatnonzero(is_needed)

            # The reverse permutation passes through the complementary coalitions, so one difference serves both.
            after = np.zeros((len(row), self.outputs))
            for step in (needed[chunk] for chunk in chunks(len(needed), 2, mixer.pass_rows)):
                has_joined = unit_ranks[draw[step]] <= rank[step, None].astype(np.int32)
                both = mixer.predict_exchanged(starts[draw[step]], encoded[member][active[row[step]]], has_joined)
                after[step] = (both[0] - both[1])[:, : self.outputs] / 2
            before = np.where(is_first[:, None], -after[previous], after[previous])
            marginals[row, at[draw], column] = after - before
        return marginals


class ControlVariates:
    """Functions of a draw's background row and member that predict its marginal contributions, and have mean 0.

    `mixers` stand in for the whole ensemble, and `predictions` are the background's.
    """

    def __init__(
        self,
        mixers: Sequence[Mixer],
        design: Design,
        ensemble_weights: np.ndarray,
        background: Background,
        columns: np.ndarray,
        predictions: np.ndarray,
    ) -> None:
        weights = background.weights
        ranks = predictions.argsort(0).argsort(0)  # which no outlier can sway
        mean_rank, rank_spread = _weighted_moments(ranks, weights)
        self.ranks = (ranks - mean_rank) / np.maximum(rank_spread, 1)
        probes, self.nearest = zip(*map(_probes, background.grid[columns]), strict=True)
        middle = background.grid[:, np.abs(self.ranks).sum(1).argmin()]
        effects = _main_effects(mixers, design, middle, columns, probes, predictions.shape[1])
        self.effects = [one - weights @ one[nearest] for one, nearest in zip(effects, self.nearest, strict=True)]

        everyone = np.arange(len(weights))
        own = [_weighted_moments(self._of_column(column, everyone), weights) for column in range(len(columns))]
        self.means, spreads = np.array(own).swapaxes(0, 1)
        self.spreads = np.where(spreads > 1e-9 * np.abs(self.means), spreads, np.inf)
        self.leading = np.argsort(-(spreads[..., 0] ** 2).sum(1), kind="stable")[:LEADING_COLUMNS]

        indicators = min(LEADING_MEMBERS, np.count_nonzero(ensemble_weights) - 1)
        self.members = np.argsort(-ensemble_weights, kind="stable")[:indicators]
        self.member_weights = ensemble_weights[self.members]

    def at(self, starts: np.ndarray, members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The main effects at some draws, (draws, columns, outputs), and the control variates on one more axis."""
        raw = np.stack([self._of_column(column, starts) for column in range(len(self.effects))], 1)
        own = (raw - self.means) / self.spreads
        of_leading = own[..., 0][:, self.leading].swapaxes(1, 2)[:, None]
        indicators = ((members[:, None] == self.members) - self.member_weights) / np.sqrt(self.member_weights)
        parts = (own, of_leading, indicators[:, None, None])
        controls = [np.broadcast_to(part, (*own.shape[:3], part.shape[3])) for part in parts]
        return raw[..., 0], np.concatenate(controls, -1)

    def _of_column(self, column: int, rows: np.ndarray) -> np.ndarray:
        """(rows, outputs, controls). A column's effect may grow with the prediction, or change its shape."""
        nearest = self.nearest[column][rows]
        effect = self.effects[column][nearest]
        rank = self.ranks[rows]
        place = np.broadcast_to(nearest[:, None] / len(self.effects[column]) - 0.5, effect.shape)
        return np.stack([effect, rank, effect * rank, place, place**2], -1)


class Regression:
    """Least squares of each explained row's marginal contributions on the control variates, from running sums."""

    def __init__(self, rows: int, shape: tuple[int, ...]) -> None:
        columns, outputs, controls = shape
        self.draws = 0
        self.ridge = np.diag([0.0] + [1.0] * controls)  # a control variate may not vary among the first draws
        self.gram = np.zeros((columns, outputs, *self.ridge.shape))
        self.cross = np.zeros((columns, outputs, len(self.ridge), rows))
        self.squares = np.zeros((rows, columns, outputs))

    def add(self, rows: np.ndarray, marginals: np.ndarray, controls: np.ndarray) -> None:
        """Adds draws, (rows, draws, columns, outputs). A row that is left out once must not come again."""
        x = np.insert(controls, 0, 1.0, axis=-1).transpose(1, 2, 3, 0)
        self.draws += len(controls)
        self.gram += x @ x.mT
        self.cross[..., rows] += x @ marginals.transpose(2, 3, 1, 0)
        self.squares[rows] += (marginals**2).sum(1)

    def intercepts(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The estimated means and their variances, (rows, columns, outputs)."""
        inverse = np.linalg.inv(self.gram + self.ridge)
        cross = self.cross[..., rows]
        slopes = inverse @ cross
        explained = (slopes * (2 * cross - self.gram @ slopes)).sum(2).transpose(2, 0, 1)
        noise = np.maximum(self.squares[rows] - explained, 0) / (self.draws - len(self.ridge))
        return slopes[:, :, 0].transpose(2, 0, 1), noise * inverse[..., 0, 0]


@np.errstate(invalid="ignore", over="ignore")
def _weighted_moments(values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the standard deviation over the first axis."""
    mean = np.tensordot(weights, values, 1)
    return mean, np.sqrt(np.tensordot(weights, (values - mean) ** 2, 1))


def _probes(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Some of a column's values, evenly by rank, and for each row the position of the nearest among them."""
    distinct, ranks = np.unique(values, return_inverse=True)
    count = min(len(distinct), MAX_PROBES)
    chosen = np.linspace(0, len(distinct) - 1, count).round().astype(int)
    nearest = np.linspace(0, count - 1, len(distinct)).round().astype(np.uint8)
    return distinct[chosen], nearest[ranks]


def _main_effects(
    mixers: Sequence[Mixer],
    design: Design,
    row: np.ndarray,
    columns: np.ndarray,
    probes: Sequence[np.ndarray],
    outputs: int,
) -> list[np.ndarray]:
    """For each of the `columns`, the predictions for `row` with only that column set to each of its probes."""
    counts = list(map(len, probes))
    column = np.repeat(columns, counts)
    values = np.concatenate(probes)
    found = []
    for chunk in chunks(len(values), len(row)):
        grid = Grid(design, np.where(np.arange(len(row))[:, None] == column[chunk], values[chunk], row[:, None]))
        found.append(np.mean([mixer.predict(mixer.encode(grid))[:, :outputs] for mixer in mixers], 0))
    return np.split(np.nan_to_num(np.concatenate(found), posinf=0, neginf=0), np.cumsum(counts)[:-1])


def _summing_to(totals: np.ndarray, values: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Shares out what the values lack of their totals, in proportion to their variances."""
    shares = np.where(variances.sum(1, keepdims=True) > 0, variances, 1.0)
    return values + (totals - values.sum(1))[:, None] * shares / shares.sum(1, keepdims=True)
