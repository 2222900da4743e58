import numpy as np
import pandas as pd
import pytest

from experiments.accuracy import __main__ as accuracy


def test_the_error_is_the_pooled_root_brier_score():
    table = pd.DataFrame({"x": range(4), "target": list("abab"), "fold": [0, 0, 1, 1]})
    measured = accuracy.measure(lambda x, y, test: pd.DataFrame({"b": 0.25, "a": 0.75}, test.index), table)
    assert measured["error"] == pytest.approx(np.sqrt((2 * 0.25**2 + 2 * 0.75**2) / 2))


def test_a_folder_of_tables_with_recorded_peers(tmp_path):
    x = np.linspace(-2, 2, 90)
    pd.DataFrame({"x": x, "target": np.abs(x), "fold": np.arange(90) % 2}).to_csv(tmp_path / "v.csv.gz", index=False)
    (tmp_path / "peers.csv").write_text("table,peer,error\nv,catboost,0.5\n")
    accuracy.main(["--data", str(tmp_path), "--out", str(tmp_path / "out"), "--peers", "linear", "--effort", "0.4"])
    errors = pd.read_csv(tmp_path / "out" / "results.csv").set_index("tool").error
    assert errors["jaxnn"] < 0.5 * errors["linear"]
    assert pd.read_csv(tmp_path / "out" / "ratios.csv").catboost[0] == pytest.approx(errors["jaxnn"] / 0.5)
