"""What model selection must keep, by a grid or by the portfolio, and what a new learner gets for free."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import jaxnn
from jaxnn.core import Dials, Network, Solver
from jaxnn.learners.base import Job, Learner, Preprocessing, default_layout
from jaxnn.selection.portfolio import Portfolio
from tests.tools import assert_every_form_agrees

SEARCHES = {
    "automatic": {"effort": 0.2},
    "sweep and refit": {"hidden": 2, "grid": {"decay": [0.001, 1]}, "restarts": 2},
    "refit alone": {"hidden": 2, "decay": 0.001, "restarts": 2, "folds": None},
}
X = np.linspace(-2, 2, 80)
TABLE = pd.DataFrame({"x": X, "y": X + np.random.default_rng(0).normal(0, 0.1, 80)})


@pytest.mark.parametrize("settings", SEARCHES.values(), ids=SEARCHES)
def test_it_ends_with_a_whole_model(settings):
    model = jaxnn.fit("y ~ x", TABLE, **settings)
    ensemble = model.fitted.ensemble
    assert ensemble.weights.sum() == pytest.approx(1)
    assert len(ensemble.members) == len(ensemble.weights) == len(model.restarts)
    assert (model.fitted.assessment is None) == ("folds" in settings)
    if model.fitted.assessment:
        assert np.std(model.cv_predictions - TABLE.y) < 0.2


@pytest.mark.parametrize("settings", SEARCHES.values(), ids=SEARCHES)
def test_it_decides_the_same_however_the_work_is_run(settings):
    first = jaxnn.fit("y ~ x", TABLE, **settings)
    with ThreadPoolExecutor(1) as one_thread:
        second = jaxnn.fit("y ~ x", TABLE, executor=one_thread, **settings)
    assert_array_equal(first.predict_members(TABLE), second.predict_members(TABLE))
    assert_array_equal(first.fitted.ensemble.weights, second.fitted.ensemble.weights)


@dataclass(frozen=True, kw_only=True)
class Softplus(Learner):
    name: str = "softplus"

    def job(self, dataset):
        layout = default_layout(dataset)
        network = Network((len(layout), 3, dataset.family.outputs), "softplus", loss=dataset.family)
        return Job(Preprocessing(layout, dataset.family), network, Solver("lbfgs"), Dials(decay=1e-4))


def test_a_learner_needs_only_its_job_to_be_blended_saved_and_exported(monkeypatch, tmp_path):
    monkeypatch.setattr(Portfolio, "first_stage", lambda self: [Softplus(restarts=2)])
    table = TABLE.assign(y=TABLE.y**2)
    model = jaxnn.fit("y ~ x", table)
    assert "softplus 100%" in model.summary()
    assert model.cv_scores["r2"] > 0.9
    assert_every_form_agrees(model, table, tmp_path)
