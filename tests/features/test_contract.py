"""What every encoder must keep, and every operation that one may use. A new encoder needs an entry in `COLUMNS`."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from onnx import helper

import jaxnn
from jaxnn import ops
from jaxnn.export import python
from jaxnn.export.onnx_ops import OPSETS, Graph, export_operation
from jaxnn.features import ENCODERS
from jaxnn.ops import calendar
from tests.tools import assert_every_form_agrees

STEPS = np.arange(900) % 300
COLUMNS = {
    "number": pd.Series(STEPS / 7),
    "top_coded": pd.Series([str(step) if step < 290 else ">289" for step in STEPS]),
    "date": pd.Series(pd.Timestamp("2024-01-01") + pd.to_timedelta(STEPS, "D")),
    "clock": pd.Series([f"{step // 20}:{step % 20 * 3:02}" for step in STEPS]),
    "category": pd.Series([f"shop {step}" for step in STEPS]),
    "grade": pd.Series(pd.Categorical(STEPS // 30, ordered=True)),
}


@pytest.fixture(params=[kind for kind in ENCODERS if kind != "text"])  # which has no effects or exports
def kind(request):
    return request.param


@pytest.fixture
def table(kind):
    return pd.DataFrame({"x": COLUMNS[kind].mask(np.arange(900) % 11 == 0), "y": STEPS / 3})


@pytest.fixture
def model(kind, table):
    return jaxnn.fit("y ~ x", table, monotone={"x": 1} if kind == "grade" else None, hidden=[], decay=0.001, folds=None)


def test_it_is_recognised_and_reads_what_it_shows(kind, table, model):
    (encoder,) = model.fitted.design.encoders
    assert type(encoder) is ENCODERS[kind]
    values = encoder.read(table.x)
    assert (encoder.is_known(values) == table.x.notna()).all()
    known = values[encoder.is_known(values)]
    assert_allclose(encoder.read(pd.Series(encoder.in_own_units(known), name="x")), known)


def test_a_cell_that_it_cannot_read_is_named_or_is_an_unseen_level(model):
    (encoder,) = model.fitted.design.encoders
    cells = pd.Series(["N/A", "abc"], name="x")
    if encoder.has_levels:
        assert not encoder.is_known(encoder.read(cells)).any()
    else:
        with pytest.raises(jaxnn.JaxnnError, match=r"'x', row 2.*'abc'"):
            encoder.read(cells)


def test_its_inputs_have_names_and_it_stays_one_column(table, model):
    names = list(model.weights()[0].index)
    assert len(set(names)) == len(names)
    assert names[-1] == "missing(x)"
    assert list(model.importance(table).index) == ["x"]
    assert np.ptp(model.effects(table, "x").effect) > 50


def test_predict_the_file_onnx_and_the_equation_agree(table, model, tmp_path):
    assert_every_form_agrees(model, table[:40], tmp_path)


NUMBERS = np.array([[0.5, np.nan, 30.0], [2.0, 0.25, 7.0]])
CODES = np.array([[0, 1, -2, -1]])
DAYS = np.append(np.arange(-40_000, 60_000, 37.3), np.nan)[None]
PAIR = np.array([1.5, 4.0])
EXAMPLES = [
    (ops.Partly(1, "exp"), NUMBERS),
    *((ops.Apply(function), NUMBERS) for function in ops.FUNCTIONS),
    (ops.Scale(PAIR, -PAIR), NUMBERS),
    (ops.Scale(PAIR, -PAIR), NUMBERS[:1]),
    (ops.Mix(np.array([[1.0, -2.0], [0.5, 3.0], [2.0, 1.0]])), NUMBERS),
    (ops.Fill(PAIR, np.array([False, True])), NUMBERS),
    (ops.Products(np.array([[1, -1], [0, 1]])), NUMBERS),
    (ops.Standardise(PAIR, np.array([2, np.inf])), NUMBERS),
    (ops.SoftClip(np.array([4, np.inf])), NUMBERS),
    (ops.Clip(PAIR, 3 * PAIR), NUMBERS),
    (ops.Steps(PAIR, np.arange(8.0).reshape(4, 2)), np.array([[1.0, 1.5, 3.9, 4.0, 9.0, np.nan]])),
    (ops.Shift(PAIR, np.array([0.1, 0.2, 0.3])), NUMBERS[:1]),
    *((ops.Calendar(field), DAYS) for field in ("hour", *calendar(0.0))),
    (ops.Numbered(1, np.array([6, 15]), np.array([0.5, -2, 3], np.float16)), np.array([[0.3, -1, 4], [15, 7, 6]])),
    (ops.Numbered(2, np.array([0.25, 7.0, 30.0])), np.vstack([PAIR[[0, 1, 1]], NUMBERS])),
    (ops.OneHot(np.array([1, -1]), np.array([True, True, False, True])), CODES),
    (ops.Lookup(np.arange(8.0).reshape(4, 2)), CODES),
]


def test_each_operation_has_an_example():
    assert {type(operation) for operation, _ in EXAMPLES} == set(ops.OPERATIONS.values())


@pytest.mark.parametrize(("operation", "values"), EXAMPLES, ids=lambda value: getattr(value, "name", ""))
def test_an_operation_is_the_same_in_numpy_onnx_and_python(operation, values):
    expected = operation(values)
    graph = Graph(reserved=[])
    result = export_operation(operation, graph, graph.constant(values.T))
    graph.output("result", result, float, len(expected))
    opsets = [helper.make_opsetid(*pair) for pair in OPSETS.items()]
    model = helper.make_model(graph.proto, opset_imports=opsets, ir_version=helper.find_min_ir_version_for(opsets))
    (by_onnx,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {})
    is_known = ~np.isnan(expected).any(0) | (operation != ops.Apply("softmax"))
    assert_allclose(by_onnx.T[:, is_known], expected[:, is_known], rtol=1e-12)

    if values is not CODES and not isinstance(operation, ops.Numbered):
        units = python.write_operation(operation, [f"row[{unit}]" for unit in range(len(values))])
        names = {}
        exec(python.program([], [f"def run(row):\n    return [{', '.join(units)}]"], {}, ()), names)
        assert_allclose([names["run"](row) for row in values.T.tolist()], expected.T, rtol=1e-12)
