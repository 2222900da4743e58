import dataclasses
import inspect
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import optax
import pandas as pd
import pytest

import jaxnn
from jaxnn.errors import JaxnnError
from jaxnn.estimators import NeuralNetRegressor
from jaxnn.selection import runner
from jaxnn.selection.settings import Settings
from jaxnn.selection.setup import set_up


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"hiden": 3}, "Did you mean hidden"),
        ({"alpha": 1}, "Did you mean decay"),
        ({"hidden": [3, 0]}, "positive widths"),
        ({"hidden": [[3], [4, 5]]}, "positive widths"),
        ({"hidden": "5"}, "positive widths"),
        ({"decay": -1}, "zero or more"),
        ({"decay": float("nan")}, "zero or more"),
        ({"decay": [0, 1]}, "use grid"),
        ({"activation": "swish"}, "Unknown activation"),
        ({"activation": np.tanh}, "jax.numpy"),
        ({"activation": lambda z: z.sum()}, "same shape"),
        ({"activation": ["relu"], "hidden": [3, 3]}, "1 functions for 2 hidden layers"),
        ({"activation": "relu", "hidden": []}, "no hidden layer"),
        ({"loss": "mse"}, "Unknown loss"),
        ({"loss": 1.5}, "quantile between 0 and 1"),
        ({"loss": "cross_entropy", "task": "regression"}, "cannot apply to a regression"),
        ({"solver": "newton"}, "Unknown solver"),
        ({"solver": "lbfgs", "learning_rate": 0.1}, "learning_rate cannot apply"),
        ({"solver": optax.adam(0.1), "learning_rate": 0.1}, "learning_rate cannot apply"),
        ({"solver": "lbfgs", "batch_size": 1000}, "batch_size cannot apply"),
        ({"restarts": 0}, "restarts=0"),
        ({"dtype": "float16"}, "float32"),
        ({"validation": 1}, "between 0 and 1"),
        ({"grid": {"decay": []}}, "one or more candidates"),
        ({"grid": {"folds": [3, 5]}}, "cannot vary"),
        ({"grid": {"decay": [0]}, "decay": 0}, "Give it once"),
        ({"metric": "auc"}, "not a score of this regression"),
        ({"folds": None}, "needs folds"),
        ({"folds": None, "hidden": 3}, "Choosing decay needs folds"),
        ({"folds": [0, 1]}, "120 rows"),
        ({"effort": 2, "hidden": 3}, "only to the automatic model"),
        ({"weights": "weigth"}, "no column 'weigth'"),
        ({"weights": "noise"}, "zero or more"),
        ({"weights": [[1], [1, 2]]}, "one value for each row"),
        ({"class_weight": "balanced"}, "cannot apply to a regression"),
        ({"executor": 4}, "Executor"),
        ({"hidden": [10**6, 10**6]}, "GiB of memory"),
        ({"hidden": 3, "restarts": 10**9}, "GiB of memory"),
        ({"grid": {"decay": np.linspace(0, 1, 1000), "max_steps": range(1, 1000)}}, "limit is 100,000"),
    ],
)
def test_a_wrong_setting_is_refused_before_any_training(table, monkeypatch, settings, message):
    monkeypatch.setattr(runner, "run_tiles", None)
    with pytest.raises(JaxnnError, match=message):
        jaxnn.fit("y ~ a + b + c", table, **settings)


def test_other_mistakes(table):
    with pytest.raises(JaxnnError, match="no column 'aa'"):
        jaxnn.fit("y ~ aa", table)
    with pytest.raises(JaxnnError, match="formula comes first"):
        jaxnn.fit(table, "y ~ a")
    with pytest.raises(JaxnnError, match="needs counts, but 'wave' is -"):
        jaxnn.fit("wave ~ a", table, loss="poisson")
    with pytest.raises(JaxnnError, match="class_weight names 'maybe'"):
        jaxnn.fit("label ~ a", table, class_weight={"maybe": 2})


def test_a_row_without_a_group_is_counted_in_the_whole_table(table):
    gappy = table.assign(y=table.y.mask(table.index < 3), fold=table.fold.mask(table.index == 5))
    with pytest.raises(JaxnnError, match=r"groups has no label for row 6 \(index 5\)"):
        jaxnn.fit("y ~ a", gappy, groups="fold")


def test_class_weights_name_classes_as_cells_do(table):
    def weights(given):
        return set_up("y > 100 ~ a", table, Settings(class_weight=given)).dataset.class_weight.tolist()

    assert weights({True: 3}) == weights({"TRUE": 3}) == weights({1: 3}) == weights(pd.Series({True: 3})) == [1, 3]


def test_evaluate_says_where_the_response_belongs(table):
    model = jaxnn.fit(x := table[["a", "b", "c"]], table.y, hidden=[], decay=0.1, folds=None)
    with pytest.raises(JaxnnError, match="predictors and the response in one frame"):
        model.evaluate(x, table.y)


def test_what_cannot_reach_another_process_is_refused(table):
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    with pool, pytest.raises(JaxnnError, match="cannot carry this activation"):
        jaxnn.fit("y ~ a", table, activation=lambda z: z, executor=pool)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="This system cannot fork.")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_worker_says_that_it_cannot_train_and_does_not_hang(table):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool, pytest.raises(JaxnnError, match="spawn"):
        jaxnn.fit("y ~ a", table, hidden=7, decay=0.1, folds=None, executor=pool)


@pytest.mark.parametrize("function", [jaxnn.fit, jaxnn.cross_validate])
def test_the_signature_and_the_help_show_every_setting(function):
    names = [field.name for field in dataclasses.fields(Settings)]
    assert list(inspect.signature(function).parameters) == ["formula", "data", *names]
    assert all(f"{name}: " in function.__doc__ for name in names)


def test_a_misspelt_keyword_anywhere_gets_the_near_match(table):
    model = jaxnn.fit("y ~ a", table, hidden=[], decay=0.1, folds=None)
    net = jaxnn.core.Network((1, 1))
    params = jaxnn.core.unflatten(net, np.zeros(2, np.float32))
    calls = {
        "repeats": lambda: model.importance(table, repeat=3),
        "bins": lambda: model.effects(table, "a", bin=3),
        "level": lambda: model.predict_interval(table, levl=0.5),
        "restarts": lambda: jaxnn.cross_validate("y ~ a", table, restart=2),
        "decay": lambda: jaxnn.fit("y ~ a", table, grid={"decays": [1]}),
        "linear_output": lambda: jaxnn.neuralnet("y ~ a", table, **{"linear.output": True}),
        "activation": lambda: jaxnn.load("model.jaxnn", activations=None),
        "delimiter": lambda: jaxnn.read_table("table.csv", delimeter=";"),
        "metric": lambda: jaxnn.plots.sweep(model, metrics="mae"),
        "top": lambda: jaxnn.plots.importance(model, table, tops=3),
        "max_steps": lambda: jaxnn.core.train(net, params, [[1]], [[1]], max_step=3),
        "hidden": lambda: NeuralNetRegressor(hiden=3),
        "shortcuts": lambda: jaxnn.core.Network((1, 1), shortcut=True),
    }
    for meant, call in calls.items():
        with pytest.raises(JaxnnError, match=f"Did you mean {meant}"):
            call()
