import numpy as np
import pandas as pd
import pytest

import jaxnn


@pytest.fixture(scope="session")
def iris():
    return jaxnn.datasets.iris()


@pytest.fixture(scope="session")
def table():
    """120 rows with three predictors and a response of each kind. One shape keeps the compiled programs few."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(120, 3))
    signal = x @ [1.0, -0.5, 0.0]
    return pd.DataFrame(x * [1, 10, 0.1] + [0, 50, 0], columns=["a", "b", "c"]).assign(
        y=100 + 5 * signal + rng.normal(size=120),
        wave=np.sin(2 * x[:, 0]) + 0.1 * rng.normal(size=120),
        noise=rng.normal(size=120),
        label=np.where(signal + rng.logistic(size=120) > 1, "yes", "no"),
        count=rng.poisson(np.exp(1 + signal / 2)),
        w=rng.integers(1, 4, 120),
        fold=np.resize(["north", "south", "east"], 120),
    )
