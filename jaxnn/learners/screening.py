"""Forward feature selection for wide tables, within each fold."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from jaxnn.core.types import Rows, null_model, subsample
from jaxnn.families import Family
from jaxnn.features.base import Form
from jaxnn.features.preprocessor import Preprocessor
from jaxnn.ops import Standardise
from jaxnn.stats.significance import chi_squared_limit

MAX_ROWS = 4000


def select_forward(family: Family, rows: Rows[np.ndarray], most: int) -> list[int]:
    """The positions of at most `most` inputs, by orthogonal forward selection on the null model's residuals.

    An input enters with x and |x|, for as long as it explains more than the best of as many useless inputs would.
    """
    rows = subsample(rows, MAX_ROWS)
    root, residuals = _null_residuals(family, rows)
    terms = root * np.stack([rows.x, np.abs(rows.x)], dtype=float)
    sizes = (terms**2).sum(-1)  # of each term's part that is orthogonal to all that has entered
    least = 1e-6 * sizes + 1e-30
    chance = (2 * np.log(len(rows.x)) + 2) / len(root)
    entered = np.empty((0, len(root)))  # orthonormal, by Gram-Schmidt

    def enter(term: np.ndarray) -> None:
        nonlocal entered, residuals, sizes
        direction = term - (entered @ term) @ entered
        if direction @ direction <= 1e-6 * (term @ term):  # as |x| is, if x takes two values
            return
        direction /= np.linalg.norm(direction)
        entered = np.vstack([entered, direction])
        residuals = residuals - np.outer(residuals @ direction, direction)
        sizes = sizes - (terms @ direction) ** 2

    enter(root)
    picked: list[int] = []
    while len(picked) < most:
        explained = (((terms @ residuals.T) ** 2).sum(-1) / np.where(sizes > least, sizes, np.inf)).sum(0)
        best = int(explained.argmax())
        if picked and explained[best] <= chance * (residuals**2).sum() / np.sqrt(len(residuals)):
            break
        picked.append(best)
        for term in terms[:, best]:
            enter(term)
    return picked


def _null_residuals(family: Family, rows: Rows[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The root of each row's weight, and the null model's residuals times that root: (outputs, rows)."""
    root = np.sqrt(rows.weights[0].astype(float))
    errors = family.gradient(null_model(family, rows).z, rows.y.astype(float))
    residuals = root * np.asarray(errors)[: family.outputs]
    return root, residuals


def drop_insignificant_features(
    preprocessor: Preprocessor, family: Family, rows: Rows[np.ndarray], columns: Collection[str]
) -> Preprocessor:
    """Switches off each feature of `columns` that fails a χ² test at the 1% level, given the other columns."""
    rows = subsample(rows, MAX_ROWS)
    root, residuals = _null_residuals(family, rows)
    layout = preprocessor.layout
    is_alone = (layout.products.factors[:, 1:] < 0).all(1)  # the formula's own interactions stay
    tested = [
        layout.inputs_from([other is feature for other in layout.features]) & is_alone
        for feature in layout.features
        if feature.column in columns and feature.form is not Form.KEY
    ]
    is_idle = np.any(tested, 0)
    others = rows.x[~is_idle & ~layout.inputs_of_form(Form.KEY)]
    terms = np.vstack([others, np.abs(others)])[: len(root) // 4]
    basis = _orthonormal_basis(root * np.vstack([np.ones(len(root)), terms]))
    for inputs in tested * 2:  # twice, since each that enters makes the others plainer to see
        if not is_idle[inputs].any():
            continue
        terms = root * _with_hinges(rows.x[inputs].astype(float))
        new = _orthonormal_basis(terms - terms @ basis.T @ basis)
        residuals = residuals - residuals @ basis.T @ basis
        by_chance = (residuals**2).sum() * len(new) / max(len(root) - len(basis), 1)
        if len(new) and ((residuals @ new.T) ** 2).sum() > by_chance * chi_squared_limit(len(new) * len(residuals)):
            is_idle[inputs] = False
            basis = np.vstack([basis, new])
    scale = np.where(is_idle, np.inf, preprocessor.standardise.scale)
    return replace(preprocessor, standardise=Standardise(preprocessor.standardise.center, scale))


def _with_hinges(x: np.ndarray) -> np.ndarray:
    """Adds hinges to a number or a trend, which may act in any shape. Blocks of one-hot columns or waves need none."""
    if len(x) > 2:
        return x
    return np.vstack([x, np.abs(x[0] - np.quantile(x[0], [0.2, 0.4, 0.6, 0.8])[:, None])])


def _orthonormal_basis(terms: np.ndarray) -> np.ndarray:
    """Orthonormal rows that span the same space."""
    _, sizes, directions = np.linalg.svd(terms, full_matrices=False)
    return directions[sizes > 1e-5]
