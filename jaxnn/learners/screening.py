"""Where inputs are many for the rows: those that a fold's own training rows speak for."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from jaxnn.core.types import Rows, null_model, subsample
from jaxnn.families import Family
from jaxnn.features.base import Form
from jaxnn.features.preprocessor import Preprocessor
from jaxnn.ops import Products, SoftClip, Standardise

MOST_ROWS = 4000


def screen(family: Family, rows: Rows[np.ndarray], most: int) -> list[int]:
    """Forward selection. An input enters by its line and its bend, while it explains more than the best of as many
    useless ones would.
    """
    rows = subsample(rows, MOST_ROWS)
    root, residuals = _unexplained(family, rows)
    # Each input's line and bend, kept at right angles to all that has entered.
    shapes = root * np.stack([rows.x, np.abs(rows.x)], dtype=float)
    least = 1e-6 * (shapes**2).sum(-1) + 1e-30
    chance = (2 * np.log(len(rows.x)) + 2) / len(root)

    def take_out(direction: np.ndarray) -> None:
        direction = direction / (np.linalg.norm(direction) or 1)
        for values in (residuals, shapes):
            values -= (values @ direction)[..., None] * direction

    take_out(root)
    picked: list[int] = []
    while len(picked) < most:
        sizes = (shapes**2).sum(-1)
        explained = (((shapes @ residuals.T) ** 2).sum(-1) / np.where(sizes > least, sizes, np.inf)).sum(0)
        best = int(explained.argmax())
        if picked and explained[best] <= chance * (residuals**2).sum() / np.sqrt(len(residuals)):
            break
        picked.append(best)
        take_out(shapes[0, best].copy())
        take_out(shapes[1, best].copy())
    return picked


def _unexplained(family: Family, rows: Rows[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The root of each row's weight, and times that its errors, (outputs, rows), under a model without predictors."""
    root = np.sqrt(rows.weights[0].astype(float))
    errors = family.gradient(null_model(family, rows).z, rows.y.astype(float))
    residuals = root * np.asarray(errors)[: family.outputs]
    return root, residuals


def without_idle_features(
    preprocessor: Preprocessor, family: Family, rows: Rows[np.ndarray], columns: Collection[str]
) -> Preprocessor:
    """Switches off those features of `columns` that explain no more than chance, beside the other columns."""
    rows = subsample(rows, MOST_ROWS)
    root, residuals = _unexplained(family, rows)
    layout = preprocessor.layout
    is_alone = (layout.products.factors[:, 1:] < 0).all(1)  # the formula's own interactions stay
    doubted = [
        layout.inputs_from([other is feature for other in layout.features]) & is_alone
        for feature in layout.features
        if feature.column in columns and feature.form is not Form.KEY
    ]
    is_idle = np.any(doubted, 0)
    others = rows.x[~is_idle & ~layout.inputs_of_form(Form.KEY)]
    shapes = np.vstack([others, np.abs(others)])[: len(root) // 4]
    basis = _directions(root * np.vstack([np.ones(len(root)), shapes]))
    for inputs in doubted * 2:  # twice, since each that enters makes the others plainer to see
        if not is_idle[inputs].any():
            continue
        shapes = root * _with_bends(rows.x[inputs].astype(float))
        new = _directions(shapes - shapes @ basis.T @ basis)
        residuals = residuals - residuals @ basis.T @ basis
        by_chance = (residuals**2).sum() * len(new) / max(len(root) - len(basis), 1)
        if len(new) and ((residuals @ new.T) ** 2).sum() > by_chance * _rarely_above(len(new) * len(residuals)):
            is_idle[inputs] = False
            basis = np.vstack([basis, new])
    scale = np.where(is_idle, np.inf, preprocessor.standardise.scale)
    return replace(preprocessor, standardise=Standardise(preprocessor.standardise.center, scale))


def _with_bends(x: np.ndarray) -> np.ndarray:
    """Indicators and waves come in blocks. A number alone, or a trend, may act in any shape."""
    if len(x) > 2:
        return x
    return np.vstack([x, np.abs(x[0] - np.quantile(x[0], [0.2, 0.4, 0.6, 0.8])[:, None])])


def _directions(shapes: np.ndarray) -> np.ndarray:
    """At right angles and of unit length, spanning the same space."""
    _, sizes, directions = np.linalg.svd(shapes, full_matrices=False)
    return directions[sizes > 1e-5]


def _rarely_above(degrees: int) -> float:
    """The 99th percentile of χ² over its degrees of freedom (Wilson and Hilferty 1931)."""
    variance = 2 / (9 * degrees)
    return float((1 - variance + 2.33 * variance**0.5) ** 3)


def narrowed(preprocessor: Preprocessor, picked: list[int], width: int) -> Preprocessor:
    """The encoding of the picked inputs alone, filled up to `width` with inputs that are switched off."""
    positions = np.resize(picked, width)
    (soften,) = preprocessor.clipping
    assert isinstance(soften, SoftClip)
    scale = np.where(np.arange(width) < len(picked), preprocessor.standardise.scale[positions], np.inf)
    return replace(
        preprocessor,
        layout=replace(preprocessor.layout, products=Products(preprocessor.layout.products.factors[positions])),
        standardise=Standardise(preprocessor.standardise.center[positions], scale),
        clipping=(SoftClip(soften.limit[positions]),),
    )
