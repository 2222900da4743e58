"""For wide tables: the few inputs that a fold's own training rows speak for."""

from dataclasses import replace

import numpy as np

from jaxnn.core.rows import Rows, thin
from jaxnn.encoders.encoding import Encoding
from jaxnn.families import Family
from jaxnn.tables.operations import Products, Soften, Standardise

MOST_ROWS = 4000


def screen(family: Family, rows: Rows[np.ndarray], most: int) -> list[int]:
    """Forward selection. An input enters by its line and its bend, while it explains more than the best of as many
    useless ones would.
    """
    rows = thin(rows, MOST_ROWS)
    y = rows.y.astype(float)
    weights = rows.weights[0].astype(float)
    offset = np.zeros((family.sums, len(weights))) if rows.offset is None else rows.offset.astype(float)
    z = np.pad(family.intercept(y, weights, offset[: family.width]), (0, family.shared))[:, None] + offset
    root = np.sqrt(weights)
    residuals = root * np.asarray(family.gradient(z, y))[: family.outputs]
    # Each input's line and bend, kept at right angles to all that has entered.
    shapes = root * np.stack([rows.x, np.abs(rows.x)], dtype=float)
    least = 1e-6 * (shapes**2).sum(-1) + 1e-30
    chance = (2 * np.log(len(rows.x)) + 2) / len(weights)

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


def narrowed(encoding: Encoding, picked: list[int], width: int) -> Encoding:
    """The encoding of the picked inputs alone, filled up to `width` with inputs that are switched off."""
    positions = np.resize(picked, width)
    (soften,) = encoding.taming
    assert isinstance(soften, Soften)
    scale = np.where(np.arange(width) < len(picked), encoding.standardise.scale[positions], np.inf)
    return replace(
        encoding,
        layout=replace(encoding.layout, products=Products(encoding.layout.products.factors[positions])),
        standardise=Standardise(encoding.standardise.center[positions], scale),
        taming=(Soften(soften.limit[positions]),),
    )
