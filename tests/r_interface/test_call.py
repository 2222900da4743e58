import copy
import pickle

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxnn import JaxnnWarning, neuralnet
from jaxnn.errors import DataError, FormulaError, LimitError, SettingError, TrainingError

CARS = "mpg ~ wt + hp"


@pytest.fixture(scope="module")
def three(tables):
    return neuralnet(CARS, tables["mtcars01.csv"], hidden=2, rep=3)


def by_hand(layers, x):
    for layer in layers[:-1]:
        x = 1 / (1 + np.exp(-layer[0] - x @ layer[1:]))
    return layers[-1][0] + x @ layers[-1][1:]


def test_frames_are_matched_by_name_and_matrices_by_position(three, cars):
    x = cars[["wt", "hp"]].to_numpy()
    for new in (cars, cars[["hp", "wt"]], cars.iloc[:, ::-1].assign(note="new"), x):
        assert_allclose(three.predict(new, rep=2), by_hand(three.weights[1], x))
    with pytest.raises(DataError, match="'hp'"):
        three.predict(cars[["wt", "disp"]])


def test_rep_counts_from_one_or_is_the_best(three, cars):
    best = three.result_matrix.loc["error"].idxmin()
    assert_allclose(three.predict(cars, rep="best"), three.net_result[best - 1])
    for rep in (0, 4, -1, 1.5, True, "all", None):
        with pytest.raises(SettingError, match="from 1 to 3"):
            three.predict(cars, rep=rep)


def test_all_units_are_the_inputs_the_hidden_layers_and_the_outputs(three, cars):
    x, hidden, output = three.predict(cars, all_units=True)
    assert_array_equal(x, cars[["wt", "hp"]])
    assert_allclose(by_hand(three.weights[0][1:], hidden), output)


def test_the_seed_alone_settles_the_starts(three, cars):
    assert_array_equal(neuralnet(CARS, cars, hidden=2, rep=3).result_matrix, three.result_matrix)
    assert not np.allclose(neuralnet(CARS, cars, hidden=2, rep=3, seed=1).startweights[0][0], three.startweights[0][0])


def test_a_result_can_start_another(three, cars):
    again = neuralnet(CARS, cars, hidden=2, rep=3, startweights=three.startweights)
    assert_array_equal(again.result_matrix, three.result_matrix)
    assert neuralnet(CARS, cars, hidden=2, startweights=three.weights[1]).result_matrix.loc["steps", 1] == 1


def test_it_pickles_and_copies(three, cars):
    for twin in (pickle.loads(pickle.dumps(three)), copy.deepcopy(three)):
        assert_array_equal(twin.predict(cars, rep=3), three.predict(cars, rep=3))
        assert repr(twin) == repr(three)


def test_the_functions_are_named_and_callable(three):
    assert (three.err_fct, three.act_fct) == ("sse", "logistic")
    assert (three.err_fct(3, 1), three.act_fct(0)) == (2, 0.5)
    assert three.model_list == {"response": ["mpg"], "variables": ["wt", "hp"]}


@pytest.mark.parametrize("kind", [str, pd.CategoricalDtype(["virginica", "versicolor"])])
def test_outputs_are_named_and_trained_in_sorted_order(iris, kind):
    table = iris.iloc[:49:-1].astype({"Species": kind})
    nn = neuralnet("Species ~ Petal.Width + Petal.Length", table, hidden=0, linear_output=False, threshold=0.1)
    assert nn.model_list.response == ["versicolor", "virginica"]
    assert_array_equal(nn.response[:, 1], table.Species == "virginica")
    labels = nn.predict_class(table)
    assert labels.index.equals(table.index)
    assert (labels == table.Species.astype(str)).mean() > 0.9


def test_classes_of_a_comparison_a_boolean_and_indicators(iris, three, cars):
    table = iris.assign(yes=iris.Species == "setosa", no=iris.Species != "setosa")
    for left, expected in [
        ('Species == "setosa"', table.yes),
        ("yes", table.yes),
        ("yes + no", np.where(table.yes, "yes", "no")),
    ]:
        nn = neuralnet(f"{left} ~ Petal.Length", table, hidden=0, linear_output=False)
        assert nn.predict_class(table).tolist() == list(expected)
    with pytest.raises(SettingError, match="no classes"):
        three.predict_class(cars)


def test_numbers_are_used_as_they_are():
    table = pd.DataFrame({"id": range(1, 33), "same": 2.0, "y": [1, 2, 3, 4] * 8})
    nn = neuralnet("y ~ .", table, hidden=2, threshold=1e9)
    assert_array_equal(np.hstack([nn.covariate, nn.response]), table)
    assert_allclose(nn.predict({"id": 1, "same": 5}), by_hand(nn.weights[0], np.array([[1, 5]])))


