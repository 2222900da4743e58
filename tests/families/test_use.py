"""Each kind of response as users meet it: by default, explained, and with a column that does not suit."""

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn.metrics import mean_pinball_loss

import jaxnn
from jaxnn.cli.commands import main
from jaxnn.estimators import NeuralNetClassifier
from tests.tools import assert_every_form_agrees

GRADES = ["poor", "fair", "good", "best"]
QUICK = {"hidden": [], "decay": 0, "folds": None}


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, 400)
    eta = 1 - x**2
    years = rng.uniform(0.5, 2, 400)
    mean = years * np.exp(1 + eta)
    wins = rng.binomial(12, 1 / (1 + np.exp(-eta)))
    columns = {
        "cost": rng.gamma(3, 100 * mean),
        "total": 100 * rng.poisson(mean) * rng.gamma(5, size=400),
        "visits": rng.negative_binomial(3, 3 / (3 + mean)),
        "grade": pd.Categorical.from_codes(np.digitize(2 * eta + rng.logistic(size=400), [-3, 0, 2]), GRADES),
        "days": rng.exponential(np.exp(eta)),
        "died": rng.uniform(size=400) < 0.8,
    }
    table = pd.DataFrame(columns).assign(wins=wins, losses=12 - wins, years=years)
    return table.assign(x=x, town=rng.choice(["a", "b", "c"], 400), family=np.arange(400) // 4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("formula", "loss"),
    [
        ("cost ~ offset(log(years)) +", "gamma"),
        ("total ~ offset(log(years)) +", "tweedie"),
        ("visits ~ offset(log(years)) +", "negative_binomial"),
        ("cbind(wins, losses) ~", None),
        ("ordered(grade) ~", None),
        ("Surv(days, died) ~", None),
    ],
)
def test_the_automatic_model_finds_the_curve_and_explains_it(table, formula, loss, tmp_path):
    weights = np.linspace(1, 2, 400)
    model = jaxnn.fit(f"{formula} x + town", table, loss=loss, groups="family", weights=weights, effort=0.3)
    metric = model.fitted.scorer.default_metric
    network, linear, error = model.cv_table.loc[metric, ["network", "linear", "network_se"]]
    assert (network - linear) * (1 if metric == "log_likelihood" else -1) > 2 * error
    assert list(model.importance(table).index) == ["x", "town"]
    curve = model.effects(table, "x", bins=4).effect[-5:].to_numpy()
    assert curve.argmax() == 2
    assert_every_form_agrees(model, table, tmp_path)
    model.report(table, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert metric in page
    assert "predicted by networks that had not seen it" in page


@pytest.mark.parametrize(
    ("formula", "settings", "change", "message"),
    [
        ("cost ~ x", {"loss": "gamma"}, {"cost": 0}, "'cost' is 0 in the row with index 5.*tweedie"),
        ("cost ~ x", {"loss": "tweedie"}, {"cost": -1}, "'cost' is -1 in the row with index 5.*squared"),
        ("visits ~ x", {"loss": "negative_binomial"}, {"visits": -2}, "'visits' is -2 in the row with index 5"),
        ("Surv(days, died) ~ x", {}, {"days": -3}, "'days'.*5.*zero or more"),
        ("Surv(days, wins) ~ x", {}, {}, "'wins'.*yes or no.*wins == "),
        ("cbind(wins, losses) ~ x", {}, {"losses": -1}, "'losses'.*5.*counts"),
        ("cbind(wins, losses - wins) ~ x", {}, {}, "more than 'losses'"),
        ("ordered(town) ~ x", {}, {}, "'town' holds text, which has no order"),
        ("Surv(days) ~ x", {}, {}, r"Surv\(time, event\)"),
        ("Surv(days, died) ~ x", {"loss": "gamma"}, {}, "its own loss"),
        ("cost ~ x", {"loss": "gama"}, {}, "gamma, tweedie"),
        ("cost ~ x", {"loss": "gamma", "power": 1.5}, {}, "only to the loss 'tweedie'"),
        ("cost ~ x", {"loss": "tweedie", "power": 2}, {}, 'loss="gamma"'),
    ],
)
def test_a_response_that_does_not_suit_is_refused(table, formula, settings, change, message):
    table = table.copy()
    for name, value in change.items():
        table.loc[5, name] = value
    with pytest.raises(jaxnn.JaxnnError, match=message):
        jaxnn.fit(formula, table, **settings)


def test_grades_keep_the_order_of_their_categories(table):
    rising = table.assign(x=table.x**2)
    model = jaxnn.fit("ordered(grade) ~ x", rising, **QUICK)
    assert list(model.classes) == GRADES
    estimator = NeuralNetClassifier(loss="ordinal", **QUICK).fit(rising[["x"]], rising.grade)
    expected = model.predict_proba(rising)[estimator.classes_]
    np.testing.assert_allclose(estimator.predict_proba(rising[["x"]]), expected)


def test_a_logged_response_says_so(table, tmp_path):
    model = jaxnn.fit("log(cost) ~ x", table, **QUICK)
    assert 'loss="gamma"' in model.summary()
    model.save(tmp_path / "model.jaxnn")
    table[["x"]].to_csv(tmp_path / "new.csv", index=False)
    result = CliRunner().invoke(main, ["predict", str(tmp_path / "model.jaxnn"), str(tmp_path / "new.csv")])
    assert result.stdout.splitlines()[1].endswith(",log(cost)")


def test_a_formula_can_list_the_grades(table):
    text = table.assign(grade=table.grade.astype(str))
    model = jaxnn.fit('ordered(grade, "poor", "fair", "good", "best") ~ x', text, **QUICK)
    assert list(model.classes) == GRADES
    with pytest.raises(jaxnn.JaxnnError, match="holds 'best', which ordered"):
        jaxnn.fit('ordered(grade, "poor", "fair", "good") ~ x', text, **QUICK)
    with pytest.warns(jaxnn.JaxnnWarning, match="No row of 'grade' has 'fine'"):
        jaxnn.fit('ordered(grade, "poor", "fair", "fine", "good", "best") ~ x', text, **QUICK)


def test_a_frequency_table_is_no_harder_than_its_rows():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.integers(0, 3, (1500, 3)), columns=list("abc"))
    rows["grade"] = np.digitize(0.6 * rows.a - 0.4 * rows.b + rng.logistic(size=1500), [-0.5, 1])
    counted = rows.value_counts().reset_index()
    settings = {"hidden": [], "decay": 0.001}
    model = jaxnn.fit("factor(grade) ~ a + b + c", counted, weights="count", **settings)
    expected = jaxnn.fit("factor(grade) ~ a + b + c", rows, **settings).cv_scores.log_loss
    assert model.cv_scores.log_loss == pytest.approx(expected, abs=0.01)


