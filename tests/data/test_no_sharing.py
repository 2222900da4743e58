"""pandas 2 has no copy on write, so there a table may share its memory with whatever it was made from."""

import numpy as np
import pandas as pd
import pytest

import jaxnn


@pytest.mark.parametrize("formula", ["a ~ c + d", "a + b ~ c + d", "Species ~ c + d"])
def test_a_model_shares_no_memory_with_its_table_or_its_answers(formula):
    table = jaxnn.datasets.iris().set_axis([*"abcd", "Species"], axis=1).assign(weight=2.0)
    table.loc[3, "c"] = np.nan
    before = table.copy()
    model = jaxnn.fit(formula, table, hidden=[], decay=0.01, folds=2, weights="weight")

    def answers():
        held_out = model.cv_probabilities if model.classes else model.cv_predictions
        return [held_out, model.cv_table, model.restarts, model.olden(), *model.weights(), model.gradients(before)]

    expected = [answer.copy() for answer in answers()]
    model.predict(table)
    pd.testing.assert_frame_equal(table, before)

    for one in [table, *answers()]:
        one.iloc[0] = one.iloc[-1]
    assert all(answer.equals(first) for answer, first in zip(answers(), expected, strict=True))
