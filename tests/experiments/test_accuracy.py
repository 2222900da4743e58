import numpy as np
import pandas as pd
import pytest

from experiments.accuracy import __main__ as accuracy
from experiments.accuracy.tools import with_calendar

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("split", [{"fold": [0, 0, 1, 1]}, {"test": [0, 0, 1, 1]}])
def test_the_error_is_the_pooled_root_brier_score(split):
    table = pd.DataFrame({"x": range(4), "target": list("abab"), **split})
    measured = accuracy.measure(lambda x, y, test: pd.DataFrame({"b": 0.25, "a": 0.75}, test.index), table)
    assert measured["error"] == pytest.approx(np.sqrt((2 * 0.25**2 + 2 * 0.75**2) / 2))


def test_peers_get_a_date_as_an_analyst_would_give_it():
    x = pd.DataFrame({"day": ["1970-01-05", "2024-02-29"], "shop": ["a", "b"]})
    given = with_calendar(lambda x, y, test: test, x, pd.Series([1, 2]), x)
    assert given[["day", "day_day_of_week", "day_day_of_year"]].to_numpy().tolist() == [[4, 0, 5], [19782, 3, 60]]


def test_a_folder_of_tables_with_recorded_peers(tmp_path):
    x = np.linspace(-2, 2, 90)
    pd.DataFrame({"x": x, "target": np.abs(x), "test": np.arange(90) % 2}).to_csv(tmp_path / "v.csv.gz", index=False)
    (tmp_path / "peers.csv").write_text("table,peer,error\nv,catboost,0.5\nv,lightgbm,0.25\n")
    accuracy.main(["--data", str(tmp_path), "--out", str(tmp_path / "out"), "--peers", "linear", "--effort", "0.4"])
    errors = pd.read_csv(tmp_path / "out" / "results.csv").set_index("peer").error
    assert errors["jaxnn"] < 0.5 * errors["linear"]
    assert pd.read_csv(tmp_path / "out" / "ratios.csv").better_trees[0] == pytest.approx(errors["jaxnn"] / 0.25)