def test_levels_that_multiply_keep_their_order_in_any_unit(table):
    table = table.assign(years=table.years * table.town.map({"a": 1, "b": 300, "c": 20}))
    table["cost"] = table.years * table.town.map({"a": 3.0, "b": 1.0, "c": 2.0})
    model = jaxnn.fit("cost ~ town + offset(log(years))", table, loss="gamma", **QUICK)
    a, b, c = model.effects(table, "town").effect
    assert a - c == pytest.approx(c - b)
    assert a > 0


def test_a_report_has_the_plane_of_two_columns_beside_an_offset(table, tmp_path):
    model = jaxnn.fit("cost ~ x + wins + offset(log(years))", table, loss="gamma", **QUICK)
    model.report(table, tmp_path / "report.html")
    assert "from x and wins, given years" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("unit", [1, 1000, 1 / 4000])
def test_a_frequency_table_of_few_cells_keeps_their_rates(unit):
    counts = unit * np.array([900, 100, 300, 700, 500, 500, 100, 900])
    table = pd.DataFrame({"department": list("aabbccdd"), "admitted": [False, True] * 4, "n": counts})
    model = jaxnn.fit("admitted ~ department", table, weights="n", hidden=[])

    np.testing.assert_allclose(model.predict_proba(table[::2]).iloc[:, 1], [0.1, 0.7, 0.5, 0.9], atol=0.01)
    assert len(model.cv_predictions) == model.fitted.training.rows == 8
    assert model.confusion().to_numpy().sum() == pytest.approx(counts.sum())


def test_a_counts_offset_without_a_logarithm_asks_for_the_loss():
    # The young have most of the years and few of the deaths, so the exposure alone fits badly.
    table = pd.DataFrame({"age": [40, 50, 60, 70, 80] * 2, "deaths": [2, 12, 28, 28, 31, 32, 104, 206, 186, 102]})
    table["log_years"] = np.log([18790, 10673, 5710, 2585, 1462, 52407, 43248, 28612, 12663, 5317])
    with pytest.raises(jaxnn.JaxnnError, match="logarithm of an exposure"):
        jaxnn.fit("deaths ~ age + offset(log_years)", table, **QUICK)


def test_a_quantile_is_scored_in_the_responses_units(table):
    model = jaxnn.fit("cost ~ x + years", table, loss=0.9, **QUICK)
    scores = model.evaluate(table)
    assert scores["pinball"] == pytest.approx(mean_pinball_loss(table.cost, model.predict(table), alpha=0.9))
    assert scores["share_below"] == pytest.approx(0.9, abs=0.01)
