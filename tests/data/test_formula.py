import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxnn.data.formula import Variable, parse, quote
from jaxnn.errors import FormulaError, JaxnnError, LimitError


def labels(text, dot="abc"):
    return [":".join(variable.label for variable in term) for term in parse(text).terms(list(dot))]


@pytest.mark.parametrize(
    ("right", "terms"),
    [
        (".", "a b c"),
        (". - b", "a c"),
        ("c + a + c", "c a"),
        ("a:b + c", "c a:b"),
        ("a*b", "a b a:b"),
        ("a*b*c - a:b:c", "a b c a:b a:c b:c"),
        ("a*b - b:a", "a b"),
        ("(a + b):c", "a:c b:c"),
        ("a*b:c", "a b:c a:b:c"),
        (". - (a + b)", "c"),
        ("a:a", "a"),
        (".*.", "a b c a:b a:c b:c"),
        ("- a + a", "a"),
        ("log(a) + sqrt(`b`) + offset(log(c))", "log(a) sqrt(b)"),
        (
            "Sepal.Length+class+lambda + 2nd + log + größe + वर्ष + 年齢",
            "Sepal.Length class lambda 2nd log größe वर्ष 年齢",
        ),
    ],
)
def test_terms_expand_as_in_r(right, terms):
    assert labels(f"y ~ {right}") == terms.split()


def test_left_sides():
    assert parse("a + log(b) ~ x").responses == (Variable("a"), Variable("b", "log"))
    assert parse('Species == "set~osa" ~ x').responses == (Variable("Species", None, "==", "set~osa"),)
    assert [v.label for v in parse("(s != 'a') + (t >= -1.5) ~ x").responses] == ['s != "a"', "t >= -1.5"]
    assert parse("y ~ x + offset(log(n))").offsets == (Variable("n", "log"),)


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("y", "needs a ~"),
        ("~ x", "Name the response"),
        ("y ~", "ends where"),
        ("y ~ I(x^2)", "Add a column"),
        ("y ~ (a + b)^2", r"a\*b"),
        ("y ~ a/b", "a:b"),
        ("y ~ poly(x, 2)", "learns curves"),
        ("y ~ as.factor(x)", r"factor\(x\)"),
        ("cbind(a, b, c) ~ x", r"a \+ b"),
        ("y ~ log(x + 1)", "one column's name"),
        ("y ~ x + (1 | g)", "groups="),
        ("y ~ unit price", "backticks"),
        ("y ~ `open", "second backtick"),
        ("y ~ a:offset(b)", "term of its own"),
        ("y > 'a' ~ x", "Compare the response"),
        ("y ~ __import__('os')", "cannot be used"),
        (None, "is text"),
    ],
)
def test_other_syntax_is_refused_with_advice(text, advice):
    with pytest.raises(FormulaError, match=advice):
        parse(text)


@pytest.mark.parametrize(
    "right",
    ["(" * 5000 + "a" + ")" * 5000, "*".join("." * 30), "+".join("." * 5000), ":".join("abcdefghijkl")],
    ids=len,
)
def test_endless_formulas_are_refused(right):
    with pytest.raises(LimitError):
        labels(f"y ~ {right}", [f"x{j}" for j in range(100)])


def test_a_long_sum_is_not_too_deep():
    assert len(labels("y ~ " + " + ".join(f"x{j}" for j in range(5000)))) == 5000


PIECES = [*"~+-*:().`\"'\\^1 ab", "==", "log(", "factor(", "offset(", "y ~ ", "a + "]


@settings(max_examples=500)
@given(st.text() | st.lists(st.sampled_from(PIECES)).map("".join), st.sampled_from(["", "y ~ "]))
def test_any_text_gives_a_formula_or_an_error_of_ours(text, start):
    with contextlib.suppress(JaxnnError):
        assert all(parse(start + text).terms(["a", "b"]))


@settings(max_examples=200)
@given(st.text() | st.text("`\\.'\" a"))
def test_any_name_can_be_quoted(name):
    formula = parse(f"{quote(name)} ~ log({quote(name)})")
    assert formula.responses == (Variable(name),)
    assert formula.terms([]) == ((Variable(name, "log"),),)
