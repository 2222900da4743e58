import functools

import numpy as np
import pandas as pd
import pytest
from sklearn.preprocessing import StandardScaler

import jaxnn
from jaxnn.errors import DataError
from jaxnn.features.layout import make_layout
from jaxnn.features.learn_design import learn_design
from jaxnn.ops import run
from tests.features import tools

Learned = functools.partial(tools.Learned, task="regression")


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    numbers = {name: rng.normal(5, 2, 40) for name in ("y", "a", "b")}
    return pd.DataFrame(numbers | {"g": ["u", "u", "v", "w"] * 10})


def test_numbers_are_scaled_as_by_scikit_learn(table):
    weights = np.linspace(0.1, 3, 40)
    expected = StandardScaler().fit_transform(table[["a", "b"]], sample_weight=weights)
    np.testing.assert_allclose(Learned("y ~ a + b", table, weights)(table), expected, atol=1e-12)


@pytest.mark.parametrize("scale", [True, False])
def test_a_weight_repeats_a_row(table, scale):
    table.loc[[1, 5], ["a", "g"]] = None
    weights = np.where(table.g == "w", 0, np.arange(40) % 3)
    weighted = Learned("y ~ a*g + b", table, weights.astype(float), scale=scale)
    repeated = Learned("y ~ a*g + b", table, rows=np.repeat(np.arange(40), weights), scale=scale)
    np.testing.assert_allclose(weighted(table), repeated(table), atol=1e-12)
    np.testing.assert_allclose(
        weighted.response.targets(weighted.family, weighted.cases.y),
        repeated.response.targets(repeated.family, weighted.cases.y),
    )


def test_held_out_rows_change_nothing(table):
    changed = table.copy()
    changed.loc[39, ["y", "a", "g"]] = [99, -9, "u"]
    first, second = (Learned("y ~ .", data, rows=slice(30)) for data in (table, changed))
    np.testing.assert_array_equal(first(table), second(table))


def test_an_unseen_level_is_the_average_level(table):
    new = {"g": ["v", "other", None]}
    np.testing.assert_allclose(Learned("y ~ g", table)(new), [[-0.5, 0.75, -0.25], [0, 0, 0], [0, 0, 0]])
    np.testing.assert_allclose(Learned("y ~ g", table, scale=False)(new)[:2], [[0, 1, 0], [0.5, 0.25, 0.25]])
    assert not Learned("y ~ g", table, rows=(table.g != "v").to_numpy())(new).any()


def test_gaps_are_filled_and_flagged(table):
    table.loc[:3, ["a", "g"]] = None
    learned = Learned("y ~ a + g", table, scale=False)
    assert learned.layout.input_names == ("a", "g[u]", "g[v]", "g[w]", "missing(a)", "missing(g)")
    np.testing.assert_allclose(learned(table)[[0, 4]], [[table.a.mean(), 0, 0, 0, 1, 1], [table.a[4], 1, 0, 0, 0, 0]])
    assert not Learned("y ~ a + g", table, rows=slice(4, None))(table)[:4].any()


@pytest.mark.parametrize("scale", [True, False])
def test_a_constant_has_no_influence(table, scale):
    table = table.assign(c=[0.1 + 0.2, 0.3] * 20, k="same")
    learned = Learned("y ~ c + k + a:c", table, np.linspace(0.1, 3, 40), scale=scale)
    assert not learned(table)[:, :2].any()
    np.testing.assert_array_equal(learned(table.assign(c=1e6, k="other")), learned(table))


@pytest.mark.parametrize(("shift", "factor"), [(1e9, 1e-2), (0, 1e-9), (0, 1e-200), (0, 1e200)])
def test_extreme_units_lose_nothing_to_float32(table, shift, factor):
    moved = table.assign(a=shift + factor * table.a, y=shift + factor * table.y)
    plain, learned = Learned("y ~ a", table), Learned("y ~ a", moved)
    assert learned(moved, np.float32).dtype == np.float32
    np.testing.assert_allclose(learned(moved, np.float32), plain(table), atol=2e-5)
    outputs = run(
        learned.response.operations, learned.response.targets(learned.family, learned.cases.y).astype(np.float32)
    )
    np.testing.assert_allclose((outputs[0] - shift) / factor, plain.cases.y[:, 0], atol=1e-4)


