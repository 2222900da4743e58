import dataclasses

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_friedman1

import jaxnn
from jaxnn import core
from jaxnn.core.network import unflatten
from jaxnn.ensemble.member import Ensemble
from jaxnn.explain.base import as_grid, from_grid
from jaxnn.explain.coalitions import Coalitions
from jaxnn.selection.runner import average

AREA = "$area_m$"


def test_friedmans_five_inputs_lead():
    x, y = make_friedman1(600, 10, noise=1, random_state=0)
    table = pd.DataFrame(x).add_prefix("x").assign(y=y)
    found = jaxnn.fit("y ~ .", table, hidden=10, decay=1e-3, folds=None).importance(table)
    assert sorted(found.index[:5]) == ["x0", "x1", "x2", "x3", "x4"]
    assert found.importance.iloc[5] < found.importance.iloc[0] / 10
    assert found.importance.is_monotonic_decreasing
    assert (found["std"] > 0).all()


def test_importance_is_the_loss_from_shuffling_a_column_of_the_table(regressor, houses):
    rng, found = np.random.default_rng(0), regressor.importance(houses, metric="mae", repeats=20)
    assert set(found.index) == {AREA, "age", "town", "sold"}
    for name in found.index:
        scores = [regressor.evaluate(houses.assign(**{name: rng.permutation(houses[name])})).mae for _ in range(20)]
        assert found.importance[name] == pytest.approx(np.mean(scores) - regressor.evaluate(houses).mae, rel=0.06)


def test_importance_is_seeded_and_positive_for_a_score_that_should_be_high(classifier, iris):
    first, again, other = (classifier.importance(iris, metric="accuracy", seed=seed) for seed in (1, 1, 2))
    assert first.equals(again)
    assert not first.equals(other)
    assert first.index[0].startswith("Petal")
    assert first.importance.iloc[0] > 0.1


def test_rows_of_weight_zero_have_no_say(regressor, houses):
    weights = np.arange(300) < 100
    pd.testing.assert_frame_equal(regressor.importance(houses, weights=weights), regressor.importance(houses[:100]))
    pd.testing.assert_frame_equal(
        regressor.effects(houses, "age", weights=weights), regressor.effects(houses[:100], "age")
    )


def test_a_huge_table_is_sampled(regressor, houses):
    huge = pd.concat([houses] * 400)
    found = regressor.importance(huge)
    assert found.attrs["rows"] <= 10_000
    np.testing.assert_allclose(found.importance, regressor.importance(houses).importance[found.index], rtol=0.1)
    for column in (AREA, "town"):
        sampled, whole = (regressor.effects(table, column).effect for table in (huge, houses))
        np.testing.assert_allclose(sampled, whole, atol=0.5)


@pytest.mark.parametrize("method", ["ale", "pd"])
@pytest.mark.parametrize("column", [AREA, "age", "town"])
def test_a_linear_models_effect_is_its_term(linear, houses, column, method):
    houses = houses.dropna()
    found = linear.effects(houses, column, method)
    expected = np.array([linear.predict(houses.assign(**{column: value})).mean() for value in found[column]])
    center = (method == "ale") * linear.predict(houses).mean()
    np.testing.assert_allclose(found.effect, expected - center, atol=1e-8)
    assert set(found[column]) <= set(houses[column])
    assert found.rows.sum() == len(houses)


@pytest.mark.parametrize("method", ["ale", "pd"])
@pytest.mark.parametrize(("days", "rows", "season", "averaged"), [(200, 200, 0, 7), (2000, 600, 20, 364)])
def test_a_dates_effect_averages_its_cycles_away(method, days, rows, season, averaged):
    elapsed = np.sort(np.random.default_rng(0).permutation(days)[:rows])
    table = pd.DataFrame({"day": pd.Timestamp("2020-01-01") + pd.to_timedelta(elapsed, "D")})
    table["y"] = elapsed / 10 + 50 * (table.day.dt.day_of_week == 6) + season * np.sin(2 * np.pi * elapsed / 365.2425)
    model = jaxnn.fit("y ~ day", table, hidden=[], decay=0, dtype="float64", folds=None)
    found = model.effects(table, "day", method)
    trend = ((found.day - pd.Timestamp("2020-01-01")).dt.days - elapsed.mean()) / 10
    np.testing.assert_allclose(found.effect - (method == "pd") * table.y.mean(), trend, atol=0.01 * days / 10)
    assert (found.attrs["days_averaged"], found.rows.sum()) == (averaged, rows)
    each_day = model.effects(table, "day", "pd", bins=1000, max_rows=2)
    np.testing.assert_allclose(each_day.effect, model.predict(table))


