"""R's formula language, as far as a network needs it: a tokenizer, a parser and the expansion into terms.

A formula is never evaluated. Its grammar is:

formula  = left "~" sum
left     = response ("+" response)* | "ordered(" name ("," text)* ")" | "Surv(" name "," response ")"
         | "cbind(" name "," name ["-" name] ")"
response = variable [comparison literal] | "(" response ")"
sum      = product (("+" | "-") product)* , where a product may also be "offset(" variable ")"
product  = cross ("*" cross)*
cross    = atom (":" atom)*
atom     = "." | variable | "(" sum ")"
variable = name | ("factor" | "text" | "log" | "sqrt") "(" name ")"
"""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, NoReturn

from jaxnn.errors import FormulaError, LimitError

MAX_ORDER = 10
MAX_TERMS = 200_000
MAX_LENGTH = 1_000_000  # characters
MAX_DEPTH = 50  # of parentheses

FORMS = {"ordered": 1, "cbind": 2, "Surv": 2}  # the special responses, with their numbers of columns
TOTAL = "total"  # marks the n of cbind(y, n - y)
BARE_NAME = r"""[^\s~+\-*:()`"'=!<>^/|%,$&\[\]{}\\;#@?]+"""

_TOKEN = re.compile(
    rf"""(?P<name>{BARE_NAME})
    | `(?P<quoted>(?:[^`\\]|\\.)*+)`
    | (?P<text>"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+')
    | (?P<symbol>[=!<>]=|\S)""",
    re.VERBOSE | re.DOTALL,
)
BACKTICKS = "If it is part of a column's name, put the name in backticks: `like this`."
# What to write in place of syntax that is not supported.
INSTEAD = {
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

_FUNCTIONS = ("factor", "text", "log", "sqrt")
_COMPARISONS = ("==", "!=", "<=", ">=", "<", ">")


@dataclass(frozen=True)
class Variable:
    """A column, perhaps inside `factor`, `text`, `log` or `sqrt`. A response may also be compared with a `value`."""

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
class Expression:
    """Operands joined, from left to right, by `+`, `-`, `*` or `:`. With no operands it stands for `.`."""

    operands: tuple[tuple[str, "Expression | Variable"], ...] = ()


Term = tuple[Variable, ...]


@dataclass(frozen=True)
class Formula:
    """A parsed formula. Its names are as typed, and its `.` is not yet expanded."""

    text: str
    responses: tuple[Variable, ...]
    right: Expression
    offsets: tuple[Variable, ...]
    has_dot: bool
    form: str | None = None  # one of `FORMS`, around the responses
    grades: tuple[str, ...] = ()  # from the lowest, if `ordered` lists them

    def terms(self, dot: Sequence[str], find: Callable[[str], str] = str) -> tuple[Term, ...]:
        """Expand the right side, main effects first. `dot` is what `.` stands for; `find` gives a name's column."""
        terms = _Expansion(dot, find).of(self.right)
        return tuple(sorted(terms.values(), key=len))


def quote(name: str) -> str:
    """Write a column's name as a formula needs it: in backticks, unless it can stand bare."""
    if name != "." and re.fullmatch(BARE_NAME, name):
        return name
    return "`" + re.sub(r"([`\\])", r"\\\1", name) + "`"


_Terms = dict[frozenset[Variable], Term]  # keyed so that a:b is b:a, and ordered as typed


class _Expansion:
    """R's algebra of terms. It counts the terms it makes, so that it stops before any large product."""

    def __init__(self, dot: Sequence[str], find: Callable[[str], str]) -> None:
        self.dot = dot
        self.find = find
        self.made = 0

    def of(self, node: Expression | Variable) -> _Terms:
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


class Token(NamedTuple):
    kind: str  # "name", "quoted", "text", "symbol" or "end"
    text: str
    start: int

    def is_symbol(self, *symbols: str) -> bool:
        return self.kind == "symbol" and self.text in symbols

    @property
    def is_dot(self) -> bool:
        return self.kind == "name" and self.text == "."


class Tokens:
    """A formula's tokens, with a cursor and the error messages that quote it."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.all = [Token(str(one.lastgroup), one[str(one.lastgroup)], one.start()) for one in _TOKEN.finditer(text)]
        self.all += [Token("end", "", len(text))] * 2  # so that one can look ahead from the first of them
        self.position = 0

    @property
    def next(self) -> Token:
        return self.all[self.position]

    def take(self) -> str:
        """Consumes the next token, and returns its text without escapes."""
        text = self.next.text
        self.position += 1
        return re.sub(r"""\\([`"'\\])""", r"\1", text)

    def calls(self) -> str | None:
        """The name of the function whose call starts here, if one does."""
        is_call = self.next.kind == "name" and self.all[self.position + 1].is_symbol("(")
        return self.next.text if is_call else None

    def enter_call(self) -> None:
        """Consumes a function's name and its parenthesis."""
        self.position += 2

    def accept(self, *symbols: str) -> str | None:
        """Consumes the next token if it is one of `symbols`."""
        return self.take() if self.next.is_symbol(*symbols) else None

    def expect(self, symbol: str) -> None:
        if not self.accept(symbol):
            self.unexpected(symbol)

    def unexpected(self, wanted: str) -> NoReturn:
        found = self.next
        if found.kind == "end":
            self.fail(f"It ends where {wanted} should follow.")
        advice = f"{INSTEAD[found.text]} " if found.is_symbol(*INSTEAD) else ""
        self.fail(f"Expected {wanted}, but found {found.text[:40]!r}. {advice}{BACKTICKS}")

    def fail(self, problem: str) -> NoReturn:
        start = max(0, self.next.start - 60)
        excerpt = "…" * (start > 0) + self.text[start : start + 120] + "…" * (start + 120 < len(self.text))
        raise FormulaError(f"Cannot read the formula {excerpt!r}. {problem}")


def parse(text: str) -> Formula:
    """Parse a formula such as `"log(price) ~ . - id + area:town"`."""
    if not isinstance(text, str):
        raise FormulaError(f'A formula is text, such as "y ~ .", but got {type(text).__name__}.')
    if len(text) > MAX_LENGTH:
        raise LimitError(f"The formula is longer than {MAX_LENGTH:,} characters. Write . for all other columns.")
    return _Parser(text).formula()


class _Parser:
    """Recursive descent, with a method for each rule of the grammar."""

    def __init__(self, text: str) -> None:
        self.tokens = Tokens(text)
        self.offsets: list[Variable] = []
        self.grades: list[str] = []
        self.has_dot = False

    def formula(self) -> Formula:
        if not any(token.is_symbol("~") for token in self.tokens.all):
            self.tokens.fail('A formula needs a ~ between the response and the predictors, as in "y ~ .".')
        form = self.tokens.calls()
        if form in FORMS:
            responses = self.arguments(form)
        else:
            form = None
            responses = self.responses()
        self.tokens.expect("~")
        right = self.sum(0)
        if self.tokens.next.kind != "end":
            self.tokens.unexpected("+, -, * or :")
        return Formula(
            text=self.tokens.text,
            responses=tuple(responses),
            right=right,
            offsets=tuple(self.offsets),
            has_dot=self.has_dot,
            form=form,
            grades=tuple(self.grades),
        )

    def responses(self) -> list[Variable]:
        responses = [self.response(0)]
        while self.tokens.accept("+"):
            responses.append(self.response(0))
        return responses

    def arguments(self, form: str) -> list[Variable]:
        self.tokens.enter_call()
        arguments = [Variable(self.name())]
        while form == "ordered" and self.tokens.accept(",") and self.tokens.next.kind == "text":
            self.grades.append(self.text())
        if form == "Surv" and self.tokens.accept(","):
            arguments.append(self.response(0))
        elif form == "cbind" and self.tokens.accept(","):
            arguments.append(Variable(self.name()))
            if self.tokens.accept("-"):
                is_rest = self.name() == arguments[0].name
                arguments[1:] = [replace(arguments[1], function=TOTAL)] if is_rest else []
        if len(arguments) != FORMS[form] or not self.tokens.accept(")"):
            self.tokens.fail(
                "Write ordered(grade), Surv(time, event) for right-censored times, or cbind(successes, failures). "
                "They take columns alone, without names or arithmetic: add a column that holds the result. "
                "For several numeric responses write a + b ~ x."
            )
        return arguments

    def response(self, depth: int) -> Variable:
        if self.opens(depth):
            response = self.response(depth + 1)
            self.tokens.expect(")")
            return response
        if self.tokens.next.is_symbol("~") or self.tokens.next.is_dot:
            self.tokens.fail('Name the response on the left of the ~, as in "y ~ .".')
        if self.tokens.calls() == "text":
            self.tokens.fail("A response cannot be free text. For classes write factor(y).")
        variable = self.variable()
        comparison = self.tokens.accept(*_COMPARISONS)
        if comparison is None:
            return variable
        return replace(variable, comparison=comparison, value=self.literal(comparison))

    def literal(self, comparison: str) -> str | float:
        sign = self.tokens.accept("-") or ""
        kind, text, _ = self.tokens.next
        if kind == "text" and not sign and comparison in ("==", "!="):
            return self.text()
        try:
            number = float(sign + {"true": "1", "false": "0"}.get(text.lower(), text))
        except ValueError:
            number = math.nan
        if kind != "name" or not math.isfinite(number):
            self.tokens.fail('Compare the response with a number, or by == or != with text in quotes: y == "yes".')
        self.tokens.take()
        return number

    def text(self) -> str:
        return self.tokens.take()[1:-1]

    def sum(self, depth: int) -> Expression:
        operands = []
        operator = self.tokens.accept("+", "-") or "+"
        while operator:
            if depth == 0 and operator == "+" and self.tokens.calls() == "offset":
                self.tokens.enter_call()
                self.offsets.append(self.variable())
                self.tokens.expect(")")
            else:
                operands.append((operator, self.product(depth)))
            operator = self.tokens.accept("+", "-") or ""
        if not operands:
            self.tokens.fail("An offset alone leaves nothing to learn from: add a predictor.")
        return Expression(tuple(operands))

    def product(self, depth: int) -> Expression | Variable:
        return self.chain("*", lambda: self.cross(depth))

    def cross(self, depth: int) -> Expression | Variable:
        return self.chain(":", lambda: self.atom(depth))

    def chain(self, operator: str, operand: Callable[[], Expression | Variable]) -> Expression | Variable:
        operands = [("+", operand())]
        while self.tokens.accept(operator):
            operands.append((operator, operand()))
        return Expression(tuple(operands)) if len(operands) > 1 else operands[0][1]

    def atom(self, depth: int) -> Expression | Variable:
        if self.opens(depth):
            inner = self.sum(depth + 1)
            self.tokens.expect(")")
            return inner
        if self.tokens.next.is_dot:
            self.tokens.take()
            self.has_dot = True
            return Expression()
        return self.variable()

    def variable(self) -> Variable:
        function = self.tokens.calls()
        if function is None:
            return Variable(self.name())
        if function not in _FUNCTIONS:
            advice = "Add a column that holds those values. The functions are factor, text, log, sqrt, offset."
            self.tokens.fail(f"{function}() cannot be used here. {INSTEAD.get(function, advice)} {BACKTICKS}")
        self.tokens.enter_call()
        name = self.name()
        if not self.tokens.accept(")"):
            self.tokens.fail(f"{function}() takes one column's name. Add a column that holds the values. {BACKTICKS}")
        return Variable(name, function)

    def name(self) -> str:
        if self.tokens.next.kind not in ("name", "quoted") or self.tokens.next.is_dot:
            self.tokens.unexpected("a column's name")
        return self.tokens.take()

    def opens(self, depth: int) -> bool:
        """Consumes an opening parenthesis, if one is next."""
        if depth > MAX_DEPTH:
            raise LimitError(f"The formula nests parentheses more than {MAX_DEPTH} deep. Write it with fewer.")
        return self.tokens.accept("(") is not None
