"""The part of R's formula language that a network needs. A formula is parsed, never evaluated.

formula  = left "~" sum
left     = response ("+" response)* | "ordered(" name ("," text)* ")" | "Surv(" name "," response ")"
         | "cbind(" name "," name ["-" name] ")"
response = variable [comparison literal] | "(" response ")"
sum      = product (("+" | "-") product)* , where a product may also be "offset(" variable ")"
product  = cross ("*" cross)*
cross    = atom (":" atom)*
atom     = "." | variable | "(" sum ")"
variable = name | ("factor" | "log" | "sqrt") "(" name ")"
"""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, NoReturn

from jaxnn.errors import FormulaError, LimitError

MAX_LENGTH = 1_000_000
MAX_DEPTH = 50
MAX_ORDER = 10
MAX_TERMS = 200_000

_FUNCTIONS = ("factor", "log", "sqrt")
FORMS = {"ordered": 1, "cbind": 2, "Surv": 2}  # with the columns that each takes
TOTAL = "total"  # marks the n of cbind(y, n - y)
_COMPARISONS = ("==", "!=", "<=", ">=", "<", ">")
_NAME = r"""[^\s~+\-*:()`"'=!<>^/|%,$&\[\]{}\\;#@?]+"""
_TOKEN = re.compile(
    rf"""(?P<name>{_NAME})
    | `(?P<quoted>(?:[^`\\]|\\.)*+)`
    | (?P<text>"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+')
    | (?P<symbol>[=!<>]=|\S)""",
    re.VERBOSE | re.DOTALL,
)
_BACKTICKS = "If it is part of a column's name, put the name in backticks: `like this`."
_INSTEAD = {
    "^": "For interactions write a*b, and for a power add a column that holds it.",
    "/": "For nesting write a + a:b, and for a ratio add a column that holds it.",
    "%": "For a %in% b write a:b.",
    "|": "There are no random effects: add the column as a predictor, or name it in groups=.",
    "$": "Write the column's name alone, without the table's.",
    ",": "Join columns with +. A function takes one column and no other argument.",
    "=": "Write ~ between the response and the predictors, and == for a comparison.",
    "~": "A formula has one ~.",
    "`": "Close the name with a second backtick.",
    "as.factor": "Write factor(x).",
    "C": "Write factor(x).",
    "np.log": "Write log(x).",
    "np.sqrt": "Write sqrt(x).",
    "offset": "An offset is a term of its own, as in y ~ x + offset(log(exposure)).",
    "scale": "Write the column's name alone: numbers are scaled for you.",
    **dict.fromkeys(FORMS, "It must be the whole left side of the formula."),
} | dict.fromkeys(("poly", "s", "bs", "ns"), "Write the column's name alone: the network learns curves by itself.")


@dataclass(frozen=True)
class Variable:
    """A column, perhaps inside `factor`, `log` or `sqrt`. A response may also be compared with a `value`."""

    name: str
    function: str | None = None
    comparison: str | None = None
    value: str | float | None = None

    @property
    def label(self) -> str:
        """The name under which results show it."""
        label = f"{self.function}({self.name})" if self.function in ("log", "sqrt") else self.name
        if self.comparison is None:
            return label
        value = f'"{self.value}"' if isinstance(self.value, str) else f"{self.value:.15g}"
        return f"{label} {self.comparison} {value}"


@dataclass(frozen=True)
class Operation:
    """Operands joined, from left to right, by `+`, `-`, `*` or `:`. With no operands it stands for `.`."""

    operands: tuple[tuple[str, "Operation | Variable"], ...] = ()


Term = tuple[Variable, ...]


@dataclass(frozen=True)
class Formula:
    """A parsed formula. Its names are as typed, and its `.` is not yet expanded."""

    text: str
    responses: tuple[Variable, ...]
    right: Operation
    offsets: tuple[Variable, ...]
    has_dot: bool
    form: str | None = None  # one of `FORMS`, around the responses
    grades: tuple[str, ...] = ()  # from the lowest, if `ordered` lists them

    def terms(self, dot: Sequence[str], find: Callable[[str], str] = str) -> tuple[Term, ...]:
        """Expand the right side, main effects first. `dot` is what `.` stands for; `find` gives a name's column."""
        terms = _Expansion(dot, find).of(self.right)
        return tuple(sorted(terms.values(), key=len))


