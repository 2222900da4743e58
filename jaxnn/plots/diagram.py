"""The network diagram. It is laid out in inches, so that labels can be kept apart by their real sizes."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxnn._utils.validation import passes_on_to, suggests_keywords
from jaxnn.errors import DataError, LimitError, SettingError
from jaxnn.fitted.record import Wiring
from jaxnn.plots import style
from jaxnn.plots.style import HasRepetitions, Subject, label, short

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.typing import ColorType


MAX_LINKS = 300  # into one layer: more would hide the strong ones
MAX_NAME_LENGTH = 36
MIN_FONT_SIZE = 5.5  # points
LINE = 1.35 / 72  # inches that a line of text takes, per point of type
HEAD = 0.3  # inches, for the caption
FOOT = 0.4  # for the key
GAP = 0.06  # beside a label

FEW_LINKS = 40  # up to here, the weights are written on them by default
MAX_LABELS = 300
MAX_PANELS = 100
WEIGHT_FONT_SIZE = 7.0  # points
NOTE_FONT_SIZE = 7.5
BIAS_RADIUS = 0.09  # of the units that stand for an intercept


class Links(NamedTuple):
    """The links as arrays. Each is a quadratic Bézier curve, straight unless it skips a layer."""

    controls: np.ndarray  # (links, 3, 2)
    weights: np.ndarray

    def at(self, shares: np.ndarray) -> np.ndarray:
        """The points at `shares` of the way along each link, (links, shares, 2)."""
        return np.column_stack([(1 - shares) ** 2, 2 * shares * (1 - shares), shares**2]) @ self.controls


@suggests_keywords
def network(
    subject: Subject | HasRepetitions | Wiring,
    *,
    member: int | str | None = None,
    ax: "Axes | None" = None,
    intercept: bool = True,
    show_weights: bool | None = None,
    col_hidden: "ColorType | None" = None,
) -> "Axes":
    """Draws a network: blue links are positive, orange ones negative, and wider ones larger.

    Args:
        subject: A plain model from `fit`, a result of `neuralnet`, or a `Wiring`.
        member: Which of its networks to draw, by default the best.
        ax: Where to draw. By default, in a new figure.
        intercept: Whether to draw the biases, as links from units marked 1.
        show_weights: Whether to write the weights on the links, largest first and as far as there is room. By
            default they are written on a small network.
        col_hidden: A matplotlib colour for the hidden units.

    Examples:
        >>> model = jaxnn.fit("Species ~ .", iris, hidden=3, decay=0.01, restarts=2, folds=None)
        >>> ax = plots.network(model)
    """
    wiring = _wiring(subject, member)
    _check(wiring, intercept, show_weights, col_hidden)
    if ax is None:
        ax = _panels(1, _figure_size(wiring, show_weights))[0]
    ax.set_axis_off()
    if (figure := ax.get_figure()) and (engine := figure.get_layout_engine()):
        engine.execute(figure.figure)  # settles the size of the caller's Axes
    width, height = np.multiply(ax.get_position().size, ax.figure.bbox.size) / ax.figure.dpi
    ax.set(xlim=(0, width), ylim=(0, height))

    units, ones, radii = _place_units(wiring, width, height, intercept)
    links, total = _lay_links(wiring, units, ones)
    _draw_links(ax, links)
    hidden_color = style.FAINT if col_hidden is None else col_hidden
    for layer, (points, radius) in enumerate(zip(units, radii, strict=True)):
        is_hidden = 0 < layer < len(units) - 1
        _draw_units(ax, points, radius, hidden_color if is_hidden else "white")
    if intercept:
        _draw_units(ax, ones, BIAS_RADIUS, "white")
        for x, y in ones:
            ax.text(x, y, "1", ha="center", va="center_baseline", size=WEIGHT_FONT_SIZE, color=style.MUTED, zorder=4)
    _name_units(ax, wiring.input_names, units[0], -radii[0] - GAP, height, width)
    _name_units(ax, wiring.output_names, units[-1], radii[-1] + GAP, height, width)

    count = len(links.weights)
    notes = []
    if count < total:
        notes.append(f"The strongest {count:,} of {total:,} links.")
    if show_weights or (show_weights is None and count <= FEW_LINKS):
        discs = [*zip(units, radii, strict=True), (ones, BIAS_RADIUS)]
        written = _write_weights(ax, links, np.vstack([np.hstack([p - r, p + r]) for p, r in discs]))
        if written < count:
            notes.append(f"Room for {written:,} of {count:,} weights.")
    _annotate(ax, wiring.caption, links.weights, " ".join(notes), width, height)
    return ax


@passes_on_to(network)
def networks(wirings: Sequence[Wiring], **options: Any) -> "Figure":
    """Draws networks of one shape side by side.

    Args:
        wirings: One for each network, from a model's `wiring`.
        **options: Those of `network`.

    Examples:
        >>> model = jaxnn.fit("Species ~ .", iris, hidden=3, decay=0.01, restarts=2, folds=None)
        >>> figure = plots.networks([model.wiring(0), model.wiring(1)])
    """
    if not 0 < len(wirings) <= MAX_PANELS:
        raise LimitError(f"A figure holds 1 to {MAX_PANELS} networks, not {len(wirings):,}. Draw them one at a time.")
    panels = _panels(len(wirings), _figure_size(wirings[0], options.get("show_weights")))
    for wiring, ax in zip(wirings, panels, strict=True):
        network(wiring, ax=ax, **options)
    return panels[0].figure.figure


def _figure_size(wiring: Wiring, show_weights: bool | None) -> tuple[float, float]:
    """A figure's size in inches that suits the network."""
    sizes = wiring.network.sizes
    stretch = 1.4 if show_weights else 1.0
    names = sum(
        max(_text_width(short(name, MAX_NAME_LENGTH), style.FONT_SIZE) for name in side) for side in _ends(wiring)
    )
    height = max(min(0.55 * stretch * max(sizes), 7.0), min(0.115 * max(sizes[0], sizes[-1]), 12.0), 1.6)
    span = max(1.7 * stretch, 0.36 * height)
    return names + 0.8 + float(np.clip(span * (len(sizes) - 1), 3.4, 16.0)), height + HEAD + FOOT + 0.35


