"""A linear model's coefficients, standard errors and bands are those of statsmodels."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from statsmodels.miscmodels.ordinal_model import OrderedModel

import jaxnn
from jaxnn.errors import SettingError
from tests.tools import line

EXACT = {"hidden": [], "decay": 0, "folds": None}
LOG = sm.families.links.Log()


@pytest.fixture(scope="module")
def data():
    rng, rows = np.random.default_rng(0), 400
    table = pd.DataFrame({"x": rng.normal(2000, 30, rows), "kind": rng.choice(list("abc"), rows)})
    table["flag"] = rng.random(rows) < 0.4
    table["site"] = np.arange(rows) // 10
    table["w"] = rng.integers(1, 4, rows)
    signal = (table.x - 2000) / 60 + 0.5 * (table.kind == "b") - 0.3 * table.flag
    latent = signal + rng.logistic(size=rows)
    return table.assign(
        y=1e4 * (signal + rng.normal(size=40)[table.site] + rng.normal(size=rows)),
        event=(latent > 0).astype(int),
        count=rng.poisson(20 * table.w * np.exp(signal)),
        spread=rng.negative_binomial(2, 2 / (2 + np.exp(1 + signal))),
        cost=rng.gamma(3, 100 * np.exp(signal)),
        grade=pd.cut(latent, [-np.inf, -1, 0.5, np.inf], labels=["low", "mid", "top"]),
        hits=rng.binomial(8, 1 / (1 + np.exp(-signal))),
        t=rng.exponential(np.exp(-signal)),
        died=rng.random(rows) < 0.8,
    ).eval("misses = 8 - hits")


def agree(found, fit, rtol=1e-5, keep=slice(None)):
    """Ours are in the formula's order, and statsmodels' have the categories first."""
    names = fit.params.index.str.replace("[T.", "[").str.replace("Intercept", "(Intercept)")[keep]
    assert sorted(found.index) == sorted(names)
    found = found.loc[names]
    assert_allclose(found.estimate, fit.params[keep], rtol=rtol)
    assert_allclose(found.std_error, fit.bse[keep], rtol=rtol)
    assert_allclose(found[["lower", "upper"]], fit.conf_int()[keep], rtol=100 * rtol)
    assert_allclose(found.p_value, fit.pvalues[keep], rtol=100 * rtol, atol=1e-9)


@pytest.mark.parametrize("formula", ["y ~ x + kind + flag", "y ~ x * kind", "y ~ kind + kind:x", "y ~ kind * flag"])
def test_least_squares(data, formula):
    agree(jaxnn.fit(formula, data, **EXACT).coefficients(), smf.ols(formula, data).fit())


def test_weighted_least_squares_after_loading(data, reloaded):
    model = reloaded(jaxnn.fit("y ~ x + kind", data, weights="w", **EXACT))
    agree(model.coefficients(), smf.wls("y ~ x + kind", data, weights=data.w).fit())
    assert list(model.coefficients().index) == ["(Intercept)", "x", "kind[b]", "kind[c]"]
    assert "kind[b]" in model.summary()


def test_groups_make_the_errors_cluster_robust(data):
    expected = smf.ols("y ~ x + kind", data).fit(cov_type="cluster", cov_kwds={"groups": data.site}, use_t=True)
    agree(jaxnn.fit("y ~ x + kind", data, groups="site", **EXACT).coefficients(), expected)


@pytest.mark.parametrize(
    ("response", "settings", "family"),
    [
        ("event", {}, sm.families.Binomial()),
        ("count", {"loss": "poisson"}, sm.families.Poisson()),
        ("cost", {"loss": "gamma"}, sm.families.Gamma(LOG)),
        ("cost", {"loss": "tweedie"}, sm.families.Tweedie(LOG, 1.5)),
    ],
)
def test_generalized_linear_models(data, response, settings, family):
    found = jaxnn.fit(
        f"{response} ~ x + kind + flag + offset(log(w))",
        data,
        task=None if settings else "classification",
        **settings,
        **EXACT,
    )
    fit = smf.glm(f"{response} ~ x + kind + flag", data, family=family, offset=np.log(data.w))
    agree(found.coefficients(), fit.fit(tol=1e-13, use_t=response == "cost"))


def test_trials(data):
    expected = smf.glm("hits + misses ~ x + kind", data, family=sm.families.Binomial()).fit()
    agree(jaxnn.fit("cbind(hits, misses) ~ x + kind", data, **EXACT).coefficients(), expected)


@pytest.mark.parametrize(
    ("ours", "theirs", "settings", "family"),
    [
        ("spread", "spread", {"loss": "poisson"}, sm.families.Poisson()),
        ("cbind(spread, misses)", "spread + misses", {}, sm.families.Binomial()),
    ],
)
def test_overdispersion_is_named_and_widens_the_band(data, reloaded, ours, theirs, settings, family):
    data = data.assign(misses=data.misses + 1)
    model = reloaded(jaxnn.fit(f"{ours} ~ flag", data, **settings, **EXACT))
    expected = smf.glm(f"{theirs} ~ flag", data, family=family).fit()
    dispersion = expected.pearson_chi2 / expected.df_resid
    with pytest.warns(jaxnn.JaxnnWarning, match=f"Dispersion: Pearson's is {dispersion:.2f} .*negative_binomial"):
        agree(model.coefficients(), expected)
    assert "Dispersion" in model.summary()
    band = model.effects(data, "flag", "pd")
    classical = expected.get_prediction(pd.DataFrame({"flag": [False, True]})).conf_int()
    assert_allclose(band.upper - band.lower, np.diff(classical)[:, 0] * dispersion**0.5, rtol=0.02)
    assert "Dispersion" not in jaxnn.fit(f"{ours} ~ flag", data, groups="site", **settings, **EXACT).summary()


def test_rare_counts_copies_and_rates_are_not_taken_for_overdispersed():
    for rng in map(np.random.default_rng, range(8)):
        table = pd.DataFrame({"x": rng.normal(size=1000), "e": np.exp(rng.uniform(-7, 0, 1000))})
        table["y"] = rng.poisson(table.e)
        assert "Dispersion" not in jaxnn.fit("y ~ x + offset(log(e))", table, loss="poisson", **EXACT).summary()
    table = pd.DataFrame({"x": rng.integers(0, 2, 1000), "y": rng.poisson(3, 1000), "w": rng.integers(1, 9, 1000)})
    for weighted in (
        table.value_counts(["x", "y"]).reset_index(name="w"),
        table.assign(y=rng.poisson(table.w) / table.w),
    ):
        assert "Dispersion" not in jaxnn.fit("y ~ x", weighted, weights="w", loss="poisson", **EXACT).summary()


def test_each_of_two_counts_has_its_own_errors(data):
    table = data.assign(few=np.random.default_rng(0).poisson(2, 400), many=np.random.default_rng(1).poisson(900, 400))
    found = jaxnn.fit("few + many ~ flag", table, loss="poisson", **EXACT).coefficients()
    for name in ("few", "many"):
        agree(found.loc[name], smf.glm(f"{name} ~ flag", table, family=sm.families.Poisson()).fit())


def test_whole_weights_are_frequencies(data):
    expected = smf.glm("event ~ x", data, family=sm.families.Binomial(), freq_weights=data.w).fit()
    agree(jaxnn.fit("factor(event) ~ x", data, weights="w", **EXACT).coefficients(), expected)


@pytest.mark.parametrize("unit", [1e-9, 0.1, 1000.5])
def test_other_weights_are_sampling_weights(data, unit):
    fit = smf.glm("event ~ x", data, family=sm.families.Binomial(), freq_weights=data.w).fit()
    scores = fit.model.exog * (data.w * fit.resid_response).to_numpy()[:, None]
    sandwich = fit.cov_params().to_numpy() @ scores.T @ scores @ fit.cov_params().to_numpy() * 400 / 398
    found = jaxnn.fit("factor(event) ~ x", data, weights=unit * data.w, **EXACT).coefficients()
    assert_allclose(found.std_error, np.sqrt(sandwich.diagonal()), rtol=1e-4)


@pytest.mark.parametrize(
    ("response", "loss"),
    [
        *[("y", "squared"), ("cost", "gamma"), ("spread", "poisson"), ("spread", "negative_binomial")],
        *[(response, None) for response in ("cbind(hits, misses)", "ordered(grade)", "Surv(t, died)")],
    ],
)
def test_the_unit_of_fractional_weights_does_not_matter(data, response, loss):
    small, large = (
        jaxnn.fit(f"{response} ~ flag", data, loss=loss, weights=unit * data.w, **EXACT).coefficients()
        for unit in (0.01, 7.3)
    )
    assert_allclose(small.std_error, large.std_error, rtol=1e-4)


def test_negative_binomial(data):
    expected = smf.negativebinomial("spread ~ kind + flag", data).fit(method="newton", disp=0)
    found = jaxnn.fit("spread ~ kind + flag", data, loss="negative_binomial", **EXACT).coefficients()
    agree(found, expected, rtol=1e-4, keep=slice(-1))


def test_classes_are_set_against_the_first(data):
    expected = smf.mnlogit("code ~ x", data.assign(code=data.grade.cat.codes)).fit(disp=0)
    found = jaxnn.fit("factor(grade) ~ x", data, **EXACT).coefficients()
    assert list(found.index.unique("output")) == ["mid", "top"]
    assert_allclose(found.estimate, expected.params.T.to_numpy().ravel(), rtol=1e-5)
    assert_allclose(found.std_error, expected.bse.T.to_numpy().ravel(), rtol=1e-5)


def test_proportional_odds(data):
    model = OrderedModel(data.grade, data[["flag"]].astype(float), distr="logit")
    expected = model.fit(method="newton", disp=0)
    found = jaxnn.fit("ordered(grade) ~ flag", data, **EXACT).coefficients()
    assert_allclose(found.iloc[2, :2], [expected.params.iloc[0], expected.bse.iloc[0]], rtol=1e-3)
    assert_allclose(found.estimate[:2], model.transform_threshold_params(expected.params)[1:-1], rtol=1e-3)


def test_survival_is_close_to_coxs_model(data):
    expected = sm.PHReg(data.t, data[["x", "flag"]].astype(float), status=data.died.astype(int)).fit()
    found = jaxnn.fit("Surv(t, died) ~ x + flag", data, **EXACT).coefficients()
    assert (np.abs(found.estimate - expected.params) < 0.2 * expected.bse).all()
    assert_allclose(found.std_error, expected.bse, rtol=0.03)


def test_a_quantile(data):
    expected = smf.quantreg("y ~ x", data := data.assign(x=data.x - 2000, y=data.y / 1e4)).fit(q=0.75)
    found = jaxnn.fit("y ~ x", data, loss=0.75, **EXACT).coefficients()
    assert (np.abs(found.estimate.to_numpy() - expected.params) < 0.1 * expected.bse).all()
    assert_allclose(found.std_error, expected.bse, rtol=0.3)


def test_a_collinear_column_is_named_and_leaves_the_others_alone(data):
    model = jaxnn.fit("y ~ x + kind + twice", data.assign(twice=2 * data.x + 1), **EXACT)
    with pytest.warns(jaxnn.JaxnnWarning, match="Collinear: twice"):
        found = model.coefficients()
    assert found.loc["twice"].isna().all()
    agree(found.drop("twice"), smf.ols("y ~ x + kind", data).fit())


def test_separation_is_named(data):
    assert "Separated" in jaxnn.fit("y ~ x", line().eval("y = x > 0"), **EXACT).summary()
    model = jaxnn.fit("event ~ x + kind", data.assign(event=(data.event > 0) & (data.kind != "c")), **EXACT)
    with pytest.warns(jaxnn.JaxnnWarning, match=r"Separated: kind\[c\]:"):
        assert model.coefficients().std_error.isna().tolist() == [False, False, False, True]


@pytest.mark.parametrize("settings", [{"hidden": 2, "decay": 0}, {"hidden": [], "decay": 0.1}])
def test_a_penalty_or_a_hidden_layer_says_what_to_call(settings):
    with pytest.raises(SettingError, match=r"decay=0.*contrast"):
        jaxnn.fit("y ~ x", line(), folds=None, max_steps=5, **settings).coefficients()


def test_a_column_of_too_many_levels_is_named():
    table = pd.DataFrame({"y": np.random.default_rng(0).normal(size=900), "subject": np.arange(900) // 3})
    with pytest.raises(SettingError, match="groups='subject'"):
        jaxnn.fit("y ~ factor(subject)", table, **EXACT).coefficients()


@pytest.mark.parametrize("settings", [EXACT, {"hidden": [], "decay": 1e-8, "seed": 3}])
def test_the_band_of_least_squares_is_the_classical_one(settings):
    table = line()
    found = jaxnn.fit("y ~ x", table, **settings).effects(table, "x", "pd")
    expected = smf.ols("y ~ x", table).fit().get_prediction(found[["x"]]).conf_int()
    assert_allclose(found[["lower", "upper"]], expected, atol=1e-4)


@pytest.mark.parametrize(("decay", "weight"), [(0, 1), (1e-5, 1), (0, 0.01)])
def test_the_band_of_a_level_without_events_is_the_profile_likelihoods(decay, weight):
    counts = np.r_[np.zeros(20), np.random.default_rng(0).poisson(2, 200)]
    table = pd.DataFrame({"g": ["a"] * 20 + ["b", "c"] * 100, "y": counts})
    model = jaxnn.fit("y ~ g", table, loss="poisson", hidden=[], decay=decay, weights=np.full(220, weight))
    found = model.effects(table, "g", "pd").set_index("g")
    assert found.upper["a"] == pytest.approx(1.96**2 / 2 / 20, rel=0.3)
    assert found.upper["b"] - found.lower["b"] == pytest.approx(2 * 1.96 * np.sqrt(2 / 100), rel=0.2)
