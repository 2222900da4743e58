import re

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import jaxnn
from jaxnn.data.formula import Variable
from jaxnn.data.target import Response
from jaxnn.fitted.summary import how_well_found
from jaxnn.metrics.diagnostics import diagnose
from jaxnn.metrics.scorer import as_cost


def assert_table_counts(table, is_event, chance):
    assert list(table) == ["threshold", "flagged", "precision", "recall", "specificity", "lift"]
    assert {0.01, 0.05, 0.1, 0.3} <= set(table["threshold"])
    for row in table[::9].itertuples():
        is_flagged = chance >= row.threshold
        precision = metrics.precision_score(is_event, is_flagged)
        recall = metrics.recall_score(is_event, is_flagged)
        specificity = metrics.recall_score(~is_event, ~is_flagged)
        assert row[2:] == pytest.approx(
            (is_flagged.mean(), precision, recall, specificity, precision / is_event.mean())
        )


def test_the_table_is_of_held_out_rows_and_survives_saving(lender, loans, reloaded):
    assert_table_counts(lender.thresholds(), loans.status == "unpaid", lender.cv_probabilities["unpaid"])
    pd.testing.assert_frame_equal(reloaded(lender).thresholds(), lender.thresholds())


def test_the_table_of_given_rows(lender, loans):
    some = loans[:500]
    assert_table_counts(lender.thresholds(some), some.status == "unpaid", lender.predict_proba(some)["unpaid"])


def test_a_threshold_changes_only_the_scores_of_decisions(lender, loans):
    is_event = loans.status == "unpaid"
    chance = lender.predict_proba(loans)["unpaid"]
    threshold = chance.nlargest(200).iloc[-1]  # a row at the threshold is flagged
    weights = {"sample_weight": loans["size"]}
    expected = lender.evaluate(loans, "size").to_dict() | {
        "error": metrics.zero_one_loss(is_event, chance >= threshold, **weights),
        "accuracy": metrics.accuracy_score(is_event, chance >= threshold, **weights),
        "precision": metrics.precision_score(is_event, chance >= threshold, **weights),
        "recall": metrics.recall_score(is_event, chance >= threshold, **weights),
        "average_precision": metrics.average_precision_score(is_event, chance, **weights),
    }
    assert lender.evaluate(loans, "size", threshold=threshold).to_dict() == pytest.approx(expected)
    assert lender.evaluate(loans, threshold=1)["precision"] == 0
    assert as_cost("average_precision", np.array([0.2, 0.4])).argmin() == 1


def test_confusion_at_a_threshold(lender, loans, reloaded):
    def counted(chance, threshold):
        return metrics.confusion_matrix(loans.status == "unpaid", chance["unpaid"] >= threshold).tolist()

    loaded = reloaded(lender)
    assert lender.confusion(threshold=0.123).to_numpy().tolist() == counted(lender.cv_probabilities, 0.123)
    assert loaded.confusion(threshold=0.07).to_numpy().tolist() == counted(lender.cv_probabilities, 0.07)
    assert loaded.confusion(loans, 0.123).to_numpy().tolist() == counted(lender.predict_proba(loans), 0.123)
    with pytest.raises(jaxnn.JaxnnError, match=r"round thresholds, such as 0\.12\."):
        loaded.confusion(threshold=0.123)


def test_the_summary_names_the_event_and_leads_with_finding_it(lender, binary):
    text = lender.summary()
    assert re.search(r"^Event +unpaid", text, re.MULTILINE)
    assert text.index("“unpaid” is rare") < text.index("\naverage_precision") < text.index("\naccuracy")
    assert re.search(r"^Event +True", binary.summary(), re.MULTILINE)
    assert " is rare, " not in binary.summary()


@pytest.mark.parametrize("classes", [("common", "rare"), ("rare", "common"), ("common", "rare", "other")])
def test_a_rare_class_is_found_wherever_it_stands(classes):
    rng = np.random.default_rng(0)
    chance = rng.beta(0.5, 9, 5000)
    is_rare = rng.random(5000) < chance
    is_other = ~is_rare & (np.arange(5000) % 2 == 0) & (len(classes) > 2)
    rest = (1 - chance) / (len(classes) - 1)
    kept = classes if len(classes) > 2 else classes[1:]
    predictions = np.column_stack([chance if name == "rare" else rest for name in kept])
    members = {"rare": is_rare, "other": is_other, "common": ~is_rare & ~is_other}
    y = np.column_stack([members[name] for name in kept]).astype(float)
    response = Response((Variable("y"),), "classification", classes)
    text = " ".join(how_well_found(response, diagnose(response, predictions, y, np.ones(5000))))
    found = is_rare[np.argsort(-chance)[:500]].sum() / is_rare.sum()
    assert int(re.search(r"hold (\d+)%", text)[1]) == pytest.approx(100 * found, abs=1)
    assert ("positive='rare'" in text) == (classes[0] == "rare")


@pytest.mark.filterwarnings("ignore::jaxnn.JaxnnWarning")
def test_what_cannot_be_counted_says_why(classifier, regressor, lender, loans, released):
    old, rows = released("automatic-binary")
    assert old.thresholds(rows)["flagged"].iloc[0] == 1
    for message, call in [
        ("saved by jaxnn 0.1", old.thresholds),
        ("saved by jaxnn 0.1", lambda: old.confusion(threshold=0.1)),
        ("two classes, but this model has 3", classifier.thresholds),
        ("is a regression", regressor.thresholds),
        ("two classes", lambda: classifier.confusion(threshold=0.1)),
        ("between 0 and 1", lambda: lender.evaluate(loans, threshold=10)),
    ]:
        with pytest.raises(jaxnn.JaxnnError, match=message):
            call()
