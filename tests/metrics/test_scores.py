import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics

from jaxnn.families import get_family
from jaxnn.features.learn_design import learn_design
from jaxnn.metrics.scorer import Scorer
from jaxnn.stats.significance import student_limit

rng = np.random.default_rng(0)
WEIGHTS = rng.uniform(size=60)


def scores(values, outputs, loss, task):
    table = pd.DataFrame({"y": values, "x": rng.normal(size=60)})
    design = learn_design("y ~ x", table, task=task)
    scorer = Scorer(design.response, get_family(loss, design.response.width), np.zeros(1), np.ones(1))
    # Two models at once, of which the second failed.
    both = scorer.scores(np.stack([outputs, outputs * np.nan]), design.targets(table)[0], WEIGHTS)
    assert all(np.isnan(score[1]) for score in both.values())
    return {name: score[0] for name, score in both.items()}


@pytest.mark.parametrize("classes", [2, 4])
def test_classes_with_ties(classes):
    y, p = np.arange(60) % classes, rng.dirichlet(np.ones(classes), 9)[rng.integers(9, size=60)]
    outputs = p[:, 1:] if classes == 2 else p
    each_auc = [metrics.roc_auc_score(y == k, p[:, k], sample_weight=WEIGHTS) for k in range(classes)]
    accuracy = metrics.accuracy_score(y, p.argmax(1), sample_weight=WEIGHTS)
    of_event = {}
    if classes == 2:
        of_event = {
            "precision": metrics.precision_score(y, p.argmax(1), sample_weight=WEIGHTS),
            "recall": metrics.recall_score(y, p.argmax(1), sample_weight=WEIGHTS),
            "average_precision": metrics.average_precision_score(y, p[:, 1], sample_weight=WEIGHTS),
        }
    assert scores(y, outputs, "cross_entropy", "classification") == pytest.approx(
        {
            **of_event,
            "error": 1 - accuracy,
            "accuracy": accuracy,
            "log_loss": metrics.log_loss(y, p, sample_weight=WEIGHTS),
            "brier": metrics.brier_score_loss(y, p, sample_weight=WEIGHTS),
            "auc": np.mean(each_auc),
        }
    )


@pytest.mark.parametrize(
    ("loss", "name", "peer"),
    [
        ("squared", "rmse", metrics.root_mean_squared_error),
        ("squared", "r2", metrics.r2_score),
        ("absolute", "mae", metrics.mean_absolute_error),
        ("poisson", "deviance", metrics.mean_poisson_deviance),
        (0.9, "loss", lambda *both, **options: metrics.mean_pinball_loss(*both, alpha=0.9, **options)),
    ],
)
def test_numbers(loss, name, peer):
    y, predicted = rng.poisson(2, 60), rng.uniform(0.5, 4, 60)
    assert scores(y, predicted[:, None], loss, "regression")[name] == pytest.approx(
        peer(y, predicted, sample_weight=WEIGHTS)
    )


@pytest.mark.parametrize(("degrees", "excess"), [(1, 0.2), (2, 0.02), (4, 0.002), (19, 0.002), (99, 0.002)])
def test_students_limit_is_just_above_scipys(degrees, excess):
    assert 1 <= student_limit(degrees) / stats.t.ppf(0.95, degrees) < 1 + excess
