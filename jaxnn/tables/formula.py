"""A formula as a value, and the terms that it expands to. `grammar.parse` makes one from text."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from jaxnn.errors import LimitError

MAX_ORDER = 10
MAX_TERMS = 200_000

FORMS = {"ordered": 1, "cbind": 2, "Surv": 2}  # with the columns that each takes
TOTAL = "total"  # marks the n of cbind(y, n - y)
BARE_NAME = r"""[^\s~+\-*:()`"'=!<>^/|%,$&\[\]{}\\;#@?]+"""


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
