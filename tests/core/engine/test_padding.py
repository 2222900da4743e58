"""Tables of about one size share a program, and padding changes nothing that is learned."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxnn
from jaxnn.core.engine import tiling
from jaxnn.core.engine.tiling import Grain
from jaxnn.core.engine.train import BLOCK, block_shape


def table(rows, columns):
    rng = np.random.default_rng(rows)
    frame = pd.DataFrame(rng.normal(size=(rows, columns))).add_prefix("x")
    return frame.assign(y=np.tanh(frame.x0) * frame.x1 + rng.normal(size=rows) / 4)


@pytest.mark.parametrize(
    "settings",
    [
        {"hidden": [3, 2], "decay": 0.01, "shortcuts": True, "folds": None, "max_steps": 15},
        {"hidden": 3, "decay": 0.01, "batch_size": 16, "folds": None, "validation": 0.2, "max_steps": 100},
        {"folds": 2, "effort": 0.01},
    ],
    ids=["shortcuts", "watched mini-batches", "automatic"],
)
def test_padding_changes_no_prediction(settings, monkeypatch):
    data = table(90, 3)
    padded = jaxnn.fit("y ~ .", data, restarts=1, dtype="float64", **settings)
    monkeypatch.setattr(tiling, "_grain", lambda *_: Grain.FINE)
    exact = jaxnn.fit("y ~ .", data, restarts=1, dtype="float64", **settings)
    assert_allclose(padded.predict(data), exact.predict(data), atol=1e-8)


def test_small_tables_share_one_program(compilations):
    for rows, columns in [(200, 5), (201, 5), (140, 8), (250, 2)]:
        jaxnn.fit("y ~ .", table(rows, columns), hidden=4, decay=0.01, folds=None, max_steps=5)
    assert len(compilations) <= 1


@pytest.mark.parametrize(("grain", "most"), [(Grain.MEDIUM, 1.25), (Grain.FINE, 1.035)])
def test_long_tables_have_few_sizes_and_little_padding(grain, most):
    lengths = np.r_[1000:20_000:7, 10**6 : 2 * 10**6 : 9973]
    padded = np.array([grain.rows(int(length)) for length in lengths])
    assert (padded >= lengths).all()
    assert (padded <= most * lengths).all()
    assert len(set(padded[lengths < 20_000])) < 200
    assert max(block_shape(int(length))[1] for length in lengths) <= BLOCK


def test_the_length_of_a_table_does_not_change_the_program_for_mini_batches(compilations):
    for rows in (30_000, 47_000, 90_000):
        jaxnn.fit("y ~ .", table(rows, 20), hidden=4, decay=0.01, batch_size=64, restarts=1, folds=None, max_steps=5)
    assert len(compilations) <= 1
