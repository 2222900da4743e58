"""The comparison on tables with text."""

import numpy as np
import pandas as pd
import pytest

from experiments import text


@pytest.mark.parametrize("suite", text.SUITES)
def test_no_table_is_tested_on_a_text_that_it_trains_on(suite):
    for name, table in text.SUITES[suite]():
        train, test = text.split(table, text.QUICK_ROWS)
        assert set(train.iloc[:, 0]).isdisjoint(test.iloc[:, 0]), name
        assert 0.2 < len(test) / (len(train) + len(test)) < 0.5, name


@pytest.mark.slow
def test_the_fit_and_its_peer_come_near_the_noise_of_a_folders_table(tmp_path, capsys):
    rng = np.random.default_rng(0)
    words = rng.choice(["tea", "milk", "sugar", "lemon", "honey", "mint", "ice", "cream"], (450, 6))
    sweetness = 2 * (words == "sugar").any(1) + rng.normal(0, 0.5, len(words))
    table = pd.DataFrame({"order": map(" ".join, words), "target": sweetness, "test": np.arange(len(words)) // 300})
    table.to_parquet(tmp_path / "drinks.parquet")
    text.main(["--data", str(tmp_path), "--methods", "jaxnn", "tfidf_linear", "--out", str(tmp_path)])
    ours, peers = pd.read_csv(tmp_path / "text.csv").error
    assert 0.4 < ours < 0.7  # a constant's error is 1.1
    assert 0.4 < peers < 0.7
    assert f"geometric mean: {ours / peers:.3f}" in capsys.readouterr().out
