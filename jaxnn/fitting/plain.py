"""Plain networks: sweep the candidates over the folds, then refit the winner's restarts on all rows."""

import itertools

import numpy as np
import pandas as pd

from jaxnn.core.engine.train import Status
from jaxnn.errors import SettingError
from jaxnn.fitting.assess import assess
from jaxnn.fitting.candidates import Candidate, full_grid, linear_baseline, plain_candidates
from jaxnn.fitting.held_out import Stack
from jaxnn.fitting.plan import Plan
from jaxnn.fitting.record import record
from jaxnn.fitting.runner import Runner
from jaxnn.fitting.sample import Sample, take_sample
from jaxnn.fitting.settings import Settings
from jaxnn.fitting.sweep import Sweep, make_sweep, report_divergence, run_folds
from jaxnn.fitting.task import Result
from jaxnn.results.fitted import Fitted, HeldOut, Members
from jaxnn.tables.folds import Fold


def _set_up(formula: str, table: pd.DataFrame, settings: Settings) -> tuple[Sample, list[Settings], list[Candidate]]:
    if "effort" in settings:
        raise SettingError("effort applies only to the automatic model, not to plain networks. Use restarts and grid.")
    sample = take_sample(formula, table, settings)
    grid = full_grid(settings, sample)
    if grid and not sample.folds:
        raise SettingError(f"Choosing {' and '.join(grid)} needs folds, but folds=None. Give a value, or give folds=5.")
    combinations = [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]
    return sample, combinations, plain_candidates(settings, combinations, sample)


def cross_validate_plain(formula: str, table: pd.DataFrame, settings: Settings) -> Sweep:
    if settings.get("folds", 5) is None:
        raise SettingError("cross_validate needs folds, but folds=None. Give folds=5, or use fit.")
    sample, combinations, candidates = _set_up(formula, table, settings)
    return make_sweep(run_folds(Stack(sample), candidates, Runner(settings)), combinations, settings)[0]


def fit_plain(formula: str, table: pd.DataFrame, settings: Settings) -> tuple[Fitted, HeldOut | None, Sweep | None]:
    sample, combinations, candidates = _set_up(formula, table, settings)
    runner, winner = Runner(settings), candidates[0]
    assessment = held_out = sweep = None
    if sample.folds:
        stack, count = Stack(sample), len(candidates)
        is_linear = all(len(candidate.network.sizes) == 2 for candidate in candidates)
        tally = run_folds(stack, candidates + ([] if is_linear else linear_baseline(settings, sample)), runner)
        sweep, best = make_sweep(tally, combinations, settings)
        winner, outputs = candidates[best], tally.outputs()
        network = stack.cross_fit_best(outputs[:count])
        assessment = assess(stack, network, None if is_linear else stack.cross_fit_best(outputs[count:]))
        held_out = stack.by_row(network)
    members, ended = _refit(sample, winner, runner)
    training = record(sample, settings, winner.settings, None if sweep is None else sweep.scores, runner.lanes, ended)
    return Fitted(sample.design, sample.scorer, (members,), True, training, assessment), held_out, sweep


def _refit(sample: Sample, candidate: Candidate, runner: Runner) -> tuple[Members, Result]:
    plan, results = Plan(sample, [Fold(None, np.arange(len(sample.y)), np.arange(0))], [candidate], keeps_all=True), []
    runner.run(plan, "Fitting", lambda fold, part, result: results.append(result))
    ended = Result.join(results)
    alive = ended.status != Status.DIVERGED
    report_divergence(ended.status, alive.any())
    objectives = ended.objective[alive]
    votes = (
        np.arange(len(objectives)) == objectives.argmin() if candidate.combine == "best" else np.ones(len(objectives))
    )
    encoding = plan.encoding(0, candidate)
    return Members(candidate.network, encoding, ended.points[alive], votes / votes.sum(), objectives), ended
