"""`contrast`, against closed forms, SciPy, statsmodels, and estimators that are given the true model."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from click.testing import CliRunner
from matplotlib import pyplot
from scipy import stats
from scipy.special import expit
from sklearn.model_selection import KFold, ShuffleSplit
from statsmodels.duration.survfunc import SurvfuncRight

import jaxnn
from experiments import inference as experiment
from jaxnn import plots
from jaxnn.cli import main
from jaxnn.errors import DataError, FormulaError, SettingError
from jaxnn.families.survival import restricted_mean_pseudo_values
from jaxnn.selection import runner
from jaxnn.stats.significance import correlation_z_score

LINEAR = {"hidden": [], "decay": 1e-4}
ROWS = 600


def simulated(confounding=1.0, rows=ROWS, seed=0):
    """Arm b adds 1, and each unit of dose 0.5 to `dosed`."""
    rng = np.random.default_rng(seed)
    x, z, own, noise = rng.normal(size=(4, rows))
    treated = rng.random(rows) < expit(confounding * x)
    dose = confounding * x + own
    surface = 2 * x - z + noise
    arm = np.where(treated, "b", "a")
    sex = rng.choice(["f", "m"], rows)
    return pd.DataFrame(
        {"x": x, "z": z, "sex": sex, "arm": arm, "dose": dose, "y": surface + treated, "dosed": surface + dose / 2}
    )


def is_near(row, truth):
    return abs(row.estimate - truth) < 2.5 * row.std_error


def area(times, events, until, weights=None):
    curve = SurvfuncRight(times, events, freq_weights=weights)
    return np.append(1, curve.surv_prob) @ np.diff(np.minimum([0, *curve.surv_times, until], until))


def censored(table, seed=1):
    rng = np.random.default_rng(seed)
    times = rng.exponential(np.exp(table.x + 0.5 * (table.arm == "b"))).round(1)
    ends = rng.uniform(0, np.where(table.arm == "b", 4, 8)).round(1)
    return table.assign(time=np.minimum(times, ends), died=times <= ends)


def test_without_other_columns_it_is_welchs_test():
    table = simulated(rows=30).assign(arm=np.repeat(["a", "b", "c"], [17, 9, 4]))
    result = jaxnn.contrast("y ~ arm", table, "arm", level=0.9)
    assert list(result.columns) == ["estimate", "std_error", "lower", "upper", "p_value"]
    assert list(result.index) == ["b", "c"]
    for arm, row in result.iterrows():
        welch = stats.ttest_ind(table.y[table.arm == arm], table.y[table.arm == "a"], equal_var=False)
        assert [row.lower, row.upper, row.p_value] == pytest.approx([*welch.confidence_interval(0.9), welch.pvalue])


def test_clusters_of_one_size_give_the_test_of_their_means():
    table = simulated(rows=120).assign(site=np.arange(120) // 10, arm=np.arange(120) // 10 % 3 == 0)
    row = jaxnn.contrast("y ~ arm", table, "arm", groups="site").loc[True]
    means = table.groupby(["arm", "site"]).y.mean()
    assert row.p_value == pytest.approx(stats.ttest_ind(means[True], means[False], equal_var=False).pvalue)


@pytest.mark.parametrize(("column", "term"), [("arm", "arm[T.b]"), ("dose", "dose")])
def test_weights_are_sampling_weights_without_a_unit(column, term):
    table = simulated().assign(w=np.random.default_rng(1).uniform(0.2, 3, ROWS))
    row = jaxnn.contrast(f"y ~ {column}", table, column, weights=1000 * table.w).iloc[0]
    wls = smf.wls(f"y ~ {column}", table, weights=table.w).fit(cov_type="HC2")
    assert row.estimate == pytest.approx(wls.params[term])
    assert row.std_error == pytest.approx(wls.bse[term], rel=0.01)


@pytest.mark.parametrize("decay", [1e-4, 1.0])
def test_it_removes_confounding_however_shrunken_the_models_are(decay):
    table = simulated()
    result = jaxnn.contrast("y ~ x + z", table, "arm", hidden=[], decay=decay)
    treated = (table.arm == "b").to_numpy(int)
    means = (2 * table.x - table.z).to_numpy()[:, None] + [[0, 1]]
    oracle = experiment.aipw_scores(table.y.to_numpy(), treated, means, expit(np.outer(table.x, [-1, 1])))
    assert result.estimate["b"] == pytest.approx(oracle.mean(), abs=0.06)
    assert result.std_error["b"] == pytest.approx(stats.sem(oracle), rel=0.25)
    assert result.attrs["is_predictable"]
    assert "common cause" in result.attrs["note"]


@pytest.mark.parametrize("column", ["arm", "dose"])
def test_balancing_removes_confounding_that_both_models_miss(column):
    table = simulated(rows=1500)
    rng = np.random.default_rng(1)
    hidden = np.tanh(2 * table.x * table.z)
    table["arm"] = 1 * (rng.random(1500) < expit(table.x + hidden))
    table["dose"] += hidden
    table["y"] = table[column] + table.x + hidden + rng.normal(size=1500)
    assert smf.ols(f"y ~ {column} + x + z", table).fit().params[column] > 1.2
    assert is_near(jaxnn.contrast("y ~ x + z", table, column, **LINEAR).iloc[0], 1)


def test_in_a_trial_it_agrees_with_ancova_and_narrows_the_interval():
    table = simulated(confounding=0)
    result = jaxnn.contrast("y ~ . - dose - dosed", table, "arm", hidden=[])
    ancova = smf.ols("y ~ arm + x + z", table).fit()
    assert result.estimate["b"] == pytest.approx(ancova.params["arm[T.b]"], abs=0.02)
    assert result.std_error["b"] == pytest.approx(ancova.bse["arm[T.b]"], rel=0.05)
    assert result.std_error["b"] < jaxnn.contrast("y ~ arm", table, "arm").std_error["b"] / 2
    assert not result.attrs["is_predictable"]


def test_useless_columns_cost_a_trial_next_to_no_precision():
    for seed in range(10):
        table = simulated(confounding=0, rows=300, seed=seed)
        table["y"] = np.random.default_rng(100 + seed).normal(size=300)
        adjusted = jaxnn.contrast("y ~ x + z + sex", table, "arm", **LINEAR)
        assert adjusted.std_error.item() < 1.05 * jaxnn.contrast("y ~ arm", table, "arm").std_error.item()


def test_both_sets_of_networks_train_in_one_pass_and_resume_from_a_checkpoint(monkeypatch, tmp_path):
    passes = []

    def run_tiles(batches, *arguments, run=runner.run_tiles, **options):
        passes.append(len(batches))
        run(batches, *arguments, **options)

    monkeypatch.setattr(runner, "run_tiles", run_tiles)
    first = jaxnn.contrast("y ~ x + z", simulated(), "arm", checkpoint=tmp_path, **LINEAR)
    assert passes == [2]
    monkeypatch.setattr(runner, "work", None)
    resumed = jaxnn.contrast("y ~ x + z", simulated(), "arm", checkpoint=tmp_path, **LINEAR)
    pd.testing.assert_frame_equal(resumed, first)


def test_held_out_predictions_of_noise_are_seldom_found_to_predict():
    rng = np.random.default_rng(0)
    folds = np.arange(200) % 5
    found = []
    for _ in range(1000):
        x, y = rng.normal(size=(200, 20)), rng.normal(size=(200, 1))
        predicted = x @ x.T * (folds[:, None] != folds) @ y  # ridge regression under a heavy penalty
        found.append(correlation_z_score(predicted, y, np.ones(200), np.arange(200)) > stats.norm.isf(0.01))
    assert np.mean(found) < 0.025  # it is 4% if the rows' scores are taken as independent


def test_a_number_gets_the_slope_of_the_regression():
    table = simulated()
    row = jaxnn.contrast("dosed ~ x + z", table, "dose", **LINEAR).loc["dose"]
    ols = smf.ols("dosed ~ dose + x + z", table).fit(cov_type="HC2")
    assert row.estimate == pytest.approx(ols.params["dose"], abs=0.01)
    assert row.std_error == pytest.approx(ols.bse["dose"], rel=0.05)
    logged = jaxnn.contrast("dosed ~ log(dose) + x + z", table.assign(dose=np.exp(table.dose)), "dose", **LINEAR)
    assert logged.estimate["log(dose)"] == pytest.approx(row.estimate, abs=1e-3)


@pytest.mark.parametrize("values", [(False, True), (0, 1), (1.0, 2.0)])
def test_two_values_of_any_type_are_levels(values):
    table = simulated()
    expected = jaxnn.contrast("y ~ x + z", table, "arm", **LINEAR).estimate["b"]
    table["arm"] = np.where(table.arm == "b", values[1], values[0])
    result = jaxnn.contrast("y ~ x + z", table, "arm", **LINEAR)
    assert list(result.index) == [values[1]]
    assert result.estimate.item() == pytest.approx(expected, abs=1e-3)


def test_a_categorical_sets_the_reference_and_gaps_are_left_out():
    table = simulated()
    table["arm"] = pd.Categorical(table.arm.mask(table.index < 5), ["unused", "b", "a"])
    table.loc[5:7, "y"] = np.nan
    with pytest.warns(jaxnn.JaxnnWarning, match="5 rows without a value for 'arm'"):
        result = jaxnn.contrast("y ~ x + z", table, "arm", **LINEAR)
    assert result.attrs["rows"] == ROWS - 8
    assert is_near(result.loc["a"], -1)
    pd.testing.assert_frame_equal(result, jaxnn.contrast("y ~ x + z", table[8:], "arm", **LINEAR))


def test_by_finds_who_benefits_although_the_model_has_no_interaction():
    table = simulated(confounding=0.5)
    table["y"] += 2 * ((table.arm == "b") & (table.sex == "m"))
    result = jaxnn.contrast("y ~ x + z", table, "arm", by="sex", **LINEAR)
    assert result.index.names == ["sex", "arm"]
    assert is_near(result.loc["f", "b"], 1)
    assert is_near(result.loc["m", "b"], 3)
    slopes = jaxnn.contrast("dosed ~ x + z", table, "dose", by="sex", **LINEAR)
    assert all(is_near(slopes.loc[sex, "dose"], 0.5) for sex in "fm")


def test_two_classes_give_a_difference_in_probability():
    table = simulated()
    table["y"] = np.where(table.y > 0, "yes", "no")
    truth = stats.norm.cdf(1 / np.sqrt(6)) - 0.5
    assert is_near(jaxnn.contrast("y ~ x + z", table, "arm", **LINEAR).loc["b"], truth)
    result = jaxnn.contrast("y ~ x + z", table, "arm", positive="no", **LINEAR)
    assert is_near(result.loc["b"], -truth)
    assert result.attrs["quantity"] == "probability of y = no"


def test_counts_give_a_difference_in_rates_and_trials_one_in_shares():
    table = simulated()
    rng = np.random.default_rng(1)
    treated = table.arm == "b"
    table["years"] = rng.integers(1, 4, ROWS) * (1 + 2 * treated)
    table["n"] = rng.poisson(table.years * np.exp(table.x / 2 + 0.3 * treated))
    table["k"] = rng.binomial(table.years, 0.3 + 0.2 * treated)
    totals = table.groupby("arm")[["n", "k", "years"]].sum()
    crude = (totals.T / totals.years).T.diff().loc["b"]
    assert jaxnn.contrast("n ~ arm + offset(log(years))", table, "arm").estimate["b"] == pytest.approx(crude.n)
    assert jaxnn.contrast("cbind(k, years - k) ~ arm", table, "arm").estimate["b"] == pytest.approx(crude.k)
    truth = np.average(np.exp(table.x / 2), weights=table.years) * np.expm1(0.3)
    assert is_near(jaxnn.contrast("n ~ x + offset(log(years))", table, "arm", **LINEAR).loc["b"], truth)


def test_pseudo_values_are_the_derivatives_of_the_area_under_kaplan_meier():
    table = censored(simulated(rows=40))
    times, events = table.time.to_numpy(), table.died.to_numpy(float)
    weights = np.random.default_rng(0).uniform(0.5, 2, 40)
    whole = area(times, events, 3, weights)
    slopes = [(area(times, events, 3, weights + 1e-6 * step) - whole) / 1e-6 for step in np.eye(40)]
    expected = whole + weights.sum() * np.array(slopes)
    assert restricted_mean_pseudo_values(times, events, weights, 3) == pytest.approx(expected, abs=1e-4)
    assert restricted_mean_pseudo_values(times, np.ones(40), weights, 3) == pytest.approx(np.minimum(times, 3))


def test_survival_in_a_trial_gives_the_difference_of_kaplan_meiers_areas():
    table = censored(simulated(confounding=0))
    crude = jaxnn.contrast("Surv(time, died) ~ arm", table, "arm")
    until = table.groupby("arm").time.max().min()
    first, second = (area(rows.time, rows.died, until) for _, rows in table.groupby("arm"))
    assert crude.attrs["until"] == until
    assert crude.estimate["b"] == pytest.approx(second - first)
    adjusted = jaxnn.contrast("Surv(time, died) ~ x + z", table, "arm", **LINEAR).loc["b"]
    assert is_near(adjusted, second - first)
    assert adjusted.std_error < 0.9 * crude.std_error["b"]
    with pytest.raises(SettingError, match="followed"):
        jaxnn.contrast("Surv(time, died) ~ arm", table, "arm", until=6)


def test_a_cluster_randomised_trial_gets_cluster_robust_errors():
    table = simulated().assign(site=np.arange(ROWS) % 30)
    table["arm"] = table.site % 2
    table["y"] = table.dosed + np.random.default_rng(2).normal(size=30)[table.site]
    row = jaxnn.contrast("y ~ x + z", table, "arm", groups="site", **LINEAR).loc[1]
    ols = smf.ols("y ~ arm + x + z", table).fit(cov_type="cluster", cov_kwds={"groups": table.site})
    assert row.estimate == pytest.approx(ols.params["arm"], abs=0.05)
    assert row.std_error == pytest.approx(ols.bse["arm"], rel=0.1)


def test_the_settings_of_the_response_spare_the_columns_fit(tmp_path):
    table = simulated()
    settings = {"monotone": {"x": 1, "dose": 1}, "metric": "mae", "grid": {"loss": ["squared", "huber"]}}
    settings |= {"folds": KFold(3, shuffle=True), "checkpoint": tmp_path, **LINEAR}
    assert is_near(jaxnn.contrast("dosed ~ x + z", table, "dose", **settings).loc["dose"], 0.5)


@pytest.mark.parametrize(
    ("change", "column"),
    [
        (lambda table: {"arm": table.x > 0}, "arm"),
        (lambda table: {"arm": table.arm.mask(table.sex == "f", "a")}, "arm"),
        (lambda table: {"dose": table.x - table.z}, "dose"),
    ],
)
def test_it_refuses_without_overlap(change, column):
    table = simulated()
    with pytest.raises(DataError, match="overlap"):
        jaxnn.contrast("y ~ x + z + sex", table.assign(**change(table)), column, **LINEAR)


@pytest.mark.parametrize(
    ("formula", "column", "options", "error", "words"),
    [
        ("y ~ x", "arn", {}, DataError, "Did you mean 'arm'"),
        ("y ~ x", ["arm"], {}, SettingError, "one column"),
        ("y ~ x", "y", {}, FormulaError, "both a response"),
        ("y ~ x", "one", {}, DataError, "nothing to compare"),
        ("y ~ x", "day", {}, DataError, "dates"),
        ("y ~ x", "arm", {"by": "arm"}, SettingError, "by names"),
        ("y ~ x", "arm", {"by": "z"}, DataError, "qcut"),
        ("y ~ x", "arm", {"groups": "arm"}, DataError, "1 group at arm = 'a'"),
        ("y ~ x", "arm", {"level": 95}, SettingError, "level"),
        ("y ~ x", "arm", {"until": 3}, SettingError, "Surv"),
        ("y ~ x", "arm", {"loss": 0.9}, SettingError, "means"),
        ("y ~ x", "arm", {"folds": None}, SettingError, "each row once"),
        ("y ~ x", "arm", {"folds": ShuffleSplit(3)}, SettingError, "each row once"),
        ("y ~ x", "arm", {"time": "day"}, SettingError, "Leave time out"),
        ("y ~ x", "arm", {"hiden": 3}, SettingError, "Did you mean hidden"),
        ("y ~ x + offset(z)", "z", {}, FormulaError, "offset"),
        ("y + z ~ x", "arm", {}, FormulaError, "one response"),
        ("kind ~ x", "arm", {}, FormulaError, 'kind == "w"'),
    ],
)
def test_bad_input_is_refused_before_any_training(formula, column, options, error, words):
    table = simulated(rows=60).assign(one=1, day=pd.date_range("2020", periods=60), kind=list("uvw") * 20)
    with pytest.raises(error, match=words):
        jaxnn.contrast(formula, table, column, **options)


def test_a_level_without_events_is_named():
    table = simulated(rows=60)
    with pytest.warns(jaxnn.JaxnnWarning, match="never varies at arm = 'a'"):
        jaxnn.contrast("event ~ arm", table.assign(event=(table.arm == "b") & (table.x > 0)), "arm")


def test_the_plot_draws_each_interval():
    result = jaxnn.contrast("y ~ arm", simulated(), "arm", by="sex")
    ax = plots.contrast(result)
    assert [text.get_text() for text in ax.get_yticklabels()] == ["sex = f, arm = b", "sex = m, arm = b"]
    assert np.array(ax.collections[0].get_segments())[..., 0] == pytest.approx(result[["lower", "upper"]].to_numpy())
    assert ax.get_title("left") == "Against arm = a: 95% intervals"
    pyplot.close("all")


def test_the_command_reads_columns_that_the_formula_does_not_name(tmp_path):
    table = simulated()
    table.to_csv(tmp_path / "trial.csv", index=False)
    options = ["--by", "sex", "--hidden", "0", "--decay", "1e-4", "-o", str(tmp_path / "out.csv")]
    run = CliRunner().invoke(main, ["contrast", str(tmp_path / "trial.csv"), "y ~ x + z", "arm", *options])
    assert run.exit_code == 0, run.output
    assert "adjusted for x, z" in run.output
    expected = jaxnn.contrast("y ~ x + z", tmp_path / "trial.csv", "arm", by="sex", **LINEAR)
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "out.csv", index_col=[0, 1]), expected)


@pytest.mark.slow
def test_the_automatic_model_removes_nonlinear_confounding():
    case = experiment.number(np.random.default_rng(0), 1500, confounding=0.8)
    row = jaxnn.contrast("y ~ .", case.table, "arm").iloc[0]
    assert is_near(row, case.oracle.mean())
    assert row.std_error < 1.4 * stats.sem(case.oracle)
    assert jaxnn.contrast("y ~ arm", case.table, "arm").lower.item() > case.truth + 0.4


@pytest.mark.slow
def test_the_experiment_runs(tmp_path):
    experiment.main(["--quick", "--out", str(tmp_path), "--only", "randomised", "clusters"])
    assert (pd.read_csv(tmp_path / "contrasts.csv")["error / unadjusted"] < 1).all()


def test_a_frequency_table_is_adjusted_as_its_individuals_are():
    # Simpson's paradox: the treatment adds 0.1 at both sites, but is given mostly where few recover.
    table = pd.DataFrame({"site": list("aaaabbbb"), "arm": [0, 0, 1, 1] * 2, "recovered": [True, False] * 4})
    table["n"] = [560, 240, 160, 40, 40, 160, 240, 560]
    result = jaxnn.contrast("recovered ~ site", table, "arm", weights="n", hidden=[])

    assert result.estimate.item() == pytest.approx(0.1, abs=0.01)
    assert result.attrs["is_predictable"]
