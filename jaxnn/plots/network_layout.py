"""Where a network diagram's parts go. All is in inches, so that labels can be kept apart by their real sizes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxnn.plots import style
from jaxnn.plots.subjects import short
from jaxnn.results.wiring import Wiring

MOST_LINKS = 300  # into one layer: more would hide the strong ones
LONGEST_NAME = 36
SMALLEST_TYPE = 5.5  # points
LINE = 1.35 / 72  # inches that a line of text takes, per point of type
HEAD = 0.3  # inches, for the caption
FOOT = 0.4  # for the key
GAP = 0.06  # beside a label


class Links(NamedTuple):
    """Each is a quadratic Bézier curve, straight unless it skips a layer."""

    controls: np.ndarray  # (links, 3, 2)
    weights: np.ndarray

    def at(self, shares: np.ndarray) -> np.ndarray:
        """The points at `shares` of the way along each link, (links, shares, 2)."""
        return np.column_stack([(1 - shares) ** 2, 2 * shares * (1 - shares), shares**2]) @ self.controls


def suitable_size(wiring: Wiring, show_weights: bool | None) -> tuple[float, float]:
    """Inches that suit the network."""
    sizes = wiring.network.sizes
    stretch = 1.4 if show_weights else 1.0
    names = sum(max(text_width(short(name, LONGEST_NAME), style.FONT_SIZE) for name in side) for side in _ends(wiring))
    height = max(min(0.55 * stretch * max(sizes), 7.0), min(0.115 * max(sizes[0], sizes[-1]), 12.0), 1.6)
    span = max(1.7 * stretch, 0.36 * height)
    return names + 0.8 + float(np.clip(span * (len(sizes) - 1), 3.4, 16.0)), height + HEAD + FOOT + 0.35


def _ends(wiring: Wiring) -> tuple[Sequence[str], Sequence[str]]:
    return wiring.input_names, wiring.output_names


def text_width(text: str, points: float) -> float:
    """In inches, with some slack: small type is drawn on whole pixels."""
    from matplotlib.font_manager import FontProperties
    from matplotlib.textpath import text_to_path

    return 1.08 * text_to_path.get_text_width_height_descent(text, FontProperties(size=points), False)[0] / 72


def type_for(names: Sequence[str], height: float, width: float) -> tuple[float, float]:
    """The size of type at which a column of names fits, and the inches that it then takes across."""
    across = max(text_width(short(name, LONGEST_NAME), 1) for name in names[:1000])
    fitting = min((height - HEAD - FOOT - 0.35) / len(names) / LINE, 0.3 * width / max(across, 1e-3))
    points = float(np.clip(fitting, SMALLEST_TYPE, style.FONT_SIZE))
    return points, points * across


def place_units(
    wiring: Wiring, width: float, height: float, intercept: bool
) -> tuple[list[np.ndarray], np.ndarray, np.ndarray]:
    """The centres of each layer's units and of the intercepts' units, and the radius in each layer."""
    sizes = np.array(wiring.network.sizes)
    left, right = (min(type_for(names, height, width)[1] + 0.14 + 2 * GAP, 0.4 * width) for names in _ends(wiring))
    xs = np.linspace(left, width - right, len(sizes))
    top = height - HEAD - 0.35 * intercept
    room = max(top - FOOT, 0.1)
    pitches = np.minimum(room / sizes, max(room / 4, 0.75))
    units = [
        np.column_stack([np.full(size, x), top - room / 2 - pitch * (np.arange(size) - (size - 1) / 2)])
        for x, size, pitch in zip(xs, sizes, pitches, strict=True)
    ]
    ones = np.column_stack([xs[:-1] + 0.4 * np.diff(xs), np.full(len(xs) - 1, top + 0.2)])
    return units, ones if intercept else ones[:0], np.minimum(0.4 * pitches, min(0.14, (xs[1] - xs[0]) / 4))


def lay_links(wiring: Wiring, units: list[np.ndarray], ones: np.ndarray) -> tuple[Links, int]:
    """The links to draw, weakest first, and how many the network has."""
    parts = []
    total = 0
    heights = np.vstack(units)[:, 1]
    for layer, arrays in enumerate(wiring.params):
        sources = np.vstack(units[: layer + 1] if wiring.network.shortcuts else units[layer : layer + 1])
        matrix = arrays["w"]
        if len(ones):
            sources = np.vstack([sources, ones[layer]])
            matrix = np.column_stack([matrix, arrays["b"]])
        count = int(np.count_nonzero(matrix))
        strongest = np.argsort(-np.abs(matrix), axis=None, kind="stable")[: min(count, MOST_LINKS)]
        unit, source = np.unravel_index(strongest, matrix.shape)
        start = sources[source]
        end = units[layer + 1][unit]
        middle = (start + end) / 2
        # A shortcut bows away from the centre line, so that it does not seem to pass through the units between.
        outwards = np.where(middle[:, 1] > heights.mean() + 1e-9, 0.6, -0.6)
        middle[:, 1] += outwards * (start[:, 0] < units[layer][0, 0])
        parts.append((np.stack([start, middle, end], 1), matrix[unit, source]))
        total += count
    links = Links(*map(np.concatenate, zip(*parts, strict=True)))
    order = np.argsort(np.abs(links.weights), kind="stable")
    return Links(*(array[order] for array in links)), total
