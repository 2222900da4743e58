from types import SimpleNamespace

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from jaxnn import neuralnet
from jaxnn.errors import SettingError

FORMULA = "case ~ parity + induced"
INPUTS = ["parity", "induced"]


@pytest.mark.parametrize(
    ("err_fct", "error"),
    [
        ("sse", lambda mean, y: (mean - y) ** 2 / 2),
        ("ce", lambda mean, y: -np.log(np.where(y, mean, 1 - mean))),
        (lambda output, target: jnp.abs(output - target) ** 3, lambda mean, y: abs(mean - y) ** 3),
    ],
)
def test_each_distinct_row_of_inputs_is_summarised_once(tables, err_fct, error):
    infert = tables["infert.csv"]
    nn = neuralnet(FORMULA, infert, hidden=0, rep=2, err_fct=err_fct, linear_output=False, threshold=0.5)
    summary = nn.prediction({"main": SimpleNamespace(fittedvalues=infert.parity / 10)})
    assert list(summary) == ["rep1", "rep2", "data", "glm_main", "data_error"]
    expected = infert.groupby(INPUTS[::-1]).case.mean().reset_index()[[*INPUTS, "case"]]
    pd.testing.assert_frame_equal(summary.data.reset_index(drop=True), expected, check_dtype=False)
    assert_allclose(summary.rep2[["case"]], nn.predict(expected, rep=2))
    assert_allclose(summary.glm_main.case, expected.parity / 10)
    means = infert.groupby(INPUTS).case.transform("mean")
    assert summary.data_error == pytest.approx(error(means, infert.case).sum())
    with pytest.raises(SettingError, match="each of the 248 training rows"):
        nn.prediction({"main": [1, 2]})
