"""New data is read as the training data was."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import jaxnn
from tests.tools import LINEAR, assert_every_form_agrees, line


@pytest.fixture
def written(tmp_path):
    def write(text):
        path = tmp_path / f"table-{len(list(tmp_path.iterdir()))}.csv"
        path.write_text(text, encoding="utf-8")
        return path

    return write


@pytest.mark.parametrize("opened", [lambda path: path, jaxnn.read_table], ids=["path", "read_table"])
def test_the_training_file_settles_the_day_order_and_the_decimal_mark(opened, written, tmp_path):
    days = pd.date_range("2022-01-01", periods=100, freq="3D")
    rows = "".join(f"{day:%d/%m/%Y};{i % 7},5;{3 * i + i % 7},5\n" for i, day in enumerate(days))
    jaxnn.fit("y ~ day + x", opened(written("day;x;y\n" + rows)), **LINEAR).save(tmp_path / "model.jaxnn")
    model = jaxnn.load(tmp_path / "model.jaxnn")
    new = written("day;x;y\n05/03/2022;1,250;64,250\n")
    assert model.predict(new).item() == pytest.approx(64.25, abs=0.1)
    assert model.predict({"day": ["05/03/2022"], "x": ["1,250"]}).item() == pytest.approx(64.25, abs=0.1)
    assert model.evaluate(new)["mae"] < 0.1


def test_factor_keeps_codes_as_typed(written):
    rows = "".join(f"1.1,{10 + i / 100}\n1.10,{20 + i / 100}\n1.2,{30 + i / 100}\n" for i in range(33))
    model = jaxnn.fit("y ~ factor(code)", written("code,y\n" + rows), **LINEAR)
    assert_allclose(model.predict({"code": ["1.1", "1.10"]}), [10, 20], atol=1)
    assert_allclose(model.predict(written("code,other\n1.10,a\n1.1,b\n")), [20, 10], atol=1)


def test_codes_are_found_with_their_zeros_lost(written):
    table = pd.DataFrame({"zip": ["00501", "02134", "10001"] * 20, "y": np.tile([1.5, 2.5, 3.5], 20)})
    model = jaxnn.fit("y ~ zip", table, **LINEAR)
    for new in ({"zip": [501, 2134]}, {"zip": ["501", "2134.0"]}, written("zip,other\n501,a\n2134,b\n")):
        assert_allclose(model.predict(new), [1.5, 2.5], atol=0.01)


def test_polars_widest_integers():
    table = line().assign(x=lambda table: (100 * table.x).round().astype(int))
    wide = pl.DataFrame({"x": pl.Series(table.x.tolist(), dtype=pl.Int128), "y": table.y.tolist()})
    assert_allclose(
        jaxnn.fit("y ~ x", wide, **LINEAR).predict(wide), jaxnn.fit("y ~ x", table, **LINEAR).predict(table)
    )


def test_every_form_of_a_time_is_on_the_clock_of_the_training_file(tmp_path):
    hours = np.arange(6, 20)
    rows = [f"2024-06-03T{hour:02}:00+02:00,{hour}" for hour in hours]
    (tmp_path / "train.csv").write_text("\n".join(["at,y", *rows]))
    model = jaxnn.fit("y ~ at", tmp_path / "train.csv", hidden=[], decay=0, folds=None)
    assert_allclose(model.predict({"at": [pd.Timestamp("2024-06-03 12:00")]}), 12, atol=1e-3)
    assert_allclose(model.predict(jaxnn.read_table(tmp_path / "train.csv")), hours, atol=1e-3)


def test_a_level_that_looks_like_a_gap_is_that_level_in_a_file(tmp_path):
    table = pd.DataFrame({"region": ["NA", "EU", "AS"] * 5, "y": [10.5, 20, 30] * 5})
    model = jaxnn.fit("y ~ region", table, hidden=[], decay=0, folds=None, task="regression")
    (tmp_path / "new.csv").write_text("region,other\nNA,1")
    assert_allclose(model.predict(tmp_path / "new.csv"), 10.5, atol=1e-3)


def test_a_number_that_may_be_either_of_two_codes_is_refused():
    table = pd.DataFrame({"code": ["1.1", "1.10", "V10"] * 5, "y": [10.5, 20, 30] * 5})
    model = jaxnn.fit("y ~ code", table, hidden=[], decay=0, folds=None, task="regression")
    with pytest.raises(jaxnn.JaxnnError, match=r"may be the level '1\.1' or '1\.10'"):
        model.predict({"code": [1.1]})


@pytest.mark.parametrize("kind", ["dask", "named tuple"])
def test_columns_are_matched_by_name(kind):
    table = line().assign(z=lambda rows: rows.x**2)
    model = jaxnn.fit("y ~ x + z", table, **LINEAR)
    row = table[["z", "x"]][:1]
    if kind == "dask":
        new = pytest.importorskip("dask.dataframe").from_pandas(row, npartitions=1)
    else:
        new = next(row.itertuples(index=False))
    assert_allclose(model.predict(new), model.predict(row))


@pytest.mark.filterwarnings("ignore:Levels that training had in one row")
@pytest.mark.parametrize("every", [4, 1000])
def test_text_that_one_row_holds_is_kept_nowhere(every, tmp_path):
    table = line()
    table["contact"] = [f"p{k}@example.org" if k % every == 0 else "uv"[k % 2] for k in range(len(table))]
    table["y"] += 5 * table.contact.str.contains("@")
    model = jaxnn.fit("y ~ .", table, **LINEAR)
    model.save(tmp_path / "saved")
    model.to_onnx(tmp_path / "exported")
    assert b"@example" not in (tmp_path / "saved").read_bytes() + (tmp_path / "exported").read_bytes()
    assert_every_form_agrees(model, table[:10], tmp_path)
    # Many such rows make one level. A single one must not give its response to all new levels.
    expected = 5 if every == 4 else 0
    assert model.predict({"x": [0], "contact": ["new"]}).item() == pytest.approx(expected, abs=0.5)


def test_a_weighted_row_teaches_its_level_and_a_weightless_one_does_not():
    table = pd.DataFrame(
        {"g": ["a"] * 40 + ["b", "c", "c"], "y": [0.5, -0.5] * 20 + [7, 9, 9], "n": [1] * 40 + [5, 0, 0]}
    )
    model = jaxnn.fit("y ~ g", table, weights="n", task="regression", **LINEAR)
    assert model.predict({"g": ["b"]}).item() == pytest.approx(7, abs=0.01)
    with pytest.warns(jaxnn.JaxnnWarning, match="'c' in 'g'"):
        model.predict({"g": ["c"]})
