import io

import matplotlib as mpl
import numpy as np
import pytest
from matplotlib.figure import Figure

import jaxnn
from jaxnn import plots


def drawn_text(ax):
    """The SVG, in which text that was taken for a formula falls apart into single letters."""
    with mpl.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(svg := io.StringIO(), format="svg")
    return svg.getvalue()


@pytest.fixture
def calls(regressor, binary, classifier, houses, iris, reloaded):
    regressor, binary, loaded = map(reloaded, (regressor, binary, classifier))
    return [
        (plots.boundary, loaded, iris),
        (plots.boundary, regressor, houses, ["age", "sold"]),
        (plots.sweep, classifier.sweep),
        (plots.sweep, loaded),
        (plots.sweep, regressor),
        (plots.restarts, classifier.sweep),
        (plots.restarts, loaded),
        (plots.curves, binary),
        (plots.confusion, loaded),
        (plots.roc, loaded),
        (plots.reliability, binary),
        (plots.reliability, loaded, iris[:2]),
        (plots.residuals, regressor),
        (plots.importance, loaded, iris),
        (plots.effects, regressor, houses, "sold"),
    ]


def test_every_plot_draws_after_loading_on_the_given_axes_and_leaves_no_trace(calls):
    before = dict(mpl.rcParams)
    for plot, *arguments in calls:
        ax = Figure().subplots()
        assert plot(*arguments, ax=ax) is ax
        assert ax.has_data()
        ax.figure.draw_without_rendering()
    assert dict(mpl.rcParams) == before
    assert not mpl.pyplot.get_fignums()


def test_names_are_drawn_as_typed(regressor, houses):
    towns = jaxnn.fit("town ~ .", houses, hidden=[], decay=0.01)
    for ax in (plots.importance(regressor.importance(houses)), plots.effects(regressor, houses, "$area_m$")):
        assert ">$area_m$<" in drawn_text(ax)
    by_class = (
        plots.confusion(towns),
        plots.roc(towns),
        plots.boundary(towns, houses),
        plots.effects(towns, houses, "age"),
    )
    for text in map(drawn_text, (*by_class, plots.effects(regressor.effects(houses, "town")))):
        assert ">$Cork$" in text
        assert ">_Bath" in text


def test_the_sweeps_line_holds_its_scores(classifier):
    for subject in (classifier, classifier.sweep):
        ax = plots.sweep(subject, "brier")
        np.testing.assert_allclose(ax.lines[0].get_ydata(), classifier.sweep.scores.brier)
        assert [text.get_text() for text in ax.get_xticklabels()] == ["0", "0.001", "0.01"]


def test_bars_and_cells_hold_their_tables(classifier, iris):
    table = classifier.importance(iris)
    assert [bar.get_width() for bar in plots.importance(table, top=3).patches] == table.importance[:3].tolist()
    cells = [int(text.get_text()) for text in plots.confusion(classifier).texts]
    assert cells == classifier.confusion().to_numpy().ravel().tolist()


def test_the_boundary_is_where_the_probability_is_a_half(houses):
    model = jaxnn.fit("price > 190 ~ `$area_m$` + age", houses, hidden=[], decay=0.01, folds=None)
    border = next(one for one in plots.boundary(model, houses).collections if not getattr(one, "filled", True))
    np.testing.assert_allclose(model.predict_proba(border.allsegs[0][0]), 0.5, atol=1e-3)


def test_titles_say_which_rows_are_shown(regressor, two_responses, houses, iris):
    assert "held-out" in plots.residuals(regressor).get_title("left")
    assert "held-out" not in plots.residuals(regressor, houses).get_title("left")
    points = plots.residuals(two_responses, response="Petal.Length").collections[0].get_offsets()
    np.testing.assert_allclose(points.sum(1), iris["Petal.Length"])


def test_bad_requests(regressor, linear, classifier, houses, iris):
    for message, plot, *arguments in [
        ("cannot draw a DataFrame", plots.roc, iris),
        ("needs classes", plots.roc, regressor),
        ("numeric response", plots.residuals, classifier),
        ("folds=None", plots.residuals, linear),
        ("not a score", plots.sweep, classifier.sweep, "rmse"),
        ("not a figure", plots.restarts, classifier.sweep, "rmse"),
        ("needs the rows", plots.importance, regressor),
        ("table from model.importance", plots.importance, iris),
        ("needs a column", plots.effects, regressor, houses),
        ("two different numeric", plots.boundary, regressor, houses, ["age", "town"]),
    ]:
        with pytest.raises(jaxnn.JaxnnError, match=message):
            plot(*arguments)
