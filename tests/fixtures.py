"""The tables and fitted models that several packages' tests share."""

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
    folder = Path(__file__).parent / "golden" / "format-1"
    return lambda name: (jaxnn.load(folder / f"{name}.jaxnn"), jaxnn.read_table(folder / "new.csv"))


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


@pytest.fixture(scope="session")
def messy():
    rng, rows = np.random.default_rng(0), 600
    table = pd.DataFrame(
        {
            "a.b": rng.normal(size=rows),
            "big": 1e9 + rng.normal(size=rows),
            "tiny": 1e-9 * rng.normal(size=rows),
            "size": rng.lognormal(size=rows),
            "age": rng.choice([*range(20, 60), *[np.nan] * 5, -999], rows),
            "class": rng.choice(["Ayr", "Straße", "a|b (c)", "Twin", "twin", None], rows),
            "code": rng.choice([1, 2, 7, np.nan], rows),
            "flag": rng.random(rows) < 0.3,
            "shop": [f"Shop {k}" for k in rng.integers(0, 400, rows)],
            "day": pd.Timestamp("2022-01-01") + pd.to_timedelta(rng.integers(0, 9000, rows), "h"),
            "same": 4.0,
        }
    )
    table.loc[::9, "day"] = pd.NaT
    table["y"] = 50 + 9 * np.tanh(table["a.b"]) + (table.big - 1e9) + 3 * (table["class"] == "Ayr") + 2 * table.flag
    table["y2"] = 1e6 * np.log(table["size"]) + 1e5 * rng.normal(size=rows)
    table["count"] = rng.poisson(table["size"] * np.exp(table["a.b"] / 2))
    table["band"] = np.digitize(table.y, [47, 56]) * 10
    return table


@pytest.fixture(scope="session")
def fresh(messy):
    """New rows with gaps where training had none, unseen levels, and levels in another case."""
    table = messy.head(40).astype({"flag": object})
    table.loc[:7, "class"] = ["Paris", " AYR\xa0", "STRASSE", "A|B (C) ", "TWIN", " NA ", "", "-999"]
    table.loc[8:12, "shop"] = ["new", None, *(f" {shop.upper()}" for shop in sorted(messy.shop)[::299])]
    table.loc[13:14, "code"] = [5, -999]
    table.loc[15, ["a.b", "big", "flag"]] = [np.nan, np.nan, None]
    table.loc[16, ["same", "age"]] = [99, -999]
    table.loc[17, "a.b"] = -1e6
    return table


_TERMS = "a.b * class + big + tiny + log(size) + sqrt(size):flag + age + factor(code) + flag + shop + day + same"
_FITS = {
    "everything": (f"y + y2 ~ {_TERMS}", {"hidden": [3, 2], "activation": ["silu", "softplus"], "shortcuts": True}),
    "classes": ("factor(band) ~ a.b + flag + class", {"hidden": 3, "activation": "tanh"}),
    "comparison": ("y > 52 ~ a.b + big + offset(sqrt(size))", {"hidden": 2, "combine": "best"}),
    "counts": ("count ~ a.b + offset(log(size))", {"hidden": 2, "loss": "poisson"}),
    "offset": ("y ~ a.b + class + offset(size)", {"hidden": 2, "activation": "relu"}),
    "text": ("class ~ a.b + y", {"hidden": [], "task": "classification", "loss": "squared"}),
}


@pytest.fixture(scope="session", params=_FITS)
def model(request, messy):
    formula, settings = _FITS[request.param]
    return jaxnn.fit(formula, messy, decay=1e-3, restarts=2, folds=None, max_steps=30, missing=["-999"], **settings)


def _bent(z):
    return z / (1 + abs(z))


def _quartic(output, target):
    return (output - target) ** 4


@pytest.fixture(scope="session")
def own(messy):
    """A model with the user's own activation and loss, and those two."""
    settings = {"hidden": 2, "decay": 1e-3, "restarts": 1, "folds": None, "max_steps": 20}
    return jaxnn.fit("y ~ a.b", messy, activation=_bent, loss=_quartic, **settings), _bent, _quartic
