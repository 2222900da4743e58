import contextlib
import datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxnn.data.levels import GAP, UNSEEN
from jaxnn.errors import DataError, FormulaError, JaxnnError, JaxnnWarning, LimitError, SettingError
from jaxnn.features.layout import make_layout
from jaxnn.features.learn_design import learn_design
from tests.features.tools import Learned

ROWS = 60


def table(**columns):
    rng = np.random.default_rng(0)
    tiled = {name: pd.Series(cells).iloc[np.arange(ROWS) % len(cells)].array for name, cells in columns.items()}
    return pd.DataFrame({"y": np.sort(rng.normal(size=ROWS)), "a": rng.normal(size=ROWS)} | tiled)


def used(design):
    return list(design.columns)


@pytest.mark.parametrize(
    "name",
    ["id", "ID", "row", "index", "Unnamed: 0", "", "X", "...1", "customer_id", "PassengerId", "Obs", "Row No.", "#"],
)
def test_a_row_number_is_left_out_unless_named(name):
    data = table(**{name: np.arange(1, ROWS + 1)})
    for rows in (data, data.sample(frac=0.4, random_state=0), data.astype({name: float}), data.astype({name: str})):
        design = learn_design("y ~ .", rows)
        assert used(design) == ["a"]
        assert design.left_out[0][0] == name
    design = learn_design(f"y ~ . + `{name}`", data)
    assert (used(design), design.left_out) == (["a", name], ())


@pytest.mark.parametrize("name", ["year", "x", "humid", "acid", "heat_index", "atomic_number", "age", "time"])
def test_a_sorted_measurement_is_kept(name):
    data = table(**{name: np.arange(ROWS)})
    steps = data[name]
    for y in (steps + 3 * data.a, steps + 0.1 * data.a, 2 * steps, 1.05**steps, steps + 30 * data.a > 30):
        assert used(learn_design("y ~ .", data.assign(y=y))) == ["a", name]


@pytest.mark.parametrize("y", [table().y, -table().y, np.repeat(list("uvw"), 20), (3 * table().y).round() + 0.5])
@pytest.mark.parametrize("ticket", [1000 + np.arange(ROWS), np.random.default_rng(1).integers(1, 999, ROWS).cumsum()])
def test_a_row_number_of_any_name_is_left_out_of_a_sorted_table(y, ticket):
    data = table(ticket=ticket).assign(y=y)
    shuffled = data.assign(ticket=np.arange(ROWS)).sample(frac=0.8, random_state=0)
    for rows in (data, data[::-1], data.astype({"ticket": str}), shuffled):
        assert learn_design("y ~ .", rows).left_out == (("ticket", "numbers the rows"),)
    assert used(learn_design("y ~ .", data, wanted=["ticket"])) == ["a", "ticket"]


def test_a_measurement_that_decides_the_class_is_kept():
    data = table(score=np.random.default_rng(0).integers(0, 100, ROWS)).assign(y=lambda rows: rows.score >= 50)
    for rows in (data, data.sort_values("score")):
        assert used(learn_design("y ~ .", rows)) == ["a", "score"]


def test_what_only_looks_like_an_identifier_is_kept():
    data = table(store_id=[1, 2, 3], index=np.linspace(0, 1, ROWS), X=np.arange(ROWS), Y=np.arange(ROWS))
    assert learn_design("a ~ .", data).left_out == ()


def test_the_dot_leaves_out_names_empty_and_reserved_columns_but_not_dates():
    data = table(
        who=[f"person {k}" for k in range(ROWS)],
        code=[f"{k:05}" for k in range(ROWS)],
        day=pd.date_range("2020", periods=ROWS).strftime("%Y-%m-%d"),
        blank=[None],
        w=[1, 2],
        n=[3, 4],
    )
    design = learn_design("y ~ . + offset(log(n))", data, reserved={"w": "holds the weights"})
    assert [(c.name, c.kind) for c in design.encoders] == [("a", "number"), ("day", "date"), ("n", "number")]
    assert [name for name, _ in design.left_out] == ["who", "code", "blank", "w"]
    assert make_layout(design.predictors(data)).input_names == ("a", "day")
    np.testing.assert_allclose(design.predictors(data).offset, np.log(data.n))


def test_a_factor_replaces_the_number():
    assert Learned("y ~ . + factor(K)", table(k=[4, 6])).layout.input_names == ("a", "k[4]", "k[6]")


