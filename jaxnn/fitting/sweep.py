"""The tables of a sweep, and its choice among the candidates."""

from collections.abc import Mapping, Sequence
from numbers import Integral

import numpy as np
import pandas as pd

from jaxnn.core.ending import Status
from jaxnn.fitting.candidates import Candidate
from jaxnn.fitting.settings import ABOUT, Settings
from jaxnn.fitting.trials import Trials
from jaxnn.results.scorer import as_cost, mean_and_error
from jaxnn.results.sweep import Sweep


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
        return candidate.network.weight_count, -candidate.dials.decay, cost[position]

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
    ending = trials.ending.take(fits)
    settings = varied.iloc[candidate].reset_index(drop=True)
    return settings.assign(
        fold=labels[fold],
        restart=restart,
        objective=ending.objective,
        steps=ending.steps,
        converged=ending.status == Status.CONVERGED,
        status=np.array([status.text for status in Status], object)[ending.status],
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
