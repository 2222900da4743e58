"""Predicted survival beside what was observed."""

from typing import TYPE_CHECKING

import numpy as np

from jaxnn._plumbing.arguments import suggests_keywords
from jaxnn.explain.cases import read_cases
from jaxnn.plots import style
from jaxnn.plots.subjects import Subject, fitted_of, label, source
from jaxnn.results.meaning import survival_family
from jaxnn.tables.frames import Table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

GROUPS = ("high risk", "middle", "low risk")


@suggests_keywords
def survival(model: Subject, data: Table | None = None, *, ax: "Axes | None" = None) -> "Axes":
    """For each third of the rows by predicted risk: the mean predicted curve, and Kaplan-Meier's estimate as points.

    Args:
        model: A model of `Surv(time, event)`.
        data: The rows to show. By default the held-out ones, also after `load`.
        ax: Where to draw.

    Examples:
        >>> dose = np.tile([1, 2, 3], 20)
        >>> patients = {"dose": dose, "days": np.arange(60) + 20 * dose, "died": [1, 1, 0, 1] * 15}
        >>> model = jaxnn.fit("Surv(days, died) ~ dose", patients, hidden=[], decay=0.01)
        >>> ax = plots.survival(model)
    """
    fitted = fitted_of(model, "survival")
    family = survival_family(fitted, "plots.survival")
    if data is None:
        curves = fitted.assessed("Without data, plots.survival").calibration
    else:
        cases = read_cases(fitted, data).labelled("plots.survival")
        curves = family.calibration(fitted.predict_distribution(cases.predictors), cases.y, cases.weights)
    assert curves is not None
    ax = style.axes(ax)
    lines = []
    for group, (predicted, observed) in enumerate(curves):
        lines += ax.plot([0, *family.knots], np.append(1, predicted), color=style.color(group), linewidth=1.6)
        ax.scatter(family.knots, observed, s=16, color=style.color(group), edgecolors="white", linewidths=0.4, zorder=3)
    points = ax.scatter([], [], s=16, color=style.INK)
    style.legend(ax, [*lines, points], [*GROUPS[: len(lines)], "Kaplan-Meier"], loc="best")
    ax.set(xlabel=label(fitted.design.response.names[0]), ylabel="Share without the event", ylim=(-0.02, 1.02))
    style.title(ax, f"Survival, {source(data)}")
    return ax
