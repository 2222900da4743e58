"""Against what R's neuralnet 1.44.2 returned. The tables in golden/ come from R's datasets package."""

import json
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxnn

CASES = json.loads((Path(__file__).parent / "golden" / "cases.json").read_text())
CLOSE = {"rtol": 1e-6, "atol": 1e-6}


def as_vector(layers):
    return np.concatenate([layer.T.ravel() for layer in layers])


@pytest.mark.parametrize("case", CASES, ids=[case["name"] for case in CASES])
def test_a_recorded_call_gives_the_numbers_of_r(case, tables):
    table, arguments = tables[case["table"]], dict(case["arguments"])
    if arguments.get("act_fct") == "softplus":
        arguments["act_fct"] = lambda x: jnp.log(1 + jnp.exp(x))
    nn = jaxnn.neuralnet(case["formula"], table, startweights=case["startweights"], **arguments)

    assert nn.result_matrix.index.tolist() == case["result_rows"]
    assert nn.result_matrix.loc["steps"].tolist() == case["result_matrix"][2]
    assert_allclose(nn.result_matrix, case["result_matrix"], **CLOSE)
    last = as_vector(nn.weights[-1])
    assert_allclose(last, np.array(case["result_matrix"])[-len(last) :, -1], **CLOSE)
    assert_allclose(nn.net_result[0], case["net_result"], **CLOSE)
    assert_allclose(nn.generalized_weights[0][:4], np.array(case["generalized_weights_head"], float), **CLOSE)
    computed = nn.compute(table.head(4))
    assert_allclose(computed.net_result, case["net_result"][:4], **CLOSE)
    for ours, theirs in zip(computed["neurons"], case["neurons_head"], strict=True):
        theirs = np.array(theirs, float)
        known = ~np.isnan(theirs)  # R gives NA for a unit with an excluded weight
        assert np.isfinite(ours).all()
        assert_allclose(ours[known], theirs[known], **CLOSE)

    if recorded := case.get("confidence_interval"):
        # R approximates the Hessian, which is exact only without a hidden layer.
        ours, rtol = nn.confidence_interval(), 0.05 if arguments["hidden"] else 1e-6
        lower, upper = as_vector(ours.lower_ci[0]), as_vector(ours.upper_ci[0])
        assert_allclose(upper + lower, np.add(recorded["upper"], recorded["lower"]), **CLOSE)
        assert_allclose(upper - lower, np.subtract(recorded["upper"], recorded["lower"]), rtol=rtol)
        assert_allclose(ours.nic, [recorded["nic"]], rtol=rtol)


START = [-0.6, 0.2, -0.8, 1.6, 0.3, -0.8, 0.5, 0.7, 0.1]


@pytest.mark.parametrize(
    ("arguments", "free", "expected"),
    [
        ({"stepmax": 91}, 9, {"steps": 91, "error": 0.110278050}),
        ({"learningrate_limit": {"min": 1e-6, "max": 0.05}}, 9, {"steps": 120, "error": 0.1093905}),
        (
            {"exclude": [[1, 2, 1], [1, 3, 2], [2, 2, 1]], "likelihood": True},
            6,
            {"steps": 132, "aic": 12.370321885, "bic": 21.164737302, "hp.to.1layhid2": 0},
        ),
        (
            {"exclude": [7, 1], "constant_weights": [0.25, 0.5], "likelihood": True},
            7,
            {"steps": 284, "aic": 18.205352070, "Intercept.to.mpg": 0.25},
        ),
        ({"exclude": [1, 7], "constant_weights": 0.5}, 7, {"steps": 85, "error": 0.120527083, "Intercept.to.mpg": 0}),
    ],
)
def test_corners_of_the_arguments_give_the_numbers_of_r(cars, arguments, free, expected):
    nn = jaxnn.neuralnet("mpg ~ wt + hp", cars, hidden=2, startweights=START[:free], **arguments)
    assert_allclose(nn.result_matrix.loc[list(expected), 1], list(expected.values()), **CLOSE)
