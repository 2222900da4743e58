"""Without hidden layers and decay, each family is the classical model of its response."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from statsmodels.miscmodels.ordinal_model import OrderedModel

import jaxnn

ROWS = 500
LINEAR = {"hidden": [], "decay": 0, "folds": None}
LOG = sm.families.links.Log()


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, ROWS))
    years = rng.uniform(0.3, 3, ROWS)
    eta = 0.6 * a - 0.3 * b
    mean = years * np.exp(1 + eta)
    trials = rng.integers(1, 30, ROWS)
    wins = rng.binomial(trials, 1 / (1 + np.exp(-eta)))
    failure = 100 * rng.weibull(1.5, ROWS) * np.exp(-eta)
    censoring = rng.uniform(20, 300, ROWS)
    columns = {
        "cost": 500 * rng.gamma(2, mean / 2),
        "total": 500 * rng.gamma(2 * rng.poisson(mean / 4) + 1e-300, 1),
        "visits": rng.negative_binomial(2, 2 / (2 + mean)),
        "grade": np.digitize(2 * eta + rng.logistic(size=ROWS), [-2, 0, 0.5, 2.5]),
        "days": np.minimum(failure, censoring),
        "died": failure < censoring,
    }
    return pd.DataFrame(columns).assign(a=a, b=b, years=years, w=rng.integers(1, 4, ROWS), wins=wins, trials=trials)


def with_constant(table):
    return sm.add_constant(table[["a", "b"]])


@pytest.mark.parametrize(
    ("response", "settings", "family"),
    [
        ("cost", {"loss": "gamma"}, sm.families.Gamma(LOG)),
        ("total", {"loss": "tweedie"}, sm.families.Tweedie(LOG, 1.5)),
        ("total", {"loss": "tweedie", "power": 1.2}, sm.families.Tweedie(LOG, 1.2)),
        ("cost", {"loss": "tweedie", "power": 3}, sm.families.InverseGaussian(LOG)),
    ],
)
def test_amounts_are_the_glm_with_its_offset_and_weights(table, response, settings, family):
    model = jaxnn.fit(f"{response} ~ a + b + offset(log(years))", table, weights="w", **LINEAR, **settings)
    glm = sm.GLM(table[response], with_constant(table), family, exposure=table.years, var_weights=table.w).fit()
    assert_allclose(model.weights()[0].iloc[:, 0], glm.params, atol=2e-4)
    assert_allclose(model.predict(table), glm.fittedvalues, rtol=1e-3)
    assert model.evaluate(table).deviance == pytest.approx(glm.deviance / table.w.sum(), rel=1e-6)


def test_the_negative_binomial_learns_its_dispersion(table):
    model = jaxnn.fit("visits ~ a + b + offset(log(years))", table, loss="negative_binomial", **LINEAR)
    theirs = sm.NegativeBinomial(table.visits, with_constant(table), exposure=table.years).fit(disp=0, method="newton")
    coefficients, shared = model.weights()
    alpha = theirs.params["alpha"]
    assert_allclose(coefficients.iloc[:, 0], theirs.params[:3], atol=2e-4)
    assert shared.loc["theta"].item() == pytest.approx(1 / alpha, rel=1e-3)
    scores = model.evaluate(table)
    assert scores.log_likelihood == pytest.approx(theirs.llf / ROWS, rel=1e-6)
    deviance = sm.families.NegativeBinomial(alpha=alpha).deviance(table.visits, theirs.predict())
    assert scores.deviance == pytest.approx(deviance / ROWS, rel=1e-3)


def test_counts_without_extra_scatter_give_the_poisson_model(table):
    counts = table.assign(y=np.random.default_rng(1).binomial(40, 0.1 * np.exp(0.2 * table.a)))
    spread, plain = (jaxnn.fit("y ~ a", counts, loss=loss, **LINEAR) for loss in ("negative_binomial", "poisson"))
    assert_allclose(spread.predict(counts), plain.predict(counts), rtol=2e-3)


@pytest.mark.parametrize("response", ["cbind(wins, losses)", "cbind(wins, trials - wins)"])
def test_proportions_are_the_binomial_glm(table, response):
    table = table.assign(losses=table.trials - table.wins)
    model = jaxnn.fit(f"{response} ~ a + b", table, **LINEAR)
    glm = sm.GLM(table[["wins", "losses"]], with_constant(table), sm.families.Binomial()).fit()
    assert_allclose(model.predict(table[["a", "b"]]), glm.fittedvalues, atol=1e-4)
    assert model.evaluate(table).deviance == pytest.approx(glm.deviance / ROWS, rel=1e-6)


def test_grades_are_the_proportional_odds_model(table):
    model = jaxnn.fit("ordered(grade) ~ a + b", table, **LINEAR)
    theirs = OrderedModel(table.grade, table[["a", "b"]], distr="logit").fit(method="newton", disp=0)
    expected = theirs.predict()
    assert_allclose(model.predict_proba(table), expected, atol=2e-4)
    observed = table.grade.to_numpy()[:, None] <= np.arange(4)
    assert model.evaluate(table).rps == pytest.approx(((expected.cumsum(1)[:, :4] - observed) ** 2).mean(), rel=1e-4)


@pytest.mark.parametrize(
    ("response", "loss"), [("visits", "negative_binomial"), ("ordered(grade)", None), ("Surv(days, died)", None)]
)
def test_the_constant_is_learned_from_each_folds_own_rows(table, response, loss):
    model = jaxnn.fit(f"{response} ~ a", table, loss=loss, hidden=[], decay=1e4, folds=3)
    scores = model.cv_table.loc[model.fitted.scorer.default_metric]
    assert scores.constant == pytest.approx(scores.network, abs=2e-4)


def test_survival_ranks_and_weighs_as_cox_does(table):
    model = jaxnn.fit("Surv(days, died) ~ a + b", table, **LINEAR)
    cox = sm.PHReg(table.days, table[["a", "b"]], table.died).fit()
    assert_allclose(model.weights()[0].iloc[1:, 0], cox.params, rtol=0.01)
    assert model.predict(table).corr(table[["a", "b"]] @ cox.params, "spearman") < -0.9995


@pytest.mark.parametrize(
    ("response", "loss"),
    [
        ("visits", "poisson"),
        ("cost", "poisson"),
        ("visits", "negative_binomial"),
        ("cost", "gamma"),
        ("total", "tweedie"),
    ],
)
def test_a_penalized_fit_does_not_depend_on_the_unit(table, response, loss):
    def predictions(unit):
        scaled = table.assign(y=unit * table[response])
        settings = {"loss": loss, "weights": "w", "hidden": [], "decay": 0.1, "folds": None}
        return jaxnn.fit("y ~ a + b + offset(log(years))", scaled, **settings).predict(table) / unit

    usual = predictions(1)
    for unit in (1e-15, 3.7e9):
        assert_allclose(predictions(unit), usual, rtol=2e-3)


def test_tiny_rates_give_the_poisson_regression(table):
    rates = table.assign(y=1e-6 * table.visits / table.years)
    glm = sm.GLM(rates.y, with_constant(rates), sm.families.Poisson()).fit(tol=1e-14)
    model = jaxnn.fit("y ~ a + b", rates, loss="poisson", hidden=[], decay=1e-4, folds=None)
    assert_allclose(model.predict(rates), glm.fittedvalues, rtol=1e-3)


def test_each_of_several_responses_has_its_own_unit(table):
    both = table.assign(millions=1e6 * table.visits)
    predicted = jaxnn.fit("visits + millions ~ a", both, loss="poisson", hidden=[], decay=1, folds=None).predict(both)
    assert_allclose(predicted.millions, 1e6 * predicted.visits, rtol=1e-3)
