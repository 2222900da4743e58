import contextlib
import warnings

import numpy as np
import pandas as pd

import jaxnn

LINEAR = {"hidden": [], "decay": 1e-5, "folds": None}
SMALL = {"hidden": 3, "decay": 1e-3, "restarts": 2, "folds": None}


def line(rows=300, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=rows)
    return pd.DataFrame({"x": x, "y": 2 * x + rng.normal(0, 0.3, rows)})


@contextlib.contextmanager
def quietly():
    with warnings.catch_warnings(action="ignore", category=jaxnn.JaxnnWarning):
        yield
