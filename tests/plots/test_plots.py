import io

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import jaxnn
from jaxnn import plots
from jaxnn.explain.shapley import BASELINE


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
        (plots.effects, regressor, houses, ["town", "sold"]),
        (plots.effects, loaded, iris, ["Petal.Width", "Sepal.Width"]),
        (plots.effects, regressor.effects(houses, "town", "ice")),
        (plots.effects, loaded.effects(iris, "Petal.Width", "ice")),
        (plots.interactions, regressor, houses),
        (plots.waterfall, regressor, houses, houses[:20]),
        (plots.waterfall, loaded.contributions(iris[:2], iris[::10])),
        (plots.contributions, regressor, houses[:30], houses[:20]),
        (plots.precision_recall, binary),
        (plots.gains, binary, houses),
        (plots.observed, regressor),
        (plots.over_time, regressor, houses),
        (plots.over_time, binary, houses, "sold"),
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
        ("needs two classes", plots.gains, classifier),
        ("no column of dates", plots.over_time, classifier, iris),
        ("needs rows and a background", plots.waterfall, regressor, houses),
        ("table from model.contributions", plots.contributions, iris),
        ("two different numeric", plots.boundary, regressor, houses, ["age", "town"]),
    ]:
        with pytest.raises(jaxnn.JaxnnError, match=message):
            plot(*arguments)


def test_the_waterfall_runs_from_the_baseline_to_the_prediction(regressor, houses):
    ax = plots.waterfall(regressor, houses, houses[:20], row=50, top=2)
    baseline = regressor.predict(houses[:20]).mean()
    assert ax.patches[0].get_x() == pytest.approx(baseline)
    assert baseline + sum(bar.get_width() for bar in ax.patches) == pytest.approx(regressor.predict(houses)[50])
    assert ax.get_yticklabels()[-2].get_text() == "2 other columns"
    assert ">age = missing<" in drawn_text(plots.waterfall(regressor, houses, houses[:20], row=50))


def test_a_contribution_that_is_only_rounding_is_written_as_zero():
    table = pd.DataFrame({"size": [4.0], "town": [1.17e-15], "baseline": [10.0]})
    assert [text.get_text() for text in plots.waterfall(table).texts] == ["10", "+4", "0", "14"]


def test_panels_that_share_an_axis_all_fit_on_it():
    panels = Figure().subplots(1, 2, sharey=True)
    for ax, size in zip(panels, [1.0, 50.0], strict=True):
        table = pd.DataFrame({"x": [0.0, 1.0], "effect": [-size, size], "lower": np.nan, "upper": np.nan, "rows": 5})
        plots.effects(table, ax=ax)
    low, high = panels[0].get_ylim()
    assert low < -50 < 50 < high


def test_levels_are_all_shown_in_order_of_their_effect():
    effect = np.random.default_rng(0).normal(size=27)
    table = pd.DataFrame({"town": [f"t{k}" for k in range(27)], "effect": effect, "lower": np.nan, "upper": np.nan})
    ax = plots.effects(table)
    assert [text.get_text() for text in ax.get_yticklabels()] == [f"t{k}" for k in np.argsort(-effect)]
    assert "town" in ax.get_title("left")


def test_a_few_far_rows_do_not_take_the_axis(regressor, houses):
    assert plots.effects(regressor, houses, "age").get_xlim()[1] > houses.age.max()
    with pytest.warns(jaxnn.JaxnnWarning, match="far outside"):
        ax = plots.effects(regressor, houses.assign(age=houses.age.mask(houses.index == 2, 900)), "age")
    assert ax.get_xlim()[1] < 100
    assert "900" in ax.get_xlabel()


def test_the_map_holds_its_table(regressor, houses):
    table = regressor.effects(houses, ["age", "$area_m$"], bins=4)
    expected = table.pivot(index="$area_m$", columns="age", values="effect")
    np.testing.assert_allclose(plots.effects(table).collections[0].get_array(), expected)


def test_over_time_shows_held_out_predictions_while_it_has_them(regressor, houses, reloaded):
    for model, predicted in [(regressor, regressor.cv_predictions), (reloaded(regressor), regressor.predict(houses))]:
        ax = plots.over_time(model, houses, last=50)
        np.testing.assert_allclose(ax.lines[0].get_ydata(), houses.price.groupby(houses.sold).mean()[-50:])
        np.testing.assert_allclose(ax.lines[1].get_ydata(), predicted.groupby(houses.sold).mean()[-50:])
        assert ("held-out" in ax.get_title("left")) == (model is regressor)


def test_the_boundary_of_one_start(iris):
    model = jaxnn.fit('Species == "virginica" ~ Sepal.Length + Sepal.Width', iris, hidden=2, decay=1e-4, folds=None)
    ax = plots.boundary(model, iris, member=1)
    border = next(one for one in ax.collections if not getattr(one, "filled", True))
    np.testing.assert_allclose(model.predict_members(border.allsegs[0][0])[1], 0.5, atol=0.01)
    assert "member 1" in ax.get_title("left")


@pytest.mark.parametrize(
    ("time", "text"),
    [
        (pd.Timestamp("2014-09-25 18:00", tz="Australia/Melbourne"), "2014-09-25 18:00"),
        (pd.Timestamp("2014-09-25", tz="America/Chicago"), "2014-09-25"),
        (pd.Timestamp("2014-09-25 00:00:30"), "2014-09-25 00:00:30"),
        (pd.Timestamp("2014-09-25 18:00:00.25", tz="UTC"), "2014-09-25 18:00:00.250"),
        ("2014-09-25T18:10:00+10:00", "2014-09-25 18:10"),
    ],
)
def test_the_waterfall_writes_a_time_whole_and_short(time, text):
    table = pd.DataFrame({"time": [1.0], BASELINE: [2.0]}, [time])
    ax = plots.waterfall(table, pd.DataFrame({"time": [time]}))
    assert ax.get_yticklabels()[1].get_text() == f"time = {text}"
    assert ax.get_title("left") == f"Reasons for row {text}"


def test_a_column_of_0_and_1_is_two_points_with_bars():
    table = pd.DataFrame({"open": [0.0, 1.0], "effect": [-1.0, 1.0], "lower": [-2.0, 0.5], "upper": [0.0, 1.5]})
    table.attrs["has_levels"] = False
    ax = plots.effects(table)
    assert [tick.get_text() for tick in ax.get_xticklabels()] == ["0", "1"]
    assert [bar[:, 1].tolist() for bar in ax.collections[0].get_segments()] == [[-2, 0], [0.5, 1.5]]
    assert ax.lines[0].get_linestyle() == "None"
