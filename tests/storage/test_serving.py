"""Serving a saved model needs no JAX."""

import multiprocessing
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest

import jaxnn
from jaxnn.ensemble import member

GOLDEN = Path(__file__).parents[1] / "golden"
SERVE = """
import sys

sys.modules["jax"] = sys.modules["optax"] = None
import jaxnn.datasets
from jaxnn.cli import main

folder = sys.argv[1]
for name in ("automatic-skewed", "poisson-offset", "classes-shortcuts"):
    model = jaxnn.load(f"{folder}/format-1/{name}.jaxnn")
    new = jaxnn.read_table(f"{folder}/format-1/new.csv")
    model.predict(new), model.summary(), model.evaluate(new), model.effects(new, "size")
    model.predict_proba(new) if model.classes else model.predict_interval(new)
jaxnn.load(f"{folder}/neuralnet.jaxnn").predict_class(f"{folder}/rows.csv")
main(["predict", f"{folder}/automatic.jaxnn", f"{folder}/rows.csv", "--interval", "0.8"])
"""


def test_where_jax_cannot_be_imported():
    done = subprocess.run([sys.executable, "-c", SERVE, GOLDEN], capture_output=True, text=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines()[0].endswith("prediction,lower,upper")


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="This system cannot fork.")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_predicts_after_its_parent_has_trained_and_predicted(messy):
    model = jaxnn.fit("y ~ a.b", messy, hidden=2, decay=0.01, restarts=2, folds=None, max_steps=5)
    expected = model.predict(messy)
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        assert pool.submit(model.predict, messy).result(timeout=60).equals(expected)


def test_members_without_a_share_are_not_run(messy, monkeypatch):
    model = jaxnn.fit("y ~ a.b", messy, hidden=2, decay=0.01, restarts=2, folds=None, max_steps=5, combine="best")
    counts = []
    stack = member.StackedNetworks
    monkeypatch.setattr(member, "StackedNetworks", lambda *given: counts.append(len(given[2])) or stack(*given))
    model.predict(messy)
    assert model.predict_members(messy).shape == (2, len(messy), 1)
    assert counts == [1, 2]
