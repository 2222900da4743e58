"""The comparison on tables with text."""

import shutil

import numpy as np
import pandas as pd
import pytest

from experiments.accuracy import text, text_limits, text_tables


@pytest.fixture
def drinks():
    rng = np.random.default_rng(0)
    words = rng.choice(["tea", "milk", "sugar", "lemon", "honey", "mint", "ice", "cream"], (450, 6))
    sweetness = 2 * (words == "sugar").any(1) + rng.normal(0, 0.5, len(words))
    return pd.DataFrame({"order": map(" ".join, words), "target": sweetness, "test": np.arange(len(words)) // 300})


@pytest.mark.parametrize("suite", text_tables.SUITES)
def test_no_table_is_tested_on_a_text_that_it_trains_on(suite, monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda program: None)  # an R that is installed may lack the packages
    for name, whole in text_tables.SUITES[suite]():
        table = text_tables.with_test_rows(whole, text.QUICK_ROWS)
        texts = table.iloc[:, 0]
        assert set(texts[table.test]).isdisjoint(texts[~table.test]), name
        assert 0.2 < table.test.mean() < 0.5, name


def test_a_peer_is_measured_again_only_on_other_cells(drinks, tmp_path, monkeypatch):
    calls = []

    def constant(x, y, test):
        calls.append(len(x))
        return np.full(len(test), y.mean())

    monkeypatch.setitem(text.METHODS, "constant", constant)
    first = text.measure_once(drinks, "constant", tmp_path)
    assert first["error"] == pytest.approx(np.sqrt(np.mean((drinks.target[300:] - drinks.target[:300].mean()) ** 2)))
    assert text.measure_once(drinks, "constant", tmp_path) == first
    assert text.measure_once(drinks[1:], "constant", tmp_path) != first
    assert calls == [300, 299]


@pytest.mark.slow
def test_the_fit_and_its_peer_come_near_the_noise_of_a_folders_table(drinks, tmp_path, capsys):
    drinks.to_parquet(tmp_path / "drinks.parquet")
    text.main(["--data", str(tmp_path), "--methods", "jaxnn", "tfidf-linear", "--out", str(tmp_path)])
    ours, peers = pd.read_csv(tmp_path / "text.csv").error
    assert 0.4 < ours < 0.7  # a constant's error is 1.1
    assert 0.4 < peers < 0.7
    assert f"geometric mean: {ours / peers:.3f}" in capsys.readouterr().out


def test_random_texts_have_so_many_words_whose_counts_follow_zipfs_law():
    words = text_limits.random_texts(2000, 50).str.split()
    assert set(words.map(len)) == {50}
    counts = words.explode().value_counts().to_numpy()
    assert counts[:4] == pytest.approx(counts[0] / np.arange(1, 5), rel=0.1)
