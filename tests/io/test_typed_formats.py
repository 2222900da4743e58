"""Workbooks, Parquet and statistical programs' files keep the types that they store."""

import datetime
import decimal
import io
import sys
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
import xlsxwriter
from click.testing import CliRunner

import jaxnn
from jaxnn import read_table
from jaxnn.cli import main
from jaxnn.errors import FileError, JaxnnWarning
from jaxnn.io.read import read_file
from jaxnn.io.write import write_table

DAY = datetime.date(2024, 1, 31)
NEVER = datetime.date(9999, 12, 31)


def by_openpyxl(rows, merged=()):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for cells in merged:
        book.active.merge_cells(cells)
    book.save(file := io.BytesIO())
    return io.BytesIO(file.getvalue())


def by_xlsxwriter(fill):
    with xlsxwriter.Workbook(file := io.BytesIO()) as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["x", "y"])
        sheet.write_column(1, 0, [1, 2, 3])
        fill(book, sheet)
    return io.BytesIO(file.getvalue())


def parquet(**columns):
    pq.write_table(pa.table(columns), file := io.BytesIO())
    return io.BytesIO(file.getvalue())


def listed(column):
    return [None if pd.isna(cell) else cell for cell in column]


def test_durations():
    took = [datetime.timedelta(minutes=400 * k) for k in range(6)]
    table = read_table(by_openpyxl([["x", "took"], *enumerate([*took, None, "n/a"])]))
    assert table["took"].dtype.kind == "m"
    assert listed(table["took"]) == [*took, None, None]


@pytest.mark.parametrize("style", ["[h]:mm", "h:mm"])
def test_durations_beyond_a_day(style):
    file = by_xlsxwriter(
        lambda book, sheet: sheet.write_column(1, 1, [0.25, 1.5, 2], book.add_format({"num_format": style}))
    )
    assert listed(read_table(file)["y"]) == [pd.Timedelta(hours=hours) for hours in (6, 36, 48)]


def test_times_of_day_stay_times_and_text_stays_text():
    times = [datetime.time(0, 0), None, datetime.time(18, 45)]
    table = read_table(by_openpyxl([["at", "typed"], *([time, "18:45"] for time in times)]))
    assert listed(table["at"]) == times
    assert listed(table["typed"]) == ["18:45"] * 3


def test_a_merged_cell_belongs_to_each_row_and_column_that_it_covers():
    rows = [
        ["Sales by region"],
        ["region", "year", "Units"],
        [None, None, "new", "used"],
        ["North", 2023, 1, 2],
        [None, 2024, 3, None],
        ["South", 2023, 5, 6],
        [None, 2024, None, 8],
        ["Source: our own count"],
    ]
    merged = ["A1:D1", "A2:A3", "B2:B3", "C2:D2", "A4:A5", "C5:D5", "A6:A7", "A8:D8"]
    with pytest.warns(JaxnnWarning, match="line 8"):
        table = read_table(by_openpyxl(rows, merged))
    assert {name: listed(column) for name, column in table.items()} == {
        "region": ["North", "North", "South", "South"],
        "year": [2023, 2024, 2023, 2024],
        "new": [1, 3, 5, None],
        "used": [2, 3, 6, 8],
    }


def test_equal_names_are_told_apart_by_the_merged_cell_above():
    rows = [[None, 2023, None, 2024], ["shop", "Q1", "Q2", "Q1", "Q2"], ["a", 1, 2, 3, 4], ["b", 5, 6, 7, 8]]
    table = read_table(by_openpyxl(rows, ["B1:C1", "D1:E1"]))
    assert list(table) == ["shop", "2023 Q1", "2023 Q2", "2024 Q1", "2024 Q2"]


@pytest.mark.parametrize("style", ["General", "0.00", "00000", "h:mm", "yyyy-mm-dd"])
def test_formulas_that_were_never_computed_are_not_zeros(style):
    formulas = [f"=A{line}*2" for line in (2, 3, 4)]
    file = by_xlsxwriter(lambda book, sheet: sheet.write_column(1, 1, formulas, book.add_format({"num_format": style})))
    assert listed(read_table(file)["y"]) == formulas


