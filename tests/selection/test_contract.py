"""What every search must keep."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from jaxnn.selection.fit import choose_search
from jaxnn.selection.runner import run_search
from jaxnn.selection.settings import check_settings
from jaxnn.selection.setup import take_sample

SEARCHES = {
    "automatic": {"effort": 0.2},
    "sweep and refit": {"hidden": 2, "grid": {"decay": [0.001, 1]}, "restarts": 2},
    "refit alone": {"hidden": 2, "decay": 0.001, "restarts": 2, "folds": None},
}
X = np.linspace(-2, 2, 80)
TABLE = pd.DataFrame({"x": X, "y": X + np.random.default_rng(0).normal(0, 0.1, 80)})


def searched(settings):
    sample = take_sample("y ~ x", TABLE, settings)
    search = choose_search(sample, settings)
    done = run_search(search, sample, settings)
    return sample, search, done


@pytest.fixture(params=SEARCHES)
def settings(request):
    return check_settings(SEARCHES[request.param])


def test_it_ends_and_concludes_with_a_whole_model(settings):
    sample, search, done = searched(settings)
    conclusion = search.conclude(done)
    assert search.next_stage(done) is None
    shares = np.concatenate([members.shares for members in conclusion.ensemble])
    assert shares.sum() == pytest.approx(1)
    assert len(shares) == len(conclusion.termination.status)
    assert (conclusion.network is None) == (not sample.folds)
    if sample.folds:
        held_out = np.concatenate([TABLE.y[fold.test] for fold in sample.folds])
        assert np.std(conclusion.network[:, 0] - held_out) < 0.2


def test_it_decides_the_same_however_the_work_is_run(settings):
    with ThreadPoolExecutor(1) as one_thread:
        runs = [searched(settings), searched(replace(settings, executor=one_thread))]
    first, second = (search.conclude(done).ensemble for _, search, done in runs)
    for one, other in zip(first, second, strict=True):
        assert_array_equal(one.points, other.points)
        assert_array_equal(one.shares, other.shares)
