"""How time and memory grow with the lanes and with the rows."""

import multiprocessing
import resource
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import jaxnn
from experiments.speed.timing import time_warm


def peak_gib() -> float:
    """The most memory that this process has held."""
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * bytes_per_unit / 2**30


def _sweep(rows: int, columns: int, restarts: int) -> dict[str, float]:
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(rows, columns)), copy=False).add_prefix("x")
    table["y"] = table["x0"] * table["x1"] + rng.normal(size=rows) > 0
    # With no tolerance to stop at, a lane does the same number of steps at every size.
    settings: dict[str, Any] = {
        "hidden": 5,
        "decay": 1e-4,
        "solver": "lbfgs",
        "max_steps": 30,
        "tolerance": 0,
        "progress": False,
    }
    seconds, _, sweep = time_warm(partial(jaxnn.cross_validate, "y ~ .", table, restarts=restarts, **settings), 1)
    return {"rows": rows, "columns": columns, "lanes": len(sweep.fits), "seconds": seconds, "peak_gib": peak_gib()}


def scaling(quick: bool) -> pd.DataFrame:
    """Two pairs of sweeps, each in a process of its own so that its peak of memory is its own."""
    shrink = 100 if quick else 1
    sizes = [(200, 2, n // shrink) for n in (2_000, 20_000)] + [(n // shrink, 50, 2) for n in (100_000, 1_000_000)]
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver"), max_tasks_per_child=1) as pool:
        return pd.DataFrame(pool.map(_sweep, *zip(*sizes, strict=True)))
