from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

import jaxnn

QUICK = {"hidden": 4, "decay": 1e-3, "restarts": 3}


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


@pytest.fixture(scope="session")
def houses():
    """Every kind of column, with gaps, and with names that matplotlib would misread."""
    rng, rows = np.random.default_rng(0), 300
    table = pd.DataFrame(
        {
            "$area_m$": rng.uniform(30, 120, rows),
            "age": rng.uniform(0, 80, rows),
            "town": rng.choice(["Ayr", "_Bath", "$Cork$"], rows),
            "sold": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 1000, rows), "D"),
        },
        index=np.arange(rows) * 2,
    )
    days = (table["sold"] - pd.Timestamp("2020-01-01")).dt.days
    mean = 2 * table["$area_m$"] + 0.03 * (table["age"] - 40) ** 2 + 30 * (table["town"] == "Ayr") + days / 40
    table["price"] = mean + rng.normal(0, 3, rows)
    table.loc[::25, "age"] = np.nan
    return table


@pytest.fixture(scope="session")
def regressor(houses):
    return jaxnn.fit("price ~ .", houses, **QUICK)


@pytest.fixture(scope="session")
def linear(houses):
    return jaxnn.fit("price ~ .", houses, hidden=[], decay=0, dtype="float64", folds=None)


@pytest.fixture(scope="session")
def binary(houses):
    return jaxnn.fit("price > 190 ~ .", houses, **QUICK, validation=0.2)


@pytest.fixture(scope="session")
def iris():
    return jaxnn.datasets.iris()


@pytest.fixture(scope="session")
def classifier(iris):
    return jaxnn.fit("Species ~ .", iris, grid={"decay": [0, 1e-3, 1e-2]}, hidden=4, restarts=3)


@pytest.fixture(scope="session")
def two_responses(iris):
    return jaxnn.fit("Petal.Width + Petal.Length ~ log(Sepal.Length) + Sepal.Width", iris, **QUICK, shortcuts=True)


@pytest.fixture
def reloaded(tmp_path):
    def reload(model):
        model.save(tmp_path / "model.jaxnn")
        return jaxnn.load(tmp_path / "model.jaxnn")

    return reload


@pytest.fixture(scope="session")
def loans():
    """About one in fifteen goes bad."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(1500, 2)), columns=["debt", "income"])
    is_bad = rng.random(1500) < 1 / (1 + np.exp(3.3 - table["debt"] + table["income"]))
    return table.assign(status=np.where(is_bad, "unpaid", "paid"), size=rng.integers(1, 4, 1500))


@pytest.fixture(scope="session")
def lender(loans):
    return jaxnn.fit("status ~ debt + income", loans, hidden=[], decay=1e-3)


@pytest.fixture(scope="session")
def released():
    """Opens a model that jaxnn 0.1 saved, and gives rows for it."""
    folder = Path(__file__).parents[1] / "golden" / "format-1"
    return lambda name: (jaxnn.load(folder / f"{name}.jaxnn"), jaxnn.read_table(folder / "new.csv"))