def test_a_response_of_text_is_a_factor_even_if_it_spells_numbers(cars):
    nn = neuralnet("am ~ wt + hp", cars.astype({"am": str}), hidden=0)
    assert nn.model_list.response == ["0", "1"]


def test_text_predictors_are_encoded_as_model_matrix_does(iris):
    table = iris.assign(wide=iris["Sepal.Width"] > 3)
    nn = neuralnet("Petal.Width ~ Species + wide", table, hidden=0, threshold=1e-6)
    assert nn.model_list.variables == ["Species[versicolor]", "Species[virginica]", "wide"]
    x = np.column_stack([np.ones(150), table.Species == "versicolor", table.Species == "virginica", table.wide])
    assert_allclose(nn.weights[0][0][:, 0], np.linalg.lstsq(x, table["Petal.Width"])[0], atol=1e-5)


def test_the_dot_leaves_out_the_names_of_rows(cars):
    table = cars[["mpg", "wt", "hp"]].assign(model=[f"car {chr(65 + k)}" for k in range(32)])
    with pytest.warns(JaxnnWarning, match="leaves out 'model'"):
        assert neuralnet("mpg ~ .", table, hidden=2).model_list.variables == ["wt", "hp"]


@pytest.mark.parametrize("column", ["mpg", "hp"])
def test_missing_values_are_named_by_column_and_rows(cars, column):
    cars.loc[[3, 17], column] = np.nan
    with pytest.raises(DataError, match=f"'{column}' is missing in the rows with index 3 and 17"):
        neuralnet(CARS, cars)


def test_new_data_must_be_complete(three, cars):
    with pytest.raises(DataError, match="'wt' is missing in the row with index 5"):
        three.predict(cars.assign(wt=cars.wt.mask(cars.index == 5)))


def test_a_repetition_that_does_not_converge_is_kept_and_marked(three, cars):
    steps = three.result_matrix.loc["steps"]
    with pytest.warns(JaxnnWarning, match="2 of 3 repetitions did not converge.*raise stepmax") as caught:
        nn = neuralnet(CARS, cars, hidden=2, rep=3, stepmax=steps.min())
    assert [warning.filename for warning in caught] == [__file__]
    assert nn.converged.tolist() == (steps == steps.min()).tolist()
    assert np.isfinite(nn.predict(cars, rep=steps.idxmax())).all()


def test_a_diverged_repetition_is_never_the_best(cars):
    with pytest.warns(JaxnnWarning, match="1 of 2 repetitions diverged"):
        nn = neuralnet(CARS, cars, hidden=0, rep=2, startweights=[1e300, 1e300, 1e300, 0, 0, 0])
    assert_allclose(nn.predict(cars, rep="best"), nn.net_result[1], rtol=1e-10)
    with pytest.raises(SettingError, match="diverged"):
        nn.predict(cars, rep=1)
    with pytest.raises(TrainingError, match="lower learningrate"):
        neuralnet(CARS, cars, hidden=0, algorithm="backprop", learningrate=10)


def test_a_users_functions_are_differentiated(cars):
    def relu(x):
        return jnp.maximum(x, 0)

    def own(output, target):
        return (target - output) ** 2 / 2

    nn = neuralnet(CARS, cars, hidden=2, act_fct=relu, err_fct=own, threshold=0.2)
    assert_allclose(nn.result_matrix, neuralnet(CARS, cars, hidden=2, act_fct="relu", threshold=0.2).result_matrix)
    assert (nn.act_fct, nn.err_fct) == (relu, own)


def test_cross_entropy_on_a_users_activation_is_that_on_the_logistic(cars):
    settings = {"hidden": 0, "err_fct": "ce", "linear_output": False, "threshold": 0.1}
    nn = neuralnet("am ~ wt", cars, act_fct=lambda x: 1 / (1 + jnp.exp(-x)), **settings)
    assert_allclose(nn.result_matrix, neuralnet("am ~ wt", cars, **settings).result_matrix)
    assert nn.err_fct == "ce"


def test_intervals_of_a_linear_model_are_whites(cars):
    nn = neuralnet(CARS, cars, hidden=0, exclude=[2], threshold=1e-8)
    x = np.column_stack([np.ones(32), cars.hp])
    influence = np.linalg.pinv(x) * (cars.mpg.to_numpy() - nn.net_result[0][:, 0])
    reach = nn.confidence_interval(0.1).upper_ci[0][0] - nn.weights[0][0]
    assert_allclose(reach[:, 0], np.insert(1.644853627 * np.linalg.norm(influence, axis=1), 1, 0))


