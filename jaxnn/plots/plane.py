"""The prediction over the plane of two columns: a decision boundary, or contours."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from jaxnn._plumbing.arguments import suggests_keywords
from jaxnn.encoders.cases import Cases
from jaxnn.encoders.design import Design, Predictors
from jaxnn.encoders.encoder import Encoder
from jaxnn.errors import DataError, SettingError
from jaxnn.explain.cases import cases_of, read_cases
from jaxnn.explain.hybrids import runs, typical_row
from jaxnn.explain.importance import influence
from jaxnn.explain.labels import response_position
from jaxnn.explain.ratios import safe_log
from jaxnn.families.scores import class_probabilities
from jaxnn.plots import style
from jaxnn.plots.subjects import HasRepetitions, Subject, fitted_of, label, short, side_legend
from jaxnn.tables.frames import Table
from jaxnn.tables.levels import Label

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.collections import PathCollection

GRID = 200
MOST_POINTS = 3000
MOST_CLASSES_NAMED = 16


class Scene(NamedTuple):
    """What is drawn, whether it comes from `fit` or from `neuralnet`."""

    cases: Cases
    classes: tuple[Label, ...]
    heights: Callable[[Predictors], np.ndarray]  # (rows, responses), or a score for each class, of which the best wins
    codes: Callable[[np.ndarray], np.ndarray]  # of the observed classes
    influence: Callable[[], pd.Series]  # by column
    caption: str


@suggests_keywords
def boundary(
    model: Subject | HasRepetitions,
    data: Table,
    columns: Sequence[str] | None = None,
    *,
    response: str | None = None,
    member: int | str | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """The predicted class, or the predicted number, over the plane of two numeric columns, under the rows of `data`.

    Args:
        model: From `fit` or from `neuralnet`.
        data: The rows to draw. Other columns are held at their median, or their commonest level.
        columns: By default the two that move the prediction most.
        response: One of several numeric responses.
        member: One start alone: a plain model's network, from 0, or a repetition of `neuralnet`, from 1. By default
            the whole model, or the best repetition.
        ax: Where to draw. By default, in a new figure.

    Examples:
        >>> model = jaxnn.fit("Species ~ .", iris, hidden=[], decay=0.01)
        >>> ax = plots.boundary(model, iris, ["Petal.Length", "Petal.Width"])
    """
    scene = _of_neuralnet(model, data, member) if isinstance(model, HasRepetitions) else _of_model(model, data, member)
    cases = scene.cases
    design = cases.design
    if scene.classes and response is not None:
        raise SettingError("response picks one of several numeric responses, but this model classifies. Leave it out.")
    k = response_position(design.response, response)
    pair = _pair(design, scene, columns)
    sides = [_side(cases.predictors, column) for column in pair]
    heights = _over_plane(scene, pair, sides)

    drawn = cases.take(np.arange(0, len(cases), len(cases) // MOST_POINTS + 1))
    x, y = (_on_axis(column, side) for column, side in zip(pair, sides, strict=True))
    points = [_on_axis(column, drawn.predictors.column(column.name)) for column in pair]
    ax = style.axes(ax, (6.0, 4.6))
    if scene.classes:
        _draw_regions(ax, x, y, heights)
        _draw_classes(ax, scene, points, drawn)
    else:
        filled = ax.contourf(x, y, heights[..., k], 12, cmap=style.SEQUENTIAL)
        bar = ax.figure.colorbar(filled, ax=ax, label=label(design.response.names[k]))
        bar.ax.tick_params(labelsize=style.FONT_SIZE)
        ax.scatter(points[0], points[1], s=12, color=style.INK, edgecolors="white", linewidths=0.4)
    ax.set(xlabel=label(pair[0].name), ylabel=label(pair[1].name))
    style.suit_values(ax.xaxis, x)
    style.suit_values(ax.yaxis, y)
    notes = [scene.caption.lower(), "other columns fixed" if len(design.columns) > 2 else ""]
    title = "Decision boundary" if scene.classes else "Prediction"
    style.title(ax, f"{title} ({'; '.join(filter(None, notes))})" if any(notes) else title)
    return ax


def _of_model(model: Subject, data: Table, member: int | str | None) -> Scene:
    fitted = fitted_of(model, "boundary")
    response = fitted.design.response
    cases = read_cases(fitted, data)
    shown = fitted
    caption = ""
    if member is not None:
        position = fitted.member(member)
        shown = fitted.alone(position)
        caption = fitted.wiring(position).caption

    def heights(predictors: Predictors) -> np.ndarray:
        predictions = shown.predict(predictors)
        return safe_log(class_probabilities(predictions)) if response.classes else predictions

    # The whole model picks the plane, so that every member is drawn on the same one.
    return Scene(cases, response.classes, heights, response.codes, lambda: influence(fitted, cases).iloc[:, 0], caption)


def _of_neuralnet(nn: HasRepetitions, data: Table, member: int | str | None) -> Scene:
    columns = nn.repetitions.columns
    wiring = nn.wiring(member)
    cases = cases_of(columns.design, data)

    def heights(predictors: Predictors) -> np.ndarray:
        outputs = wiring.outputs(columns.encoding.inputs(predictors))
        return class_probabilities(outputs) if columns.labels else outputs

    def moves() -> pd.Series:
        best = nn.wiring()
        rows = cases.predictors.take(np.random.default_rng(0).permutation(len(cases))[:MOST_POINTS])
        shuffled = (rows.replace(name, np.roll(rows.column(name), 1)) for name in columns.design.columns)
        intact = best.outputs(columns.encoding.inputs(rows))
        sizes = [np.std(best.outputs(columns.encoding.inputs(one)) - intact) for one in shuffled]
        return pd.Series(sizes, columns.design.columns)

    return Scene(cases, columns.labels, heights, columns.observed_classes, moves, wiring.caption)


def _pair(design: Design, scene: Scene, names: Sequence[str] | None) -> list[Encoder]:
    if names is None:
        pair = [column for column in map(design.encoder, design.learned_columns) if not column.has_levels]
        if len(pair) > 2:
            leading = scene.influence()[[column.name for column in pair]].nlargest(2).index
            pair = [column for column in pair if column.name in leading]
    else:
        pair = [design.encoder(name) for name in ([names] if isinstance(names, str) else names)]
    if len(pair) != 2 or pair[0] is pair[1] or any(column.has_levels for column in pair):
        raise SettingError("plots.boundary needs two different numeric columns of the model. For others, use effects.")
    return pair


def _side(predictors: Predictors, column: Encoder) -> np.ndarray:
    """Values across the column's range and a little beyond, though never across zero, where a logarithm would fail."""
    values = predictors.column(column.name)
    if np.isnan(values).all():
        raise DataError(f"No row has a value of {column.name!r}. Give other rows, or other columns.")
    low = np.nanmin(values)
    high = np.nanmax(values)
    margin = (high - low) / 25 or abs(high) / 25 or 1
    start = max(low - margin, low / 2) if low >= 0 else low - margin
    return np.linspace(start, high + margin, GRID)


