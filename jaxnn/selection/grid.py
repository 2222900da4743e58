"""Grid search for plain networks: cross-validates every combination of settings, then refits the best on all rows."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral

import numpy as np
import pandas as pd

from jaxnn.core.types import Status
from jaxnn.errors import LimitError, SettingError
from jaxnn.features.dataset import Dataset, read_labelled
from jaxnn.fitted.evaluation import Sweep
from jaxnn.learners import linear
from jaxnn.learners.additive import Additive, additive_decays
from jaxnn.learners.mlp import MLP
from jaxnn.metrics.cv import cross_fit_best, scores_by_fold
from jaxnn.metrics.scorer import as_cost
from jaxnn.selection.runner import Selection, Trainer, Trials, average
from jaxnn.selection.settings import SETTINGS, Settings
from jaxnn.selection.setup import checked_family
from jaxnn.stats.significance import mean_and_error

MAX_CANDIDATES = 100_000
MAX_FOLDS_KEPT = 20
MAX_CURVES = 50  # restarts: the pauses in which curves are recorded would slow a large batch of small networks
NO_GAIN = 0.02  # of the null model's loss
WHY_IDLE = {
    "learning_rate": 'L-BFGS and optax transformations set their own. Use solver="adam", "gd" or "rprop"',
    "activation": "a linear model has no hidden layer",
    "shortcuts": "a linear model has no layer to skip",
}


class Grid:
    """The combinations of settings to try, and an `MLP` for each."""

    def __init__(self, dataset: Dataset, settings: Settings) -> None:
        if settings.effort is not None:
            raise SettingError(
                "effort applies only to the automatic model, not to plain networks. Use restarts and grid."
            )
        values = _values_to_try(settings, len(dataset))
        if values and not dataset.folds:
            raise SettingError(
                f"Choosing {' and '.join(values)} needs folds, but folds=None. Give a value, or give folds=5."
            )
        self.settings = settings
        self.combinations = [dict(zip(values, one, strict=True)) for one in itertools.product(*values.values())]
        self.learners = _learners(dataset, settings, self.combinations)

    def sweep(self, trainer: Trainer) -> Sweep:
        """Cross-validates the combinations, and keeps no networks."""
        trials = trainer.cross_validate("Cross-validating", self.learners, keeps_params=False, scores_restarts=True)
        return self._summarise(trials)[0]

    def select(self, trainer: Trainer) -> Selection:
        """The best combination, refitted on all rows."""
        dataset = trainer.dataset
        if not dataset.folds:
            return self._refit(trainer, 0)
        is_linear = not self.settings.additive and not any(learner.hidden for learner in self.learners)
        baseline = [] if is_linear else linear.ridge_path(dataset, str(self.settings.dtype or "float32"))
        trials = trainer.cross_validate("Cross-validating", [*self.learners, *baseline], scores_restarts=True)
        sweep, best = self._summarise(trials)
        selection = self._refit(trainer, best)
        kept = range(0, len(dataset.folds), -(-len(dataset.folds) // MAX_FOLDS_KEPT))
        by_fold = average([trials.ensemble(best, fold)[0] for fold in kept], [1 / len(kept)] * len(kept))
        own = trials.out_of_fold.take(slice(len(self.learners)))
        of_baseline = trials.out_of_fold.take(slice(len(self.learners), None))
        return replace(
            selection,
            ensemble=replace(selection.ensemble, before_refit=by_fold),
            out_of_fold=cross_fit_best(trainer.scorer, own),
            linear_out_of_fold=cross_fit_best(trainer.scorer, of_baseline) if baseline else None,
            candidates=sweep.scores,
            sweep=sweep,
        )

    def _refit(self, trainer: Trainer, position: int) -> Selection:
        learner = self.learners[position]
        records_curves = learner.restarts <= MAX_CURVES
        trials = trainer.refit("Fitting", [learner], records_curves=records_curves)
        if learner.hidden and not self.settings.values_of("tolerance") and _converged_without_gain(trials):
            trials = trainer.refit("Fitting", [replace(learner, tolerance=0.0)], records_curves=records_curves)
        trials.report_divergence()
        ensemble, _ = trials.ensemble(candidate=0, fold=0)
        curves = np.array([trials.curves[fit] for fit in trials.fits_of(0, 0).tolist()])
        return Selection(
            ensemble,
            trials.termination,
            chosen=self._in_effect(position),
            curves=curves if curves.size else None,
            leader=learner,
        )

    def _given(self, position: int) -> dict[str, object]:
        """A combination's settings as the user gave them, but for those that only served other combinations."""
        given = self.settings.given() | self.combinations[position]
        return {name: value for name, value in given.items() if name not in self.learners[position].idle_settings}

    def _in_effect(self, position: int) -> dict[str, object]:
        """A combination's settings with the defaults filled in, as the summary shows them."""
        learner = self.learners[position]
        values = {name: getattr(learner, name) for name, about in SETTINGS.items() if about.in_grid}
        values |= {name: value for name, value in self._given(position).items() if name in values}
        return {
            name: value for name, value in values.items() if value is not None and name not in learner.idle_settings
        }

    def _for_refit(self, position: int) -> dict[str, object]:
        """The keywords with which `fit` trains just this combination."""
        dropped = {"grid", "metric", *(["folds"] if isinstance(self.settings.folds, Integral) else [])}
        given = self._given(position)
        return {name: value for name, value in given.items() if SETTINGS[name].shapes_result and name not in dropped}

    def _summarise(self, trials: Trials) -> tuple[Sweep, int]:
        """The tables of the combinations, which are the stage's first candidates, and the position of the best."""
        count = len(self.combinations)
        trials.report_divergence(count)
        scorer = trials.scorer
        metric = scorer.selection_metric
        oof = trials.out_of_fold.take(slice(count))
        is_complete = trials.is_complete[:count]

        scores = {}
        for name, by_fold in scores_by_fold(scorer, oof).items():
            mean, error = mean_and_error(by_fold)
            scores[name] = np.where(is_complete, mean, np.nan)
            scores[f"{name}_se"] = np.where(is_complete, error, np.nan)
        cost = as_cost(metric, scores[metric])
        if np.isinf(cost).all():  # no fold defines the score on its own, as for AUC with one row held out
            cost = scorer.cost(metric, oof.predictions, oof.y, oof.weights)
        # The loss settles ties, which are common in a score that counts errors.
        loss = as_cost(scorer.default_metric, scores[scorer.default_metric])
        best = int(np.lexsort([loss, cost, ~is_complete])[0])

        def complexity(position: int) -> tuple[float, ...]:
            return trials.plan.jobs[position].network.weight_count, -self.learners[position].decay, cost[position]

        is_within_one_error = is_complete & (cost <= cost[best] + np.nan_to_num(scores[f"{metric}_se"][best]))
        simplest = min(np.flatnonzero(is_within_one_error).tolist(), key=complexity)
        columns = {name: pd.Series([one[name] for one in self.combinations]) for name in self.combinations[0]}
        varied = pd.DataFrame(columns, range(count))
        sweep = Sweep(
            fits=_fit_table(trials, varied),
            scores=varied.assign(**scores),
            best=self._for_refit(best),
            simplest=self._for_refit(simplest),
            metric=metric,
            varied=tuple(columns),
        )
        return sweep, best


