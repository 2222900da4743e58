"""Plots of what drives a model: permutation importance, interactions, words, Shapley values and generalized weights."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from jaxnn._utils.validation import passes_on_to, suggests_keywords, whole_number
from jaxnn.data.frames import Names, Table, as_frame
from jaxnn.errors import SettingError
from jaxnn.explain.base import as_cells, cell_text
from jaxnn.explain.importance import Importance, find_importance
from jaxnn.explain.interactions import Interactions, Link, find_interactions
from jaxnn.explain.shapley import BASELINE, Contributions, column_labels, read_background, shapley_values
from jaxnn.explain.words import Words, find_words
from jaxnn.plots import style
from jaxnn.plots.style import Subject, explanation_of, fitted_of, label, out_of, short
from jaxnn.stats.sampling import sample_rows

if TYPE_CHECKING:
    from matplotlib.axes import Axes


ROUNDING = 1e-12  # of the prediction: a smaller contribution is zero but for rounding
MAX_POINTS = 1000
SWARM_BINS = 60


@passes_on_to(find_importance)
def importance(
    subject: Subject | pd.DataFrame,
    data: Table | None = None,
    *,
    top: int = 20,
    ax: "Axes | None" = None,
    **options: object,
) -> "Axes":
    """Bars for the `top` columns, ± one standard deviation over the shuffles.

    Args:
        subject: A model, or the table from its `importance`.
        data: With a model, the rows to shuffle.
        **options: With a model, the other arguments of `model.importance`.
        top: The most bars.
        ax: Where to draw. By default, in a new figure.

    Examples:
        >>> model = jaxnn.fit("Species ~ .", iris, hidden=[], decay=0.01)
        >>> ax = plots.importance(model, iris)
    """
    needed = ("importance", "std")
    found = explanation_of("importance", find_importance, Importance.from_frame, needed, subject, data, **options)
    return draw_importance(found, top=top, ax=ax)


def draw_importance(found: Importance, *, top: int, ax: "Axes | None") -> "Axes":
    table = found.table
    shown = table.nlargest(whole_number("top", top, 1), "importance")
    ax = _bars(ax, [label(name, 28) for name in shown.index], shown["importance"], shown["std"])
    ax.set_xlabel(f"Worsening of {label(found.metric)}")
    style.title(ax, f"Importance{out_of(len(shown), len(table), 'top')}")
    return ax


@passes_on_to(find_interactions)
def interactions(
    subject: Subject | pd.DataFrame,
    data: Table | None = None,
    *,
    top: int = 10,
    ax: "Axes | None" = None,
    **options: object,
) -> "Axes":
    """Bars for the strength of the `top` pairs of columns.

    Args:
        subject: A model, or the table from its `interactions`.
        data: With a model, the rows to average over.
        **options: With a model, the other arguments of `model.interactions`.
        top: The most bars.
        ax: Where to draw. By default, in a new figure.

    Examples:
        >>> model = jaxnn.fit("Species ~ .", iris, hidden=3, decay=0.01, restarts=2, folds=None)
        >>> ax = plots.interactions(model, iris)
    """
    needed = ("strength",)
    found = explanation_of("interactions", find_interactions, Interactions.from_frame, needed, subject, data, **options)
    return draw_interactions(found, top=top, ax=ax)


def draw_interactions(found: Interactions, *, top: int, ax: "Axes | None") -> "Axes":
    table = found.table
    if table.empty:
        raise SettingError("The model has only one column, so there is no pair to draw.")
    shown = table.nlargest(whole_number("top", top, 1), "strength")
    ax = _bars(ax, [" × ".join(label(name, 16) for name in pair) for pair in shown.index], shown["strength"])
    ax.set_xlabel("Strength" if found.link is Link.IDENTITY else f"Strength ({found.link})")
    style.title(ax, f"Pairs{out_of(len(shown), len(table), 'top')}")
    return ax


@passes_on_to(find_words)
def words(
    subject: Subject | pd.DataFrame,
    data: Table | None = None,
    column: str | None = None,
    *,
    top: int = 20,
    ax: "Axes | None" = None,
    **options: object,
) -> "Axes":
    """Bars for the `top` words of a text column. Among several outputs, each word shows the one that it raises most.

    Args:
        subject: A model, or the table from its `words`.
        data: With a model, the rows whose words to try.
        column: With a model, the text column, if it has several.
        **options: With a model, the other arguments of `model.words`.
        top: The most bars.
        ax: Where to draw. By default, in a new figure.

    Examples:
        >>> reviews = {"review": ["good tea", "bad tea", "good cake", "bad cake"] * 5, "stars": [5, 1, 4.5, 2] * 5}
        >>> model = jaxnn.fit("stars ~ text(review)", reviews, hidden=[], decay=0.01)
        >>> ax = plots.words(model, reviews)
    """
    if column is not None:
        options["column"] = column
    found = explanation_of("words", find_words, Words.from_frame, ("word", "effect"), subject, data, **options)
    return draw_words(found, top=top, ax=ax)


def draw_words(found: Words, *, top: int, ax: "Axes | None") -> "Axes":
    shown = found.leading(whole_number("top", top, 1)).sort_values("effect", ascending=False)
    if shown.empty:
        raise SettingError(f"No word of {found.column!r} is in several of these rows. Give more rows.")
    names = [label(word, 20) for word in shown["word"]]
    if "output" in shown:
        names = [f"{name} → {label(output, 20)}" for name, output in zip(names, shown["output"], strict=True)]
    ax = _bars(ax, names, shown["effect"])
    for bar, effect in zip(ax.patches[-len(names) :], shown["effect"], strict=True):
        bar.set_facecolor(style.color(int(effect < 0)))
    ax.set_xlabel(f"Change in {label(found.quantity.name)} with the word")
    style.title(ax, f"Words in {label(found.column)}")
    return ax


def _bars(ax: "Axes | None", names: list[str], lengths: pd.Series, errors: pd.Series | None = None) -> "Axes":
    ax = style.axes(ax, style.list_size(len(names)))
    whiskers = {"ecolor": style.INK, "linewidth": 0.9}
    ax.barh(range(len(names)), lengths, 0.65, xerr=errors, color=style.color(0), error_kw=whiskers)
    ax.set_yticks(range(len(names)), names)
    ax.set_ylim(len(names) - 0.4, -0.6)
    style.number_ticks(ax.xaxis)
    return ax


@suggests_keywords
def waterfall(
    subject: Subject | pd.DataFrame,
    new: Table | None = None,
    background: Table | None = None,
    *,
    row: object = None,
    output: object = None,
    top: int = 10,
    ax: "Axes | None" = None,
) -> "Axes":
    """One row's way from the baseline to its prediction, column by column.

    Args:
        subject: The table from `model.contributions`, or a model.
        new: The explained rows, whose cells are written beside the columns' names. A model needs it.
        background: With a model, the rows to compare with.
        row: The row's label in the index. By default the first.
        output: One of several classes or responses. By default the row's likeliest class, or the first response.
        top: How many columns get a bar. The others share one.
        ax: Where to draw. By default, in a new figure.

    Examples:
        >>> model = jaxnn.fit("Petal.Width ~ Petal.Length + Sepal.Width", iris, hidden=[], decay=0)
        >>> ax = plots.waterfall(model, iris[:1], iris)
    """
    found, cells = _explained("waterfall", subject, new, background, lambda index: _position(index, row))
    table, of = _of_one_output(found, output)
    baseline = table[BASELINE].iloc[0]
    values = table.iloc[0].drop(BASELINE)
    values = values.iloc[np.argsort(-values.abs().to_numpy(), kind="stable")]
    top = whole_number("top", top, 1)
    shown = values if len(values) <= top + 1 else values[:top]
    names = [_with_cell(name, cells) for name in shown.index]
    steps = shown.tolist()
    if len(shown) < len(values):
        names.append(f"{len(values) - top:,} other columns")
        steps.append(values[top:].sum())

    ends = baseline + np.cumsum([0, *steps])
    steps = [step if abs(step) > ROUNDING * np.abs(ends).max() else 0.0 for step in steps]
    places = np.arange(1, len(steps) + 1)
    ax = style.axes(ax, style.list_size(len(steps) * 5 // 4 + 2))
    colors = [style.POSITIVE if step >= 0 else style.NEGATIVE for step in steps]
    ax.barh(places, steps, 0.65, left=ends[:-1], color=colors)
    ax.vlines(ends, np.arange(len(ends)), np.arange(len(ends)) + 1, color=style.MUTED, linewidth=0.7, zorder=0)
    ax.plot(ends[[0, -1]], [0, len(ends)], "o", color=style.INK, markersize=5)
    texts = [_figure(baseline), *(_figure(step, "+") for step in steps), _figure(ends[-1])]
    rights = [baseline, *np.maximum(ends[:-1], ends[1:]), ends[-1]]
    for place, (text, right) in enumerate(zip(texts, rights, strict=True)):
        ax.annotate(text, (right, place), (5, 0), textcoords="offset points", va="center", size=style.FONT_SIZE)
    ax.set_yticks(range(len(texts)), ["Baseline", *names, "Prediction"])
    span = np.ptp(ends) or 1
    ax.set(xlabel=label(of), xlim=(ends.min() - 0.05 * span, ends.max() + 0.22 * span), ylim=(len(ends) + 0.6, -0.6))
    style.number_ticks(ax.xaxis)
    style.title(ax, f"Reasons for row {short(cell_text(table.index[0]), 24)}")
    return ax


@suggests_keywords
def contributions(
    subject: Subject | pd.DataFrame,
    new: Table | None = None,
    background: Table | None = None,
    *,
    output: object = None,
    top: int = 15,
    ax: "Axes | None" = None,
) -> "Axes":
    """A point for each row's contribution, in the columns whose contributions are largest on average.

    Args:
        subject: The table from `model.contributions`, or a model.
        new: The explained rows, whose numbers colour the points. A model needs it. Of many, 1,000 are drawn.
        background: With a model, the rows to compare with.
        output: One of several classes or responses. By default the likeliest class, or the first response.
        top: How many columns are shown.
        ax: Where to draw. By default, in a new figure.

    Examples:
        >>> model = jaxnn.fit("Petal.Width ~ Petal.Length + Sepal.Width", iris, hidden=[], decay=0)
        >>> ax = plots.contributions(model, iris[::5], iris)
    """
    found, cells = _explained("contributions", subject, new, background, _sampled)
    table, of = _of_one_output(found, output)
    sizes = table.drop(columns=BASELINE).abs().mean()
    shown = sizes.nlargest(whole_number("top", top, 1)).index

    ax = style.axes(ax, style.list_size(len(shown) * 3 // 2))
    span = np.ptp(table[shown].to_numpy()) or 1
    coloured = None
    for place, name in enumerate(shown):
        values = table[name].to_numpy()
        y = place + _swarm(values / span)
        ranks = _ranks(name, cells, len(values))
        is_gray = np.isnan(ranks)
        ax.scatter(values[is_gray], y[is_gray], s=9, color=style.MUTED, alpha=0.6, linewidths=0)
        if not is_gray.all():
            coloured = ax.scatter(values, y, s=9, c=ranks, cmap="viridis", vmin=0, vmax=1, linewidths=0)
    if coloured is not None:
        bar = ax.figure.colorbar(coloured, ax=ax, aspect=40, label="The column's value (gray: no number)")
        bar.set_ticks([0, 1], labels=["low", "high"], size=style.FONT_SIZE)
    ax.set_yticks(range(len(shown)), [label(name, 28) for name in shown])
    ax.set(xlabel=f"Contribution to {label(of, 24)}", ylim=(len(shown) - 0.4, -0.6))
    style.reference_line(ax, slope=np.inf)
    style.number_ticks(ax.xaxis)
    style.title(ax, f"Contributions{out_of(len(shown), len(sizes), 'top')}")
    return ax


def _explained(
    plot: str,
    subject: Subject | pd.DataFrame,
    new: Table | None,
    background: Table | None,
    choose: Callable[[pd.Index], np.ndarray],
) -> tuple[Contributions, pd.DataFrame | None]:
    """The contributions of the rows that `choose` picks from the index, and those rows' cells if they were given."""
    if not isinstance(subject, pd.DataFrame):
        if new is None or background is None:
            raise SettingError(f"plots.{plot} needs rows and a background, as in plots.{plot}(model, new, training).")
        fitted = fitted_of(subject, plot)
        rows = fitted.design.predictors(new)
        if not len(rows):
            raise SettingError(f"plots.{plot} has no row to draw.")
        rows = rows.take(choose(rows.index))
        shown = [as_cells(rows, name) for name in fitted.design.columns]
        found = shapley_values(fitted, rows, read_background(fitted, background))
        return found.tabulate(fitted, rows.index), pd.concat(shown, axis=1, keys=column_labels(fitted))
    if BASELINE not in subject.columns.get_level_values(-1) or background is not None or subject.empty:
        raise SettingError(f"plots.{plot} takes the table from model.contributions, or else a model and two tables.")
    chosen = choose(subject.index)
    contributions = Contributions.from_frame(subject.iloc[chosen])
    if new is None:
        return contributions, None
    cells = as_frame(new)
    if len(cells) != len(subject):
        raise SettingError(f"new has {len(cells):,} rows, but {len(subject):,} were explained. Give the same rows.")
    return contributions, cells.iloc[chosen]


