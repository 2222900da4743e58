"""The cross-fitted linear models of a text's n-grams."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import csr_array
from sklearn.linear_model import Ridge

from jaxnn.data.columns import Notation
from jaxnn.features import ngram_scores
from jaxnn.features.base import TrainingColumn
from jaxnn.features.categorical import Category
from jaxnn.features.ngram_scores import cross_fit_scores, partial_out, ridge_path
from jaxnn.features.numeric import Number


def random_vectors(rng, rows, ngrams, density):
    return csr_array((rng.random((rows, ngrams)) < density) / np.sqrt(ngrams * density), dtype=np.float32)


@pytest.mark.parametrize(("ngrams", "outputs"), [(3, 1), (40, 1), (40, 3)])
def test_the_path_is_scikit_learns_ridge_regression_on_ngrams_and_covariates(ngrams, outputs):
    rng = np.random.default_rng(0)
    vectors = random_vectors(rng, 300, ngrams, 0.2)
    covariates = rng.normal(size=(300, 2)) + 3 * vectors[:, :2].toarray()
    y = 5 + covariates[:, :1] + vectors @ rng.normal(size=(ngrams, outputs)) + rng.normal(size=(300, outputs))
    scales = rng.uniform(0.7, 1.4, ngrams)
    weights = rng.uniform(0.5, 2, 300) * (np.arange(300) >= 30)
    residuals = partial_out(covariates, weights)
    ridges, predictions = ridge_path(vectors, vectors.tocsc(), scales, residuals(y), weights, residuals)
    for penalty, coefficients, predicted in zip(ngram_scores.PENALTIES, ridges, predictions, strict=True):
        x = np.hstack([vectors.toarray() * scales, covariates * np.sqrt(penalty / ngram_scores.COVARIATE_PENALTY)])
        peer = Ridge(penalty).fit(x, y, weights)
        assert_allclose(coefficients.T, peer.coef_.reshape(outputs, -1)[:, :ngrams] * scales, atol=5e-3)
        assert_allclose(residuals(y)[:30] - predicted, y[:30] - peer.predict(x[:30]).reshape(30, -1), atol=5e-3)


def test_a_training_rows_scores_have_not_read_the_response_of_its_group():
    rng = np.random.default_rng(1)
    groups = np.arange(400).repeat(2)
    vectors = random_vectors(rng, 400, 2000, 0.02)[groups]
    y = rng.normal(size=(400, 1))[groups]
    coefficients, held_out = cross_fit_scores(vectors, TrainingColumn(groups, y, np.ones(800), groups))
    for in_sample, cross_fitted in zip((vectors @ coefficients).T, held_out, strict=True):
        assert np.corrcoef(in_sample, y[:, 0])[0, 1] > 0.8
        assert abs(np.corrcoef(cross_fitted, y[:, 0])[0, 1]) < 0.15


@pytest.mark.parametrize("kind", [Category, Number])
def test_the_ridge_gives_no_credit_to_a_word_that_stands_for_another_column(kind):
    rng = np.random.default_rng(2)
    shop = rng.integers(0, 2, 2000)
    echo = np.where(rng.random(2000) < 0.9, shop, 1 - shop)
    telling = rng.integers(0, 2, 2000)
    vectors = csr_array(np.column_stack([echo, telling]), dtype=np.float32)
    y = (3 * shop + telling + rng.normal(0, 0.3, 2000))[:, None]
    alone = TrainingColumn(np.arange(2000), y, np.ones(2000))
    beside = alone._replace(others=[(kind("shop", Notation()), shop)])
    of_echo, of_telling = cross_fit_scores(vectors, alone)[0][:, 1]
    assert of_echo / of_telling == pytest.approx(2.4, abs=0.2)
    of_echo, of_telling = cross_fit_scores(vectors, beside)[0][:, 1]
    assert of_echo / of_telling == pytest.approx(0, abs=0.1)
