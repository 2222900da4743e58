import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxnn.data.series import Clock, Panel
from jaxnn.features.lags import Lags, Origins


def panel_of(y, ahead=()):
    series, period = np.indices(y.shape).reshape(2, -1)
    return Panel(series, period, y.ravel(), np.reshape(ahead, (-1, y.size)), np.zeros((0, len(y))))


def encode(lags, y, origin, ahead=(), in_logs=False):
    leads = np.tile(np.arange(1, lags.horizon + 1)[:, None], len(y))
    return lags.encode(panel_of(y, ahead), Origins(np.arange(len(y)), np.full(len(y), origin), leads), in_logs)


def simple(lags, examples, name):
    return examples.to_response(examples.simple[lags.simple_names.index(name)]).reshape(-1, lags.horizon)


@pytest.mark.parametrize("in_logs", [False, True])
def test_naive_forecasts_repeat_the_last_known_values(in_logs):
    y = np.random.default_rng(0).gamma(3, size=(3, 40))
    y[1, 37] = np.nan
    lags = Lags(horizon=6, season=4)
    examples = encode(lags, y, 39, in_logs=in_logs)
    expected = y[:, [36, 37, 38, 39, 36, 37]]
    expected[1, [1, 5]] = y[1, 33]
    assert_allclose(simple(lags, examples, "seasonal naive"), expected, rtol=1e-5)
    assert_allclose(simple(lags, examples, "naive"), y[:, [39] * 6], rtol=1e-5)


def test_drift_carries_on_a_line_with_a_season():
    y = (2.0 * np.arange(66) + np.tile([5, -3, 0, 9, -8, -3], 11))[None]
    lags = Lags(horizon=6, season=6)
    assert_allclose(simple(lags, encode(lags, y, 59), "drift"), y[:, 60:], atol=0.5)


def test_regression_finds_each_series_own_slope():
    x = np.random.default_rng(0).normal(size=(2, 104))
    y = 10 + np.array([[3], [-2]]) * x
    lags = Lags(horizon=4, season=1, has_predictors=True)
    assert_allclose(simple(lags, encode(lags, y, 99, x), "regression"), y[:, 100:], atol=0.4)


@pytest.mark.parametrize("in_logs", [False, True])
@pytest.mark.parametrize("lags", [Lags(400, 7, year=364, has_predictors=True), Lags(30, 24, 6)], ids=["days", "hours"])
def test_no_response_after_the_origin_is_read(lags, in_logs):
    rng = np.random.default_rng(0)
    y, x = rng.gamma(2, size=(2, 2, 900))
    changed = np.where(np.arange(900) > 450, -1e6, y)
    ahead = x if lags.has_predictors else ()
    for one, other in zip(*(encode(lags, values, 450, ahead, in_logs) for values in (y, changed)), strict=True):
        assert_array_equal(one, other)


@pytest.mark.parametrize(("strength", "until", "expected"), [(2, 75, 52), (0, 75, 1), (0, 50, 52)])
def test_two_years_of_weeks_have_a_season_unless_they_speak_against_it(strength, until, expected):
    rng = np.random.default_rng(0)
    y = rng.normal(size=(50, 104)) + strength * np.tile(rng.normal(size=(50, 52)), 2)
    assert Lags.learn(panel_of(y), Clock("day", 7, 0, cycles=(52,)), horizon=3, until=until).season == expected


@pytest.mark.parametrize("season", [0, 4, 7, 10, 12, 24])
@pytest.mark.parametrize("kind", ["noise", "walk", "smooth"])
def test_the_season_of_plain_numbers_is_found(season, kind):
    rng = np.random.default_rng(season)
    y = rng.normal(size=(10, 150))
    y = {"noise": y, "walk": y.cumsum(1), "smooth": y.cumsum(1).cumsum(1) / 10}[kind]
    if season:
        y = y + 3 * np.sin(2 * np.pi * np.arange(150) / season + rng.uniform(0, 6, (10, 1)))
    assert Lags.learn(panel_of(y), Clock("number", 1, 0), horizon=3, until=149).season == (season or 1)
