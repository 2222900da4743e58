import numpy as np
import optax
import pytest

import jaxnn
from jaxnn.errors import JaxnnError
from jaxnn.fitting import runner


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
        ({"activation": lambda z: z.sum()}, "keeps the array's shape"),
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
        ({"class_weight": "balanced"}, "cannot apply to a regression"),
        ({"executor": 4}, "Executor"),
        ({"hidden": [10**6, 10**6]}, "GiB of memory"),
        ({"hidden": 3, "restarts": 10**9}, "GiB of memory"),
        ({"grid": {"decay": np.linspace(0, 1, 1000), "max_steps": range(1, 1000)}}, "limit is 100,000"),
    ],
)
def test_a_wrong_setting_is_refused_before_any_training(table, monkeypatch, settings, message):
    monkeypatch.setattr(runner, "run_all", None)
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