def test_an_array_formula_that_was_never_computed_is_not_zeros():
    file = by_xlsxwriter(lambda _, sheet: sheet.write_array_formula("B2:B4", "{=A2:A4*2}"))
    assert listed(read_table(file)["y"]) == ["=A2:A4*2"] * 3


def with_results(*results):
    def fill(_, sheet):
        for row, result in enumerate(results, 1):
            sheet.write_formula(row, 1, f"=A{row + 1}-1", None, result)

    return by_xlsxwriter(fill)


def test_zeros_that_excel_computed_are_numbers():
    with zipfile.ZipFile(with_results(0, 0, 0)) as draft, zipfile.ZipFile(file := io.BytesIO(), "w") as saved:
        for name in draft.namelist():
            saved.writestr(name, draft.read(name).replace(b' fullCalcOnLoad="1"', b""))
    assert listed(read_table(io.BytesIO(file.getvalue()))["y"]) == [0, 0, 0]


def test_a_zero_that_may_be_a_placeholder_never_passes_silently():
    assert listed(read_table(with_results(0, 1, 0))["y"]) == ["=A2-1", "1", "=A4-1"]
    with pytest.warns(JaxnnWarning, match="formula in cell B2"):
        assert listed(read_table(with_results(0, 1, 2))["y"]) == [0, 1, 2]


def test_skip_counts_the_rows_of_a_sheet():
    rows = [["site", "Hill"], [], ["observer", "Ann"], ["plant", "colour"], ["rose", "red"]]
    assert read_table(by_openpyxl(rows), skip=3).to_dict("list") == {"plant": ["rose"], "colour": ["red"]}


SURVEY = pd.DataFrame({"health": [3.0, 1, 9], "trust": [0.0, 4, 10], "day": [DAY, None, DAY], "town": ["Åre", "", "b"]})
LABELS = {"health": {1: "poor", 2: "fair", 3: "good", 9: "refused"}, "trust": {0: "none", 10: "full"}}


def test_spss_labels_missing_values_and_dates(tmp_path):
    about = {"missing_ranges": {"health": [9]}, "variable_measure": {"health": "ordinal"}}
    pyreadstat.write_sav(SURVEY, tmp_path / "t", variable_value_labels=LABELS, **about)
    table = read_table(tmp_path / "t")
    assert table["health"].dtype == pd.CategoricalDtype(["poor", "good"], ordered=True)
    day = pd.Timestamp(DAY)
    expected = [["good", "poor", None], [0, 4, 10], [day, None, day], ["Åre", None, "b"]]
    assert [listed(column) for _, column in table.items()] == expected


def test_stata_labels_and_a_labelled_code_for_missing(tmp_path):
    pyreadstat.write_dta(SURVEY, tmp_path / "t", variable_value_labels=LABELS)
    assert listed(read_table(tmp_path / "t")["health"]) == ["good", "poor", "refused"]
    assert listed(read_file(tmp_path / "t", values=["Health"]).table["health"]) == [3, 1, 9]
    for missing in (9, "refused"):
        assert listed(read_table(tmp_path / "t", missing=missing)["health"]) == ["good", "poor", None]


@pytest.mark.parametrize(
    ("program", "write"),
    [
        ("Stata", lambda table, path: table.to_stata(path, write_index=False)),
        ("Stata", pyreadstat.write_dta),
        ("SPSS", lambda table, path: pyreadstat.write_sav(table, path, compress=True)),
        ("SPSS", pyreadstat.write_por),
        ("SAS", pyreadstat.write_xport),
    ],
)
def test_a_statistical_file_is_read_or_its_fault_is_named(program, write, tmp_path, monkeypatch):
    write(pd.DataFrame({"X": [1.5, np.nan, 3]}), path := tmp_path / "t")
    assert listed(read_table(path)["X"]) == [1.5, None, 3]
    with pytest.raises(FileError, match=f"{program} file is damaged"):
        read_table(io.BytesIO(path.read_bytes()[:130]))
    monkeypatch.setitem(sys.modules, "pyreadstat", None)
    with pytest.raises(FileError, match=f"{program}.*stats-files"):
        read_table(path)