def _values_to_try(settings: Settings, rows: int) -> dict[str, Sequence[object]]:
    """The user's grid, with a small search added for `hidden` and `decay` if they were left out."""
    grid = dict(settings.grid or {})
    hidden = settings.values_of("hidden")
    if not hidden and not settings.additive:
        depth = max((len(one) for one in settings.values_of("activation") if isinstance(one, tuple)), default=1)
        grid["hidden"] = [(width,) * depth for width in _default_widths(rows)]
    if not settings.values_of("decay"):
        grid["decay"] = linear.DECAYS if hidden == [()] else _default_decays(rows)
        if settings.additive:
            grid["decay"] = additive_decays(rows)
    count = math.prod(map(len, grid.values()))
    if count > MAX_CANDIDATES:
        raise LimitError(f"The grid has {count:,} candidates, and the limit is {MAX_CANDIDATES:,}. Use a coarser one.")
    return grid


def _default_widths(rows: int) -> tuple[int, ...]:
    if rows < 500:
        return 3, 10
    if rows < 5000:
        return 3, 10, 25
    return 10, 30


def _default_decays(rows: int) -> list[float]:
    return [1e-5, 1e-4, 1e-3, 1e-2, 1e-1] if rows < 5000 else [1e-6, 1e-5, 1e-4, 1e-3]


def _learners(dataset: Dataset, settings: Settings, combinations: Sequence[Mapping[str, object]]) -> list[MLP]:
    # Each loss is adapted, and each table of validation rows is read, once for all combinations.
    losses = dict.fromkeys(settings.values_of("loss"))
    families = {loss: checked_family(loss, dataset, settings) if len(losses) > 1 else dataset.family for loss in losses}  # type: ignore[arg-type]
    validations = {id(one): _read_validation(one, dataset, settings) for one in settings.values_of("validation")}
    fixed = {name: value for name, value in settings.given().items() if SETTINGS[name].in_grid}
    if isinstance(settings.additive, tuple):
        fixed["pairs"] = settings.additive
    learners = []
    for combination in combinations:
        given = fixed | dict(combination)
        given["loss"] = families.get(given.get("loss"), dataset.family)
        given["validation"] = validations.get(id(given.get("validation")))
        learners.append((Additive if settings.additive else MLP).from_settings(dataset, **given))
    for name, reason in WHY_IDLE.items():
        if any(settings.values_of(name)) and all(name in learner.idle_settings for learner in learners):
            raise SettingError(f"{name} cannot apply: {reason}. Or leave {name} out.")
    return learners


def _read_validation(validation: object, dataset: Dataset, settings: Settings) -> float | Dataset | None:
    if validation is None or isinstance(validation, float):
        return validation
    rows = read_labelled(dataset.design, validation, None, settings.weights_column)
    return replace(rows, class_weight=dataset.class_weight, is_scaled=dataset.is_scaled)


def _converged_without_gain(refit: Trials) -> bool:
    """Near its start at zero, a network's gradient may meet the default tolerance before anything is learned."""
    null_loss = refit.null_losses[0, 0]
    has_gained = np.fmin.reduce(refit.termination.objective) < null_loss - NO_GAIN * abs(null_loss)
    return not has_gained and bool((refit.termination.status == Status.CONVERGED).any())


def _fit_table(trials: Trials, varied: pd.DataFrame) -> pd.DataFrame:
    """A row for each combination, fold and restart."""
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