def _ends(wiring: Wiring) -> tuple[Sequence[str], Sequence[str]]:
    return wiring.input_names, wiring.output_names


def _text_width(text: str, points: float) -> float:
    """A text's width in inches, with some slack: small type is drawn on whole pixels."""
    from matplotlib.font_manager import FontProperties
    from matplotlib.textpath import text_to_path

    return 1.08 * text_to_path.get_text_width_height_descent(text, FontProperties(size=points), False)[0] / 72


def _font_size(names: Sequence[str], height: float, width: float) -> tuple[float, float]:
    """The size of type at which a column of names fits, and the inches that it then takes across."""
    across = max(_text_width(short(name, MAX_NAME_LENGTH), 1) for name in names[:1000])
    fitting = min((height - HEAD - FOOT - 0.35) / len(names) / LINE, 0.3 * width / max(across, 1e-3))
    points = float(np.clip(fitting, MIN_FONT_SIZE, style.FONT_SIZE))
    return points, points * across


def _place_units(
    wiring: Wiring, width: float, height: float, intercept: bool
) -> tuple[list[np.ndarray], np.ndarray, np.ndarray]:
    """The centres of each layer's units and of the intercepts' units, and the radius in each layer."""
    sizes = np.array(wiring.network.sizes)
    left, right = (min(_font_size(names, height, width)[1] + 0.14 + 2 * GAP, 0.4 * width) for names in _ends(wiring))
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


def _lay_links(wiring: Wiring, units: list[np.ndarray], ones: np.ndarray) -> tuple[Links, int]:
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
        strongest = np.argsort(-np.abs(matrix), axis=None, kind="stable")[: min(count, MAX_LINKS)]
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


def _wiring(subject: object, member: int | str | None) -> Wiring:
    if isinstance(subject, Wiring):
        if member is not None:
            raise SettingError("A Wiring is a single network, so member cannot apply. Leave it out.")
        return subject
    if not hasattr(subject, "wiring"):
        raise SettingError(f"Cannot draw a {type(subject).__name__}. Give a model from fit, or a result of neuralnet.")
    return subject.wiring(member)


def _check(wiring: Wiring, intercept: object, show_weights: object, col_hidden: object) -> None:
    from matplotlib.colors import is_color_like

    if intercept not in (True, False) or show_weights not in (True, False, None):
        raise SettingError(f"intercept={intercept!r} and show_weights={show_weights!r} must be True or False.")
    if col_hidden is not None and not is_color_like(col_hidden):
        raise SettingError(f'col_hidden={col_hidden!r} is not a colour. Give a name such as "blue", or "#0072B2".')
    if not all(np.isfinite(np.asarray(array)).all() for layer in wiring.params for array in layer.values()):
        raise DataError("This network has weights that are not finite, so it cannot be drawn. Choose another member.")


def _panels(count: int, size: tuple[float, float]) -> list["Axes"]:
    """Axes that fill a new figure, and that no layout engine will resize."""
    columns = math.ceil(math.sqrt(count))
    rows = math.ceil(count / columns)
    figure, grid = style.subplots(rows, columns, (columns * size[0], rows * size[1]), squeeze=False)
    figure.set_layout_engine(None)
    figure.subplots_adjust(0, 0, 1, 1, 0, 0)
    for spare in grid.flat[count:]:
        spare.remove()
    return list(grid.flat[:count])


