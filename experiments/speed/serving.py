"""The time to predict one row: the automatic model beside a scikit-learn pipeline that takes the same frame."""

import time
import warnings
from collections.abc import Callable

import numpy as np
import pandas as pd

import jaxnn

ROUNDS = 15
CALLS = 20


def mixed_table(rows: int = 1000) -> pd.DataFrame:
    """Eight numbers and four categories."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(rows, 8))).add_prefix("x")
    for levels in (2, 5, 10, 30):
        table[f"of{levels}"] = [f"level {level}" for level in rng.integers(levels, size=rows)]
    score = table.x0 * table.x1 + table.x2 + (table.of5 == "level 0") + rng.logistic(size=rows) / 2
    return table.assign(y=np.where(score > 0, "yes", "no"))


def one_row(table: pd.DataFrame, response: str) -> dict[str, float]:
    """Each tool's median CPU seconds. They take turns, so that a busy moment slows both."""
    from sklearn.compose import make_column_transformer
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.neural_network import MLPClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    x = table.drop(columns=response)
    numbers = list(x.select_dtypes("number"))
    texts = [name for name in x if name not in numbers]
    columns = make_column_transformer((StandardScaler(), numbers), (OneHotEncoder(), texts), sparse_threshold=0)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        pipeline = make_pipeline(columns, MLPClassifier(random_state=0)).fit(x, table[response])
    tools: dict[str, Callable[[pd.DataFrame], object]] = {
        "jaxnn": jaxnn.fit(x, table[response], progress=False).predict,
        "scikit-learn": pipeline.predict,
    }
    row = x.head(1)
    seconds: dict[str, list[float]] = {name: [] for name in tools}
    for _ in range(ROUNDS):
        for name, predict in tools.items():
            began = time.process_time()
            for _ in range(CALLS):
                predict(row)
            seconds[name].append((time.process_time() - began) / CALLS)
    return {name: float(np.median(each)) for name, each in seconds.items()}
