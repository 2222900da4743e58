import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

import jaxnn
from jaxnn.export.python import weighted_sum
from tests.golden.add_missing import OWN_FUNCTIONS, with_more_kinds

pytestmark = pytest.mark.filterwarnings("ignore:.*predictions are less sure")
GOLDEN = Path(__file__).parents[1] / "golden"


def run_onnx(model, table, path):
    model.to_onnx(path)
    onnx.checker.check_model(path, full_check=True)
    session, feed = onnxruntime.InferenceSession(path), {}
    for one in session.get_inputs():
        cells = table[one.name]
        if cells.dtype.kind == "M":
            cells = (cells - pd.Timestamp(0)) / pd.Timedelta(days=1)
        feed[one.name] = cells.to_numpy(object if one.type == "tensor(string)" else float)
    assert list(feed) == list(model.fitted.design.columns)
    return session.run(None, feed)


def evaluated(text, function, table, **names):
    exec(text, names)
    return pd.DataFrame([names[function](row) for row in table.to_dict("records")])


def renamed(model, names):
    """The same model on columns with other names, which a formula could not always spell."""

    def rename(value, field):
        return replace(value, **{field: names.get(getattr(value, field), getattr(value, field))})

    fitted = model.fitted
    design = replace(fitted.design, encoders=tuple(rename(encoder, "name") for encoder in fitted.design.encoders))
    design = replace(design, terms=tuple(tuple(rename(one, "name") for one in term) for term in design.terms))
    members = fitted.ensemble.members
    layout = members[0].preprocessor.layout
    features = [rename(feature, "column") for feature in layout.features]
    features = tuple(replace(one, names=(one.column,) * len(one.names)) for one in features)
    preprocessor = replace(members[0].preprocessor, layout=replace(layout, features=features))
    members = tuple(replace(member, preprocessor=preprocessor) for member in members)
    return jaxnn.Model(replace(fitted, design=design, ensemble=replace(fitted.ensemble, members=members)))


def test_onnx_runtime_predicts_the_same(model, fresh, tmp_path):
    prediction, *more = run_onnx(model, fresh, tmp_path / "m.onnx")
    expected = model.predict(fresh).to_numpy()
    assert (prediction.shape, prediction.dtype) == (expected.shape, expected.dtype)
    if model.classes:
        assert prediction.tolist() == expected.tolist()
        np.testing.assert_allclose(more[0], model.predict_proba(fresh), atol=1e-12)
    else:
        np.testing.assert_allclose(prediction, expected, rtol=1e-10)


@pytest.mark.parametrize("rows", [0, 1])
def test_onnx_takes_any_number_of_rows(model, messy, rows, tmp_path):
    assert len(run_onnx(model, messy.head(rows), tmp_path / "m.onnx")[0]) == rows


@pytest.mark.parametrize("name", sorted({path.stem for path in GOLDEN.glob("*.jaxnn")} - {"neuralnet", *OWN_FUNCTIONS}))
def test_loaded_models_export_too(name, tmp_path):
    model = jaxnn.load(GOLDEN / f"{name}.jaxnn")
    rows = with_more_kinds(jaxnn.read_table(GOLDEN / "rows.csv"))
    rows["at"] = pd.to_timedelta(rows["at"] + ":00") / pd.Timedelta(hours=1)
    outputs = run_onnx(model, rows, tmp_path / "m.onnx")
    np.testing.assert_allclose(
        outputs[1 if model.classes else 0], json.loads((GOLDEN / f"{name}.json").read_text()), rtol=1e-9
    )


def test_onnx_refuses_an_own_activation_by_name(own, tmp_path):
    with pytest.raises(jaxnn.JaxnnError, match="own activation _bent"):
        own[0].to_onnx(tmp_path / "m.onnx")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "names",
    [
        ("prediction", "Unsqueeze_1", "constant_0", "row", "lambda"),
        ("a b", "a.b", "2024", "h1_1", "logistic"),
        ('"\nraise SystemExit #', "ﬁ", "fi", "€", "price_0"),
    ],
)
def test_any_name_of_a_column_is_safe(names, tmp_path):
    names = dict(zip(["x", "town", "size", "age", "day"], names, strict=True))
    model = renamed(jaxnn.load(GOLDEN / "regressor.jaxnn"), names)
    rows = jaxnn.read_table(GOLDEN / "rows.csv").rename(columns=names)
    np.testing.assert_allclose(run_onnx(model, rows, tmp_path / "m.onnx")[0], model.predict(rows))
    np.testing.assert_allclose(evaluated(model.equation(), "predict", rows)[0], model.predict(rows))


def test_the_equation_equals_predict(model, fresh):
    predicted, expected = evaluated(model.equation(), "predict", fresh), model.predict(fresh)
    if model.classes:
        assert predicted[0].tolist() == expected.tolist()
        chances = evaluated(model.equation(), "predict_proba", fresh)
        pd.testing.assert_frame_equal(chances, model.predict_proba(fresh), atol=1e-6, check_column_type=False)
    else:
        # Values near 1e9 cost the last digits once their mean is folded into a bias.
        np.testing.assert_allclose(predicted, pd.DataFrame(expected), rtol=1e-5)


def test_the_equation_says_which_member_it_is():
    model, rows = jaxnn.load(GOLDEN / "regressor.jaxnn"), jaxnn.read_table(GOLDEN / "rows.csv")
    assert model.equation().startswith("# The average of 2 networks, which is what the model predicts")
    assert model.equation(1).startswith("# Member 1 of 2, on its own")
    np.testing.assert_allclose(evaluated(model.equation(1), "predict", rows), model.predict_members(rows)[1])
    with pytest.raises(jaxnn.JaxnnError, match="members 0 to 1"):
        model.equation(2)


def test_the_equation_calls_an_own_activation_by_name(own, messy):
    model, activation, _ = own
    np.testing.assert_allclose(evaluated(model.equation(), "predict", messy, _bent=activation)[0], model.predict(messy))


def test_a_sum_of_thousands_of_terms_compiles():
    assert eval(weighted_sum([-1.0, 2.0] * 10_000, ["3"] * 20_000, 0.5)) == 30_000.5


def test_a_linear_models_weights_are_least_squares_coefficients(messy):
    model = jaxnn.fit("y ~ a.b + size + flag", messy, hidden=[], decay=0, folds=None, dtype="float64")
    (table,), reference = model.weights(), LinearRegression().fit(messy[["a.b", "size", "flag"]], messy.y)
    assert list(table.index) == ["(bias)", "a.b", "size", "flag[True]"]
    np.testing.assert_allclose(table["y"], [reference.intercept_, *reference.coef_], atol=1e-4)


def test_weight_tables_give_the_member_that_they_name():
    model, rows = jaxnn.load(GOLDEN / "classifier.jaxnn"), jaxnn.read_table(GOLDEN / "rows.csv")
    first, last = model.weights()
    best = model.restarts.objective.argmin()
    assert first.attrs["member"] == best
    assert f"Member {best} of 2, the lowest objective" in str(last)
    hidden = 1 / (1 + np.exp(-rows.assign(**{"(bias)": 1})[first.index] @ first))
    odds = np.exp(hidden.assign(**{"(bias)": 1}) @ last)
    np.testing.assert_allclose(odds.div(odds.sum(axis=1), axis=0), model.predict_members(rows)[best])
