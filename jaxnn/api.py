"""The front door: `fit`, `cross_validate` and `load`."""

import os
from typing import Any

import pandas as pd

from jaxnn import storage
from jaxnn.errors import FormulaError
from jaxnn.fitting.automatic import fit_automatic
from jaxnn.fitting.plain import cross_validate_plain, fit_plain
from jaxnn.fitting.settings import check_settings, selects_plain
from jaxnn.fitting.sweep import Sweep
from jaxnn.model import Model
from jaxnn.results.fitted import Fitted
from jaxnn.tables.frames import as_frame, join


def fit(formula: Any, data: Any, **settings: Any) -> Model:
    """Encodes a table, then tunes, restarts, cross-validates and averages networks on it.

    Call it as `fit("y ~ .", table)` or `fit(X, y)`. A table is a pandas or polars frame, an array, or a file's path.

    With no settings this is the automatic model. Any setting of the network or its solver, or a `grid`, selects
    plain networks instead; `hidden` and `decay`, if left out, are then chosen by cross-validation.

    Args:
        hidden: Layer widths: 5 or [5] is one layer, [5, 4] two, and [] a linear model.
        activation: "logistic", "tanh", "relu", "silu", "softplus", a JAX function, or a list with one per layer.
        decay: λ in: mean loss + λ/2 · Σ‖W‖².
        loss: "cross_entropy", "squared", "absolute", "huber", "poisson", a quantile such as 0.9, or a JAX function
            of (output, target).
        solver: "lbfgs", "rprop", "adam", "gd", or an optax transformation.
        max_steps, tolerance, learning_rate, batch_size: The solver's settings.
        init, dtype, penalty, shortcuts: "fan_in" or "normal"; "float32" or "float64"; "l2" or "elimination"; whether
            links skip layers.
        validation: A share of the rows, or a table, that is watched to stop training early.
        restarts, combine: The number of random starts, and whether to "average" them or keep the "best".
        folds: A count, a label per row, a column of labels, a scikit-learn splitter, or None.
        groups: A column or an array. Rows of one group stay in one fold.
        grid, metric: Candidates for settings, as {"decay": [0, 0.01]}, and the held-out score that chooses.
        effort: The automatic model's work, as a multiple of the default.
        weights, class_weight: A column or an array; "balanced" or a mapping.
        task: "classification" or "regression", where the response leaves it open.
        scale: False leaves numeric inputs and the response as they are.
        missing: Further spellings of a missing cell.
        seed: The same seed gives the same model.
        executor, checkpoint, progress: A `concurrent.futures.Executor`; a folder to resume from; the progress bar.

    Raises:
        JaxnnError: A `ValueError` that names the column, row or setting at fault.
    """
    settings = check_settings(settings)
    fit_kind = fit_plain if selects_plain(settings) else fit_automatic
    return Model(*fit_kind(*_formula_and_table(formula, data), settings))


def cross_validate(formula: Any, data: Any, **settings: Any) -> Sweep:
    """Trains plain networks for every candidate, fold and restart as one batched computation, and scores them.

    It takes the arguments of `fit`. `fit(formula, data, **sweep.best)` then fits the winner on all rows.
    """
    settings = check_settings(settings)
    return cross_validate_plain(*_formula_and_table(formula, data), settings)


def load(path: str | os.PathLike[str], *, activation: Any = None, loss: Any = None) -> Any:
    """Opens a saved `Model`, or a saved result of `neuralnet`. The file holds data only, and nothing in it is run.

    Args:
        activation: Your own activation, or the list of them, if the model was fitted with one.
        loss: Your own loss, likewise. Only the score "loss" needs it.

    Raises:
        FileError: The file is damaged, foreign, too new or too large, or needs `activation`.
    """
    saved = storage.load(path, activation, loss)
    return Model(saved) if isinstance(saved, Fitted) else saved


def _formula_and_table(first: Any, second: Any) -> tuple[str, pd.DataFrame]:
    if isinstance(first, str):
        return first, as_frame(second)
    if isinstance(second, str):
        raise FormulaError('The formula comes first, as in fit("y ~ .", table).')
    return join(first, second)
