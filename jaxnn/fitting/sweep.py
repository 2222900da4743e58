"""Cross-validation of plain networks: every candidate, fold and restart, and the tables of their scores."""

import html
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from jaxnn.core.engine.train import Status
from jaxnn.errors import JaxnnWarning, TrainingError
from jaxnn.fitting.candidates import Candidate
from jaxnn.fitting.held_out import Stack
from jaxnn.fitting.plan import Part, Plan
from jaxnn.fitting.runner import Runner
from jaxnn.fitting.settings import Settings
from jaxnn.fitting.task import Result
from jaxnn.results.scores import as_cost, mean_and_error

ADVICE = "Lower learning_rate, raise decay, leave scale=True, or use the default solver."
NOT_FOR_REFIT = ("grid", "metric", "executor", "checkpoint", "progress")


@dataclass(frozen=True, eq=False, repr=False)
class Sweep:
    """What `cross_validate` found.

    Attributes:
        fits: A row per candidate, fold and restart: the grid's settings, `fold`, `restart`, `objective`, `steps`,
            `converged`, `status` and that one network's held-out scores.
        scores: A row per candidate. Its restarts are combined in each fold, as `fit` would combine them. Each score
            is the mean over folds, and `<score>_se` is its standard error.
        best: The settings that refit the candidate with the best `metric`.
        simplest: Likewise by the one-standard-error rule: of the candidates within one standard error of the best,
            the one with the fewest weights, and then the most decay.
        metric: The score that chose.
        varied: The names of the grid's settings.
    """

    fits: pd.DataFrame
    scores: pd.DataFrame
    best: Settings
    simplest: Settings
    metric: str
    varied: tuple[str, ...]

    def _ranked(self) -> tuple[str, pd.DataFrame]:
        order = as_cost(self.metric, self.scores[self.metric].to_numpy()).argsort(kind="stable")
        shown = [name for name in self.scores if not name.endswith("_se") or name == f"{self.metric}_se"]
        return f"{len(self.fits):,} fits of {len(order):,} candidates, best {self.metric} first", self.scores.iloc[
            order
        ][shown]

    def __repr__(self) -> str:
        title, table = self._ranked()
        return f"{title}\n{table.to_string(max_rows=30, float_format='{:.4g}'.format)}"

    def _repr_html_(self) -> str:
        title, table = self._ranked()
        return f"<p>{html.escape(title)}</p>{table.to_html(max_rows=30, float_format='{:.4g}'.format)}"


class Tally:
    """Collects each lane's figures, and each candidate's combined held-out outputs, as the tiles come in."""

    def __init__(self, stack: Stack, candidates: Sequence[Candidate]) -> None:
        self.stack, self.candidates = stack, candidates
        self.restarts = np.array([candidate.restarts for candidate in candidates])
        self.first_fit = len(stack.folds) * np.concatenate([[0], self.restarts.cumsum()])
        names = ("objective", "steps", "status", *stack.sample.scorer.names)
        self.fits = {name: np.zeros(self.first_fit[-1]) for name in names}
        self.totals = stack.empty(len(candidates))
        self.counts = np.zeros((len(candidates), len(stack.folds)))
        self.lowest = np.full(self.counts.shape, np.inf)

    def __call__(self, fold: int, part: Part, result: Result) -> None:
        stack, rows = self.stack, self.stack.folds[fold]
        fits = self.first_fit[part.candidates] + fold * self.restarts[part.candidates] + part.restarts
        figures = result._asdict() | stack.sample.scorer.scores(result.held_out, stack.y[rows], stack.weights[rows])
        for name, column in self.fits.items():
            column[fits] = figures[name]
        for lane in np.flatnonzero(result.status != Status.DIVERGED):
            c = part.candidates[lane]
            if self.candidates[c].combine == "average":
                self.totals[c, rows] += result.held_out[lane]
                self.counts[c, fold] += 1
            elif result.objective[lane] < self.lowest[c, fold]:
                self.totals[c, rows], self.counts[c, fold] = result.held_out[lane], 1
                self.lowest[c, fold] = result.objective[lane]

    def outputs(self) -> np.ndarray:
        """(candidates, stack, outputs). NaN in a fold where all of a candidate's restarts diverged."""
        return self.stack.means(self.totals, self.counts)