def _position(index: pd.Index, row: object) -> np.ndarray:
    at = 0 if row is None else int(index.get_indexer_for([row])[0])
    if at < 0:
        raise SettingError(f"row={row!r} is not in the index, which begins with {index[:1].tolist()[0]!r}.")
    return np.array([at])


def _sampled(index: pd.Index) -> np.ndarray:
    return sample_rows(len(index), MAX_POINTS)


def _of_one_output(found: Contributions, output: object) -> tuple[pd.DataFrame, str]:
    """The contributions to one output, and its name."""
    table, quantity = found
    if table.columns.nlevels == 1:
        if output is not None:
            raise SettingError("output picks one of several classes or responses, but this has one. Leave it out.")
        return table, quantity.name
    totals = table.sum().groupby(level=0, sort=False).sum()
    if output is None:
        output = totals.idxmax() if quantity.is_by_class else totals.index[0]
    if output not in totals.index:
        raise SettingError(f"output={output!r} is not one of {', '.join(map(repr, totals.index))}.")
    return table[output], quantity.of_output(output)


def _column(name: str, cells: pd.DataFrame | None) -> pd.Series | None:
    if cells is None:
        return None
    names = Names(cells.columns)
    return cells[names.find(name)] if name in names else None


def _with_cell(name: str, cells: pd.DataFrame | None) -> str:
    column = _column(name, cells)
    if column is None:
        return label(name, 28)
    return f"{label(name, 20)} = {label(cell_text(column.iloc[0]), 24)}"


