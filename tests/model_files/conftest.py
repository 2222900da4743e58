import numpy as np
import pandas as pd
import pytest

import jaxnn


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