def run_folds(stack: Stack, candidates: Sequence[Candidate], runner: Runner) -> Tally:
    plan = Plan(stack.sample, stack.sample.folds, candidates)
    tally = Tally(stack, candidates)
    runner.run(plan, "Cross-validating", tally)
    return tally


def report_divergence(status: np.ndarray, usable: bool | np.bool_) -> None:
    """Warns if some lanes diverged, and raises if those left are of no use."""
    diverged = f"{np.sum(status == Status.DIVERGED):,} of {len(status):,} fits diverged"
    if not usable:
        raise TrainingError(f"{diverged}, which leaves no model. {ADVICE}")
    if (status == Status.DIVERGED).any():
        warnings.warn(f"{diverged} and were left out. {ADVICE}", JaxnnWarning, stacklevel=2)


def make_sweep(tally: Tally, combinations: list[Settings], settings: Settings) -> tuple[Sweep, int]:
    """The tables for the grid's combinations, which are the tally's first candidates, and the position of the best."""
    count = len(combinations)
    stack, sample, fit_count = tally.stack, tally.stack.sample, tally.first_fit[count]
    figures = {name: column[:fit_count] for name, column in tally.fits.items()}
    status, complete = figures.pop("status").astype(int), tally.counts[:count].all(1)
    report_divergence(status, complete.any())

    varied = pd.DataFrame(
        {name: pd.Series([one[name] for one in combinations]) for name in combinations[0]}, range(count)
    )
    candidate = np.repeat(np.arange(count), np.diff(tally.first_fit[: count + 1]))
    fold, restart = np.divmod(np.arange(fit_count) - tally.first_fit[candidate], tally.restarts[candidate])
    ending = {
        "fold": pd.Series([fold.label for fold in sample.folds]).to_numpy()[fold],
        "restart": restart,
        "objective": figures.pop("objective"),
        "steps": figures.pop("steps").astype(int),
        "converged": status == Status.CONVERGED,
        "status": np.array([one.text for one in Status], object)[status],
    }
    fits = varied.iloc[candidate].reset_index(drop=True).assign(**ending, **figures)

    columns = {}
    for name, by_fold in stack.scores_by_fold(tally.outputs()[:count]).items():
        columns[name], columns[f"{name}_se"] = (np.where(complete, a, np.nan) for a in mean_and_error(by_fold))
    cost = as_cost(sample.metric, columns[sample.metric])
    if np.isinf(cost).all():  # no fold defines the score on its own, as for AUC with one row held out
        cost = stack.cost(tally.outputs()[:count], np.arange(len(stack.rows)))
    # The loss settles ties, which are common in a score that counts errors.
    best = int(np.lexsort([as_cost("loss", columns[sample.scorer.default_metric]), cost, ~complete])[0])
    near = np.flatnonzero(
        complete & (cost <= cost[best] + np.nan_to_num(columns[f"{sample.metric}_se"][best]))
    ).tolist()
    simplest = min(
        near, key=lambda c: (tally.candidates[c].network.weight_count, -tally.candidates[c].dials.decay, cost[c])
    )
    best_settings, simplest_settings = (
        _for_refit(settings, combinations[c], tally.candidates[c]) for c in (best, simplest)
    )
    return Sweep(fits, varied.assign(**columns), best_settings, simplest_settings, sample.metric, tuple(varied)), best


def _for_refit(settings: Settings, combination: Settings, candidate: Candidate) -> Settings:
    refit: dict[str, Any] = {
        name: value for name, value in (settings | combination).items() if name not in NOT_FOR_REFIT
    }
    if isinstance(refit.get("folds"), Integral):
        del refit["folds"]
    # A setting that served other candidates, such as the activation when the linear model wins, would be refused.
    idle = {"activation", "shortcuts", "learning_rate"} - set(candidate.settings)
    return {name: value for name, value in refit.items() if name not in idle}
