"""Small tables, settings and checks that several packages' tests share."""

import contextlib
import warnings

import numpy as np
import onnxruntime
import pandas as pd
from numpy.testing import assert_allclose

import jaxnn
from jaxnn.ensemble.out_of_fold import OutOfFold

LINEAR = {"hidden": [], "decay": 1e-5, "folds": None}
SMALL = {"hidden": 3, "decay": 1e-3, "restarts": 2, "folds": None}


def line(rows=300, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=rows)
    return pd.DataFrame({"x": x, "y": 2 * x + rng.normal(0, 0.3, rows)})


@contextlib.contextmanager
def quietly():
    with warnings.catch_warnings(action="ignore", category=jaxnn.JaxnnWarning):
        yield


def assert_every_form_agrees(model, new, folder):
    """The model itself, its file, its ONNX graph and, of a plain model, its equation."""
    method = "predict_proba" if model.classes else "predict"
    expected = np.asarray(getattr(model, method)(new))
    assert np.ptp(expected, axis=0).all()

    model.save(folder / "model.jaxnn")
    assert (np.asarray(getattr(jaxnn.load(folder / "model.jaxnn"), method)(new)) == expected).all()

    model.to_onnx(folder / "model.onnx")
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    feed = {}
    for one in session.get_inputs():
        encoder = model.fitted.design.encoder(one.name)
        if encoder.has_levels:
            feed[one.name] = new[one.name].to_numpy(object if one.type == "tensor(string)" else float)
        else:
            feed[one.name] = encoder.read(new[one.name])
    assert_allclose(session.run(None, feed)[1 if model.classes else 0], expected, rtol=1e-9, atol=1e-12)

    if model.fitted.is_plain:
        names = {}
        exec(model.equation(), names)
        written = pd.DataFrame([names[method](row) for row in new.to_dict("records")])
        assert_allclose(written.to_numpy().reshape(expected.shape), expected, rtol=1e-7, atol=1e-10)


def out_of_fold(dataset, predictions):
    """As if a model had held out these predictions, one for each row."""
    rows = np.concatenate([fold.test for fold in dataset.folds])
    return OutOfFold(dataset, np.asarray(predictions, float)[None, rows, None])
