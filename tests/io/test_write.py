import csv
import datetime
import io
import os
import signal
import stat
import subprocess
import sys

import numpy as np
import openpyxl
import pandas as pd
import pytest

from jaxnn._utils.files import replacing
from jaxnn.errors import FileError, LimitError
from jaxnn.io.read import read_table
from jaxnn.io.write import write_table

TABLE = pd.DataFrame(
    {
        "id": ["00007", "00008", "00009"],
        "city": ["Zürich", 'a, "b"\nc', np.nan],
        "x": [-1.5, np.nan, 1e-9],
        "n": [1, -2, 3],
        "ok": [True, False, True],
        "day": pd.to_datetime(["2024-01-31", None, "2024-02-01"]).as_unit("us"),
    }
)
FORMULAS = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", "\r=1", "-A1"]


@pytest.mark.parametrize("name", ["t.csv", "t.tsv", "t.csv.gz", "t.tsv.gz", "T.XLSX", "t.parquet", "t"])
def test_round_trip(name, tmp_path):
    write_table(TABLE.set_axis([5, 5, 2]), tmp_path / name)
    table = read_table(tmp_path / name)
    pd.testing.assert_frame_equal(table.where(table.notna()), TABLE)  # a gap in text may be None or NaN
    assert os.listdir(tmp_path) == [name]


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_text_in_csv_is_no_formula(dtype, capsysbinary):
    harmless = ["-", "+/-", "-1.5", "-1,5", "+3", "-1e-5", "-1.234,5", "a=b", "a\r=b", "é"]
    write_table(pd.DataFrame({"=name": FORMULAS + harmless}, dtype=dtype))
    rows = csv.reader(io.StringIO(capsysbinary.readouterr().out.decode(), newline=""))
    assert [cell for (cell,) in rows] == ["'=name", *("'" + cell for cell in FORMULAS), *harmless]


def test_text_in_xlsx_is_a_string_and_values_keep_their_types(tmp_path):
    day = datetime.datetime(2024, 1, 31)
    cells = ["=1+1", "#N/A", "007", "a\x1bb", 1.5, 2, day, True, np.inf, 10**17]
    write_table(pd.DataFrame({"=name": cells}), tmp_path / "t.xlsx")
    column = openpyxl.load_workbook(tmp_path / "t.xlsx").active["A"]
    assert "".join(cell.data_type for cell in column) == "sssssnndbss"
    assert [cell.value for cell in column[:4] + column[5:]] == ["=name", *cells[:3], *cells[4:8], "inf", str(10**17)]


def test_cells_of_a_workbook_are_written_to_csv_as_shown(capsys):
    write_table(pd.DataFrame({"a": [datetime.datetime(2024, 1, 31), "", 2, 1.5], "b": 1}))
    assert capsys.readouterr().out == "a,b\n2024-01-31,1\n,1\n2,1\n1.5,1\n"


def test_a_mixed_column_is_text_in_parquet(tmp_path):
    write_table(pd.DataFrame({"a": [1.5, "n/a"], "b": [1.5, ""]}), tmp_path / "t.parquet")
    assert pd.read_parquet(tmp_path / "t.parquet").fillna(0).to_dict("list") == {"a": ["1.5", "n/a"], "b": [1.5, 0]}


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (path := tmp_path / "t.xlsx").write_text("old")
    with pytest.raises(LimitError, match="32,767"):
        write_table(pd.DataFrame({"a": ["x" * 40_000]}), path)
    assert path.read_text() == "old"
    assert os.listdir(tmp_path) == ["t.xlsx"]


@pytest.mark.parametrize(("name", "message"), [("absent/t.csv", "folder"), (".", "Cannot write"), ("t.xls", ".xlsx")])
def test_bad_destinations(name, message, tmp_path):
    with pytest.raises(FileError, match=message):
        write_table(TABLE, tmp_path / name)


@pytest.mark.skipif(os.name != "posix", reason="permissions and links")
def test_replacing_keeps_permissions_and_links(tmp_path):
    plain, new, link = tmp_path / "plain", tmp_path / "new", tmp_path / "link"
    plain.touch()
    with replacing(new) as file:
        file.write(b"1")
    assert new.stat().st_mode == plain.stat().st_mode
    new.chmod(0o600)
    link.symlink_to(new)
    with replacing(link) as file:
        file.write(b"2")
    assert (link.is_symlink(), new.read_bytes(), stat.S_IMODE(new.stat().st_mode)) == (True, b"2", 0o600)


KILLED_WHILE_WRITING = """
import os, signal, sys
from jaxnn._utils.files import replacing

if sys.argv[2] == "named":
    vars(os).pop("O_TMPFILE", None)
with replacing(sys.argv[1]) as file:
    file.write(b"half")
    file.flush()
    os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.mark.skipif(os.name != "posix", reason="signals")
@pytest.mark.parametrize("draft", ["nameless", "named"])
def test_a_killed_writer_leaves_nothing_for_good(draft, tmp_path):
    (path := tmp_path / "t.csv").write_text("old")
    killed = subprocess.run([sys.executable, "-c", KILLED_WHILE_WRITING, path, draft], check=False)
    assert killed.returncode == -signal.SIGKILL
    assert path.read_text() == "old"
    if draft == "named":
        assert len(os.listdir(tmp_path)) == 2
    write_table(TABLE, tmp_path / "other.csv")
    assert sorted(os.listdir(tmp_path)) == ["other.csv", "t.csv"]


@pytest.mark.skipif(not hasattr(os, "O_TMPFILE"), reason="Linux alone has files without a name")
def test_a_draft_has_no_name(tmp_path):
    with replacing(tmp_path / "t.csv") as file:
        file.write(b"1")
        assert os.listdir(tmp_path) == []


def test_a_draft_in_use_is_left_alone(tmp_path, monkeypatch):
    monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    with replacing(tmp_path / "slow") as file:
        file.write(b"1")
        file.flush()
        write_table(TABLE, tmp_path / "quick")
    assert (tmp_path / "slow").read_bytes() == b"1"