@pytest.mark.parametrize(
    ("cells", "classes"),
    [
        (["b", "a", "None"], ("None", "a", "b")),
        ([True, False], (False, True)),
        ([7, 3], (3, 7)),
        ([0.0, 1.0, None], (0.0, 1.0)),
        (pd.array([1, 2, None]), (1, 2)),
        (["1", "2", "3"], ("1", "2", "3")),
        (["a", 1, 2.5, "b", "c"], (1, 2.5, "a", "b", "c")),
        (pd.Categorical(["low", "NA", "high"], ["low", "unused", "high", "NA"]), ("low", "high", "NA")),
        (pd.Categorical([3, 1, 2]), (1, 2, 3)),
    ],
)
def test_classes_keep_their_type_and_order(cells, classes):
    data = table(c=cells)
    response = (design := learn_design("c ~ a", data)).response
    assert [(type(c), c) for c in response.classes] == [(type(c), c) for c in classes]
    y, known = design.targets(data)
    assert y.shape == (ROWS, 1 if len(classes) == 2 else len(classes))
    assert known.tolist() == data.c.notna().tolist()
    assert response.labels(response.codes(y[known])).tolist() == data.c[known].tolist()


def test_few_whole_numbers_need_the_task_said():
    data = table(c=[1, 2, 3])
    with pytest.raises(DataError, match=r'factor\(c\).*task="regression"'):
        learn_design("c ~ a", data)
    assert learn_design("factor(c) ~ a", data).response.classes == (1, 2, 3)
    assert learn_design("c ~ a", data, task="classification").response.classes == (1, 2, 3)
    assert learn_design("c ~ a", data, task="regression").response.task == "regression"
    for other in (data[:8], table(c=range(11)), table(c=[0.5, 1, 2]), data.assign(c=data.y.astype(str))):
        assert learn_design("c ~ a", other).response.task == "regression"


def test_transformed_compared_and_several_responses():
    data = table(p=[1.0, 4.0, None], s=["u", "v", "w", None])
    y, known = learn_design("sqrt(p) + y ~ a", data).targets(data)
    np.testing.assert_array_equal(y[known], np.column_stack([data.p**0.5, data.y])[data.p.notna()])
    design = learn_design('s == "v" ~ .', data)
    y, known = design.targets(data)
    assert (design.response.classes, used(design)) == ((False, True), ["y", "a", "p"])
    assert (y[:4, 0].tolist(), known[:4].tolist()) == ([0, 1, 0, 0], [True, True, True, False])
    assert learn_design("p > 2 ~ a", data).targets(data)[0][:2, 0].tolist() == [0, 1]


def test_rows_without_a_response_leave_no_trace_in_the_structure():
    data = pd.DataFrame({"y": [1.5, 2.5, 4, None] * 2, "g": ["a", "b", "a", "c"] * 2, "x": [1, 2, 3.5, None] * 2})
    assert Learned("y ~ .", data).layout.input_names == ("g[a]", "g[b]", "x")


@pytest.mark.parametrize(
    ("formula", "columns", "error", "message"),
    [
        ("y ~ .", {"x": [*range(7), "12 kg", *range(52)]}, DataError, r"'x', row 8 \(index 7\) holds '12 kg'"),
        ("y ~ .", {"x": [*map(str, np.arange(59) / 7), "oops"]}, DataError, "row 60.*'oops'"),
        ("y ~ .", {"x": [*map(str, range(20)), "~5", "~5"]}, DataError, "row 21.*'~5'"),
        ("y ~ .", {"d": ["2020-01-01"] * 59 + ["soon"]}, DataError, "row 60.*'soon'.*dates"),
        ("y ~ .", {"d": ["2020-01-01", "2020-02-30"]}, DataError, "row 2.*not a date"),
        ("y ~ .", {"d": ["01/02/2020", "03/04/2020"]}, DataError, "day or the month"),
        ("c ~ a", {"c": [*range(59), "oops"]}, DataError, "row 60.*'oops'"),
        ("y ~ .", {"x": [1, np.inf]}, DataError, "'x', row 2.*inf"),
        ("y ~ .", {"x": ["1", "-Inf"]}, DataError, "'x', row 2.*-Inf"),
        ("y ~ .", {"x": [[1], [2]]}, DataError, "one number, date or text"),
        ("y ~ .", {"x": [1j, 2]}, DataError, "Complex"),
        ("log(c) ~ a", {"c": [1, 0]}, DataError, "row 2.*above 0"),
        ("y ~ log(g)", {"g": ["u", "v"]}, DataError, "not a number"),
        ("c ~ a", {"c": [5]}, DataError, "single value, 5"),
        ("c == 'z' ~ a", {"c": ["u", "v"]}, DataError, "single value, False"),
        ("c ~ a", {"c": [None]}, DataError, "No row"),
        ("c ~ a", {"c": pd.date_range("2020", periods=3)}, DataError, "holds dates"),
        ("y ~ a + y", {}, FormulaError, "both a response"),
        ("y ~ a - 1", {}, FormulaError, "biases"),
        ("y ~ . - a", {"id": range(ROWS)}, FormulaError, r"write \+ id"),
        ("y ~ prise", {"price": [1, 2]}, FormulaError, "mean 'price'"),
        ("y ~ factor(k) + log(k)", {"k": [1, 2]}, FormulaError, "both as a factor"),
        ("c ~ a + offset(y)", {"c": ["u", "v", "w"]}, FormulaError, "offset"),
        ("factor(c) + y ~ a", {"c": [1, 2]}, SettingError, "Several responses"),
        ("y ~ factor(b):factor(c):factor(d):factor(e)", dict.fromkeys("bcde", range(20)), LimitError, "160,000 inputs"),
    ],
)
def test_bad_input_is_named(formula, columns, error, message):
    with pytest.raises(error, match=message):
        Learned(formula, table(**columns))


