import io

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose
from statsmodels.duration.survfunc import SurvfuncRight

import jaxnn
from jaxnn import plots
from jaxnn.cli.commands import main
from jaxnn.estimators import NeuralNetRegressor
from jaxnn.families import survival

SHAPES = np.array([0.6, 3.0])


@pytest.fixture(scope="module")
def patients():
    """Surgery kills early and the drug late, so their curves cross."""
    rng = np.random.default_rng(0)
    arm = rng.integers(0, 2, 1500)
    failure = 100 * rng.weibull(SHAPES[arm])
    censoring = rng.uniform(30, 250, 1500)
    columns = {"arm": np.array(["surgery", "drug"])[arm], "noise": rng.normal(size=1500)}
    return pd.DataFrame(columns | {"days": np.minimum(failure, censoring), "died": failure < censoring})


@pytest.fixture(scope="module")
def model(patients):
    return jaxnn.fit("Surv(days, died) ~ .", patients, hidden=3, decay=0.001, restarts=2, folds=3)


def tied(rows=200):
    rng = np.random.default_rng(1)
    return rng.integers(0, 25, rows).astype(float), rng.integers(0, 2, rows).astype(float), rng.integers(1, 4, rows)


def test_kaplan_meier_is_that_of_statsmodels():
    times, events, weights = tied()
    theirs = SurvfuncRight(times, events, freq_weights=weights)
    assert_allclose(survival.kaplan_meier(times, events, weights, theirs.surv_times), theirs.surv_prob)


def test_concordance_counts_every_comparable_pair():
    times, events, weights = tied()
    predicted = np.random.default_rng(2).integers(0, 10, len(times)) + times // 5
    outlives = (times[:, None] > times) | ((times[:, None] == times) & (events[:, None] == 0))
    pairs = outlives * events * np.outer(weights, weights)
    right = (predicted[:, None] > predicted) + 0.5 * (predicted[:, None] == predicted)
    assert survival.concordance(predicted, times, events, weights) == pytest.approx((pairs * right).sum() / pairs.sum())


def test_the_brier_score_under_censoring_is_that_without():
    rng = np.random.default_rng(0)
    rates = rng.uniform(0.5, 2, 40_000)
    failure = rng.exponential(1 / rates)
    censoring = rng.exponential(1, len(rates))
    at = np.linspace(0.1, 1.5, 15)
    curves = np.exp(-rates[:, None] * at)
    whole = ((curves - (failure[:, None] > at)) ** 2).mean(0)
    weights = np.full(len(rates), 1 / len(rates))
    found = survival.integrated_brier(curves, at, np.minimum(failure, censoring), 1.0 * (failure < censoring), weights)
    assert found == pytest.approx(np.trapezoid(np.r_[0, whole], np.r_[0, at]) / 1.5, rel=0.02)


def test_hazards_need_not_be_proportional(model):
    new = pd.DataFrame({"arm": ["surgery", "drug"], "noise": 0.0}, index=[7, 3])
    curves = model.predict_survival(new, [0, 30, 100, 150])
    assert curves.index.equals(new.index)
    assert_allclose(curves, np.exp(-((curves.columns.to_numpy() / 100) ** SHAPES[:, None])), atol=0.05)
    assert model.cv_table.constant.concordance == 0.5
    assert model.cv_table.network.integrated_brier < model.cv_table.linear.integrated_brier


def test_a_prediction_is_the_area_under_its_curve(model, patients):
    times = np.linspace(0, model.predict_survival(patients[:1]).columns[-1], 2000)
    area = np.trapezoid(model.predict_survival(patients[:20], times), times)
    assert_allclose(model.predict(patients[:20]), area, rtol=0.005)


@pytest.mark.filterwarnings("ignore:Some values of")
def test_far_out_the_chances_stay_chances(patients):
    model = jaxnn.fit("Surv(days, died) ~ noise", patients, hidden=[], decay=0, folds=None)
    chances = model.predict_survival({"noise": [-1e12, 1e12]}, 50)
    assert_allclose(np.sort(chances[50]), [0, 1], atol=1e-12)


def test_the_unit_of_time_does_not_matter(patients):
    def curves(unit):
        table = patients.assign(days=unit * patients.days)
        model = jaxnn.fit("Surv(days, died) ~ .", table, hidden=[], decay=0.001, folds=None)
        return model.predict_survival(patients, unit * 80).to_numpy()

    assert_allclose(curves(1e6), curves(1), atol=1e-4)


def test_the_plot_shows_three_groups_also_after_loading(model, patients, tmp_path):
    model.save(tmp_path / "model.jaxnn")
    for ax in (plots.survival(jaxnn.load(tmp_path / "model.jaxnn")), plots.survival(model, patients)):
        assert len(ax.lines) == 3
        for line, points in zip(ax.lines, ax.collections, strict=False):
            assert np.abs(points.get_offsets()[:, 1] - line.get_ydata()[1:]).mean() < 0.05


def test_the_command_gives_chances_and_says_what_it_predicts(model, patients, tmp_path):
    model.save(tmp_path / "model.jaxnn")
    patients[:5].to_csv(tmp_path / "new.csv", index=False)
    arguments = ["predict", str(tmp_path / "model.jaxnn"), str(tmp_path / "new.csv"), "--time", "30", "--time", "90"]
    answers = pd.read_csv(io.StringIO(CliRunner().invoke(main, arguments).stdout))
    assert_allclose(answers[["survival_30", "survival_90"]], model.predict_survival(patients[:5], [30, 90]))
    assert answers.prediction_of[0].startswith("mean of days up to")


def test_the_estimator_scores_by_concordance(patients):
    x = patients[["arm", "noise"]]
    y = patients[["days", "died"]]
    estimator = NeuralNetRegressor([], loss="survival", decay=0, folds=None).fit(x, y)
    records = y[["died", "days"]].to_records(index=False)
    assert estimator.score(x, records) == estimator.score(x, y)
    assert estimator.score(x, y.to_numpy(float)) == estimator.model_.evaluate(patients).concordance > 0.5
