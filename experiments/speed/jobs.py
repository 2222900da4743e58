"""The sweeps that are timed, and how jaxnn and scikit-learn each run one."""

import itertools
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

FOLDS = 5
PEER_ITERATIONS = 200  # scikit-learn's default. nnet's is 100, at which its objectives are clearly worse.


class Job(NamedTuple):
    name: str
    table: pd.DataFrame  # the predictors, then `y`, which is 0 or 1, and `fold`
    widths: tuple[int, ...]
    decays: tuple[float, ...]
    restarts: int

    @property
    def fits(self) -> list[tuple[int, float, int, int]]:
        """The width, decay, fold and restart of every fit."""
        return list(itertools.product(self.widths, self.decays, range(FOLDS), range(self.restarts)))


def sweeps(data: Path | None, quick: bool) -> list[Job]:
    """The sweeps on the book's tables, or on simulated ones of the same shapes if `data` is None."""
    from experiments import esl

    mixture = _simulated_mixture() if data is None else esl.mixture(data).train
    spam = _simulated_spam() if data is None else esl.spam(data)[0].rename(columns={"spam": "y"})
    jobs = [
        Job("mixture", _with_folds(mixture), (2, 5, 10, 20), (1e-4, 3e-4, 1e-3, 3e-3, 1e-2), 10),
        Job("spam", _with_folds(spam), (5, 10), (1e-4, 1e-3, 1e-2), 4),
    ]
    return [job._replace(widths=(5,), decays=job.decays[-2:], restarts=2) for job in jobs] if quick else jobs


def _with_folds(table: pd.DataFrame) -> pd.DataFrame:
    return table.assign(fold=np.random.default_rng(0).permutation(len(table)) % FOLDS)


def _simulated_mixture() -> pd.DataFrame:
    rng = np.random.default_rng(0)
    y = np.arange(200) // 100
    centres = rng.normal(size=(2, 10, 2)) + np.eye(2)[:, None]
    x = centres[y, rng.integers(10, size=200)] + rng.normal(size=(200, 2)) / np.sqrt(5)
    return pd.DataFrame(x, columns=["x1", "x2"]).assign(y=y)


def _simulated_spam() -> pd.DataFrame:
    rng = np.random.default_rng(0)
    x = rng.exponential(size=(3065, 57)) * (rng.random((3065, 57)) < 0.25)
    score = np.tanh(x @ rng.normal(size=(57, 4)) / 3) @ rng.normal(size=4) * 4
    return pd.DataFrame(x).add_prefix("x").assign(y=(score + rng.logistic(size=3065) > np.median(score)).astype(int))


def with_jaxnn(job: Job) -> np.ndarray:
    """The training objective of each of `job.fits`. Every setting of the solver is the default."""
    import jaxnn

    grid = {"hidden": job.widths, "decay": job.decays}
    sweep = jaxnn.cross_validate("y ~ .", job.table, grid=grid, folds="fold", restarts=job.restarts, progress=False)
    return sweep.fits["objective"].to_numpy()


def with_sklearn(job: Job) -> np.ndarray:
    from joblib import Parallel, delayed

    x = job.table.drop(columns=["y", "fold"]).to_numpy()
    y = job.table["y"].to_numpy()
    fold = job.table["fold"]
    folds = []
    for held in (fold.to_numpy() == k for k in range(FOLDS)):
        scaled = (x - x[~held].mean(0)) / x[~held].std(0)
        folds.append((scaled[~held], y[~held], scaled[held]))
    tasks = (delayed(_mlp)(width, decay, restart, *folds[k]) for width, decay, k, restart in job.fits)
    return np.array(Parallel(n_jobs=-1)(tasks))


def _mlp(width: int, decay: float, seed: int, x: np.ndarray, y: np.ndarray, held_out: np.ndarray) -> float:
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.neural_network import MLPClassifier

    options = {"activation": "logistic", "solver": "lbfgs", "max_iter": PEER_ITERATIONS, "random_state": seed}
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model = MLPClassifier((width,), alpha=decay * len(x), **options).fit(x, y)
    model.predict_proba(held_out)
    return model.loss_
