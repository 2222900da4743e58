import copy
import io
import pickle
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxnn
from jaxnn.errors import FileError
from tests.golden.add_missing import outputs, table

pytestmark = pytest.mark.filterwarnings("ignore:.*predictions are less sure")
GOLDEN = Path(__file__).parents[1] / "golden"


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A model in today's format."""
    path = tmp_path_factory.mktemp("storage") / "saved.jaxnn"
    jaxnn.load(GOLDEN / "regressor.jaxnn").save(path)
    return path


@pytest.fixture(scope="module", params=["today", "format 1"])
def any_saved(request, saved):
    return saved if request.param == "today" else GOLDEN / "regressor.jaxnn"


@pytest.fixture(scope="module")
def rows():
    return jaxnn.read_table(GOLDEN / "rows.csv")


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("storage") / "kept.jaxnn"


def entries(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def rewritten(saved, path, changes, compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, data in (entries(saved) | changes).items():
            archive.writestr(name, data)
    return path


def npy(array):
    np.save(buffer := io.BytesIO(), array, allow_pickle=True)
    return buffer.getvalue()


def reloaded(model, path, **functions):
    model.save(path)
    return jaxnn.load(path, **functions)


def test_a_loaded_model_is_the_same_model(model, fresh, path):
    again, written = reloaded(model, path), path.read_bytes()
    assert again.predict(fresh).equals(model.predict(fresh))
    np.testing.assert_array_equal(outputs(again, fresh), outputs(model, fresh))
    assert again.summary() == model.summary()
    assert again.fitted.design == model.fitted.design
    again.save(path)
    assert path.read_bytes() == written


_labels = st.sampled_from(
    [st.text("aB é'=", min_size=1).map("k{}".format), st.integers(), st.floats(-9, 9), st.booleans()]
)
_two_labels = _labels.flatmap(lambda label: st.lists(label, min_size=2, max_size=2, unique=True))


@settings(max_examples=15)
@given(_two_labels, _two_labels, st.lists(st.floats(-1e12, 1e12), min_size=12, max_size=12))
def test_from_table_to_file_to_prediction(path, classes, levels, numbers):
    data = pd.DataFrame({"y": classes * 6, "kind": np.repeat(np.array(levels, object), 6), "x": numbers})
    model = jaxnn.fit("factor(y) ~ factor(kind) + x", data, hidden=[], decay=0.1, folds=None, max_steps=5)
    again = reloaded(model, path)
    assert sorted(map(repr, again.classes)) == sorted(map(repr, classes))
    pd.testing.assert_frame_equal(again.predict_proba(data), model.predict_proba(data), check_exact=True)


_names = st.lists(st.text("aZ é東._-(", min_size=1, max_size=5), min_size=3, max_size=3)
_gappy = st.lists(st.floats(-1e9, 1e9, allow_subnormal=False), min_size=11, max_size=11).map(lambda x: [*x, np.nan])


@settings(max_examples=15)
@given(_names, _gappy, st.sampled_from([(",", "."), (";", ","), ("\t", ".")]), st.sampled_from(["utf-8-sig", "utf-16"]))
def test_from_spreadsheet_to_file_to_prediction(tmp_path_factory, names, numbers, marks, encoding):
    sheet, saved = (tmp_path_factory.mktemp("trip") / name for name in ("table.txt", "model.jaxnn"))
    y, x, kind = (f"{role}{name}!" for role, name in zip("yxk", names, strict=True))
    data = pd.DataFrame({y: np.arange(12) / 16, x: numbers, kind: ["None", "1.10", "1.1", None] * 3})
    data.to_csv(sheet, sep=marks[0], decimal=marks[1], encoding=encoding, index=False)
    options = {"hidden": [], "decay": 0.1, "folds": None, "max_steps": 5}
    jaxnn.fit(f"`{y}` ~ .", sheet, **options).save(saved)
    expected = jaxnn.fit(f"`{y}` ~ .", data, **options).predict(data)
    pd.testing.assert_series_equal(jaxnn.load(saved).predict(sheet), expected, check_exact=True)


def test_the_file_holds_no_training_rows(path):
    data = table(1003, seed=2)
    model = jaxnn.fit("price ~ x + size", data, hidden=[], decay=0.01, weights=data["size"].to_numpy(), folds=3)
    again = reloaded(model, path)
    with np.load(path) as archive:
        assert max(archive[name].size for name in archive if name != "model.json") < 500
    assert len(entries(path)["model.json"]) < 10_000
    pd.testing.assert_frame_equal(again.cv_table, model.cv_table, check_exact=True)
    pd.testing.assert_frame_equal(again.predict_interval(data), model.predict_interval(data), check_exact=True)
    with pytest.raises(jaxnn.JaxnnError, match="saved model does not hold"):
        _ = again.cv_predictions


def test_an_own_activation_is_asked_for_again(own, messy, path, saved):
    model, activation, loss = own
    again = reloaded(model, path, activation=lambda z: activation(z), loss=loss)
    pd.testing.assert_series_equal(again.evaluate(messy), model.evaluate(messy), check_exact=True)
    for wrong, message in [(None, "own activation _bent.*activation="), (jnp.tanh, "other values"), (int, "fails")]:
        with pytest.raises(FileError, match=f"kept.jaxnn.*{message}"):
            jaxnn.load(path, activation=wrong)
    with pytest.raises(FileError, match="activation= cannot apply"):
        jaxnn.load(saved, activation=activation)


def test_only_its_own_score_needs_an_own_loss(own, messy, path):
    model, activation, _ = own
    again = reloaded(model, path, activation=activation)
    assert again.predict(messy).equals(model.predict(messy))
    with pytest.warns(jaxnn.JaxnnWarning, match="_quartic.*loss="):
        scores = again.evaluate(messy)
    assert np.isnan(scores["loss"])
    assert scores.drop("loss").equals(model.evaluate(messy).drop("loss"))


def _unit(z):
    return 1 / (1 + jnp.exp(-z))


def test_a_neuralnet_result_is_kept(rows, path):
    nn = jaxnn.neuralnet(
        "price > 1 ~ x", table(30, 0), rep=2, act_fct=_unit, err_fct="ce", linear_output=False, threshold=1
    )
    again = reloaded(nn, path, activation=_unit)
    for twin in (again, copy.deepcopy(nn), pickle.loads(pickle.dumps(nn))):
        assert twin.result_matrix.equals(nn.result_matrix)
        assert twin.err_fct == "ce"
        np.testing.assert_array_equal(twin.predict(rows, rep=2), nn.predict(rows, rep=2))
    with pytest.raises(jaxnn.JaxnnError, match="training rows"):
        _ = again.net_result


def test_models_survive_pickle_and_copy(rows):
    with ThreadPoolExecutor(1) as pool:
        options = {"hidden": [], "decay": 0.01, "max_steps": 5, "solver": optax.sgd(0.1), "executor": pool}
        model = jaxnn.fit("grade ~ x", table(30, 0), folds=2, **options)
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert twin.predict_proba(rows).equals(model.predict_proba(rows))
        assert twin.cv_predictions.equals(model.cv_predictions)


def test_a_failed_save_leaves_the_old_file(path, monkeypatch, saved):
    path.write_bytes(b"old")

    def full(*arguments):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(zipfile.ZipFile, "writestr", full)
    with pytest.raises(FileError, match="No space"):
        jaxnn.load(saved).save(path)
    assert list(path.parent.iterdir()) == [path]
    assert path.read_bytes() == b"old"


def test_a_file_that_was_zipped_again_opens(path, any_saved):
    assert jaxnn.load(rewritten(any_saved, path, {})).summary() == jaxnn.load(any_saved).summary()


@pytest.mark.parametrize("content", [b"", b"a,b\n1,2\n", pickle.dumps({}), b"PK\x05\x06" + bytes(18)])
def test_a_foreign_file_is_named(content, path):
    path.write_bytes(content)
    with pytest.raises(FileError, match=r"kept\.jaxnn: it is not a jaxnn model"):
        jaxnn.load(path)


def test_a_path_that_is_no_file_is_named(tmp_path):
    for path in (tmp_path, tmp_path / "absent"):
        with pytest.raises(FileError, match=path.name):
            jaxnn.load(path)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version":3', '"version":4', "version 4, from a newer jaxnn"),
        ('"version":3', '"version":0', "no format version 0"),
        ('"kind":"date"', '"kind":"os:getcwd"', "unknown kind"),
        ('"is_plain":true', '"is_plain":"yes"', "Expected `bool`.*is_plain"),
        ('"is_plain":true', '"is_plain":true,"more":1', "unknown field `more`"),
        ('"function":"log"}', '"function":"log","more":1}', "more"),
        (",3,1]", ",3000000000000,1]", "its parameters do not fit"),
        ('{"function":"log"}', '{"function":"eval"}', "damaged.*eval"),
        ('"levels":["Ayr",', '"levels":["A","B","C","Ayr",', "damaged"),
        ('"model":', '"model":' + "[" * 100_000, "damaged"),
    ],
    ids=lambda text: text[:20],
)
def test_a_changed_manifest_is_refused(old, new, message, path, saved):
    manifest = entries(saved)["model.json"].decode()
    assert old in manifest
    with pytest.raises(FileError, match=f"kept.jaxnn.*{message}"):
        jaxnn.load(rewritten(saved, path, {"model.json": manifest.replace(old, new)}))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (npy(np.array([{}])), "claims to be object"),
        (npy(np.zeros(3)).replace(b"(3,), }" + b" " * 12, b"(3000000000000,), }"), "claims to be float64"),
        (npy(np.zeros(77)), "damaged"),
        (npy(np.zeros(2**22)), "too large"),
    ],
    ids=["pickle", "header", "shape", "bomb"],
)
def test_a_changed_array_is_refused(data, message, path, any_saved):
    with pytest.raises(FileError, match=f"kept.jaxnn.*{message}"):
        jaxnn.load(rewritten(any_saved, path, {"arrays/6.npy": data}))


@settings(max_examples=200)
@given(st.data())
def test_a_damaged_file_is_refused_or_unharmed(any_saved, path, data):
    content = bytearray(any_saved.read_bytes())
    at = data.draw(st.integers(0, len(content) - 1))
    content[at:] = (
        b"" if data.draw(st.booleans()) else bytes([content[at] ^ data.draw(st.integers(1, 255))]) + content[at + 1 :]
    )
    path.write_bytes(content)
    try:
        jaxnn.load(path).save(path)
    except FileError as error:
        assert "kept.jaxnn" in str(error)
    else:
        jaxnn.load(any_saved).save(intact := path.with_suffix(".intact"))
        assert path.read_bytes() == intact.read_bytes()
        intact.unlink()
