"""Scores by group, and paired comparisons of models."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxnn
from jaxnn.errors import DataError, SettingError

EXACT = {"hidden": [], "decay": 0, "folds": None}


@pytest.fixture(scope="module")
def models(table):
    return {"a": jaxnn.fit("y ~ a", table[:60], **EXACT), "both": jaxnn.fit("y ~ a + b", table[:60], **EXACT)}


def test_each_group_has_the_scores_of_its_rows(models, table):
    table = table.assign(y=table.y.mask(table.index < 4), fold=table.fold.mask(table.index > 110))
    found = models["a"].evaluate(table, "w", by="fold")
    assert found.index.name == "fold"
    assert len(found) == 4
    for name, rows in table.groupby("fold"):
        pd.testing.assert_series_equal(found.loc[name], models["a"].evaluate(rows, "w"), check_names=False)
    assert models["a"].evaluate(table, by=["fold", "Label"]).index.names == ["fold", "label"]
    with pytest.raises(DataError, match="Did you mean 'label'"):
        models["a"].evaluate(table, by=["fold", "lable"])


def test_the_comparison_of_a_mean_is_the_paired_t_test(models, table):
    new = table[60:]
    first, second = (np.abs(model.predict(new) - new.y) for model in models.values())
    found = jaxnn.compare(models, new, "mae")
    assert found.score.tolist() == pytest.approx([first.mean(), second.mean()])
    expected = [(second - first).mean(), stats.sem(second - first), stats.ttest_rel(second, first).pvalue]
    assert found.loc["both", ["difference", "std_error", "p_value"]].tolist() == pytest.approx(expected)


def test_copies_in_one_group_add_no_evidence(models, table):
    new = table[60:].assign(row=range(60))
    once = jaxnn.compare(models, new)
    pd.testing.assert_frame_equal(jaxnn.compare(models, pd.concat([new] * 3), groups="row"), once)


def test_models_must_share_the_response_and_the_score(models, table):
    with pytest.raises(SettingError, match="one response"):
        jaxnn.compare(models | {"log": jaxnn.fit("log(y) ~ a", table, **EXACT)}, table)
    unlike = {loss: jaxnn.fit("y ~ a", table, loss=loss, **EXACT) for loss in ("poisson", "gamma")}
    with pytest.warns(jaxnn.JaxnnWarning, match="fitted on this very table"):
        assert jaxnn.compare(unlike, table).columns.name == "rmse"
    with pytest.raises(SettingError, match="not a score that these models share"):
        jaxnn.compare(unlike, table, "deviance")
