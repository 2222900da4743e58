"""The scale of a column cannot wreck a fit."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxnn
from jaxnn.stats.outliers import is_rounding_noise, suspicious_cells, usual_range
from tests.tools import LINEAR, SMALL, assert_every_form_agrees, line, quietly

PART = np.random.default_rng(1).uniform(size=300)
SINGLE = PART.astype(np.float32)
NEW = line(600, seed=1)


@pytest.mark.parametrize(
    "noise",
    [
        (SINGLE + np.float32(0.3)) - SINGLE,
        ((SINGLE + np.float32(0.3)) - SINGLE).astype(str).astype(float),
        (100 * PART + 0.3) - 100 * PART,
        (PART + 0.3) - PART - 0.3,
        (1e6 * PART + 0.3) - 1e6 * PART,
        0.3 + 1e-6 * (np.arange(300) % 3 - 1),
    ],
    ids=["float32", "float32 written out", "float64", "around zero", "of large terms", "of rounded parts"],
)
def test_rounding_noise_is_a_constant(noise):
    model = jaxnn.fit("y ~ x + rate", line().assign(rate=noise), **LINEAR)
    with pytest.warns(jaxnn.JaxnnWarning, match="'rate' lie far outside"):
        assert model.predict({"x": [1.0], "rate": [0.31]}).item() == pytest.approx(2, abs=0.1)
    assert "rate: one value throughout" in model.summary()


@pytest.mark.parametrize("values", [1e9 + PART, 1e-17 * PART, [100000.1, 100000.2], [1e6, 1e6 + 1], [1e-9, 2e-9]])
def test_small_differences_that_were_measured_are_kept(values):
    assert not is_rounding_noise(np.array(values))


@pytest.mark.parametrize(("rows", "value"), [(range(0, 300, 30), -9999), ([5], 1e9), (range(60), 999)])
def test_wild_cells_are_survived_and_named(rows, value, tmp_path):
    table = line()
    table.loc[rows, "x"] = value
    with pytest.warns(jaxnn.JaxnnWarning, match=rf"'x' holds {value:g} in row {rows[0] + 1} ".replace("+", r"\+")):
        model = jaxnn.fit("y ~ x", table, **SMALL)
    assert model.evaluate(NEW)["rmse"] < 0.4
    assert f"x in row {rows[0] + 1}" in model.summary()
    with quietly():
        assert_every_form_agrees(model, table[::7], tmp_path)


@pytest.mark.parametrize(
    "cells",
    [[1e6, 2e6, 3.3e6, 5e6, 7e6], [9996, 9997, 9998, 9999] * 3, [50, 400, 3000, 2e4], [-9999] * 105],
    ids=["another unit", "survey codes", "a tail without a gap", "a third of the rows"],
)
def test_wild_cells_of_other_patterns_are_survived(cells):
    table = line()
    table.loc[: len(cells) - 1, "x"] = cells
    with quietly():
        assert jaxnn.fit("y ~ x", table, **SMALL).evaluate(NEW)["rmse"] < 0.45


def test_what_is_cut_off_can_still_tell():
    table = line()
    table.loc[:99, "x"] = 1e6 * (1 + PART[:100])
    table.loc[:99, "y"] = 5 * PART[:100]
    with quietly():
        assert jaxnn.fit("y ~ x", table, **SMALL).evaluate(table[:100])["r2"] > 0.9


def test_a_date_that_marks_a_gap_is_named():
    days = np.datetime64("2020-01-01") + np.where(np.arange(300) == 7, 2_914_634, np.arange(300)).astype("m8[D]")
    with pytest.warns(jaxnn.JaxnnWarning, match="'day' holds 9999-12-31 in row 8"):
        jaxnn.fit("y ~ x + day", line().assign(day=days), **LINEAR)


def test_the_linear_model_stays_exact():
    table = line()
    table.loc[5, "x"] = -9999
    with quietly():
        model = jaxnn.fit("y ~ x", table, hidden=[], decay=0, folds=None, dtype="float64")
    assert_allclose(model.weights()[0]["y"], np.polyfit(table.x, table.y, 1)[::-1], rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(("column", "settings"), [("x", {}), ("y", {"loss": "huber"})])
def test_one_wild_cell_does_not_spoil_the_automatic_model(column, settings):
    table = line()
    table.loc[5, column] = 1e9
    with pytest.warns(jaxnn.JaxnnWarning, match=f"'{column}' holds 1e.09 in row 6"):
        assert jaxnn.fit("y ~ x", table, **settings).evaluate(NEW)["rmse"] < 0.36


@pytest.mark.parametrize("loss", ["huber", "absolute"])
def test_robust_losses_withstand_a_tenth_of_outliers(loss):
    table = line()
    table.loc[::10, "y"] = np.random.default_rng(0).lognormal(8, 3, 30) * np.resize([1, -1], 30)
    with quietly():
        assert jaxnn.fit("y ~ x", table, loss=loss, **LINEAR).evaluate(NEW)["rmse"] < 0.36


def test_long_tails_and_many_zeros_are_not_suspicious():
    for rng in map(np.random.default_rng, range(200)):
        assert not len(suspicious_cells(rng.lognormal(0, 3, 300)))
        costs = rng.lognormal(5, 1, 300) * (rng.random(300) < 0.2)
        assert usual_range(costs).high >= np.sort(costs)[-3]


@pytest.mark.filterwarnings("ignore:Levels that training had in one row")
def test_the_unit_of_the_weights_does_not_matter():
    rng = np.random.default_rng(0)
    level = rng.integers(0, 300, 1500)
    table = pd.DataFrame({"c": [f"L{i}" for i in level], "y": rng.normal(size=300)[level]})
    one, other = (jaxnn.fit("y ~ c", table, weights=np.full(1500, w), **LINEAR) for w in (1, 2.0**-12))
    assert_allclose(one.predict(table), other.predict(table), atol=1e-9)


@pytest.mark.parametrize("level", [1, 14])
def test_a_users_loss_with_a_link_of_its_own_sees_the_response_as_it_is(level):
    table = line().assign(y=lambda table: np.exp(level + 0.5 * table.x))
    model = jaxnn.fit("y ~ x", table, loss=lambda output, y: output + y * jnp.exp(-output), **LINEAR)
    assert_allclose(model.predict({"x": [0.0, 2.0]}), [level, level + 1], atol=0.01)


def test_a_users_loss_has_its_thresholds_in_the_responses_units(tmp_path):
    def overshoot(output, y):
        return (output - y - 500) ** 2

    table = line().assign(y=lambda table: 1e6 + 1e4 * table.x, known=PART)
    model = jaxnn.fit("y ~ x + offset(known)", table, loss=overshoot, **LINEAR)
    assert (model.predict(table) - table.y).mean() == pytest.approx(500, abs=5)
    assert model.evaluate(table)["loss"] == pytest.approx(overshoot(model.predict(table), table.y).mean())
    assert_every_form_agrees(model, table[:9], tmp_path)