def _on_axis(column: Encoder, values: np.ndarray) -> np.ndarray:
    """Dates as dates. Whatever else a table shows as text stays the number that it is parsed to."""
    shown = column.in_own_units(values)
    return np.asarray(pd.DatetimeIndex(shown).tz_localize(None)) if shown.dtype.kind == "M" else values


def _over_plane(scene: Scene, pair: list[Encoder], sides: list[np.ndarray]) -> np.ndarray:
    """The heights, (y, x, outputs)."""
    predictors = scene.cases.predictors
    typical = predictors.take(slice(1))
    for name, value in zip(predictors.design.columns, typical_row(predictors), strict=True):
        typical = typical.replace(name, value)
    x, y = (values.ravel() for values in np.meshgrid(*sides))
    found = []
    for run in runs(len(x), len(predictors.values)):
        rows = typical.take(np.zeros(run.stop - run.start, int))
        found.append(scene.heights(rows.replace(pair[0].name, x[run]).replace(pair[1].name, y[run])))
    return np.concatenate(found).reshape(GRID, GRID, -1)


def _draw_regions(ax: "Axes", x: np.ndarray, y: np.ndarray, scores: np.ndarray) -> None:
    """Each class's region is where its lead over the best other class is positive, which gives smooth borders."""
    second, first = np.moveaxis(np.sort(scores)[..., -2:], -1, 0)
    for k in np.unique(scores.argmax(-1)):
        lead = scores[..., k] - np.where(scores[..., k] == first, second, first)
        ax.contourf(x, y, lead, [0, lead.max() + 1], colors=[style.color(k)], alpha=0.16)
        if lead.min() < 0 < lead.max():
            ax.contour(x, y, lead, [0], colors=[style.MUTED], linewidths=0.7)


def _draw_classes(ax: "Axes", scene: Scene, points: list[np.ndarray], cases: Cases) -> None:
    codes = np.where(cases.has_response, scene.codes(np.nan_to_num(cases.y)), -1)

    def scatter(k: int, color: str) -> "PathCollection":
        x, y = (values[codes == k] for values in points)
        return ax.scatter(x, y, s=18, color=color, marker=style.marker(k), edgecolors="white", linewidths=0.4, zorder=3)

    handles = [scatter(k, style.color(k)) for k in range(len(scene.classes))]
    if not cases.has_response.all():
        scatter(-1, style.MUTED)
    if len(handles) <= MOST_CLASSES_NAMED:
        names = cases.design.response.names
        side_legend(ax, handles, scene.classes, short(names[0]) if len(names) == 1 else "")
