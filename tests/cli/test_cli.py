import io
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import click
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import jaxnn
from jaxnn.cli import commands, main
from jaxnn.selection.settings import SETTINGS

pytestmark = pytest.mark.filterwarnings("default::jaxnn.JaxnnWarning")
ROOT = Path(__file__).parents[2]
QUICK = "--hidden 0 --decay 0.01 --folds none"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    for name in ("classifier.jaxnn", "regressor.jaxnn", "neuralnet.jaxnn", "rows.csv"):
        shutil.copy(ROOT / "tests" / "golden" / name, tmp_path)
    monkeypatch.chdir(tmp_path)


def run(line, stdin=None, status=0):
    result = CliRunner().invoke(main, shlex.split(line), input=stdin, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def python(*arguments, **streams):
    ascii_locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    env = os.environ | ascii_locale | {"PYTHONPATH": str(ROOT), "XDG_CACHE_HOME": os.getcwd()}
    return subprocess.run([sys.executable, *arguments], env=env, stderr=subprocess.PIPE, check=False, **streams)


def cells(text):
    return pd.read_csv(io.StringIO(text), dtype=str, keep_default_na=False)


@pytest.mark.parametrize("option", ["--time", "--series", "--horizon"])
def test_contrast_does_not_offer_the_options_of_time_series(option):
    offered = {name: [flag for one in main.commands[name].params for flag in one.opts] for name in ("fit", "contrast")}
    assert option in offered["fit"] and option not in offered["contrast"]


def test_help_imports_nothing_heavy():
    done = python("-X", "importtime", "-m", "jaxnn", "fit", "--help", stdout=subprocess.PIPE)
    assert b"--hidden" in done.stdout
    assert not {b"jax", b"pandas", b"numpy"} & set(done.stderr.split())
    assert run("--version").stdout == f"jaxnn {jaxnn.__version__}\n"


def test_fit_prints_the_summary_and_writes_its_files():
    printed = run(f'fit iris "Species ~ ." {QUICK} -o iris.jaxnn --onnx iris.onnx').stdout
    model = jaxnn.fit("Species ~ .", jaxnn.datasets.iris(), hidden=[], decay=0.01, folds=None)
    assert printed == model.summary() + "\n" == jaxnn.load("iris.jaxnn").summary() + "\n"
    assert b"Sepal.Length" in Path("iris.onnx").read_bytes()
    result = pd.read_csv(io.StringIO(run("predict iris.jaxnn iris").stdout))
    assert list(result)[4:] == ["Species", "prediction", *(f"probability_{name}" for name in model.classes)]
    np.testing.assert_allclose(result.iloc[:, 6:], model.predict_proba(result))


def test_every_setting_has_an_option():
    assert set(SETTINGS) - {option.name for option in commands.fit.params} == {"executor"}


@pytest.mark.parametrize(
    ("options", "settings"),
    [
        ("", {}),
        ("--hidden 5,4 --activation relu,tanh --seed 0", {"hidden": [5, 4], "activation": ["relu", "tanh"], "seed": 0}),
        ("--loss 0.9 --no-scale --folds 3", {"loss": 0.9, "scale": False, "folds": 3}),
        ("--folds town --validation 0.2 --missing ?", {"folds": "town", "validation": 0.2, "missing": ("?",)}),
        ("--class-weight '<=50K=2, b=1'", {"class_weight": {"<=50K": 2, "b": 1}}),
        ("--grid hidden=0/5,4 --grid max-steps=5,9", {"grid": {"hidden": [[], [5, 4]], "max_steps": [5, 9]}}),
    ],
)
def test_options_become_settings(options, settings, monkeypatch):
    calls = []
    monkeypatch.setattr(jaxnn, "fit", lambda *_, **given: calls.append(given) or jaxnn.load("regressor.jaxnn"))
    run(f"fit rows.csv 'price ~ x' {options}")
    assert calls == [settings]


def test_a_file_comes_before_a_bundled_table_and_only_used_columns_must_be_clear():
    Path("iris").write_text("y,x,day\n1.5,1,01/02/2024\n2.5,2,03/04/2024\n3.7,3,05/06/2024\n")
    assert "3" in run(f"fit iris 'y ~ x' {QUICK}").stdout.partition("Rows")[2].split()
    assert "--dayfirst" in run(f"fit iris 'y ~ .' {QUICK}", status=1).stderr
    run(f"fit iris 'y ~ day' {QUICK} --dayfirst --validation iris")


def test_predict_hands_back_the_cells_as_typed():
    typed = "id;x;size;note\n00007;1,50;2;=1+1\n00008;;3,0;Zoë\n"
    result = cells(run("predict classifier.jaxnn -", typed.encode("cp1252")).stdout)
    assert result.iloc[:, :4].to_numpy().tolist() == [["00007", "1.50", "2", "'=1+1"], ["00008", "", "3.0", "Zoë"]]
    expected = jaxnn.load("classifier.jaxnn").predict_proba({"x": [1.5, None], "size": [2, 3]})
    np.testing.assert_allclose(result.iloc[:, 5:].astype(float), expected)


def test_earlier_predictions_are_kept():
    run("predict regressor.jaxnn rows.csv -o first.xlsx")
    second = run("predict regressor.jaxnn first.xlsx")
    assert second.stderr == "Warning: The table has a column 'prediction', so the new columns end in _2.\n"
    np.testing.assert_allclose(*cells(second.stdout)[["prediction", "prediction_2"]].to_numpy(float).T)


def test_an_interval_adds_its_bounds():
    result = cells(run("predict regressor.jaxnn rows.csv --interval 0.8").stdout)
    expected = jaxnn.load("regressor.jaxnn").predict_interval("rows.csv", 0.8)
    np.testing.assert_allclose(result[["lower", "upper"]].astype(float), expected)


def test_both_ways_write_a_report():
    run(f"fit iris 'Species ~ Petal.Width' {QUICK} -o iris.jaxnn --report fit.html")
    run("report iris.jaxnn - -o later.html", jaxnn.datasets.iris().to_csv(index=False))
    for name in ("fit.html", "later.html"):
        assert "Species ~ Petal.Width" in Path(name).read_text(encoding="utf-8")


def test_several_responses_get_a_column_each():
    run(f"fit rows.csv 'price + size ~ x' {QUICK} -o two.jaxnn")
    assert list(cells(run("predict two.jaxnn rows.csv").stdout))[-2:] == ["prediction_price", "prediction_size"]


def test_a_threshold_moves_the_decision_and_an_unseen_level_is_named_once():
    run(f"fit rows.csv 'price > 1 ~ town' {QUICK} -o two.jaxnn")
    for threshold, label in ((0, "True"), (1, "False")):
        result = run(f"predict two.jaxnn - --threshold {threshold}", "town\nParis\nAyr\n")
        assert set(cells(result.stdout).prediction) == {label}
        (warning,) = result.stderr.splitlines()
    assert warning.startswith("Warning: Levels not seen in training count as the average level: 'Paris' in 'town'.")


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("fit iris 'Specis ~ .'", 1, "Did you mean 'Species'?"),
        ("fit absent.csv 'y ~ .'", 1, "Cannot read absent.csv"),
        ("fit iris 'Species ~ .' --decay -1", 1, "decay=-1.0 cannot be"),
        ("fit iris 'Species ~ .' --hidden five", 2, "not a list of widths"),
        ("fit iris 'Species ~ .' --grid decay=much", 2, "much"),
        ("fit iris 'Species ~ .' --grid grid=1", 1, "grid cannot vary"),
        ("predict rows.csv classifier.jaxnn", 1, "rows.csv: it is not a jaxnn model"),
        ("predict classifier.jaxnn iris", 1, "'x' and 'size'"),
        ("predict neuralnet.jaxnn rows.csv", 1, "jaxnn.load"),
    ],
)
def test_a_mistake_gets_a_message(line, status, message):
    result = run(line, status=status)
    assert message in result.stderr
    assert not result.stdout


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit rows.csv 'price ~ x' -o absent/m.jaxnn", "folder does not exist"),
        ("fit rows.csv 'price ~ x' -o .", "is a folder"),
        ("fit rows.csv 'price ~ x' --report link.csv", "overwrite"),
        ("fit rows.csv 'price ~ x' -o same --report ./same", "overwrite"),
        ("fit iris 'price ~ x' --validation rows.csv -o rows.csv", "overwrite"),
        ("predict regressor.jaxnn rows.csv -o ./rows.csv", "overwrite"),
        ("predict regressor.jaxnn rows.csv -o regressor.jaxnn", "overwrite"),
        ("report regressor.jaxnn rows.csv -o regressor.jaxnn", "overwrite"),
    ],
)
def test_a_bad_output_is_found_before_any_work(line, message, monkeypatch):
    Path("link.csv").symlink_to("rows.csv")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    monkeypatch.setattr(jaxnn, "fit", lambda *_, **__: pytest.fail("The work began."))
    assert message in run(line, status=1).stderr
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_an_interrupt_is_quiet(monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(jaxnn, "fit", interrupt)
    assert not run("fit iris 'Species ~ .'", status=130).output


def test_any_script_works_under_an_ascii_locale():
    Path("t.csv").write_text("größe,町\n1.5,東京\n2.5,Ayr\n3.7,Ayr\n", encoding="utf-8")
    done = python("-m", "jaxnn", "fit", "t.csv", "größe ~ 町", *QUICK.split(), stdout=subprocess.PIPE)
    assert (done.returncode, done.stderr) == (0, b"")
    assert "größe ~ 町" in done.stdout.decode()


def test_a_closed_pipe_is_quiet():
    reader, writer = os.pipe()
    os.close(reader)
    done = python("-m", "jaxnn", "predict", "regressor.jaxnn", "rows.csv", stdout=writer)
    os.close(writer)
    assert done.stderr == b""


def test_whole_labels_stay_whole_when_one_is_missing():
    run(f"fit - y~x -o whole.jaxnn {QUICK}", "x,y\n1,0\n2,0\n3,\n4,1\n5,1\n")
    assert cells(run("predict whole.jaxnn -", "x\n0\n9\n").stdout)["prediction"].tolist() == ["0", "1"]


@pytest.mark.parametrize("name", ["regressor", "classifier"])
def test_predict_writes_each_rows_leading_reasons(name):
    printed = run(f"predict {name}.jaxnn rows.csv --reasons 2 --background rows.csv").stdout
    result = pd.read_csv(io.StringIO(printed))
    assert list(result)[-4:] == ["reason_1", "contribution_1", "reason_2", "contribution_2"]
    table = jaxnn.load(f"{name}.jaxnn").contributions("rows.csv", "rows.csv")
    for position, row in result.iterrows():
        own = table[row["prediction"]] if table.columns.nlevels > 1 else table
        own = own.iloc[position].drop("baseline")
        expected = own.abs().nlargest(2) if name == "regressor" else own[own > 0].nlargest(2)
        assert row[["reason_1", "reason_2"]].dropna().tolist() == expected.index.tolist()
        contributions = row[["contribution_1", "contribution_2"]].dropna().tolist()
        assert contributions == pytest.approx(own[expected.index].tolist())


def test_the_reasons_for_either_of_two_classes_speak_for_it():
    rng = np.random.default_rng(0)
    loans = pd.DataFrame(rng.normal(size=(300, 3)), columns=["debt", "arrears", "income"])
    loans["bad"] = loans.debt + loans.arrears - loans.income + rng.logistic(size=300) > 0
    loans.to_csv("loans.csv", index=False)
    run(f"fit loans.csv 'bad ~ .' {QUICK} -o loans.jaxnn")
    line = "predict loans.jaxnn - --reasons 3 --background loans.csv"
    new = "debt,arrears,income\n2.5,1.5,3\n-2.5,-1.5,-3\n"
    result = cells(run(line, new).stdout)[["prediction", "reason_1", "reason_2", "reason_3"]]
    assert result.to_numpy().tolist() == [["True", "debt", "arrears", ""], ["False", "debt", "arrears", ""]]
    assert cells(run(f"{line} --threshold 0.99", new).stdout).reason_1[0] == "income"


PASSED = "id;x;size;stock;day;phone\n007;0,5;1;1.000;31.01.2024;+4712345678\n008;1,5;2;;01.02.2024;+4712345679\n"


@pytest.mark.parametrize("name", ["out.csv", "out.xlsx", "out.parquet"])
def test_what_passes_through_keeps_its_meaning(name):
    run(f"predict classifier.jaxnn - -o {name} --skip 1", "Title;one;two;three;four;five\n" + PASSED)
    readers = {"out.xlsx": lambda path: pd.read_excel(path, dtype=object), "out.parquet": pd.read_parquet}
    first = readers.get(name, jaxnn.read_table)(name).iloc[0]
    assert [*first[:4], pd.Timestamp(first["day"])] == ["007", 0.5, 1, 1000, pd.Timestamp(2024, 1, 31)]
    assert name == "out.csv" or first["phone"] == "+4712345678"


def test_dates_without_a_century_pass_through_as_text():
    rows = "x,size,due,opened\n0.5,1,03/15/31,03/15/21\n1.5,2,06/30/45,06/30/22\n"
    assert "two-digit" not in run("predict classifier.jaxnn - -o out.xlsx", rows).stderr
    assert pd.read_excel("out.xlsx").loc[0, ["due", "opened"]].tolist() == ["03/15/31", "03/15/21"]


def test_a_star_in_a_formula_is_never_expanded(monkeypatch):
    calls = []
    monkeypatch.setattr(click.Command, "main", lambda *_, **given: calls.append(given))
    main()
    assert calls == [{"windows_expand_args": False}]


def test_reasons_need_a_background_which_is_never_overwritten():
    line = "predict regressor.jaxnn iris --reasons 2"
    assert "go together" in run(line, status=2).stderr
    assert "overwrite" in run(f"{line} --background rows.csv -o rows.csv", status=1).stderr