def _colors(weights: np.ndarray) -> list[str]:
    return [style.POSITIVE if weight > 0 else style.NEGATIVE for weight in weights]


def _draw_links(ax: "Axes", links: Links) -> None:
    from matplotlib.collections import LineCollection
    from matplotlib.colors import to_rgba_array

    # The root keeps ordinary weights visible beside the few huge ones of an unpenalized network.
    strength = np.sqrt(np.abs(links.weights) / np.abs(links.weights).max(initial=0))
    sparsity = min(1, 2 * FEW_LINKS / max(len(strength), 1)) ** 0.4
    colors = to_rgba_array(_colors(links.weights))
    colors[:, 3] = 0.45 * sparsity + (0.9 - 0.45 * sparsity) * strength ** (1 / sparsity)
    widths = 0.2 + sparsity * (0.25 + 3 * strength**1.5)
    ax.add_collection(LineCollection(list(links.at(np.linspace(0, 1, 17))), colors=colors, linewidths=widths, zorder=1))


def _draw_units(ax: "Axes", points: np.ndarray, radius: float, color: "ColorType") -> None:
    outline = {"edgecolors": style.INK, "linewidths": min(0.9, 12 * radius)}
    ax.scatter(*points.T, s=(144 * radius) ** 2, facecolors=color, zorder=3, **outline)  # type: ignore[misc, arg-type]


def _name_units(
    ax: "Axes", names: Sequence[str], points: np.ndarray, shift: float, height: float, width: float
) -> None:
    """Where even small type would overlap, only every second, third, … unit is named."""
    size, _ = _font_size(names, height, width)
    stride = math.ceil(0.95 * size * LINE / (points[0, 1] - points[1, 1])) if len(names) > 1 else 1
    side = "right" if shift < 0 else "left"
    for name, (x, y) in zip(names[::stride], points[::stride], strict=True):
        ax.text(x + shift, y, label(name, MAX_NAME_LENGTH), ha=side, va="center", size=size, color=style.INK)


def _write_weights(ax: "Axes", links: Links, taken: np.ndarray) -> int:
    """Writes each weight at the first clear spot along its link. `taken` holds boxes as (left, bottom, right, top)."""
    shares = np.linspace(0.12, 0.88, 39)
    spots = links.at(shares[np.argsort(np.abs(shares - 0.3), kind="stable")])
    backing = {"facecolor": "white", "edgecolor": "none", "pad": 0.6}
    written = 0
    for weight, centres in zip(links.weights[::-1][:MAX_LABELS], spots[::-1], strict=False):
        text = f"{weight:.3g}".replace("-", "−")
        half = np.array([_text_width(text, WEIGHT_FONT_SIZE) + GAP, WEIGHT_FONT_SIZE * LINE + GAP / 3]) / 2
        boxes = np.hstack([centres - half, centres + half])
        overlaps = (boxes[:, None, :2] < taken[:, 2:]) & (boxes[:, None, 2:] > taken[:, :2])
        hits = np.count_nonzero(overlaps.all(2), axis=1) > 0
        if not hits.all():
            x, y = centres[hits.argmin()]
            (color,) = _colors(np.array([weight]))
            ax.text(x, y, text, ha="center", va="center", size=WEIGHT_FONT_SIZE, color=color, bbox=backing, zorder=2)
            taken = np.vstack([taken, boxes[hits.argmin()]])
            written += 1
    return written


def _annotate(ax: "Axes", caption: str, weights: np.ndarray, note: str, width: float, height: float) -> None:
    """The caption above, and below it the key and what was left out. Type shrinks to fit a narrow Axes."""

    def write(x: float, y: float, text: str, size: float, color: str = style.MUTED) -> float:
        ax.text(x, y, style.literal(text), va="center", size=size, color=color)
        return x + _text_width(text, size) + 2 * GAP

    def fitting(text: str, size: float) -> float:
        return min(size, (width - 6 * GAP) / _text_width(text, 1))

    if caption:
        write(GAP, height - HEAD / 2, caption, fitting(caption, style.FONT_SIZE + 1), style.INK)
    if note:
        write(GAP, 0.7 * FOOT, note, fitting(note, NOTE_FONT_SIZE))
    widest = f"widest: {np.abs(weights).max(initial=0):.3g}"
    key = {"— positive": style.POSITIVE, "— negative": style.NEGATIVE, widest: style.MUTED}
    x = GAP
    size = fitting(" ".join(key), NOTE_FONT_SIZE)
    for text, color in key.items():
        x = write(x, 0.28 * FOOT, text, size, color)