def test_intervals_of_undetermined_weights_are_nan(cars):
    nn = neuralnet(CARS, cars.assign(hp=cars.wt), hidden=0)
    with pytest.warns(JaxnnWarning, match="repetition 1 are NaN"):
        assert np.isnan(nn.confidence_interval().lower_ci[0][0]).all()


def test_lifesign_reports_and_changes_nothing(three, cars, capsys):
    steps = three.result_matrix.loc["steps"].astype(int)
    for lifesign, count in [("none", 0), ("minimal", 3), ("full", 3 + ((steps - 1) // 20).sum())]:
        nn = neuralnet(CARS, cars, hidden=2, rep=3, lifesign=lifesign, lifesign_step=20)
        lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
        assert len(lines) == count
        assert_array_equal(nn.result_matrix, three.result_matrix)
    assert any(line.startswith(f"rep: 2/3 steps: {steps[2]} ") and line.endswith("converged") for line in lines)


@pytest.mark.parametrize("arguments", [{"learningrate": 0.01}, {"startweights": [0.5] * 10}])
def test_what_r_ignores_gives_a_warning(cars, arguments):
    with pytest.warns(JaxnnWarning, match="As in R"):
        neuralnet(CARS, cars, hidden=2, **arguments)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"startweights": [1, 2], "rep": 2}, "has 2 values, and 10 are needed"),
        ({"startweights": [np.nan] * 5}, "startweights holds a missing"),
        ({"startweights": [np.ones((2, 2))]}, "shapes"),
        ({"hidden": [2, 0]}, "without units"),
        ({"hidden": -1}, "hidden"),
        ({"hidden": "5,4"}, "hidden"),
        ({"hidden": 2.5}, "hidden"),
        ({"threshold": -1}, "threshold"),
        ({"stepmax": 0}, "stepmax"),
        ({"stepmax": np.nan}, "stepmax"),
        ({"rep": 0}, "rep"),
        ({"seed": -1}, "seed"),
        ({"lifesign": "loud"}, "'minimal'"),
        ({"lifesign_step": 0}, "lifesign_step"),
        ({"algorithm": "adam"}, "'slr'"),
        ({"algorithm": "backprop"}, "learningrate"),
        ({"learningrate_limit": {"low": 1}}, "'min'"),
        ({"learningrate_limit": {"min": 1, "max": 0.5}}, "Swap"),
        ({"learningrate_factor": {"minus": 2}}, "minus is at most 1"),
        ({"err_fct": "mse"}, "'sse'"),
        ({"err_fct": "ce"}, "linear_output=False"),
        ({"err_fct": lambda output: output}, r"\(output, target\)"),
        ({"act_fct": "sigmoid"}, "'logistic'"),
        ({"act_fct": np.tanh}, "jax.numpy"),
        ({"act_fct": jnp.sum}, "same shape"),
        ({"linear_output": "FALSE"}, "True or False"),
        ({"exclude": [0]}, "from 1 to 5"),
        ({"exclude": [2, 2]}, "twice"),
        ({"exclude": [[1, 4, 1]]}, "no weight"),
        ({"exclude": [[1, 1]]}, "layer, from, to"),
        ({"exclude": range(1, 6)}, "nothing to train"),
        ({"constant_weights": [1]}, "exclude names 0"),
    ],
)
def test_a_bad_argument_is_named(cars, arguments, message):
    with pytest.raises(SettingError, match=message):
        neuralnet(CARS, cars, **arguments)


def test_responses_and_terms_that_cannot_be_fitted_are_refused(cars, iris):
    with pytest.raises(DataError, match="0 and 1"):
        neuralnet(CARS, cars, err_fct="ce", linear_output=False)
    with pytest.raises(FormulaError, match="stand alone"):
        neuralnet("Species + Petal.Width ~ .", iris)
    with pytest.raises(FormulaError, match="offset"):
        neuralnet("mpg ~ wt + offset(hp)", cars)
    with pytest.raises(FormulaError, match="no column to predict from"):
        neuralnet("mpg ~ .", cars[["mpg"]])


@pytest.mark.parametrize("arguments", [{"hidden": [10**6, 10**6]}, {"rep": 10**12}, {"hidden": [1] * 1000}])
def test_what_cannot_fit_is_refused_at_once(cars, arguments):
    with pytest.raises(LimitError):
        neuralnet(CARS, cars, **arguments)
