import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from sklearn.linear_model import Ridge
from sklearn.model_selection import PredefinedSplit, RepeatedKFold, ShuffleSplit, TimeSeriesSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import jaxnn
from jaxnn.errors import JaxnnWarning, TrainingError

FOURIER = "wave ~ a + b + c"
SMALL = {"hidden": 4, "folds": "fold", "restarts": 3}
GRID = {"decay": [1e-4, 1.0]}


@pytest.fixture(scope="module")
def sweep(table):
    return jaxnn.cross_validate(FOURIER, table, grid=GRID, **SMALL)


def test_a_row_for_each_fit_and_each_candidate(sweep):
    assert len(sweep.fits.drop_duplicates(["decay", "fold", "restart"])) == len(sweep.fits) == 2 * 3 * 3
    assert set(sweep.fits.fold) == {"north", "south", "east"}
    assert list(sweep.scores.columns) == ["decay", "rmse", "rmse_se", "mae", "mae_se", "r2", "r2_se"]
    assert sweep.best["decay"] == 1e-4
    assert sweep.scores.r2[0] > 0.8 > 0.1 > sweep.scores.r2[1]


def test_best_refits_the_winner(table, sweep):
    chosen, refitted = jaxnn.fit(FOURIER, table, grid=GRID, **SMALL), jaxnn.fit(FOURIER, table, **sweep.best)
    assert_frame_equal(chosen.sweep.fits, sweep.fits)
    assert_array_equal(chosen.predict(table), refitted.predict(table))


def test_combining_by_the_best_start(table):
    sweep = jaxnn.cross_validate(FOURIER, table, grid=GRID, combine="best", **SMALL)
    lowest = sweep.fits.loc[sweep.fits.groupby(["decay", "fold"]).objective.idxmin()].groupby("decay").rmse
    assert_allclose(sweep.scores.rmse, lowest.mean())
    assert_allclose(sweep.scores.rmse_se, lowest.sem())


def test_one_standard_error_rule(table):
    sweep = jaxnn.cross_validate("y ~ a + b + c", table, hidden=[], folds="fold")
    best = sweep.scores.loc[sweep.scores.rmse.idxmin()]
    assert sweep.simplest["decay"] == sweep.scores.decay[sweep.scores.rmse <= best.rmse + best.rmse_se].max()
    assert sweep.simplest["decay"] > sweep.best["decay"]


def test_a_held_out_row_has_no_part_in_its_folds_training(table, sweep):
    changed = table.copy()
    changed.loc[0, ["a", "wave"]] = 8.0
    fits = jaxnn.cross_validate(FOURIER, changed, grid=GRID, **SMALL).fits
    held_out = fits.fold == table.fold[0]
    assert_frame_equal(
        fits[held_out][["objective", "steps"]], sweep.fits[held_out][["objective", "steps"]], check_exact=True
    )
    assert (fits.objective != sweep.fits.objective)[~held_out & (fits.decay < 1)].all()


def test_the_same_call_gives_the_same_result_and_others_compile_nothing(table, sweep):
    compiled, state = [], np.random.get_state()[1].copy()

    def listen(event, duration, **_):
        compiled.extend([event] * event.endswith("jaxpr_to_mlir_module_duration"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        assert_frame_equal(jaxnn.cross_validate(FOURIER, table, grid=GRID, **SMALL).fits, sweep.fits, check_exact=True)
        other = jaxnn.cross_validate(FOURIER, table, grid={"decay": [0, 1e-4]}, seed=1, max_steps=50, **SMALL)
        assert not compiled
        jax.jit(lambda x: x + 1)(1)
        assert compiled
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    assert not np.isin(other.fits.objective, sweep.fits.objective).any()
    assert_array_equal(np.random.get_state()[1], state)


def test_diverged_lanes_are_left_out_and_harm_no_other(table):
    settings = SMALL | {"solver": "gd", "decay": 0.01, "max_steps": 100}
    sound = jaxnn.cross_validate(FOURIER, table, grid={"learning_rate": [0.1, 0.2]}, **settings)
    with pytest.warns(JaxnnWarning, match="9 of 18 fits diverged"):
        mixed = jaxnn.cross_validate(FOURIER, table, grid={"learning_rate": [0.1, 1e6]}, **settings)
    assert_frame_equal(mixed.fits[:9], sound.fits[:9], check_exact=True)
    assert (mixed.fits.status[9:] == "diverged").all()
    assert mixed.fits[9:][["objective", "rmse"]].isna().all(axis=None)
    assert mixed.best["learning_rate"] == 0.1
    with pytest.raises(TrainingError, match="Lower learning_rate"):
        jaxnn.cross_validate(FOURIER, table, grid={"learning_rate": [1e5, 1e6]}, **settings)


def test_cv_scores_are_cross_fitted(table):
    decays, x, y = [1e-3, 0.3, 1.0, 3.0, 100.0], table[["a", "b", "c"]], table.noise.to_numpy()
    y = y + 0.15 * table.a.to_numpy()
    model = jaxnn.fit(x, y, hidden=[], grid={"decay": decays}, folds=table.fold)
    fold = pd.factorize(table.fold)[0]
    ridges = (make_pipeline(StandardScaler(), Ridge(80 * decay)) for decay in decays)
    each = np.array([cross_val_predict(ridge, x, y, cv=PredefinedSplit(fold)) for ridge in ridges])
    choice = np.array([((each - y)[:, fold != k] ** 2).sum(1).argmin() for k in range(3)])
    expected = each[choice[fold], np.arange(120)]
    assert len(set(choice)) > 1
    assert_allclose(model.cv_predictions, expected, atol=1e-4)
    assert model.cv_scores["rmse"] == pytest.approx(np.sqrt(np.mean((expected - y) ** 2)), rel=1e-4)


def test_groups_keep_twins_from_leaking(table):
    twins = table.loc[table.index[:30].repeat(4)].assign(person=lambda t: t.index % 7 + 10 * t.index)
    twins[["a", "b", "c"]] += np.linspace(0, 1e-3, 120)[:, None]  # exact copies would be kept together anyway
    settings = {"hidden": 12, "decay": 1e-6, "restarts": 1, "folds": 3, "activation": "tanh"}
    leaky, grouped = (jaxnn.cross_validate("noise ~ a + b + c", twins, groups=g, **settings) for g in (None, "person"))
    assert leaky.scores.r2[0] > 0.5 > 0 > grouped.scores.r2[0]


@pytest.mark.parametrize(
    ("splitter", "never_held_out"),
    [(RepeatedKFold(n_splits=3, n_repeats=2), 0), (TimeSeriesSplit(2), 40), (ShuffleSplit(1, test_size=40), 80)],
)
def test_splitters(table, splitter, never_held_out):
    model = jaxnn.fit("y ~ a + b + c", table, hidden=[], folds=splitter)
    assert model.cv_predictions.isna().sum() == never_held_out
    assert model.cv_scores["rmse"] == pytest.approx(1, abs=0.25)


def test_metric_chooses(table):
    sweep = jaxnn.cross_validate("label ~ a + b + c", table, hidden=[], metric="auc", folds="fold")
    assert sweep.scores.set_index("decay").auc[sweep.best["decay"]] == sweep.scores.auc.max()
