import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from jaxnn.data.columns import Notation, read_quantities, read_row_values
from jaxnn.data.frames import Names, as_frame, join
from jaxnn.data.levels import find_levels, has_order
from jaxnn.errors import DataError, JaxnnWarning
from tests.features.tools import Learned

TABLE = pd.DataFrame(
    {
        "y": ["u", "v", "u", "v", None, "u"],
        "count": [1, 2, None, 4, 5, 7],
        "town": ["b", None, "None", "b", "b", "None"],
        "flag": [True, False, None, True, True, False],
        "day": pd.to_datetime(["2020-01-01", "2020-03-01", None, "2021-01-01", "2020-01-05", "2020-01-09"]),
    }
)


def encoded(data):
    learned = Learned("y ~ .", data)
    return learned.layout.input_names, learned(data)


@pytest.mark.parametrize(
    "convert",
    [
        lambda t: t.convert_dtypes(),
        lambda t: t.convert_dtypes(dtype_backend="pyarrow"),
        lambda t: t.astype(object),
        lambda t: t.astype({"town": "category", "y": "category"}),
        lambda t: t.assign(day=t.day.dt.date),
        lambda t: t.assign(day=t.day.dt.to_period("D")),
        lambda t: t.assign(day=t.day.astype(pd.ArrowDtype(pa.timestamp("s"))).astype(pd.ArrowDtype(pa.date32()))),
        lambda t: t.assign(day=t.day.dt.tz_localize("Asia/Tokyo")),
        lambda t: t.assign(day=t.day.dt.strftime("%d %b %Y"), count=["1", " 2", "NA", "4.0", "5", "7"]),
        lambda t: t.assign(town=["b", "", "None", "b", "b", "None"], y=["u", "v", "u", "v", "NA", "u"]),
        lambda t: t.set_axis([0] * 6),
        lambda t: t.to_dict("list"),
        lambda t: t.to_dict("records"),
        lambda t: list(t.itertuples(index=False)),
        lambda t: [row for _, row in t.iterrows()],
        lambda t: pytest.importorskip("narwhals").from_native(t),
        lambda t: pytest.importorskip("narwhals").from_native(pl.from_pandas(t).lazy()),
        pa.Table.from_pandas,
        pl.from_pandas,
        lambda t: pl.from_pandas(t).cast({"count": pl.Int32, "town": pl.Categorical, "day": pl.Date}).lazy(),
    ],
)
def test_every_form_of_a_table_encodes_alike(convert):
    names, inputs = encoded(convert(TABLE))
    assert names == encoded(TABLE)[0]
    np.testing.assert_allclose(inputs, encoded(TABLE)[1], atol=1e-12)


FAR_DAYS = [datetime.date(1500, 3, 1), None, datetime.date(9999, 12, 31)]
FAR_TIMES = np.array(FAR_DAYS, "datetime64[s]")


@pytest.mark.parametrize(
    "cells",
    [
        pd.Series(FAR_DAYS),
        pd.Series(FAR_TIMES),
        pd.Series(FAR_TIMES.tolist()),
        pd.Series(FAR_TIMES).dt.tz_localize("UTC"),
        pd.Series(FAR_DAYS, dtype=pd.ArrowDtype(pa.date32())),
        pd.Series(["1500-03-01", None, "9999-12-31"]),
        pd.Series(["1500-03-01", None, "9999-12-31"], dtype="period[D]"),
    ],
)
def test_dates_reach_further_than_nanoseconds_do(cells):
    days = [np.nan if day is None else (day - datetime.date(1970, 1, 1)).days for day in FAR_DAYS]
    np.testing.assert_array_equal(read_quantities(cells, "date", Notation()), days)


def test_a_path_is_read(tmp_path):
    TABLE.to_csv(tmp_path / "table.csv")
    np.testing.assert_allclose(encoded(tmp_path / "table.csv")[1], encoded(TABLE)[1], atol=1e-12)


def test_names_become_text_and_the_original_is_untouched():
    table = pd.DataFrame({0: [1], 2020: [2]})
    assert list(as_frame(table)) == ["0", "2020"]
    assert list(table) == [0, 2020]
    assert as_frame([[1.5, "a"], [2.5, "b"]]).x1.dtype == float


@pytest.mark.parametrize("data", [None, 3, np.ones(3), np.ones((2, 2, 2)), [[1], [1, 2]], {"a": [1], "b": [1, 2]}])
def test_what_is_no_table_is_refused(data):
    with pytest.raises(DataError, match="as a table"):
        as_frame(data)


def test_names_are_found_or_suggested():
    names = Names([" Price ", "age", "Age", "twice", "twice"])
    assert [names.find("price"), names.find("Age")] == [" Price ", "Age"]
    for name, message in [("AGE", "'age' or 'Age'"), ("prise", "mean ' Price '"), ("twice", "2 columns"), ("q", "are")]:
        with pytest.raises(DataError, match=message):
            names.find(name)


def test_join_matches_by_position_and_avoids_names_in_use():
    x = pd.DataFrame({"y": [1, 2, 3]}, index=[7, 7, 5])
    formula, table = join(x, pd.Series(["a", "b", "c"], index=[2, 1, 0]))
    assert formula == "y_ ~ ."
    assert table.y_.tolist() == ["a", "b", "c"]
    assert table.index.tolist() == [7, 7, 5]
    assert list(x) == ["y"]
    assert join(np.ones((3, 2)), np.ones((3, 2)))[0] == "y1 + y2 ~ ."
    assert join(x, pd.DataFrame({"net pay": [4, 5, 6]}))[0] == "`net pay` ~ ."
    assert join(x, pl.Series("t", [4, 5, 6]))[0] == "t ~ ."
    assert join(x, [True, False, True])[1].y_.dtype == bool


def test_join_refuses_unlike_lengths_and_a_response_among_the_predictors():
    with pytest.raises(DataError, match="6 rows but y has 2"):
        join(TABLE, [1, 2])
    with pytest.raises(DataError, match="holds the response 'y'"):
        join(TABLE, TABLE.y)


def test_a_series_is_matched_by_its_index():
    x = pd.DataFrame({"x": [1, 2, 3]}, index=list("abc"))
    values = pd.Series([30, 10, 20], index=list("cab"), name="y")
    with pytest.warns(JaxnnWarning, match="index"):
        assert join(x, values)[1].y.tolist() == [10, 20, 30]
    assert read_row_values("weights", values, x, np.ones(3, bool)).tolist() == [10, 20, 30]
    with pytest.raises(DataError, match="labels repeat"):
        join(x.set_axis(list("aab")), values.set_axis(list("baa")))


def test_only_a_declared_order_of_levels_counts():
    cells = as_frame(pa.table({"g": pa.array(["yes", "no", "yes"]).dictionary_encode()})).g
    assert (find_levels(cells, ())[1], has_order(cells), cells.tolist()) == (("no", "yes"), False, ["yes", "no", "yes"])
    assert has_order(as_frame(pl.DataFrame({"g": pl.Series(["B", "A"], dtype=pl.Enum(["A", "B"]))})).g)


def test_numbers_that_spell_days_are_dates_in_a_frame_as_in_a_file():
    days = pd.date_range("2020-01-01", periods=40, freq="11D")
    dated = pd.DataFrame({"y": np.sin(np.arange(40.0)), "day": days})
    compact = dated.assign(day=days.strftime("%Y%m%d").astype(int))

    np.testing.assert_array_equal(Learned("y ~ .", dated)(compact), encoded(dated)[1])
    np.testing.assert_array_equal(encoded(compact)[1], encoded(dated)[1])
