"""Times a default fit of 3,000 rows and 20 columns and then, without `--fit`, the questions that are put to it.

It runs as a script, and imports only `jaxnn`, so that an earlier release can run it too. It prints a row for each
call, as JSON.
"""

import json
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import jaxnn


def numeric_table(rows: int, columns: int = 20) -> pd.DataFrame:
    """Independent normal columns. `y` has two products, two curves and some straight lines of them, and noise."""
    rng = np.random.default_rng(rows)
    x = rng.normal(size=(columns, rows))
    signal = x[0] * x[1] + np.sin(2 * x[2]) + np.abs(x[3]) + 0.5 * x[4] + 0.3 * x[5] * x[6] + 0.2 * x[7:14].sum(0)
    return pd.DataFrame(x.T).add_prefix("x").assign(y=signal + 0.5 * rng.normal(size=rows))


def _timed(job: str, call: Callable[[], Any]) -> Any:
    wall, cpu = time.perf_counter(), time.process_time()
    answer = call()
    times = {"seconds": time.perf_counter() - wall, "cpu_seconds": time.process_time() - cpu}
    error = answer.attrs["standard_error"] if job == "contributions" else np.nan
    print(json.dumps({"job": f"3,000 × 20: {job}", **times, "error": error}))
    return answer


def main(quick: bool, folder: Path) -> None:
    shrink = 20 if quick else 1
    table, new = numeric_table(3000 // shrink), numeric_table(30_000 // shrink)
    model = _timed("fit", lambda: jaxnn.fit("y ~ .", table, effort=1 / shrink, progress=False))
    if "--fit" in sys.argv:
        return
    questions: dict[str, Callable[[], object]] = {
        "predict": lambda: model.predict(new),
        "predict again": lambda: model.predict(new),
        "gradients": lambda: model.gradients(new.head(1000 // shrink)),
        "contributions": lambda: model.contributions(new.head(100 // shrink), table),
        "interactions": lambda: model.interactions(table, max_rows=200 // shrink),
        "report": lambda: model.report(table, folder / "report.html"),
    }
    for job, ask in questions.items():
        _timed(job, ask)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings(action="ignore"):
        main("--quick" in sys.argv, Path(scratch))
