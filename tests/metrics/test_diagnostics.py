import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

import jaxnn
from jaxnn.data.formula import Variable
from jaxnn.data.target import Response
from jaxnn.metrics.diagnostics import MIN_BIN_ROWS, diagnose
from jaxnn.selection.fit import assess
from jaxnn.selection.settings import Settings
from jaxnn.selection.setup import set_up
from jaxnn.stats.binning import bin_starts
from tests.tools import out_of_fold


def test_confusion_counts_the_held_out_predictions(classifier, iris, reloaded):
    expected = pd.crosstab(iris.Species, classifier.cv_predictions)
    for model in (classifier, reloaded(classifier)):
        table = model.confusion()
        assert table.to_dict() == expected.to_dict()
        assert (table.index.name, table.columns.name, table.to_numpy().dtype.kind) == ("observed", "predicted", "i")
    assert classifier.confusion(iris).to_dict() == pd.crosstab(iris.Species, classifier.predict(iris)).to_dict()


def test_confusion_needs_classes_and_a_response(regressor, classifier, iris):
    with pytest.raises(jaxnn.JaxnnError, match="needs classes"):
        regressor.confusion()
    with pytest.raises(jaxnn.JaxnnError, match="no row has 'Species'"):
        classifier.confusion(iris.drop(columns="Species"))


def test_weighted_and_tied_probabilities_agree_with_scikit_learn():
    rng = np.random.default_rng(0)
    chance, weights = rng.beta(0.5, 0.5, 20_000).round(2), rng.integers(0, 4, 20_000)
    y = (rng.random(20_000) < chance**2).astype(float)
    found = diagnose(Response((Variable("y"),), "classification", (False, True)), chance[:, None], y[:, None], weights)
    np.testing.assert_array_equal(found.confusion, metrics.confusion_matrix(y, chance > 0.5, sample_weight=weights))
    assert found.auc[0] == pytest.approx(metrics.roc_auc_score(y, chance, sample_weight=weights))
    false, true, _ = metrics.roc_curve(y, chance, sample_weight=weights)
    np.testing.assert_allclose(np.interp(found.roc[0].sum(0), false + true, true), found.roc[0, 1], atol=1e-9)
    (bins,) = found.binned
    np.testing.assert_allclose(bins.predicted + bins.residual, bins.predicted**2, atol=0.04)


def test_binned_residuals_show_bias_and_spread():
    rng = np.random.default_rng(0)
    predicted = rng.uniform(1, 2, (30_000, 1))
    y = predicted + rng.normal(0.1 * predicted, 0.2 * predicted)
    (bins,) = diagnose(Response((Variable("y"),), "regression"), predicted, y, np.ones(30_000)).binned
    np.testing.assert_allclose([bins.residual, bins.spread], np.outer([0.1, 0.2], bins.predicted), atol=0.03)
    assert bins.rows.sum() == pytest.approx(30_000)


@given(st.lists(st.integers(0, 12), max_size=80), st.integers(1, 20))
def test_bins_are_never_small_and_keep_ties_together(values, count):
    ordered = np.sort(values)
    starts = bin_starts(ordered, np.arange(1, count) * len(ordered) // count, MIN_BIN_ROWS)
    assert (np.diff([*starts, len(ordered)]) >= MIN_BIN_ROWS).all()
    assert all(ordered[start - 1] < ordered[start] for start in starts[1:])


def test_the_error_of_the_auc_counts_pairs_across_folds():
    """Each fold ranks its own rows perfectly, but the folds' probabilities are shifted against each other."""
    folds, y = np.arange(60) % 5, np.arange(60) >= 30
    chance = 0.1 + 0.3 * y + np.array([0, 0.1, 0.5, 0.05, 0.55])[folds]
    dataset, scorer, *_ = set_up("y ~ x", pd.DataFrame({"x": chance, "y": y}), Settings(folds=folds))
    found = assess(scorer, out_of_fold(dataset, chance), None, folds_are_random=False).standard_errors["network"]["auc"]
    without = [metrics.roc_auc_score(y[folds != fold], chance[folds != fold]) for fold in range(5)]
    assert found == pytest.approx(np.sqrt(4 * np.var(without)))
    assert found > 0.05