def test_a_bad_column_that_is_not_used_does_no_harm():
    assert used(learn_design("y ~ . - x", table(x=[1, np.inf]))) == ["a"]


def test_categories_that_are_mostly_numbers_stay_categories():
    assert learn_design("y ~ k", table(k=["0", "1", "2", "3+"])).encoders[0].levels == ("0", "1", "2", "3+")


def test_other_spellings_of_missing():
    data = table(x=["1.5", "2.5", "unknown"], g=["u", "unknown", "v"], z=[1, -999, 2])
    design = learn_design("y ~ x + g + z", data, missing=["unknown", -999])
    assert make_layout(design.predictors(data)).input_names == (
        "x",
        "g[u]",
        "g[v]",
        "z",
        "missing(x)",
        "missing(g)",
        "missing(z)",
    )


@pytest.mark.parametrize(
    ("trained", "new", "codes"),
    [
        ([1, 2], [1.0, 2.0, None], [0, 1, GAP]),
        ([1, 2], ["2", "1.0", " 1 ", "NA"], [1, 0, 0, GAP]),
        (["02139", "10001"], [2139, 10001.0], [0, 1]),
        ([True, False], ["TRUE", "false", 1, 0.0], [1, 0, 1, 0]),
        (["TRUE", "FALSE"], [True, False], [1, 0]),
        (["Ayr", "Bath"], [" ayr", "BATH ", ""], [0, 1, GAP]),
        (["Ayr", "Bath"], [np.nan], [GAP]),
        (["Ayr", "ayr"], ["ayr", "AYR"], [1, UNSEEN]),
        (["1.1", "1.2"], ["1.10"], [UNSEEN]),
        (pd.to_datetime(["2020-01-01", "2021-01-01"]), ["2021-01-01"], [1]),
    ],
)
def test_levels_are_matched_across_types(trained, new, codes):
    design = learn_design("y ~ factor(g)", table(g=trained))
    assert design.predictors({"g": new}, warns=False).column("g").tolist() == codes


def test_one_warning_names_all_unseen_levels():
    design = learn_design("y ~ g + h", table(g=["u", "v"], h=["p", "q"]))
    with pytest.warns(JaxnnWarning, match="'w' and 'x' in 'g'; 'r' in 'h'") as caught:
        design.predictors({"g": ["w", "x", "w"], "h": ["p", "r", "q"]})
    assert len(caught) == 1


def test_dates_and_durations_are_days_in_any_form():
    design = learn_design("y ~ d + t", table(d=["25/12/2020", "01/02/2020"], t=pd.to_timedelta([1, 2], "h")))
    day = (datetime.date(2020, 3, 2) - datetime.date(1970, 1, 1)).days
    forms = [
        "02/03/2020",
        "2020-03-02",
        datetime.date(2020, 3, 2),
        pd.Timestamp("2020-03-02"),
    ]
    for cell in forms:
        predictors = design.predictors({"d": [cell], "t": [pd.Timedelta(hours=36)]})
        assert (predictors.column("d")[0], predictors.column("t")[0]) == (day, 1.5)
    assert np.isnan(design.predictors({"d": [np.nan], "t": [None]}).values).all()
    with pytest.raises(DataError, match="not a date"):
        design.predictors({"d": [43000], "t": [1]})


