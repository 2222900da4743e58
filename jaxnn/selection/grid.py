"""The search for plain networks: sweep the candidates over the folds, then refit the winner's restarts on all rows.

The tables of a sweep, and its choice among the candidates.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral

import numpy as np
import pandas as pd

from jaxnn.core.types import Status
from jaxnn.data.splits import Fold
from jaxnn.errors import LimitError, SettingError
from jaxnn.features.dataset import Dataset, read_labelled
from jaxnn.fitted.sweep import Sweep
from jaxnn.learners.mlp import LINEAR_DECAYS, Candidate, linear_baseline, plain_candidate
from jaxnn.metrics.scorer import as_cost
from jaxnn.selection.search import Conclusion, Stage
from jaxnn.selection.settings import ABOUT, Settings
from jaxnn.selection.setup import Sample
from jaxnn.selection.trials import Trials
from jaxnn.stats.significance import mean_and_error

MOST_CANDIDATES = 100_000
MOST_FOLDS_KEPT = 20
MOST_CURVES = 50  # restarts: the pauses in which curves are noted would slow a large batch of small networks
NO_GAIN = 0.02  # of the loss without predictors
CANNOT_APPLY = {
    "learning_rate": 'L-BFGS and optax transformations set their own. Use solver="adam", "gd" or "rprop"',
    "activation": "a linear model has no hidden layer",
    "shortcuts": "a linear model has no layer to skip",
}


def make_sweep(trials: Trials, combinations: Sequence[Mapping[str, object]], settings: Settings) -> tuple[Sweep, int]:
    """The sweep of the grid's combinations, which are the stage's first candidates, and the position of the best."""
    count = len(combinations)
    trials.report_divergence(count)
    stack = trials.stack
    metric = stack.sample.metric
    held_out = trials.held_out()[:count]
    is_complete = trials.is_complete[:count]

    scores = {}
    for name, by_fold in stack.scores_by_fold(held_out).items():
        mean, error = mean_and_error(by_fold)
        scores[name] = np.where(is_complete, mean, np.nan)
        scores[f"{name}_se"] = np.where(is_complete, error, np.nan)
    cost = as_cost(metric, scores[metric])
    if np.isinf(cost).all():  # no fold defines the score on its own, as for AUC with one row held out
        cost = stack.cost(held_out, np.arange(len(stack.rows)))
    # The loss settles ties, which are common in a score that counts errors.
    loss_metric = stack.sample.scorer.default_metric
    best = int(np.lexsort([as_cost(loss_metric, scores[loss_metric]), cost, ~is_complete])[0])

    def complexity(position: int) -> tuple[float, ...]:
        candidate = trials.candidates[position]
        return candidate.network.weight_count, -candidate.hyperparameters.decay, cost[position]

    is_near = is_complete & (cost <= cost[best] + np.nan_to_num(scores[f"{metric}_se"][best]))
    simplest = min(np.flatnonzero(is_near).tolist(), key=complexity)
    columns = {name: pd.Series([combination[name] for combination in combinations]) for name in combinations[0]}
    varied = pd.DataFrame(columns, range(count))
    sweep = Sweep(
        fits=_fit_table(trials, varied),
        scores=varied.assign(**scores),
        best=_for_refit(settings, combinations[best], trials.candidates[best]),
        simplest=_for_refit(settings, combinations[simplest], trials.candidates[simplest]),
        metric=metric,
        varied=tuple(columns),
    )
    return sweep, best


def _fit_table(trials: Trials, varied: pd.DataFrame) -> pd.DataFrame:
    fits = np.arange(trials.first_fit[len(varied)])
    candidate = np.searchsorted(trials.first_fit, fits, "right") - 1
    fold, restart = np.divmod(fits - trials.first_fit[candidate], trials.restarts[candidate])
    labels = pd.Series([fold.label for fold in trials.plan.stage.folds]).to_numpy()
    termination = trials.termination.take(fits)
    settings = varied.iloc[candidate].reset_index(drop=True)
    return settings.assign(
        fold=labels[fold],
        restart=restart,
        objective=termination.objective,
        steps=termination.steps,
        converged=termination.status == Status.CONVERGED,
        status=np.array([status.text for status in Status], object)[termination.status],
        **{name: column[fits] for name, column in trials.scores.items()},
    )


def _for_refit(settings: Settings, combination: Mapping[str, object], candidate: Candidate) -> dict[str, object]:
    dropped = {"grid", "metric"}
    if isinstance(settings.folds, Integral):
        dropped.add("folds")
    # A setting that served other candidates, such as the activation when the linear model wins, would be refused.
    dropped |= {"activation", "shortcuts", "learning_rate"} - set(candidate.words)
    given = {**settings.given(), **combination}
    return {name: value for name, value in given.items() if ABOUT[name].shapes_result and name not in dropped}


class PlainSearch:
    def __init__(self, sample: Sample, settings: Settings) -> None:
        if settings.effort is not None:
            raise SettingError(
                "effort applies only to the automatic model, not to plain networks. Use restarts and grid."
            )
        grid = _full_grid(settings, len(sample))
        if grid and not sample.folds:
            raise SettingError(
                f"Choosing {' and '.join(grid)} needs folds, but folds=None. Give a value, or give folds=5."
            )
        self.sample = sample
        self.settings = settings
        self.combinations = [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]
        self.candidates = self._candidates()
        self._chosen: tuple[Sweep, int] | None = None

    def next_stage(self, done: Sequence[Trials]) -> Stage | None:
        is_swept = bool(self.sample.folds)
        if is_swept and not done:
            is_linear = all(candidate.network.is_linear for candidate in self.candidates)
            stage = self.sweep_stage([] if is_linear else linear_baseline(self.settings, self.sample))
            return stage._replace(keeps_points=True)
        refits = done[is_swept:]
        if not refits:
            best = self.choose(done[0])[1] if is_swept else 0
            return self._refit_stage(self.candidates[best])
        if len(refits) == 1 and self._may_be_stuck(refits[0]):
            (candidate,) = refits[0].candidates
            return self._refit_stage(
                replace(candidate, hyperparameters=candidate.hyperparameters._replace(tolerance=0.0))
            )
        return None

    def _refit_stage(self, candidate: Candidate) -> Stage:
        every_row = Fold(None, np.arange(len(self.sample)), np.arange(0))
        are_few = candidate.restarts <= MOST_CURVES
        return Stage("Fitting", [candidate], [every_row], keeps_points=True, records_curves=are_few)

    def _may_be_stuck(self, refit: Trials) -> bool:
        """Near zero, the gradient may meet the default tolerance before anything is learned."""
        (candidate,) = refit.candidates
        null_loss = refit.null_losses[0, 0]
        has_gained = np.fmin.reduce(refit.termination.objective) < null_loss - NO_GAIN * abs(null_loss)
        is_ours = not candidate.network.is_linear and not self.settings.values_of("tolerance")
        return is_ours and not has_gained and bool((refit.termination.status == Status.CONVERGED).any())

    def conclude(self, done: Sequence[Trials]) -> Conclusion:
        refit = done[-1]
        refit.report_divergence()
        members = replace(refit.members(entry=0, fold=0)[0], fold=None)
        curves = np.array([refit.curves[fit] for fit in refit.fits_of(0, 0).tolist()])
        conclusion = Conclusion(
            (members,), refit.termination, chosen=refit.candidates[0].words, curves=curves if curves.size else None
        )
        if not self.sample.folds:
            return conclusion
        swept = done[0]
        sweep, best = self.choose(swept)
        folds = range(0, len(self.sample.folds), -(-len(self.sample.folds) // MOST_FOLDS_KEPT))
        own, baseline = np.split(swept.held_out(), [len(self.candidates)])
        linear = swept.stack.cross_fit_best(baseline) if len(baseline) else None
        return replace(
            conclusion,
            network=swept.stack.cross_fit_best(own),
            linear=linear,
            tried=sweep.scores,
            fold_networks=tuple(swept.members(best, fold)[0] for fold in folds),
            sweep=sweep,
        )

    def sweep_stage(self, beside: Sequence[Candidate] = ()) -> Stage:
        return Stage("Cross-validating", [*self.candidates, *beside], self.sample.folds, scores_lanes=True)

    def choose(self, swept: Trials) -> tuple[Sweep, int]:
        """The sweep, and the position of its best candidate."""
        if self._chosen is None:
            self._chosen = make_sweep(swept, self.combinations, self.settings)
        return self._chosen

    def _candidates(self) -> list[Candidate]:
        watched = {id(value): self._watched(value) for value in self.settings.values_of("validation")}
        candidates = []
        for combination in self.combinations:
            given = replace(self.settings, **combination)  # type: ignore[arg-type]
            has_full_batches = "batch_size" in combination and given.batch_size is None
            is_exact = not given.widths or given.scale is False
            validation = watched.get(id(given.validation))
            candidates.append(plain_candidate(given, self.sample, validation, has_full_batches, is_exact))
        for name, reason in CANNOT_APPLY.items():
            if any(self.settings.values_of(name)) and not any(name in candidate.words for candidate in candidates):
                raise SettingError(f"{name} cannot apply: {reason}. Or leave {name} out.")
        return candidates

    def _watched(self, validation: object) -> float | Dataset | None:
        if validation is None or isinstance(validation, float):
            return validation
        return read_labelled(self.sample.design, validation, None, self.sample.weights_column)


def _full_grid(settings: Settings, rows: int) -> dict[str, Sequence[object]]:
    """The user's grid, with a small search added for `hidden` and `decay` if they were left out."""
    grid = dict(settings.grid or {})
    hidden = settings.values_of("hidden")
    if not hidden:
        depth = max((len(one) for one in settings.values_of("activation") if isinstance(one, tuple)), default=1)
        grid["hidden"] = [(width,) * depth for width in _default_widths(rows)]
    if not settings.values_of("decay"):
        grid["decay"] = LINEAR_DECAYS if hidden == [()] else _default_decays(rows)
    count = math.prod(map(len, grid.values()))
    if count > MOST_CANDIDATES:
        raise LimitError(f"The grid has {count:,} candidates, and the limit is {MOST_CANDIDATES:,}. Use a coarser one.")
    return grid


def _default_widths(rows: int) -> tuple[int, ...]:
    if rows < 500:
        return 3, 10
    if rows < 5000:
        return 3, 10, 25
    return 10, 30


def _default_decays(rows: int) -> list[float]:
    return [1e-5, 1e-4, 1e-3, 1e-2, 1e-1] if rows < 5000 else [1e-6, 1e-5, 1e-4, 1e-3]