@pytest.mark.parametrize("style", ["td", "tm", "tq", "th"])
def test_stata_dates_of_any_period(style, tmp_path):
    days = pd.to_datetime(["1958-01-01", None, "2021-07-01"])
    pd.DataFrame({"at": days}).to_stata(tmp_path / "t", convert_dates={"at": style})
    assert listed(read_table(tmp_path / "t")["at"]) == listed(days)


def test_arff():
    head = b"% Plants\n@relation plants\n\n@attribute height numeric\n@attribute kind {b,a}\n"
    table = read_table(io.BytesIO(head + b"@data\n1.5,a\n?,?\n2,b\n"))
    assert [listed(column) for _, column in table.items()] == [[1.5, None, 2], ["a", None, "b"]]
    with pytest.raises(FileError, match="ARFF"):
        read_table(io.BytesIO(head + b"@attribute note string\n@data\n1,a,b\n"))


def test_escaped_characters(tmp_path):
    texts = ["one\r\ntwo", "a\x1bb", "a_x0020_b"]
    assert listed(read_table(by_xlsxwriter(lambda _, sheet: sheet.write_column(1, 1, texts)))["y"]) == texts
    write_table(pd.DataFrame({"y": texts}), tmp_path / "t.xlsx")
    assert listed(read_table(tmp_path / "t.xlsx")["y"]) == texts


def test_missing_applies_to_a_workbooks_dates():
    table = read_table(by_openpyxl([["x", "day"], [1, DAY], [2, NEVER]]), missing=["9999-12-31"])
    assert listed(table["day"]) == [pd.Timestamp(DAY), None]


def test_missing_applies_to_every_type_in_parquet():
    file = parquet(
        whole=[2**60 + 1, -999],
        gappy=[None, -999],
        real=[1.5, -999.0],
        exact=[decimal.Decimal("1.50"), decimal.Decimal("-999.00")],
        text=["a", "?"],
        level=pa.array(["a", "?"]).dictionary_encode(),
        day=[DAY, NEVER],
    )
    table = read_table(file, missing=[-999, "?", NEVER])
    first = [2**60 + 1, None, 1.5, 1.5, "a", "a", pd.Timestamp(DAY)]
    assert [listed(column) for _, column in table.items()] == [[cell, None] for cell in first]


def test_parquet_cells_are_written_back_in_their_types(tmp_path):
    columns = {
        "id": pa.array([2**60 + 1, None]),
        "small": pa.array([None, 7], pa.uint8()),
        "day": pa.array([DAY, None]),
        "ok": pa.array([True, None]),
        "took": pa.array([datetime.timedelta(hours=30), None]),
        "at": pa.array([datetime.time(18, 45), None]),
    }
    cells = read_file(parquet(**columns)).cells()
    for name in ("t.parquet", "t.csv", "t.xlsx"):
        write_table(cells, tmp_path / name)
    assert pq.read_table(tmp_path / "t.parquet").equals(pa.table(columns))
    assert (tmp_path / "t.csv").read_text().splitlines()[1].startswith(f"{2**60 + 1},,2024-01-31,True,")
    assert listed(read_table(tmp_path / "t.xlsx")["took"]) == [pd.Timedelta(hours=30), None]


def test_a_workbooks_whole_numbers_stay_whole_in_parquet(tmp_path):
    write_table(read_file(by_openpyxl([["n", "x"], [7, 1], [None, 2]])).cells(), tmp_path / "t.parquet")
    assert pq.read_table(tmp_path / "t.parquet")["n"].equals(pa.chunked_array([[7, None]]))


def test_parquet_ids_come_back_whole(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ids = [2**60 + 1, None, 2**60 + 3]
    pq.write_table(pa.table({"id": ids, "x": [0.2, 0.5, 1.0]}), "in.parquet")
    x = np.linspace(0, 1, 20)
    jaxnn.fit("y ~ x", {"x": x, "y": 2 * x}, hidden=[], decay=1e-5, folds=None).save("m.jaxnn")
    assert CliRunner().invoke(main, ["predict", "m.jaxnn", "in.parquet", "-o", "out.parquet"]).exit_code == 0
    assert pq.read_table("out.parquet")["id"].to_pylist() == ids
