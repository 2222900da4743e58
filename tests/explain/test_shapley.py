import itertools
import math

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxnn

pytestmark = pytest.mark.filterwarnings("ignore::jaxnn.JaxnnWarning")


def outputs(model, rows):
    if not model.classes:
        return np.asarray(model.predict(rows)).reshape(len(rows), -1)
    chances = model.predict_proba(rows).to_numpy()
    return chances[:, 1:] if len(model.classes) == 2 else chances


def brute_force(model, new, background, weights=None):
    """Shapley's formula, on frames and through the public predictions: (rows, outputs, columns)."""
    names = model.fitted.design.columns
    own = new.iloc[np.repeat(np.arange(len(new)), len(background))].reset_index(drop=True)
    others = pd.concat([background] * len(new), ignore_index=True)
    sets = [frozenset(some) for size in range(len(names) + 1) for some in itertools.combinations(names, size)]
    mixed = pd.concat([others.assign(**{name: own[name] for name in some}) for some in sets])
    each = outputs(model, mixed).reshape(len(sets), len(new), len(background), -1)
    means = np.average(each, 2, weights)
    worth = dict(zip(sets, means, strict=True))

    def value(name):
        gains = ((worth[s | {name}] - worth[s]) / math.comb(len(names) - 1, len(s)) for s in sets if name not in s)
        return sum(gains) / len(names)

    return np.stack(list(map(value, names)), -1)


def cells(table, rows):
    """(rows, outputs, columns and the baseline)."""
    return table.to_numpy().reshape(len(rows), -1, table.columns.get_level_values(-1).nunique())


@pytest.mark.parametrize(
    "name", ["automatic-binary", "automatic-skewed", "classes-shortcuts", "poisson-offset", "two-responses"]
)
def test_exact_and_sampled_values_agree_with_brute_force(released, name):
    model, rows = released(name)
    new = rows[:3]
    background = rows[3:13]
    weights = background.get(model.fitted.training.weights_column)
    expected = brute_force(model, new, background, weights)
    for exact, tolerance in ((True, 1e-9), (False, 0.03)):
        table = model.contributions(new, background, exact=exact)
        found = cells(table, new)
        assert table.attrs["exact"] == exact
        assert_allclose(found[..., :-1], expected, atol=tolerance * np.abs(expected).max())
        assert_allclose(found[..., -1] - np.average(outputs(model, background), 0, weights), 0, atol=1e-9)
        assert_allclose(found.sum(-1), outputs(model, new), rtol=1e-9, atol=1e-12)


def test_categories_dates_and_gaps_are_columns_like_any_other(regressor, houses):
    new = houses[24:27].assign(town=["Ayr", "Nowhere", None])
    table = regressor.contributions(new, houses[:9])
    assert list(table) == ["$area_m$", "age", "town", "sold", "baseline"]
    assert table.index.equals(new.index)
    assert_allclose(table.iloc[:, :-1], brute_force(regressor, new, houses[:9])[:, 0], atol=1e-9)
    assert regressor.contributions(houses[:0], houses).shape == (0, 5)


@pytest.fixture(scope="module")
def wide():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(400, 40))).add_prefix("x").rename(columns={"x0": "baseline"})
    slopes = rng.normal(size=40)
    model = jaxnn.fit("y ~ .", table.assign(y=table @ slopes), hidden=[], decay=0, dtype="float64", folds=None)
    return model, table, slopes


def test_a_linear_model_of_many_columns_has_its_closed_form(wide):
    model, table, slopes = wide
    found = model.contributions(table[:30], table)
    expected = ((table[:30] - table.mean()) * slopes).to_numpy()
    assert not found.attrs["exact"]
    assert (found.columns[0], found.columns[-1]) == ("baseline_", "baseline")
    assert_allclose(found.iloc[:, :-1], expected, atol=0.01 * np.abs(expected).max())
    pd.testing.assert_frame_equal(found, model.contributions(table[:30], table))


def test_a_long_background_is_sampled_and_says_so(linear, houses):
    table = linear.contributions(houses[:1], houses.sample(12_000, replace=True, random_state=0))
    assert table.attrs["background_rows"] == 10_000
    assert table.sum(axis=1).iloc[0] == pytest.approx(linear.predict(houses[:1]).iloc[0])


def test_a_row_against_itself_has_no_reasons(wide):
    model, table, _ = wide
    assert_allclose(model.contributions(table[:1], table[:1]).iloc[:, :-1], 0, atol=1e-12)


def test_bad_requests(wide):
    model, table, _ = wide
    for message, background, options in [
        ("no rows", table[:0], {}),
        ("at most 16 columns", table, {"exact": True}),
        ("exact='yes'", table, {"exact": "yes"}),
        ("lacks the columns", table.iloc[:, :3], {}),
    ]:
        with pytest.raises(jaxnn.JaxnnError, match=message):
            model.contributions(table[:1], background, **options)


@pytest.mark.parametrize("response", ["Surv(days, died)", "ordered(grade)", "cbind(grade, died)"])
def test_other_families_are_explained_and_reported(response, tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=200), "arm": rng.choice(["a", "b"], 200)})
    table["seen"] = pd.date_range("2020-01-01", periods=200, freq="MS")
    table["days"] = rng.exponential(np.exp(table.x))
    table["died"] = (rng.random(200) < 0.7).astype(int)
    table["grade"] = 1 + np.digitize(table.x + rng.logistic(size=200), [-1, 1])
    model = jaxnn.fit(f"{response} ~ x + arm", table, hidden=[], decay=1e-3, folds=2)
    found = cells(model.contributions(table[:3], table[:9], exact=False), table[:3])
    assert_allclose(found[..., :-1], brute_force(model, table[:3], table[:9]), atol=0.01 * np.abs(found).max())
    assert_allclose(found.sum(-1), outputs(model, table[:3]))
    if response != "Surv(days, died)":  # whose prediction is a mean time, and adds up on no scale
        assert model.interactions(table).strength.max() < 1e-6
    model.report(table, tmp_path / "report.html")
    assert "relies most on x" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.parametrize("exact", [True, False])
def test_a_weighted_background_row_counts_as_its_copies(exact):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(40, 3)), columns=list("abc"))
    table["n"] = np.where(table.a > 0, 9, 1) * (table.index > 2)
    table["y"] = table.a * table.b * table.c + table.a
    model = jaxnn.fit("y ~ a * b * c", table, weights="n", hidden=[], decay=0, folds=None)
    found = model.contributions(table[:3], table, exact=exact)
    copies = table.loc[table.index.repeat(table.n)]
    expected = brute_force(model, table[:3], copies)[:, 0]
    assert_allclose(found.iloc[:, :-1], expected, atol=1e-9 if exact else 0.04 * np.abs(expected).max())
    assert_allclose(found.baseline, model.predict(copies).mean())


@pytest.mark.parametrize("name", ["automatic-binary", "automatic-skewed", "two-responses"])
def test_a_rows_values_do_not_depend_on_the_other_rows(released, name):
    model, rows = released(name)
    many = pd.concat([rows] * 8)[:140]
    for exact in (None, False):
        together = model.contributions(many, rows[:10], exact=exact)
        for position in (0, len(many) - 1):
            alone = model.contributions(many[position : position + 1], rows[:10], exact=exact)
            assert_allclose(alone.iloc[0], together.iloc[position], atol=1e-6 * together.abs().max(axis=None))
