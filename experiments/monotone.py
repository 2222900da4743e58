"""Measures how `monotone=` changes the default model's error, on simulated tables whose truth is monotone."""

import warnings
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

import jaxnn
from experiments.common import start, write

MONOTONE = {"a": 1, "b": -1, "c": 1}
TRUTHS: dict[str, Callable[[pd.DataFrame], pd.Series]] = {
    "additive": lambda t: 2 * np.tanh(2 * t.a) - np.exp(t.b / 2) + (t.c > 0.5) + np.sin(2 * t.d),
    "interacting": lambda t: np.logaddexp(0, t.a - t.b) * (1.2 + np.sin(t.d)) + np.minimum(t.c, t.e) + t.d * t.e,
    "steps": lambda t: 2.0 * ((t.a > 0) & (t.b < 0.5)) + (t.c > -1) + np.abs(t.d),
}
NOISE = 0.7


def simulate(truth: str, rows: int, seed: int) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(rows, 6)), columns=list("abcdef"))
    return table.assign(y=TRUTHS[truth](table) + rng.normal(0, NOISE, rows))


def compare(truth: str, rows: int) -> dict[str, object]:
    table = simulate(truth, rows, seed=0)
    new = simulate(truth, 20_000, seed=1)
    free, monotone = (jaxnn.fit("y ~ .", table, monotone=given).evaluate(new).rmse for given in (None, MONOTONE))
    return {"truth": truth, "rows": rows, "free": free, "monotone": monotone, "ratio": monotone / free}


def main(argv: Sequence[str] | None = None) -> None:
    options = start("monotone", __doc__, argv)
    cases = [("additive", 200)] if options.quick else [(truth, rows) for rows in (500, 4000) for truth in TRUTHS]
    with warnings.catch_warnings(action="ignore", category=jaxnn.JaxnnWarning):
        results = pd.DataFrame(compare(*case) for case in cases)
    print(results.to_string(index=False, float_format="{:.4f}".format))
    write(options.out, monotone=results)


if __name__ == "__main__":
    main()
