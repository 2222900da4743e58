import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.datasets import make_friedman1
from sklearn.inspection import partial_dependence

import jaxnn
from jaxnn.explain.base import read_rows
from jaxnn.explain.interactions import interaction_p_value


class Wrapped(RegressorMixin, BaseEstimator):
    def __init__(self, model):
        self.model = model

    def fit(self, x, y):
        return self

    def __sklearn_is_fitted__(self):
        return True

    def predict(self, x):
        return self.model.predict(x).to_numpy()


@pytest.fixture(scope="module")
def friedman():
    x, y = make_friedman1(600, noise=1, random_state=0)
    table = pd.DataFrame(x).add_prefix("x")
    return jaxnn.fit("y ~ .", table.assign(y=y), hidden=10, decay=1e-4, restarts=3, folds=None), table


@pytest.fixture(scope="module")
def product():
    """y = 2ab + a + 3c + (a if the kind is "up"), fitted exactly. a and b are correlated."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(2000, 3)), columns=["a", "b", "c"])
    table["b"] = 0.8 * table.a + 0.6 * table.b
    table["kind"] = rng.choice(["down", "level", "up"], 2000)
    table["y"] = 2 * table.a * table.b + table.a + 3 * table.c + table.a * (table.kind == "up")
    return jaxnn.fit("y ~ a * b + c + a * kind", table, hidden=[], decay=0, dtype="float64", folds=None), table


def test_the_true_pair_of_friedmans_problem_leads(friedman):
    model, table = friedman
    pairs = model.interactions(table)
    assert len(pairs) == 45
    assert pairs.index[0] == ("x0", "x1")
    assert pairs.strength.iloc[0] > 4 * pairs.strength.iloc[1]
    assert pairs.strength.is_monotonic_decreasing


def test_strength_is_the_deviation_of_the_interaction(product):
    model, table = product
    strength = model.interactions(table, max_rows=20_000).strength
    assert strength["a", "b"] == pytest.approx(2 * np.sqrt(1 + 0.8**2 / 2), rel=0.05)  # of correlated normals
    assert strength["a", "kind"] == pytest.approx(table.a.std() * (table.kind == "up").std(), rel=0.05)
    assert strength["a", "c"] < 1e-9
    assert model.interactions(table, ["c", "b"]).index.tolist() == [("b", "c")]


def test_a_link_alone_is_no_interaction(lender, loans):
    assert lender.interactions(loans).strength.max() < 1e-9


def test_two_columns_and_own_curves_agree_with_scikit_learn(friedman):
    model, table = friedman
    table = table[:60]
    both = model.effects(table, ["x0", "x1"], "pd", bins=3)
    assert list(both) == ["x0", "x1", "effect", "rows"]
    grids = {name: both[name].unique() for name in ("x0", "x1")}
    expected = partial_dependence(Wrapped(model), table, ["x0", "x1"], custom_values=grids)
    assert_allclose(both.effect, expected["average"].ravel())

    own = model.effects(table, "x0", "ice", bins=3)
    expected = partial_dependence(Wrapped(model), table, ["x0"], custom_values={"x0": grids["x0"]}, kind="individual")
    assert_allclose(own.pivot(index="row", columns="x0", values="effect"), expected["individual"][0])
    assert_allclose(own.groupby("x0").effect.mean(), model.effects(table, "x0", "pd", bins=3).effect)


def test_the_local_effect_of_two_columns_is_their_part_of_the_formula(product):
    model, table = product
    found = model.effects(table, ["a", "c"])
    assert np.average(found.effect, weights=found.rows) == pytest.approx(0, abs=1e-9)
    heights = found.pivot(index="a", columns="c", values="effect")
    assert_allclose(np.diff(heights, axis=1) / np.diff(heights.columns), 3, rtol=1e-3)

    found = model.effects(table.assign(kind="up"), ["a", "b"])
    assert (found.rows == 0).any()
    assert np.ptp(found.effect - 2 * found.a * found.b - 2 * found.a) < 0.01

    found = model.effects(table.assign(b=0.0), ["kind", "a"])
    assert np.ptp(found.effect - found.a - found.a * (found.kind == "up")) < 0.01


def test_each_class_has_its_own_surface_and_curves(classifier, iris):
    both = classifier.effects(iris, ["Petal.Width", "Petal.Length"], "pd", bins=2)
    assert_allclose(both.groupby(["Petal.Width", "Petal.Length"]).effect.sum(), 1)
    own = classifier.effects(iris, "Petal.Width", "ice", max_rows=7)
    assert own.row.nunique() == own.attrs["rows"] == 7
    one = own.iloc[-1]
    moved = iris.loc[[one.row]].assign(**{"Petal.Width": one["Petal.Width"]})
    assert one.effect == pytest.approx(classifier.predict_proba(moved)[one.output].iloc[0])


@pytest.mark.parametrize("method", ["ale", "pd"])
def test_ratios_are_the_factors_of_a_log_link(method):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=300), "town": rng.choice(["a", "b"], 300)})
    table["cost"] = rng.gamma(5, np.exp(table.x / 2 + (table.town == "b")) / 100)
    model = jaxnn.fit("cost ~ .", table, loss="gamma", hidden=[], decay=0, folds=3)
    in_a, in_b = model.predict(pd.DataFrame({"x": 0.0, "town": ["a", "b"]}))
    found = model.effects(table, "town", method, ratio=True)
    assert found.effect[1] / found.effect[0] == pytest.approx(in_b / in_a)
    assert np.average(np.log(found.effect), weights=found.rows) == pytest.approx(0, abs=1e-9)
    assert_allclose(found.lower * found.upper, found.effect**2)
    ax = jaxnn.plots.effects(found)
    assert (ax.get_xlabel(), ax.get_xscale()) == ("Ratio of cost", "log")
    assert jaxnn.plots.effects(model, table, "x", method=method, ratio=True).get_yscale() == "log"
    shade = jaxnn.plots.effects(model, table, ["x", "town"], method=method, ratio=True).collections[0].norm
    assert shade(0.5) + shade(2) == pytest.approx(2 * shade(1)) == 1
    both = model.effects(table, ["x", "town"], method, ratio=True).pivot(index="x", columns="town", values="effect")
    assert_allclose(both.b / both.a, in_b / in_a)


def test_bad_requests(regressor, houses):
    for message, call, *arguments in [
        ("two different columns", regressor.effects, houses, ["age", "age"]),
        ("a list of two", regressor.effects, houses, ["age", "town", "sold"]),
        ("takes one column", regressor.effects, houses, ["age", "town"], "ice"),
        ("does not use a column", regressor.effects, houses, ["age", "size"]),
        ("needs a log link", lambda: regressor.effects(houses, "age", ratio=True)),
        ("at least two", regressor.interactions, houses[:1]),
        ("2 to 100 different", regressor.interactions, houses, ["age"]),
    ]:
        with pytest.raises(jaxnn.JaxnnError, match=message):
            call(*arguments)


@pytest.fixture(scope="module")
def hourly():
    """A trend that is twice as steep when open, under a daily swing that is far larger."""
    elapsed = np.arange(0, 24 * 100, 5) / 24
    table = pd.DataFrame({"time": pd.Timestamp("2020-01-01") + pd.to_timedelta(elapsed, "D").round("h")})
    table["open"] = np.random.default_rng(0).integers(2, size=len(table))
    table["y"] = elapsed / 10 * (1 + table.open) + 3 * table.open + 50 * np.sin(2 * np.pi * elapsed)
    return jaxnn.fit("y ~ time * open", table, hidden=[], decay=0, dtype="float64", folds=None), table


@pytest.mark.parametrize("method", ["ale", "pd"])
@pytest.mark.parametrize("columns", [["time", "open"], ["open", "time"]])
@pytest.mark.parametrize("bins", [4, 10, 40])
def test_a_map_averages_a_dates_cycles_away(hourly, method, columns, bins):
    model, table = hourly
    table = table.assign(time=table.time.mask(table.index == 7))
    with pytest.warns(jaxnn.JaxnnWarning, match="Gaps"):
        found = model.effects(table, columns, method, bins=bins)
    truth = (found.time - table.time[0]) / pd.Timedelta(days=10) * (1 + found.open) + 3 * found.open
    assert np.ptp(found.effect - truth) < 0.2
    assert found.rows.sum() == len(table) - 1
    days = dict(zip(columns, found.attrs["days_averaged"], strict=True))
    assert days == {"time": {4: 21, 10: 7, 40: 7}[bins], "open": 0}


def test_each_row_keeps_its_hour_along_its_own_curve(hourly):
    model, table = hourly
    found = model.effects(table, "time", "ice")
    assert_allclose(found.groupby("time").effect.mean(), model.effects(table, "time", "pd").effect)
    assert found.groupby("row").effect.agg(np.ptp).max() < 21


def simulated(kind, rng, rows, interaction=0.0):
    """Correlated columns with curved effects, which add up on the link's scale but for the `interaction`."""
    x = 0.7 * rng.normal(size=(rows, 3)) + 0.7 * rng.normal(size=(rows, 1))
    table = pd.DataFrame(x, columns=list("abc"))
    z = np.sin(2 * table.a) + 0.4 * table.b**2 - 0.5 * table.c + interaction * table.a * table.b
    responses = {
        "number": lambda: z + np.exp(table.a / 2) * rng.normal(size=rows),
        "count": lambda: rng.poisson(np.exp(z / 2) * rng.gamma(4, 1 / 4, rows)),
        "event": lambda: z + rng.logistic(size=rows) > 0,
        "class": lambda: np.array(list("uvw"))[(np.outer(z, [0, 1, -0.5]) + rng.gumbel(size=(rows, 3))).argmax(1)],
    }
    return table.assign(y=responses[kind]())