def test_new_data_is_matched_by_name_or_position():
    data = table(id=range(ROWS), g=["u", "v"])
    design = learn_design("y ~ factor(g) + .", data)
    bare = data[["a", "g"]].to_numpy()
    forms = [data[["g", "y", "a"]], data.rename(columns=str.upper), bare, bare.tolist(), pd.DataFrame(bare)]
    for new in [*forms, data.drop(columns="y").to_numpy()]:
        np.testing.assert_array_equal(design.predictors(new).values, [data.a, np.arange(ROWS) % 2])
    for row in (data.iloc[1], data.iloc[1].to_dict(), list(bare[1])):
        np.testing.assert_array_equal(design.predictors(row).values, [[data.a[1]], [1]])
    assert len(design.predictors(data[:0])) == 0
    for new, message in [(data[["a"]], "no column 'g'"), (data[["y"]], "'a' and 'g'"), (np.ones((2, 5)), "5 columns")]:
        with pytest.raises(DataError, match=message):
            design.predictors(new)


def test_bad_new_data_is_named():
    design = learn_design("c ~ log(p) + offset(a)", table(c=["u", "v"], p=[1, 2]))
    with pytest.raises(DataError, match=r"row 2.*above 0"):
        design.predictors({"p": [1, -1], "a": [0, 0]})
    with pytest.raises(DataError, match=r"row 3.*'x', which is not a number"):
        design.predictors({"p": [1, "2", "x", 4], "a": [0] * 4})
    with pytest.raises(DataError, match="offset 'a' is missing"):
        _ = design.predictors({"p": [1], "a": [None]}).offset
    with pytest.raises(DataError, match=r"'w', a class"):
        design.targets({"c": ["u", "w"]})