def _figure(value: float, sign: str = "") -> str:
    return (sign if value > 0 else "") + style.compact(value, 3)


def _ranks(name: str, cells: pd.DataFrame | None, rows: int) -> np.ndarray:
    """Each cell's rank from 0 to 1, or NaN for what is no number."""
    column = _column(name, cells)
    if column is None or column.dtype.kind not in "iufMm":
        return np.full(rows, np.nan)
    return ((column.rank() - 0.5) / column.count()).to_numpy(float, na_value=np.nan)


def _swarm(values: np.ndarray) -> np.ndarray:
    """Offsets that stack points of about the same value, up and down in turn."""
    bins = pd.Series(np.round(values * SWARM_BINS))
    turn = bins.groupby(bins, dropna=False).cumcount().to_numpy()
    offsets = (turn + 1) // 2 * (-1.0) ** turn
    return 0.38 * offsets / max(np.abs(offsets).max(), 4)


@suggests_keywords
def generalized_weights(
    x: np.ndarray,
    weights: np.ndarray,
    covariate: str,
    response: str,
    caption: str = "",
    *,
    limits: tuple[float | None, float | None] = (None, None),
    ax: "Axes | None" = None,
) -> "Axes":
    """Each row's generalized weight against its input `x`. A level band is a linear effect, and one at zero is none.

    Args:
        x: Each row's value of the input.
        weights: Each row's generalized weight.
        covariate: The input's name.
        response: The output's name.
        caption: Added to the title.
        limits: Of the vertical axis.
        ax: Where to draw. By default, in a new figure.

    Examples:
        >>> ax = plots.generalized_weights(np.arange(5), np.ones(5), "dose", "cured")
    """
    ax = style.axes(ax)
    finite = np.isfinite(weights)
    ax.scatter(x[finite], weights[finite], s=16, color=style.color(0), alpha=0.6, linewidths=0)
    ax.axhline(0, color=style.MUTED, linewidth=0.8, zorder=0)
    ax.set(xlabel=style.literal(covariate), ylabel="Generalized weight", ylim=limits)
    notes = [caption, "" if finite.all() else f"not finite in {np.sum(~finite)} of {len(x)} rows"]
    style.title(ax, f"Response: {response}" + (f" ({'; '.join(filter(None, notes))})" if any(notes) else ""))
    return ax
