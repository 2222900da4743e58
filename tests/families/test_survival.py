import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from click.testing import CliRunner
from numpy.testing import assert_allclose
from statsmodels.duration.survfunc import SurvfuncRight

import jaxnn
from jaxnn import plots
from jaxnn.cli.commands import main
from jaxnn.estimators import NeuralNetRegressor
from jaxnn.families import survival
from tests.golden.add_missing import with_more_kinds

GOLDEN = Path(__file__).parents[1] / "golden"
LINEAR = {"hidden": [], "decay": 0, "folds": None}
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


def test_predictions_that_differ_only_by_rounding_tie():
    predicted = np.array([346.51, np.nextafter(346.51, np.inf)])
    assert survival.concordance(predicted, np.array([1.0, 2.0]), np.ones(2), np.ones(2)) == 0.5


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


def followed(times, until, **columns):
    return pd.DataFrame({**columns, "t": np.minimum(times, until), "d": (times <= until).astype(int)})


def kaplan_meier(rows, times):
    curve = SurvfuncRight(rows.t, rows.d)
    return np.append(1, curve.surv_prob)[np.searchsorted(curve.surv_times, times, "right")]


SAMPLES = {
    "few": lambda rng: followed(rng.exponential(1, 15), rng.exponential(2, 15)),
    "whole months": lambda rng: followed(rng.geometric(0.3, 400), rng.integers(1, 13, 400)),
    "none censored": lambda rng: followed(rng.geometric(0.3, 100) / 12, np.inf),
    "one event time": lambda rng: followed(np.full(40, 5), rng.integers(1, 9, 40)),
    "events at zero": lambda rng: followed(np.where(rng.random(1000) < 0.4, 0, rng.exponential(10, 1000)), 30),
    "a late start": lambda rng: followed(1e6 + rng.weibull(2, 1000), 1e6 + rng.uniform(0, 3, 1000)),
    "a long tail": lambda rng: followed(rng.lognormal(0, 2, 1000), np.inf),
}


@pytest.mark.parametrize("name", SAMPLES)
def test_where_no_predictor_matters_the_curve_is_kaplan_meiers(name):
    rows = SAMPLES[name](np.random.default_rng(0))
    model = jaxnn.fit("Surv(t, d) ~ x", pd.concat([rows.assign(x=0), rows.assign(x=1)]), **LINEAR)
    distinct = np.unique(rows.t)
    times = np.unique([0, *distinct, *np.nextafter(distinct, 0), *(distinct[1:] + distinct[:-1]) / 2])
    curve = model.predict_survival({"x": [0]}, times).to_numpy()[0]
    is_thinned = rows.t[rows.d == 1].nunique() > survival.MAX_VERTICES
    assert_allclose(curve, kaplan_meier(rows, times), atol=0.008 if is_thinned else 1e-5)
    assert (curve[times < rows.t[rows.d == 1].min()] == 1).all()
    area = np.diff([0, *distinct, model.fitted.scorer.family.knots[-1]]) @ kaplan_meier(rows, [-1, *distinct])
    assert model.predict({"x": [0]}).item() == pytest.approx(area, rel=0.01)


def test_whole_months_give_the_discrete_time_hazards_model():
    rng = np.random.default_rng(0)
    x = rng.normal(size=600)
    rows = followed(rng.geometric(-np.expm1(-0.4 * np.exp(x))), rng.integers(1, 5, 600), x=x)
    months = rows.loc[rows.index.repeat(rows.t)].assign(month=lambda d: d.groupby(level=0).cumcount() + 1)
    inputs = pd.get_dummies(months[["x", "month"]], columns=["month"], dtype=float)
    link = sm.families.links.CLogLog()
    glm = sm.GLM(months.d * (months.month == months.t), inputs, sm.families.Binomial(link)).fit()
    model = jaxnn.fit("Surv(t, d) ~ x", rows, **LINEAR)
    assert model.weights()[0].loc["x"].item() == pytest.approx(glm.params["x"], rel=1e-3)
    assert model.evaluate(rows).log_likelihood == pytest.approx(glm.llf / len(rows), rel=1e-5)


@pytest.mark.parametrize("per_month", [1, 100])
def test_a_life_table_is_fitted_and_scored_as_its_rows_are(per_month):
    rng = np.random.default_rng(0)
    stage = rng.integers(0, 4, 2000)
    failure = rng.geometric(0.08 * 1.5**stage / per_month)
    rows = followed(failure, per_month * rng.integers(2, 12, 2000), stage=stage)
    table = rows.value_counts().rename("n").reset_index()
    expanded = jaxnn.fit("Surv(t, d) ~ stage", rows, **LINEAR)
    weighted = jaxnn.fit("Surv(t, d) ~ stage", table, weights="n", **LINEAR)
    assert_allclose(weighted.predict_survival(table), expanded.predict_survival(table), atol=5e-4)
    assert_allclose(weighted.evaluate(table), expanded.evaluate(rows), rtol=1e-4)
    for one, other in zip(plots.survival(weighted, table).lines, plots.survival(expanded, rows).lines, strict=True):
        assert_allclose(one.get_ydata(), other.get_ydata(), atol=5e-4)


def test_censoring_that_ties_with_events_leaves_the_brier_score_alone():
    """Every pair of a failure and a censoring time occurs, weighted by its chance."""
    failure, censoring = np.indices((7, 6)).reshape(2, -1) + 1.0
    weights = 0.7**failure * 0.6**censoring
    weights /= weights.sum()
    at = np.arange(1.0, 6)
    curves = np.tile(0.8**at, (len(weights), 1))
    censored = survival.integrated_brier(curves, at, np.minimum(failure, censoring), failure <= censoring, weights)
    whole = weights @ (curves - (failure[:, None] > at)) ** 2
    assert censored == pytest.approx(np.trapezoid(np.r_[0, whole], np.r_[0, at]) / 5)


def test_a_long_tables_baseline_keeps_few_of_its_times(model, patients):
    family = model.fitted.scorer.family
    assert patients.days.isin([*family.vertices, *family.knots]).sum() < 10
    assert not patients.days[~patients.died].isin([*family.vertices, *family.knots]).any()


def test_a_saved_piecewise_exponential_model_keeps_its_curves():
    model = jaxnn.load(GOLDEN / "2-survival.jaxnn")
    rows = with_more_kinds(jaxnn.read_table(GOLDEN / "rows.csv"))
    knots = np.array([0, *model.fitted.scorer.family.knots])
    at_knots = model.predict_survival(rows, knots).to_numpy()
    halfway = model.predict_survival(rows, (knots[1:] + knots[:-1]) / 2)
    assert_allclose(halfway, np.sqrt(at_knots[:, 1:] * at_knots[:, :-1]), rtol=1e-9)


def test_the_message_does_not_guess_the_event(patients):
    table = patients.assign(status=np.where(patients.died, "dead", "alive"))
    with pytest.raises(jaxnn.JaxnnError, match="which of 'alive' and 'dead' is the event"):
        jaxnn.fit("Surv(days, status) ~ arm", table)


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
