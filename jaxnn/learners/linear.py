"""Penalized generalized linear models: ridge regression and the lasso."""

from dataclasses import dataclass

from jaxnn.core.optim import solver
from jaxnn.core.optim.adamw import Regularization
from jaxnn.features.dataset import Dataset, per_dataset
from jaxnn.features.layout import Layout
from jaxnn.features.trend import with_straight_trend
from jaxnn.learners.base import Job
from jaxnn.learners.mlp import MANY_ROWS, MLP

DECAYS = [float(f"{digit}e{power}") for power in range(-5, 1) for digit in (1, 3)] + [10.0]


@dataclass(frozen=True, kw_only=True)
class Ridge(MLP):
    """A linear model with the dataset's loss and an L2 penalty."""

    name: str = "linear"
    hidden: tuple[int, ...] = ()
    trend_column: str | None = None  # a time that is never clipped, so that its line goes on

    def layout(self, dataset: Dataset) -> Layout:
        layout = super().layout(dataset)
        return layout if self.trend_column is None else _with_trend(dataset, layout, self.trend_column)


@dataclass(frozen=True, kw_only=True)
class Lasso(Ridge):
    """A linear model with the L1 penalty decay · Σ|w| (Tibshirani 1996), fitted by FISTA."""

    name: str = "lasso"
    max_steps: int = 160

    def job(self, dataset: Dataset) -> Job:
        ridge = super().job(dataset)
        return ridge._replace(
            solver=solver.Lasso(),
            hyperparameters=solver.Dials[float](
                tolerance=0.0, max_steps=self.max_steps, regularization=Regularization(sparsity=self.decay)
            ),
        )


def ridge_path(dataset: Dataset, dtype: str) -> list[Ridge]:
    """Ridge regressions over a range of decays: the baseline that a plain network is compared with."""
    if len(dataset) > MANY_ROWS:
        return [Ridge(decay=decay, max_steps=60, dtype=dtype) for decay in DECAYS[:6:2]]
    return [Ridge(decay=decay, max_steps=300, dtype=dtype) for decay in DECAYS]


@per_dataset
def _with_trend(dataset: Dataset, layout: Layout, column: str) -> Layout:
    """Cached, since only jobs with the very same layout share their encoded rows."""
    return with_straight_trend(layout, column)
