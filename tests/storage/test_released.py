"""Models that a release saved open whole, and say what they said then. The golden files are never written again."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxnn
from jaxnn.explain.base import as_grid, from_grid, with_texts
from jaxnn.explain.coalitions import Coalitions
from jaxnn.export.onnx_ops import export_layer
from jaxnn.families import FAMILIES
from jaxnn.families.classification import OnProbabilities
from jaxnn.features import ENCODERS
from tests.golden.add_missing import OWN_FUNCTIONS, outputs, with_more_kinds

pytestmark = pytest.mark.filterwarnings("ignore::jaxnn.JaxnnWarning")
GOLDEN = Path(__file__).parents[1] / "golden"
ANSWERS = json.loads((GOLDEN / "format-1" / "answers.json").read_text())
QUESTIONS = {
    "predict": outputs,
    "predict_interval": lambda model, new: model.predict_interval(new),
    "evaluate": lambda model, new: model.evaluate(new),
    "cv_scores": lambda model, new: model.cv_scores,
    "effects": lambda model, new: model.effects(new, "size")["effect"],
    "gradients": lambda model, new: model.gradients(new),
}


def as_saved_and_saved_again(path, tmp_path):
    own = OWN_FUNCTIONS.get(path.stem, {})
    model = jaxnn.load(path, **own)
    model.save(tmp_path / "again.jaxnn")
    return model, jaxnn.load(tmp_path / "again.jaxnn", **own)


@pytest.mark.parametrize("path", sorted(GOLDEN.glob("*.jaxnn")), ids=lambda path: path.stem)
def test_it_predicts_the_same(path, tmp_path):
    rows = with_more_kinds(jaxnn.read_table(GOLDEN / "rows.csv"))
    for model in as_saved_and_saved_again(path, tmp_path):
        assert_allclose(outputs(model, rows), json.loads(path.with_suffix(".json").read_text()), rtol=1e-9)
        assert " ~ " in repr(model)


@pytest.mark.parametrize(("name", "tolerance"), [("automatic", 1e-12), ("2-vectors", 1e-12), ("3-basis", 1e-5)])
def test_a_long_table_is_predicted_as_its_rows_are_alone(name, tolerance):
    rows = with_more_kinds(jaxnn.read_table(GOLDEN / "rows.csv"))
    model = jaxnn.load(GOLDEN / f"{name}.jaxnn")
    positions = np.arange(6000) % len(rows)
    expected = outputs(model, rows)[positions]
    assert_allclose(outputs(model, rows.iloc[positions]), expected, rtol=0, atol=tolerance * np.abs(expected).max())


@pytest.mark.parametrize("name", ["automatic", "2-vectors", "3-basis", "3-additive", "3-text", "2-negative_binomial"])
def test_shared_work_gives_what_each_member_computes_alone(name):
    fitted = jaxnn.load(GOLDEN / f"{name}.jaxnn").fitted
    predictors = fitted.design.predictors(with_more_kinds(jaxnn.read_table(GOLDEN / "rows.csv")))
    fitted = with_texts(fitted, predictors.design)
    own = as_grid(predictors)
    donors = own[:, ::-1]
    mixed = from_grid(fitted.design, np.vstack([donors[:2], own[2:]]))
    each = [member.apply(member.params, *member.encode(mixed)).T for member in fitted.ensemble.members]
    expected = np.tensordot(fitted.ensemble.weights, each, 1)
    assert_allclose(fitted.ensemble.predict_distribution(mixed), expected, rtol=1e-5, atol=1e-6)
    assert_allclose(Coalitions(fitted, own, donors).predict([[0, 1]])[0], expected, rtol=1e-4, atol=1e-5)


def test_every_family_encoder_and_layer_has_a_file():
    found = set()
    for path in GOLDEN.glob("[23]-*.jaxnn"):
        model = jaxnn.load(path, **OWN_FUNCTIONS.get(path.stem, {}))
        if isinstance(model, jaxnn.Model):
            found |= set(map(type, model.fitted.design.encoders))
            networks = [member.network for member in model.fitted.ensemble.members]
        else:
            networks = [model.repetitions.network]
        for net in networks:
            found.add(type(net.family))
            for layer in net.layers:
                inner = getattr(layer, "layer", getattr(layer, "beside", layer))
                found |= {type(layer), type(inner)}
    layers = set(export_layer.registry) - {object}
    encoders = {encoder for kind, encoder in ENCODERS.items() if kind != "top_coded"}
    assert not {*FAMILIES.values(), OnProbabilities, *encoders, *layers} - found


@pytest.mark.parametrize("name", ANSWERS)
def test_it_gives_every_answer_again(name, tmp_path):
    new = jaxnn.read_table(GOLDEN / "format-1" / "new.csv")
    for model in as_saved_and_saved_again(GOLDEN / "format-1" / f"{name}.jaxnn", tmp_path):
        for question, expected in ANSWERS[name].items():
            answer = QUESTIONS[question](model, new)
            if isinstance(expected, dict):
                answer = answer[answer.index.isin(list(expected))]  # later releases add scores
                assert list(answer.index) == list(expected)
                expected = list(expected.values())
            if question == "gradients":  # stored as differences, which are inexact at a bin's edge
                assert np.isclose(answer, expected, rtol=1e-5, atol=1e-5, equal_nan=True).mean() > 0.85
                assert_allclose(answer, expected, rtol=0.1, atol=1e-4)
            else:
                assert_allclose(np.asarray(answer), expected, rtol=1e-9, atol=1e-9, err_msg=question)
        assert "Formula" in model.summary()
