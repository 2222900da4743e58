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
from tests.tools import LINEAR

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


WITHOUT_ONNX = {"neuralnet", "3-text", *OWN_FUNCTIONS}


@pytest.mark.parametrize("name", sorted({path.stem for path in GOLDEN.glob("*.jaxnn")} - WITHOUT_ONNX))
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


def by_level(levels):
    """A linear model in which each level, a gap and an unseen level all have different predictions."""
    cells = pd.Series([*levels, None] * 4, dtype=object)
    y = [1.7**position for position in range(len(levels) + 1)] * 4
    return jaxnn.fit("y ~ factor(x)", {"x": cells, "y": y}, **LINEAR)


# The levels, cells that every form must read alike, and cells that an export may refuse instead.
SPELLINGS = {
    "lost zeros": (["01234", "02139", "A1"], ["2139", "2139.0", " 002139", 2139, 1234.0, "21390", 7, "a1"], ["٢١٣٩"]),
    "rival codes": (["7", "007", "08", "1.10", "x"], ["7", " 007 ", "07", "8", "1.1", 1.1, 8], [7]),
    "case": (["ab", "AB", "Cd", "na"], [" ab", "AB\t", "Ab", "cD\xa0", "NA", " NA", "Na", "", " ", "new", None], []),
    "accents": (["Köln", "STRASSE", "é" * 150], ["KÖLN", "Ko\u0308ln", "Straße", "É" * 150 + " ", "Koln"], []),
    "booleans": ([False, True], [1, 0.0, np.True_, "TRUE", " false", "1", 2, "maybe"], ["1e0"]),
    "booleans as text": (["FALSE", "TRUE", "perhaps"], [True, False, "true", "1", "yes"], []),
    "numbers": ([1, 2.5, 30], [1.0, True, "30", "030", "2.5", "true", 4, "4", np.nan], ["2.50", "3e1"]),
    "dates": (
        ["2020-01-01", "2020-02-03", "never"],
        ["2020-01", "2020-02-03T00:00:00", pd.Timestamp("2020-02-03"), "2021-01-01", "soon"],
        ["3 Feb 2020"],
    ),
}


@pytest.mark.parametrize(("levels", "readable", "doubtful"), SPELLINGS.values(), ids=SPELLINGS)
def test_the_exports_read_a_level_as_predict_does(levels, readable, doubtful, tmp_path):
    model, names = by_level(levels), {}
    exec(model.equation(), names)
    model.to_onnx(tmp_path / "m.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    takes_text = session.get_inputs()[0].type == "tensor(string)"

    def or_nan(function, cell):
        try:
            return float(function(cell))
        except (ValueError, jaxnn.JaxnnError):
            return np.nan

    for position, cell in enumerate([*doubtful, *levels, *readable]):
        expected = or_nan(lambda cell: model.predict({"x": pd.Series([cell], dtype=object)}).item(), cell)
        found = [or_nan(lambda cell: names["predict"]({"x": cell}), cell)]
        if takes_text == isinstance(cell, str) or cell is None:
            found += session.run(None, {"x": np.array([cell], object if takes_text else float)})[0].tolist()
        for one in found:
            assert one == pytest.approx(expected) or (position < len(doubtful) and np.isnan(one)), cell


def test_onnx_forgives_case_among_many_levels(tmp_path):
    model = jaxnn.fit("y ~ x", {"x": [f"shop {k // 2}" for k in range(1200)], "y": np.arange(1200.0)}, **LINEAR)
    new = pd.DataFrame({"x": [f" SHOP {k}" for k in range(610)]})
    np.testing.assert_allclose(run_onnx(model, new, tmp_path / "m.onnx")[0], model.predict(new))


@pytest.mark.parametrize(
    ("name", "column", "cell"),
    [
        ("regressor", "x", np.inf),
        ("regressor", "size", 0.0),
        ("regressor", "size", -1.0),
        ("2-poisson", "size", np.nan),
        ("classifier", "x", -np.inf),
    ],
)
def test_a_row_that_predict_refuses_gets_no_number(name, column, cell, tmp_path):
    model, rows = jaxnn.load(GOLDEN / f"{name}.jaxnn"), jaxnn.read_table(GOLDEN / "rows.csv")[:3]
    rows.loc[1, column] = cell
    with pytest.raises(jaxnn.JaxnnError):
        model.predict(rows)
    with pytest.raises(ValueError, match=r"infinite|offset|domain|positive"):
        evaluated(model.equation(), "predict", rows)
    first, *more = run_onnx(model, rows, tmp_path / "m.onnx")
    assert (first == "" if model.classes else np.isnan(first)).tolist() == [False, True, False]
    assert all(np.isnan(output[1]).all() for output in more)


def test_onnx_fails_where_a_label_cannot_be_missing(tmp_path):
    model, rows = jaxnn.load(GOLDEN / "2-binary.jaxnn"), pd.DataFrame({"x": [0, np.inf]})
    with pytest.raises(Exception, match="out of data bounds"):
        run_onnx(model, rows, tmp_path / "m.onnx")


def test_onnx_metadata_has_a_survival_curves_knots(tmp_path):
    model = jaxnn.load(GOLDEN / "2-survival.jaxnn")
    model.to_onnx(tmp_path / "m.onnx")
    metadata = onnxruntime.InferenceSession(tmp_path / "m.onnx").get_modelmeta().custom_metadata_map
    rows = jaxnn.read_table(GOLDEN / "rows.csv")
    assert json.loads(metadata["family"])["knots"] == list(model.predict_survival(rows))