@pytest.mark.parametrize("formula", ["y ~ a:b", "y ~ a:g"])
def test_a_linear_model_of_an_interaction_is_that_of_the_raw_products(table, formula):
    other = table[["b"]] if formula.endswith("b") else pd.get_dummies(table.g)
    fits = []
    for inputs in (Learned(formula, table)(table), other.mul(table.a, axis=0).to_numpy(float)):
        matrix = np.column_stack([np.ones(40), inputs])
        fits.append(matrix @ np.linalg.lstsq(matrix, table.y)[0])
    np.testing.assert_allclose(*fits)


def test_what_the_offset_leaves_is_standardised(table):
    learned = Learned("y ~ a + offset(b)", table)
    remainder = learned.response.targets(learned.family, learned.cases.y) - learned.response.offset(
        learned.cases.predictors, learned.family
    )
    np.testing.assert_allclose([remainder.mean(), remainder.std()], [0, 1], atol=1e-12)


@pytest.mark.parametrize("effect", [0, 1])
def test_many_levels_carry_their_signal_and_do_not_leak(effect):
    rng = np.random.default_rng(0)
    level, truth = rng.integers(3000, size=12000), rng.normal(size=3000)
    table = pd.DataFrame({"y": effect * truth[level] + rng.normal(size=12000), "g": [f"g{k}" for k in level]})
    learned = Learned("y ~ g", table)
    assert learned.layout.input_names[200:] == ("rare(g)", "mean(y | g)")
    training = learned.preprocessor.inputs(learned.cases.predictors, np.float32, learned.replaced).T
    if effect:
        assert np.corrcoef(training[:, -1], truth[level])[0, 1] > 0.7
        assert np.corrcoef(learned(table)[:, -1], truth[level])[0, 1] > 0.8
    else:
        assert abs(np.corrcoef(training[:, -1], table.y)[0, 1]) < 0.04
    assert abs(learned({"g": ["unseen"]})[0, -1]) < 0.2


@pytest.mark.parametrize("link", ["log", "identity", "logit"])
def test_target_encoding_tells_levels_apart_by_what_the_offset_leaves(link):
    rng = np.random.default_rng(0)
    towns = pd.DataFrame({"town": [f"T{k}" for k in range(600)], "known": rng.normal(0, 1.5, 600)})
    towns["effect"] = rng.normal(0, 0.7, 600)
    rows = towns.loc[towns.index.repeat(20)]
    z = rows.known + rows.effect
    y = {"log": rng.poisson(np.exp(z)), "identity": rng.normal(z), "logit": rng.logistic(z) > 0}[link]
    loss = {"loss": "poisson"} if link == "log" else {}
    model = jaxnn.fit("y ~ town + offset(known)", rows.assign(y=y), hidden=[], decay=0.01, folds=None, **loss)
    encoded = model.fitted.ensemble.members[0].preprocessor.inputs(model.fitted.design.predictors(towns))[-1]
    assert np.corrcoef(encoded, towns.effect)[0, 1] > 0.65
    assert abs(np.corrcoef(encoded, towns.known)[0, 1]) < 0.25


def test_one_hot_inputs_are_fewer_in_a_long_table():
    level = np.arange(600_000) % 1000
    table = {"y": level / 7, "g": level}
    assert 100 < len(make_layout(learn_design("y ~ factor(g)", table).predictors(table))) <= 100_000_000 / len(level)


def test_no_weight_at_all_is_an_error(table):
    with pytest.raises(DataError, match="weight of zero"):
        Learned("y ~ a", table, np.zeros(40))
