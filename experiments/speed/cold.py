"""Times the default fit from a cold start: a fresh process reads a small file, fits and predicts."""

import importlib.util
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import jaxnn
from experiments.speed.timing import Row, time_in_python

READ = "import sys, pandas as pd; x = pd.read_csv(sys.argv[1]); y = x.pop(x.columns[-1])\n"
JAXNN = READ + "import jaxnn; jaxnn.fit(x, y, progress=False).predict(x)"
CATBOOST = (
    READ + "import catboost; catboost.CatBoostClassifier(verbose=0, allow_writing_files=False).fit(x, y).predict(x)"
)
HAS_CATBOOST = importlib.util.find_spec("catboost") is not None
# Rows and columns. The earlier tables fill the compilation cache, and then each new one is timed once.
EARLIER = [(180, 4), (230, 10)]
NEW = [(200, 6), (210, 7), (190, 12)]


def small_table(rows: int, columns: int) -> pd.DataFrame:
    rng = np.random.default_rng([rows, columns])
    table = pd.DataFrame(rng.normal(size=(rows, columns))).add_prefix("x")
    score = table.x0 * table.x1 + table.x0 + rng.logistic(size=rows) / 2
    return table.assign(y=np.where(score > 0, "yes", "no"))


def cold_rows(quick: bool) -> Iterator[Row]:
    """The median of three processes of each tool, in turns."""
    runs = 1 if quick else len(NEW)
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "table.csv")

        def seconds(table: pd.DataFrame, cache: str) -> dict[str, float]:
            table.to_csv(file, index=False)
            times = {"jaxnn": time_in_python(JAXNN, file, cache=Path(folder, cache))}
            if HAS_CATBOOST:
                times["CatBoost"] = time_in_python(CATBOOST, file)
            return times

        jobs = {"iris, empty cache": [seconds(jaxnn.datasets.iris(), f"empty {run}") for run in range(runs)]}
        for shape in EARLIER:
            seconds(small_table(*shape), "filled")
        jobs["new small table"] = [seconds(small_table(*shape), "filled") for shape in NEW[:runs]]
    for job, times in jobs.items():
        for tool, median in pd.DataFrame(times).median().items():
            yield {"job": job, "tool": tool, "seconds": median}