def test_ale_follows_its_definition_for_every_class(classifier, iris):
    found, name = classifier.effects(iris, "Petal.Width", bins=6), "Petal.Width"
    grid = found[name].unique()
    bins = pd.cut(iris[name], grid, include_lowest=True, labels=False).to_numpy()
    low, high = (classifier.predict_proba(iris.assign(**{name: grid[bins + side]})) for side in (0, 1))
    for label, steps in (high - low).groupby(bins).mean().items():
        curve = np.append(0, steps.cumsum())
        expected = curve - np.interp(iris[name], grid, curve).mean()
        np.testing.assert_allclose(found.effect[found.output == label], expected, atol=1e-12)


def test_effects_recover_the_truth_within_a_band(regressor, houses):
    age = regressor.effects(houses.drop(columns="price"), "age")
    assert np.ptp(age.effect - 0.03 * (age.age - 40) ** 2) < 12
    assert ((age.lower < age.effect) & (age.effect < age.upper)).all()
    town = regressor.effects(houses, "town").set_index("town").effect
    assert town["Ayr"] - town["_Bath"] == pytest.approx(30, abs=2)


def test_an_ensemble_of_unlike_members_is_explained_by_their_shares(regressor, linear, houses):
    ensemble = average([regressor.fitted.ensemble, linear.fitted.ensemble], [0.75, 0.25])
    mixed = jaxnn.Model(dataclasses.replace(regressor.fitted, ensemble=ensemble, is_plain=False))
    for ask in (lambda model: model.effects(houses, "age").effect, lambda model: model.gradients(houses)):
        np.testing.assert_allclose(ask(mixed), 0.75 * ask(regressor) + 0.25 * ask(linear), atol=1e-7)
    with pytest.raises(jaxnn.JaxnnError, match="plain network"):
        mixed.olden()


def test_effects_of_a_single_row_and_of_a_bare_array(regressor, classifier, houses, iris):
    assert [regressor.effects(houses[1:2], name).effect.tolist() for name in ("age", "town")] == [[0], [0]]
    bare = classifier.effects(iris.iloc[:, :4].to_numpy(), "Petal.Width")
    pd.testing.assert_frame_equal(bare, classifier.effects(iris, "Petal.Width"))


def test_gradients_equal_jaxs_through_a_logarithm_and_the_scaling(two_responses, iris, float64):
    members = two_responses.fitted.ensemble.members
    preprocessor = members[0].preprocessor

    def predict(row):
        x = ((row.at[0].set(jax.numpy.log(row[0])) - preprocessor.standardise.center) / preprocessor.standardise.scale)[
            None
        ]
        each = [core.forward(one.network, jax.tree.map(np.float64, one.params), x) for one in members]
        return sum(each)[0] / len(each) * preprocessor.response.scale

    expected = jax.jit(jax.vmap(jax.jacobian(predict)))(iris.iloc[:, :2].to_numpy())
    found = two_responses.gradients(iris)
    assert list(found["Petal.Length"]) == ["Sepal.Length", "Sepal.Width"]
    np.testing.assert_allclose(found, expected.reshape(150, 4), atol=1e-6)


@pytest.mark.parametrize(("shift", "unit"), [(0, 1), (1e9, 1), (0, 1e-9)])
def test_gradients_are_per_unit_and_per_day_at_any_size(houses, shift, unit):
    houses = houses.assign(**{AREA: houses[AREA] * unit + shift})
    model = jaxnn.fit("price ~ .", houses, hidden=[], decay=0, dtype="float64", folds=None)
    found = model.gradients(houses)
    assert list(found) == [AREA, "age", "sold"]
    assert found.age.isna().equals(houses.age.isna())
    change = model.predict(houses.assign(**{AREA: houses[AREA] + unit})) - model.predict(houses)
    np.testing.assert_allclose(found[AREA] * unit, change, rtol=1e-5)
    in_a_minute = model.predict(houses.assign(sold=houses.sold + pd.Timedelta(minutes=1))) - model.predict(houses)
    np.testing.assert_allclose(found.sold, 24 * 60 * in_a_minute, atol=1e-4)
    pd.testing.assert_frame_equal(model.gradients(houses[1:2]), found[1:2])


