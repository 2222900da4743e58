"""Held-out scores never leak."""

import re

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import StratifiedKFold

import jaxnn
from jaxnn.data.copies import find_copies
from tests.tools import quietly

NOISE = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 8))).add_prefix("v")
NOISE["y"] = np.where(np.arange(200) < 20, "rare", "common")
OVERSAMPLED = pd.concat([NOISE] + [NOISE[:20]] * 8, ignore_index=True)


@pytest.mark.parametrize(
    "settings",
    [{}, {"folds": StratifiedKFold(5, shuffle=True)}, {"groups": np.arange(360) // 2}, {"time": np.arange(360) % 37}],
    ids=["dealt", "given", "across groups", "in time"],
)
def test_no_fold_is_scored_on_a_copy_of_a_row_that_it_learned(settings):
    model = jaxnn.fit("y ~ .", OVERSAMPLED, hidden=10, decay=0.001, restarts=1, **settings)
    assert model.cv_scores["auc"] < 0.75
    assert "160 rows with the same cells" in model.summary()


def test_equal_rows_that_come_about_naturally_are_no_copies():
    rng = np.random.default_rng(0)
    few = list(rng.integers(0, 4, (3, 2000)))
    assert find_copies(few, (sum(few) % 2)[:, None].astype(float)) is None

    shop = rng.integers(0, 300, 900)
    attributes = list(rng.normal(size=(5, 300))[:, shop])
    for rate in (0.05, 0.5):
        assert find_copies(attributes, (rng.random((900, 1)) < rate).astype(float)) is None
    assert find_copies(attributes, rng.normal(size=(900, 1))) is None


@pytest.mark.parametrize("levels", [(5, 5, 5, 5, 5), (24, 3, 2, 2, 2, 3)])
def test_oversampling_shows_among_whole_numbers_too(levels):
    rng = np.random.default_rng(0)
    x = rng.integers(0, levels, (200, len(levels))).T
    y = (np.arange(200) < 22).astype(float)[:, None]
    drawn = np.r_[np.arange(200), np.tile(np.arange(22), 8)]
    codes = find_copies(list(x[:, drawn]), y[drawn])
    assert (codes[200:222] == codes[:22]).all()


def test_a_bootstrap_sample_is_made_of_copies():
    rng = np.random.default_rng(0)
    drawn = rng.integers(0, 500, 500)
    x, y = rng.normal(size=(2, 500))[:, drawn]
    assert (find_copies([x], y[:, None]) == pd.factorize(drawn)[0]).all()


@pytest.mark.parametrize("width", [3, 20])
@pytest.mark.parametrize("serials", [1, 2])
def test_a_serial_number_does_not_hide_copies(width, serials):
    rng = np.random.default_rng(0)
    drawn = np.tile(np.arange(200), 2)
    x = list(rng.normal(size=(width, 200))[:, drawn])
    added = [np.arange(400.0), rng.random(400)][:serials]
    for y in (rng.normal(size=(200, 1)), rng.integers(0, 2, (200, 1)).astype(float)):
        assert (find_copies(added + x, y[drawn]) == drawn).all()
    assert find_copies(added + x, rng.poisson(100, (400, 1)).astype(float)) is None


def orders(customers, seed):
    """Four orders of each customer. No column identifies one, and each order has its customer's response."""
    rng = np.random.default_rng(seed)
    people = pd.DataFrame(rng.integers(0, (60, 5, 30, 40, 30), (customers, 5)), columns=list("abcde"))
    people["y"] = people.a / 30 + rng.normal(size=customers)
    joined = people.loc[people.index.repeat(4)]
    return joined.assign(channel=rng.choice(list("xyz"), len(joined)), price=rng.gamma(2, 9, len(joined)).round())


def test_the_columns_of_a_join_do_not_hide_copies():
    model = jaxnn.fit("y ~ .", orders(300, seed=0), effort=0.3)
    assert model.cv_scores["r2"] == pytest.approx(model.evaluate(orders(2000, seed=1))["r2"], abs=0.1)
    assert "900 rows with the same cells as an earlier one, but for channel, price" in " ".join(model.summary().split())


def test_the_summary_scores_new_customers_whom_no_one_column_identifies():
    table, new = orders(1500, seed=0), orders(1500, seed=1)
    for part in (table, new):
        part["y"] += np.random.default_rng(0).normal(0, 0.5, len(part))
    model = jaxnn.fit("y ~ .", table, effort=0.4)
    note = " ".join(model.summary().split())
    found = re.search(r"rest on having seen each row's a, b, c.* For a new combination, .*? r2 is (-?[\d.]+);", note)
    assert float(found[1]) == pytest.approx(model.evaluate(new)["r2"], abs=0.15)
    assert model.cv_scores["r2"] > 0.5


def test_a_few_subjects_are_entities_if_their_column_says_so():
    rng = np.random.default_rng(0)
    subjects = np.arange(12).repeat(10)
    table = pd.DataFrame({"Subject": [f"s{k}" for k in subjects], "day": np.tile(np.arange(10), 12)})
    table["y"] = 3 * rng.normal(size=12)[subjects] + table.day + rng.normal(size=120)
    assert "groups='Subject'" in jaxnn.fit("y ~ .", table).summary()
    assert "groups=" not in jaxnn.fit("y ~ .", table.rename(columns={"Subject": "region"})).summary()


def test_rows_that_share_some_columns_but_not_their_response_are_no_copies():
    table = orders(300, seed=0)
    y = table[["y"]].to_numpy() + np.random.default_rng(0).normal(size=(len(table), 1))
    columns = [pd.factorize(table[name])[0] for name in table.drop(columns="y")]
    assert find_copies(columns, y) is None
    assert find_copies(columns, (y > 1).astype(float)) is None


def test_a_level_does_not_hand_a_row_its_own_groups_responses():
    rng = np.random.default_rng(0)
    people = pd.DataFrame({"person": range(2000), "x": rng.normal(size=2000), "luck": rng.normal(0, 2, 2000)})
    people["street"] = "s" + people.person.astype(str)
    visits = people.loc[people.index.repeat(3)].reset_index(drop=True)
    visits["y"] = 2 * visits.x + visits.luck + rng.normal(0, 0.1, len(visits))
    model = jaxnn.fit("y ~ x + street", visits, groups="person", hidden=[], decay=1e-5, folds=2)
    with quietly():
        at_zero, at_one = model.predict({"x": [0.0, 1.0], "street": ["new", "new"]})
    assert at_one - at_zero == pytest.approx(2, abs=0.2)
