"""Memory and memory maps over a long loop of fits, each on a table of another shape. It needs Linux."""

import time

import numpy as np
import pandas as pd
import psutil

import jaxnn
from experiments.speed.cold import small_table
from experiments.speed.timing import in_new_process


def _fits(count: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    process = psutil.Process()
    began = time.perf_counter()
    records = []
    for done in range(1, count + 1):
        table = small_table(rows=int(rng.integers(50, 600)), columns=int(rng.integers(2, 17)))
        width = int(rng.integers(1, 17))  # with the sizes of tables, this makes more programs than are kept
        jaxnn.fit("y ~ .", table, hidden=width, decay=0.01, restarts=1, folds=None, max_steps=10, progress=False)
        if done % (count // 10) == 0:
            maps = len(process.memory_maps(grouped=False))
            gib = process.memory_info().rss / 2**30
            records.append({"fits": done, "seconds": time.perf_counter() - began, "gib": gib, "maps": maps})
    return pd.DataFrame(records)


def lifetime(quick: bool) -> pd.DataFrame:
    return in_new_process(_fits, 10 if quick else 500)
