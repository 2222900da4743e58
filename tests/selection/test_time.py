import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import TimeSeriesSplit

import jaxnn
from jaxnn.errors import SettingError
from tests.tools import assert_every_form_agrees

LINEAR = {"hidden": [], "decay": 1e-5}


def three_years(trend=0.0):
    days = pd.date_range("2021-01-01", periods=1095)
    cycles = 30 * (days.day_of_week >= 5) + 20 * np.sin(2 * np.pi * days.day_of_year / 365.25)
    y = 100 + trend * np.arange(1095) + cycles + np.random.default_rng(0).normal(0, 2, 1095)
    return pd.DataFrame({"date": days, "y": y})


def test_week_and_season_carry_into_next_year():
    table = three_years()
    model = jaxnn.fit("y ~ date", table[:730])
    assert model.evaluate(table[730:])["r2"] > 0.97
    assert "; to choose and score by later rows, fit with time='date'" in " ".join(model.summary().split())


def test_a_steady_trend_goes_on_and_the_score_is_for_later_rows():
    table = three_years(trend=0.1)
    model = jaxnn.fit("y ~ date", table[:900].sample(frac=1, random_state=0), time="date")
    error = model.evaluate(table[900:])["rmse"]
    assert error < 3
    assert model.cv_scores["rmse"] > 0.7 * error
    assert model.cv_predictions.dropna().index.min() == 450


def test_a_network_carries_a_trend_on_beside_what_no_line_fits(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"week": np.arange(1000.0), "x": rng.uniform(-2, 2, 1000)})
    table["y"] = 0.02 * table.week + 5 * table.x**2 + rng.normal(0, 0.3, 1000)
    model = jaxnn.fit("y ~ week + x", table[:700], time="week", effort=0.4)
    assert model.evaluate(table[700:])["rmse"] < 1.5  # to level out would cost 3.5
    assert_every_form_agrees(model, table[::20], tmp_path)


def test_the_model_learns_rows_that_no_fold_trains_on():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"t": np.arange(600.0), "x": rng.normal(size=600)})
    table["y"] = table.x + 10 * (table.t >= 500) + 0.3 * rng.normal(size=600)
    model = jaxnn.fit("y ~ .", table, folds=TimeSeriesSplit(5))
    assert model.predict(table.tail(100)).mean() > 9
    assert "refitted on all rows" in model.summary()


def test_rows_of_one_time_stay_together_and_only_earlier_rows_train():
    times = np.random.default_rng(0).permutation(np.arange(120) // 10)
    table = pd.DataFrame({"x": np.arange(120.0), "y": times / 1.5})
    model = jaxnn.fit("y ~ x", table, time=times, hidden=[], decay=1e6, folds=3)
    for first in (6, 8, 10):
        held = model.cv_predictions[(times == first) | (times == first + 1)]
        assert held.to_numpy() == pytest.approx(table.y[times < first].mean(), abs=0.01)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"time": "word"}, "time needs dates or numbers"),
        ({"time": "gappy"}, "time is missing in row 3"),
        ({"time": np.ones(4)}, "same in every row"),
        ({"time": "x", "groups": "word"}, "Give one of them"),
        ({"time": "x", "folds": [0, 0, 1, 1]}, "only be their count"),
        ({"time": "x", "folds": None}, "time needs folds"),
    ],
)
def test_what_time_refuses(settings, message):
    table = pd.DataFrame({"x": [1, 2, 3, 4], "y": [1.5, 2, 3, 5], "word": list("aabb"), "gappy": [1, 2, None, 4]})
    with pytest.raises(SettingError, match=message):
        jaxnn.fit("y ~ x", table, **LINEAR, **settings)


def test_a_date_that_means_nothing_costs_almost_nothing():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(3300, 3)), columns=list("abc"))
    table["y"] = np.sin(2 * table.a) + table.b * table.c + rng.normal(0, 0.3, 3300)
    table["date"] = pd.Timestamp("2020") + pd.to_timedelta(rng.uniform(0, 1200, 3300), "D")
    errors = [jaxnn.fit(formula, table[:300]).evaluate(table[300:])["rmse"] for formula in ("y ~ .", "y ~ . - date")]
    assert errors[0] < 1.12 * errors[1]