def test_oldens_measure_is_the_slope_of_the_network_without_its_activations(two_responses, classifier, float64):
    for model in (two_responses, classifier):
        wiring, found = model.wiring(1), model.olden(1)
        net = dataclasses.replace(wiring.network, activation="identity", loss="squared")
        slopes = jax.jacobian(core.forward, 2)(net, wiring.params, np.zeros((1, net.sizes[0])))
        np.testing.assert_allclose(found, slopes[0, :, 0].T, rtol=1e-5)
        assert (tuple(found.index), found.columns.name) == (wiring.input_names, "Member 1 of 3")


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda m, t: m.importance(t.drop(columns="price")), "needs the response"),
        (lambda m, t: m.importance(t[:1]), "at least two"),
        (lambda m, t: m.importance(t, repeats=0), "repeats=0"),
        (lambda m, t: m.importance(t, seed=-1), "seed=-1"),
        (lambda m, t: m.importance(t, metric="auc"), "not a score"),
        (lambda m, t: m.importance(t.assign(price=1), metric="r2"), "undefined"),
        (lambda m, t: m.effects(t, "colour"), "does not use a column 'colour'"),
        (lambda m, t: m.effects(t, "age", "shap"), "method='shap'"),
        (lambda m, t: m.effects(t, "age", bins=2.5), "bins=2.5"),
        (lambda m, t: m.effects(t.assign(age=np.nan), "age"), "No row has a known value"),
        (lambda m, t: m.effects(t[:0], "age"), "no rows"),
        (lambda m, t: m.olden(7), "members 0 to 2"),
    ],
)
def test_bad_requests(regressor, houses, ask, message):
    with pytest.raises(jaxnn.JaxnnError, match=message):
        ask(regressor, houses)


def test_a_file_is_read_with_the_levels_of_training(tmp_path):
    table = pd.DataFrame({"version": ["1.10", "1.1", "beta"] * 10, "y": np.tile([0.5, 9.5, 4.5], 10)})
    model, part = jaxnn.fit("y ~ version", table, hidden=[], decay=0.01, folds=None), table[table.version != "beta"]
    part.to_csv(path := tmp_path / "part.csv", index=False)
    pd.testing.assert_frame_equal(model.importance(path), model.importance(part))


def test_networks_that_read_few_of_many_columns_give_the_others_nothing():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(30, 30))).add_prefix("x")
    model = jaxnn.fit("y ~ .", table.assign(y=3 * table.x7 + table.x20), hidden=[], decay=0.01, folds=None)
    (member,) = model.fitted.ensemble.members
    points = np.zeros((2, 31))  # a bias, and then a weight for each input
    points[0, 1 + 7] = points[1, 1 + 20] = 1
    sparse = tuple(dataclasses.replace(member, params=unflatten(member.network, flat)) for flat in points)
    model = jaxnn.Model(dataclasses.replace(model.fitted, ensemble=Ensemble(sparse, np.array([0.75, 0.25]))))
    found = model.contributions(table[:5], table)
    expected = (table[:5] - table.mean()) * model.gradients(table[:5])
    np.testing.assert_allclose(found[["x7", "x20"]], expected[["x7", "x20"]], atol=0.03 * expected.abs().max(axis=None))
    assert not found.drop(columns=["x7", "x20", "baseline"]).any(axis=None)


@pytest.mark.parametrize("method", ["ale", "pd", "ice"])
@pytest.mark.parametrize("usual", [0, 4, 10])
def test_the_effect_of_a_column_that_mostly_has_one_value_shows_its_shape(method, usual):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": np.where(rng.random(2000) < 0.96, usual, rng.uniform(0, 10, 2000))})
    table["y"] = 6 * np.sqrt(table.x) - 2 * table.x
    model = jaxnn.fit("y ~ x + sqrt(x)", table, hidden=[], decay=0, dtype="float64", folds=None)
    found = model.effects(table, "x", method)
    assert found.x.nunique() >= 19
    assert np.ptp(found.effect - 6 * np.sqrt(found.x) + 2 * found.x) < 0.01


def test_a_weighted_row_is_explained_as_its_copies():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(300, 2)), columns=["a", "b"])
    table = table.assign(y=table.a * table.b + table.a, n=np.where(table.a > 1, 20, 1))
    model = jaxnn.fit("y ~ a * b", table, weights="n", hidden=[], decay=0, folds=None)
    copies = table.loc[table.index.repeat(table.n)].assign(n=1)
    weighted, copied = (model.effects(rows, "a", bins=300)[["a", "effect"]] for rows in (table, copies))
    np.testing.assert_allclose(weighted, copied, atol=1e-9)
    weighted, copied = (model.importance(rows, repeats=30).importance.sort_index() for rows in (table, copies))
    np.testing.assert_allclose(weighted, copied, rtol=0.05)


@pytest.mark.filterwarnings("ignore::jaxnn.JaxnnWarning")
@pytest.mark.parametrize("name", ["automatic-binary", "automatic-skewed", "classes-shortcuts", "poisson-offset"])
def test_mixed_rows_are_predicted_as_the_model_predicts_them(released, name):
    model, rows = released(name)
    fitted = model.fitted
    own = as_grid(fitted.design.predictors(rows))
    donors = own[:, ::-1]
    coalitions = [[], [0], [1], [0, len(own) - 1], [0]]
    for coalition, found in zip(coalitions, Coalitions(fitted, own, donors).predict(coalitions), strict=True):
        mixed = own.copy()
        mixed[coalition] = donors[coalition]
        expected = fitted.ensemble.predict_distribution(from_grid(fitted.design, mixed))
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6 * np.abs(expected).max())
