"""`terms` and `rating_table` each hold the whole of an additive model: `predict` can be worked out from either."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import RegularGridInterpolator
from scipy.special import expit, softmax

import jaxnn
from jaxnn.errors import SettingError
from tests.tools import assert_every_form_agrees

pytestmark = pytest.mark.filterwarnings("ignore::jaxnn.JaxnnWarning")
QUICK = {"additive": True, "decay": 0.005, "folds": None}


def policies(rows, seed=0):
    rng = np.random.default_rng(seed)
    age = rng.integers(18, 80, rows).astype(float)
    power = rng.lognormal(4, 0.4, rows)
    region = rng.choice(["north", "south", "west"], rows)
    years = rng.uniform(0.2, 2, rows)
    risk = ((age - 50) / 30) ** 2 + np.log(power / 55) + 0.5 * (region == "south")
    noisy = risk + rng.normal(0, 0.4, rows)
    return pd.DataFrame(
        {
            "age": np.where(rng.random(rows) < 0.1, np.nan, age),
            "power": power,
            "region": pd.Series(region).mask(rng.random(rows) < 0.1),
            "dealer": [f"d{code}" for code in rng.integers(0, rows // 3, rows)],
            "years": years,
            "claims": rng.poisson(years * np.exp(risk)),
            "price": 1000 + 50 * noisy,
            "grade": np.digitize(noisy, [0.2, 0.9]),
            "days": np.exp(-noisy),
            "ended": rng.random(rows) < 0.8,
        }
    )


def by_hand(table, term, cells):
    """A term's effect on some cells, by the manual's rules."""
    rows = table[table.term == term]
    known = rows[rows.value.notna()]
    if cells.dtype.kind == "f":
        effects = np.interp(cells, known.value.astype(float), known.effect)
    else:
        listed = dict(zip(known.value, known.effect, strict=True))
        effects = np.array([listed.get(cell, listed.get("(other)", 0)) for cell in cells])
    return np.where(cells.isna(), rows.effect[rows.value.isna()].sum(), effects)


def test_a_loaded_rating_table_gives_the_predictions_by_hand(tmp_path):
    formula = "claims ~ age + log(power) + region + dealer + offset(log(years))"
    model = jaxnn.fit(formula, policies(900), **QUICK)
    new = policies(1200, seed=1)[:200]
    new.loc[:3, ["age", "power", "region"]] = [[5, 1e4, "east"], [200, 1, None], [np.nan, np.nan, "west"], [30, 50, ""]]
    new["region"] = new.region.replace("", None)
    assert_every_form_agrees(model, new[:20], tmp_path)
    table = jaxnn.load(tmp_path / "model.jaxnn").rating_table()
    assert list(table) == ["term", "value", "effect", "factor"]
    assert_allclose(table.factor, np.exp(table.effect))

    terms = model.terms(new)
    assert list(terms) == ["age", "power", "region", "dealer", "offset(log(years))", "baseline"]
    for name in terms.columns[:4]:
        assert_allclose(by_hand(table, name, new[name]), terms[name], atol=1e-9)
    assert_allclose(terms.baseline, table.effect[0])
    assert_allclose(np.exp(terms.sum(axis=1)), model.predict(new))


def test_a_pairs_table_is_interpolated_bilinearly():
    pairs = [("age", "power"), ("region", "power")]
    model = jaxnn.fit("price ~ age + power + region + offset(years)", policies(300), **QUICK | {"additive": pairs})
    new = policies(100, seed=1)
    terms = model.terms(new)
    table = model.rating_table()
    assert_allclose(terms.sum(axis=1), model.predict(new))
    assert table.factor.isna().all()

    def grid(term):
        rows = table[table.term == term]
        return pd.Series(rows.effect.to_numpy(), pd.MultiIndex.from_tuples(rows.value)).unstack()

    surface = grid("age:power")
    surface = surface.loc[surface.index.notna(), surface.columns.notna()]
    known = new[["age", "power"]].dropna()
    inside = known.clip([surface.index[0], surface.columns[0]], [surface.index[-1], surface.columns[-1]])
    expected = RegularGridInterpolator((surface.index, surface.columns), surface.to_numpy())(inside)
    assert_allclose(terms.loc[known.index, "age:power"], expected, atol=1e-9)
    south = grid("region:power").loc["south"].iloc[1:]
    is_south = new.region == "south"
    assert_allclose(terms["region:power"][is_south], np.interp(new.power[is_south], south.index, south), atol=1e-9)


def test_a_date_has_a_term_for_its_trend_and_for_each_cycle(tmp_path):
    rng = np.random.default_rng(0)
    times = pd.Series(pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 3 * 365 * 24, 800), "h"))
    y = (
        (times.dt.day_of_week == 6)
        + np.sin(times.dt.hour / 24 * 2 * np.pi)
        + np.cos(times.dt.day_of_year / 365 * 2 * np.pi)
    )
    data = pd.DataFrame({"at": times, "y": y + rng.normal(0, 0.1, 800)})
    model = jaxnn.fit("y ~ at", data, **QUICK)
    terms = model.terms(data)
    table = model.rating_table()
    assert list(terms) == ["at", "hour(at)", "weekday(at)", "day(at)", "day_of_year(at)", "baseline"]
    assert np.std(terms["weekday(at)"] - (times.dt.day_of_week == 6)) < 0.03
    assert_allclose(by_hand(table, "weekday(at)", times.dt.day_name()), terms["weekday(at)"], atol=1e-9)
    assert_allclose(by_hand(table, "hour(at)", times.dt.hour), terms["hour(at)"], atol=1e-9)
    days = times.dt.day_of_year - (times.dt.is_leap_year & (times.dt.month > 2))
    assert_allclose(by_hand(table, "day_of_year(at)", days), terms["day_of_year(at)"], atol=1e-9)
    trend = table[table.term == "at"]
    elapsed = [(pd.to_datetime(one) - times[0]) / pd.Timedelta(1, "D") for one in (times, trend.value)]
    assert_allclose(np.interp(*elapsed, trend.effect), terms["at"], atol=1e-9)
    assert_every_form_agrees(model, data[:5], tmp_path)


def test_classes_have_terms_of_their_own():
    data = policies(200)
    model = jaxnn.fit("factor(grade) ~ age + power", data, **QUICK)
    sums = model.terms(data).T.groupby(level="output").sum().T
    assert_allclose(softmax(sums, axis=1), model.predict_proba(data))
    table = model.rating_table()
    assert_allclose(by_hand(table[table.output == 2], "age", data.age), model.terms(data)[2, "age"], atol=1e-9)


def test_grades_have_their_cuts():
    data = policies(200)
    model = jaxnn.fit("ordered(grade) ~ age + power", data, **QUICK)
    cuts = model.rating_table().set_index("term").effect[["cut 1", "cut 2"]].to_numpy()
    at_most = expit(cuts - model.terms(data).sum(axis=1).to_numpy()[:, None])
    assert_allclose(at_most, model.predict_proba(data).cumsum(axis=1).iloc[:, :2])


def test_survival_terms_are_log_hazard_ratios():
    data = policies(200)
    model = jaxnn.fit("Surv(days, ended) ~ age + power", data, **QUICK)
    log_hazard = np.log(-np.log(model.predict_survival(data, [0.6]).iloc[:, 0]))
    assert np.ptp(log_hazard - model.terms(data).sum(axis=1)) < 1e-6 < np.ptp(log_hazard)


def test_restarts_leave_the_log_odds_additive():
    data = policies(200).assign(constant=7.0, baseline=lambda t: t.power)
    model = jaxnn.fit("claims > 0 ~ age + baseline + constant", data, restarts=2, **QUICK)
    terms = model.terms(data)
    assert list(terms) == ["age", "baseline_", "constant", "baseline"]
    assert_allclose(expit(terms.sum(axis=1)), model.predict_proba(data).iloc[:, 1])
    assert not terms.constant.any()


def test_other_models_are_told_what_to_call():
    model = jaxnn.fit("price ~ power", policies(50), hidden=[], decay=0, folds=None)
    with pytest.raises(SettingError, match="additive=True"):
        model.rating_table()


def test_a_pair_with_a_category_leaves_the_curves_their_effects():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=400), "kind": rng.choice(list("abc"), 400)})
    table["y"] = table.x + 2 * (table.kind == "a") + rng.normal(0, 0.1, 400)
    found = jaxnn.fit("y ~ x + kind", table, additive=[("x", "kind")], decay=1e-4, folds=None).terms(table)

    assert np.polyfit(table.x, found["x"], 1)[0] == pytest.approx(1, abs=0.03)
    assert found["x:kind"].std() < 0.05