def test_take_and_replace_keep_the_offset_in_step():
    data = table(n=[1.0, 2.0]).set_axis(np.arange(ROWS) // 2)
    predictors = learn_design("y ~ a + offset(n)", data).predictors(data).take([3, 2])
    assert (predictors.index.tolist(), predictors.offset.tolist()) == ([1, 1], [2, 1])
    assert predictors.replace("n", 5).offset.tolist() == [5, 5]
    assert predictors.column("n").tolist() == [2, 1]


CELLS = [
    st.floats(),
    st.integers(),
    st.booleans(),
    st.text(max_size=4),
    st.sampled_from(["1", "2.5", "1,234", "NA", "None", "", "2020-01-01", "1/2/2020", "TRUE", "nan", "inf"]),
    st.dates(),
    st.datetimes(),
    st.timedeltas(),
]
COLUMNS = st.one_of([st.lists(cell | st.none(), min_size=6, max_size=6) for cell in [*CELLS, st.one_of(CELLS)]])


@settings(max_examples=300)
@given(COLUMNS, COLUMNS, COLUMNS, st.sampled_from(["y ~ .", "y ~ a*b", "y ~ factor(a) + sqrt(b)", "a ~ b + y"]))
def test_any_table_gives_finite_inputs_or_an_error_of_ours(a, b, new, formula):
    data = {"y": [1.5, 2, 4, 8, 3, 1], "a": pd.Series(a, dtype=object), "b": pd.Series(b, dtype=object)}
    with contextlib.suppress(JaxnnError):
        learned = Learned(formula, data, max_one_hot=3)
        for rows in (data, data | {"b": pd.Series(new, dtype=object)}):
            assert np.isfinite(learned(rows, np.float32)).all()


@pytest.mark.filterwarnings("ignore:'text' is different in nearly every row")
@pytest.mark.parametrize(
    "cells",
    [[f"Name {max(k, 1)}" for k in range(ROWS)], [None if k % 3 else f"note {k}" for k in range(ROWS)]],
    ids=["namesakes", "sparse notes"],
)
def test_nearly_unique_text_stays_out_of_the_design(cells):
    assert used(learn_design("y ~ .", table(text=cells))) == ["a"]
    named = learn_design("y ~ . + text", table(text=cells))
    assert {level for encoder in named.encoders for level in encoder.levels} <= {"Name 1"}


def test_a_level_with_one_row_does_not_keep_that_rows_response():
    data = table(who=["ann"] * 30 + ["bob"] * 29 + ["cy"])
    ann, bob, cy = Learned("y ~ factor(who)", data, max_one_hot=1, scale=False)({"who": ["ann", "bob", "cy"]})[:, -1]
    assert ann < cy == 0 < bob


def test_a_path_is_read_with_what_training_knew(tmp_path):
    design = learn_design("label ~ version", table(version=["1.1", "1.10", "beta"], label=["2.0", "2.00", "x"]))
    (path := tmp_path / "new.csv").write_text("version,label,unused\n1.10,2.00,01/02/2024\n1.1,2.0,01/02/2024\n")
    assert design.predictors(path).column("version").tolist() == [1, 0]
    assert design.targets(path)[0].argmax(1).tolist() == [1, 0]


def test_a_product_that_overflows_is_named():
    data = table(u=[1, 1e160], v=[2, 2, 1e160])
    with pytest.raises(DataError, match=r"product u:v is too large.*index 5"):
        Learned("y ~ u*v", data)


def levels(formula, data, **settings):
    return learn_design(formula, data, **settings).encoder("g").levels


def test_a_level_of_one_row_is_kept_only_in_a_small_declared_factor():
    data = table(g=["u"] * 30 + ["v"] * 29 + ["w"])
    assert levels("y ~ g", data) == levels("y ~ .", data[-20:].assign(g=["u"] * 9 + ["v"] * 10 + ["w"])) == ("u", "v")
    assert levels("y ~ factor(g)", data) == levels("y ~ g", data.astype({"g": "category"})) == ("u", "v", "w")
    assert levels("y ~ g", data[-5:]) == ("v", "w")
    assert levels("y ~ g", data, keeps_rare_levels=True) == ("u", "v", "w")
    assert levels("y ~ factor(g)", table(g=[0, *range(ROWS - 1)])) == (0,)


def test_levels_are_counted_with_their_weights():
    data = table(g=["u"] * 30 + ["v"] * 29 + ["w"], yes=[1, 2], no=[3])
    assert levels("y ~ g", data, weights=np.where(data.g == "w", 2, 1)) == ("u", "v", "w")
    assert levels("y ~ g", data, weights=np.where(data.g == "v", 0, 2.5)) == ("u",)
    assert levels("cbind(yes, no) ~ g", data) == ("u", "v", "w")
    assert levels("y ~ g", table(g=["u", "u", *map("p{}".format, range(58))]), weights=np.full(ROWS, 1500)) == ("u",)


def test_a_repeated_offset_counts_once():
    data = table(n=[1.0, 2.0])
    design = learn_design("y ~ a + offset(log(n)) + offset(log(N))", data)
    np.testing.assert_allclose(design.predictors(data).offset, np.log(data.n))


@pytest.mark.parametrize(
    ("cells", "new", "numbers"),
    [
        ([*map(str, range(1, 21)), ">20", "<1"], ["<1", None, "7", ">20"], [0.5, np.nan, 7, 20.5]),
        ([*range(20), "20+"], ["20+", 3, ">= 20"], [20, 3, 20]),
        ([*map(str, np.arange(1, 30) / 4), "<0.25", "NA"], ["<0.25", "≤0.25"], [0.245, 0.25]),
        (["0", "1", "2"] * 19 + ["0", "1", "3+"], ["3+"], [3]),
    ],
)
def test_top_coded_numbers_keep_their_order(cells, new, numbers, tmp_path):
    design = learn_design("y ~ x", table(x=cells))
    pd.DataFrame({"x": new, "other": "u"}).to_csv(tmp_path / "new.csv", index=False)
    for rows in ({"x": new}, tmp_path / "new.csv"):
        np.testing.assert_allclose(design.predictors(rows).column("x"), numbers)


@pytest.mark.parametrize(
    ("values", "is_binned"),
    [
        (np.arange(100), True),
        (np.arange(20) / 2, True),
        (np.arange(100) / 100, False),
        (np.log(np.arange(1, 30)), False),
    ],
)
def test_only_discrete_numbers_are_binned_for_crosses(values, is_binned):
    (encoder,) = learn_design("y ~ a", table()).encoders
    assert bool(encoder.axes(np.tile(values, 10).astype(float))) == is_binned


def test_a_layout_without_some_inputs_drops_the_features_that_only_they_need():
    data = table(town=list("pqr"), b=[1.0, 2.0, 4.0, 8.0])
    layout = make_layout(learn_design("y ~ town + a + b + a:b", data).predictors(data))
    smaller = layout.without_inputs(np.array([name not in ("b", "a:b") for name in layout.input_names]))
    assert smaller.input_names == ("b", "a:b")
    assert [feature.column for feature in smaller.features] == ["a", "b"]