@pytest.mark.filterwarnings("ignore::jaxnn.JaxnnWarning")
@pytest.mark.parametrize("kind", ["number", "count", "event", "class"])
def test_the_test_of_an_interaction_keeps_its_level_and_finds_a_true_one(kind):
    rng = np.random.default_rng(0)
    loss = {"loss": "poisson"} if kind == "count" else {}
    fitted = jaxnn.fit("y ~ .", simulated(kind, rng, 300), hidden=[], decay=0.01, folds=None, **loss).fitted

    def rejects(table):
        """Whichever pair a model might pick."""
        dataset = read_rows(fitted, table)
        return min(interaction_p_value(fitted, dataset, pair, "abc") for pair in ("ab", "ac", "bc")) < 0.05

    assert sum(rejects(simulated(kind, rng, 300)) for _ in range(30)) <= 4
    assert rejects(simulated(kind, rng, 2000, interaction=-1))


def test_the_test_finds_friedmans_pair_and_no_other(friedman):
    model, table = friedman
    dataset = read_rows(model.fitted, table.assign(y=make_friedman1(600, noise=1, random_state=0)[1]))
    assert interaction_p_value(model.fitted, dataset, ("x0", "x1"), list(table)) < 1e-6
    assert interaction_p_value(model.fitted, dataset, ("x2", "x3"), list(table)) > 0.05
    assert interaction_p_value(model.fitted, read_rows(model.fitted, table), ("x0", "x1"), list(table)) is None