def parse(text: str) -> Formula:
    """Parse a formula such as `"log(price) ~ . - id + area:town"`."""
    if not isinstance(text, str):
        raise FormulaError(f'A formula is text, such as "y ~ .", but got {type(text).__name__}.')
    if len(text) > MAX_LENGTH:
        raise LimitError(f"The formula is longer than {MAX_LENGTH:,} characters. Write . for all other columns.")
    return _Parser(text).formula()


def quote(name: str) -> str:
    """Write a column's name as a formula needs it: in backticks, unless it can stand bare."""
    if name != "." and re.fullmatch(_NAME, name):
        return name
    return "`" + re.sub(r"([`\\])", r"\\\1", name) + "`"


class _Token(NamedTuple):
    kind: str
    text: str
    start: int


class _Parser:
    """Recursive descent, with a method for each rule of the grammar."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.tokens = [_Token(str(m.lastgroup), m[str(m.lastgroup)], m.start()) for m in _TOKEN.finditer(text)]
        self.tokens += [_Token("end", "", len(text))] * 2
        self.position = 0
        self.offsets: list[Variable] = []
        self.grades: list[str] = []
        self.has_dot = False

    def formula(self) -> Formula:
        if not any(token[:2] == ("symbol", "~") for token in self.tokens):
            self.fail('A formula needs a ~ between the response and the predictors, as in "y ~ .".')
        form = self.calls() if self.calls() in FORMS else None
        responses = self.responses() if form is None else self.arguments(form)
        self.expect("~")
        right = self.sum(0)
        if self.next.kind != "end":
            self.unexpected("+, -, * or :")
        return Formula(self.text, tuple(responses), right, tuple(self.offsets), self.has_dot, form, tuple(self.grades))

    def responses(self) -> list[Variable]:
        responses = [self.response(0)]
        while self.accept("+"):
            responses.append(self.response(0))
        return responses

    def arguments(self, form: str) -> list[Variable]:
        self.position += 2
        arguments = [Variable(self.name())]
        while form == "ordered" and self.accept(",") and self.next.kind == "text":
            self.grades.append(str(self.literal("==")))
        if form == "Surv" and self.accept(","):
            arguments.append(self.response(0))
        elif form == "cbind" and self.accept(","):
            arguments.append(Variable(self.name()))
            if self.accept("-"):
                is_rest = self.name() == arguments[0].name
                arguments[1:] = [replace(arguments[1], function=TOTAL)] if is_rest else []
        if len(arguments) != FORMS[form] or not self.accept(")"):
            self.fail(
                "Write ordered(grade), Surv(time, event) for right-censored times, or cbind(successes, failures). "
                "They take columns alone, without names or arithmetic: add a column that holds the result. "
                "For several numeric responses write a + b ~ x."
            )
        return arguments

    def response(self, depth: int) -> Variable:
        if self.opens(depth):
            response = self.response(depth + 1)
            self.expect(")")
            return response
        if self.next[:2] in (("symbol", "~"), ("name", ".")):
            self.fail('Name the response on the left of the ~, as in "y ~ .".')
        variable = self.variable()
        comparison = self.accept(*_COMPARISONS)
        return replace(variable, comparison=comparison, value=self.literal(comparison)) if comparison else variable

    def literal(self, comparison: str) -> str | float:
        sign = self.accept("-") or ""
        kind, text, _ = self.next
        if kind == "text" and not sign and comparison in ("==", "!="):
            self.position += 1
            return _unescape(text[1:-1])
        try:
            number = float(sign + {"true": "1", "false": "0"}.get(text.lower(), text))
        except ValueError:
            number = math.nan
        if kind != "name" or not math.isfinite(number):
            self.fail('Compare the response with a number, or by == or != with text in quotes: y == "yes".')
        self.position += 1
        return number

    def sum(self, depth: int) -> Operation:
        operands = []
        operator = self.accept("+", "-") or "+"
        while operator:
            if depth == 0 and operator == "+" and self.calls() == "offset":
                self.position += 2
                self.offsets.append(self.variable())
                self.expect(")")
            else:
                operands.append((operator, self.chain("*", lambda: self.chain(":", lambda: self.atom(depth)))))
            operator = self.accept("+", "-") or ""
        if not operands:
            self.fail("An offset alone leaves nothing to learn from: add a predictor.")
        return Operation(tuple(operands))

    def chain(self, operator: str, operand: Callable[[], Operation | Variable]) -> Operation | Variable:
        operands = [("+", operand())]
        while self.accept(operator):
            operands.append((operator, operand()))
        return Operation(tuple(operands)) if len(operands) > 1 else operands[0][1]

    def atom(self, depth: int) -> Operation | Variable:
        if self.opens(depth):
            inner = self.sum(depth + 1)
            self.expect(")")
            return inner
        if self.next[:2] == ("name", "."):
            self.position += 1
            self.has_dot = True
            return Operation()
        return self.variable()

    def variable(self) -> Variable:
        function = self.calls()
        if function is None:
            return Variable(self.name())
        if function not in _FUNCTIONS:
            advice = "Add a column that holds those values, and name it. The functions are factor, log, sqrt, offset."
            self.fail(f"{function}() cannot be used here. {_INSTEAD.get(function, advice)} {_BACKTICKS}")
        self.position += 2
        name = self.name()
        if not self.accept(")"):
            self.fail(f"{function}() takes one column's name. Add a column that holds the values. {_BACKTICKS}")
        return Variable(name, function)

    def name(self) -> str:
        kind, text, _ = self.next
        if kind not in ("name", "quoted") or (kind, text) == ("name", "."):
            self.unexpected("a column's name")
        self.position += 1
        return _unescape(text)

    @property
    def next(self) -> _Token:
        return self.tokens[self.position]

    def calls(self) -> str | None:
        """The name of the function whose call starts here, if one does."""
        is_call = self.next.kind == "name" and self.tokens[self.position + 1][:2] == ("symbol", "(")
        return self.next.text if is_call else None

    def opens(self, depth: int) -> bool:
        if depth > MAX_DEPTH:
            raise LimitError(f"The formula nests parentheses more than {MAX_DEPTH} deep. Write it with fewer.")
        return self.accept("(") is not None

    def accept(self, *symbols: str) -> str | None:
        kind, text, _ = self.next
        if kind != "symbol" or text not in symbols:
            return None
        self.position += 1
        return text

    def expect(self, symbol: str) -> None:
        if not self.accept(symbol):
            self.unexpected(symbol)

    def unexpected(self, wanted: str) -> NoReturn:
        kind, text, _ = self.next
        if kind == "end":
            self.fail(f"It ends where {wanted} should follow.")
        advice = f"{_INSTEAD[text]} " if kind == "symbol" and text in _INSTEAD else ""
        self.fail(f"Expected {wanted}, but found {text[:40]!r}. {advice}{_BACKTICKS}")

    def fail(self, problem: str) -> NoReturn:
        start = max(0, self.next.start - 60)
        excerpt = "…" * (start > 0) + self.text[start : start + 120] + "…" * (start + 120 < len(self.text))
        raise FormulaError(f"Cannot read the formula {excerpt!r}. {problem}")


def _unescape(text: str) -> str:
    return re.sub(r"""\\([`"'\\])""", r"\1", text)


_Terms = dict[frozenset[Variable], Term]  # keyed so that a:b is b:a, and ordered as typed


class _Expansion:
    """R's algebra of terms. It counts the terms it makes, so that it stops before any large product."""

    def __init__(self, dot: Sequence[str], find: Callable[[str], str]) -> None:
        self.dot, self.find, self.made = dot, find, 0

    def of(self, node: Operation | Variable) -> _Terms:
        if isinstance(node, Variable):
            return self.make(1, [(replace(node, name=self.find(node.name)),)])
        if not node.operands:
            return self.make(len(self.dot), ((Variable(name),) for name in self.dot))
        terms: _Terms = {}
        for operator, operand in node.operands:
            right = self.of(operand)
            if operator == "+":
                terms |= {key: term for key, term in right.items() if key not in terms}
            elif operator == "-":
                for key in right:
                    terms.pop(key, None)
            else:
                pairs = (tuple(dict.fromkeys(a + b)) for a in terms.values() for b in right.values())
                products = self.make(len(terms) * len(right), pairs)
                terms = terms | right | products if operator == "*" else products
        return terms

    def make(self, count: int, terms: Iterable[Term]) -> _Terms:
        self.made += count
        advice = "Write fewer interactions: a hidden layer finds them by itself."
        if self.made > MAX_TERMS:
            raise LimitError(f"The formula expands to more than {MAX_TERMS:,} terms. {advice}")
        made: _Terms = {}
        for term in terms:
            if len(term) > MAX_ORDER:
                raise LimitError(f"The formula has an interaction of more than {MAX_ORDER} columns. {advice}")
            made.setdefault(frozenset(term), term)
        return made
