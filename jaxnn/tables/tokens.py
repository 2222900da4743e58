"""A formula's text as tokens, a place among them, and the message for a formula that goes wrong there."""

import re
from typing import NamedTuple, NoReturn

from jaxnn.errors import FormulaError
from jaxnn.tables.formula import BARE_NAME, FORMS

_TOKEN = re.compile(
    rf"""(?P<name>{BARE_NAME})
    | `(?P<quoted>(?:[^`\\]|\\.)*+)`
    | (?P<text>"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+')
    | (?P<symbol>[=!<>]=|\S)""",
    re.VERBOSE | re.DOTALL,
)
BACKTICKS = "If it is part of a column's name, put the name in backticks: `like this`."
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
    """Read from left to right."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.all = [Token(str(m.lastgroup), m[str(m.lastgroup)], m.start()) for m in _TOKEN.finditer(text)]
        self.all += [Token("end", "", len(text))] * 2  # so that one can look ahead from the first of them
        self.position = 0

    @property
    def next(self) -> Token:
        return self.all[self.position]

    def take(self) -> str:
        """Passes the next token, and gives its text without escapes."""
        text = self.next.text
        self.position += 1
        return re.sub(r"""\\([`"'\\])""", r"\1", text)

    def calls(self) -> str | None:
        """The name of the function whose call starts here, if one does."""
        is_call = self.next.kind == "name" and self.all[self.position + 1].is_symbol("(")
        return self.next.text if is_call else None

    def enter_call(self) -> None:
        """Passes a function's name and its parenthesis."""
        self.position += 2

    def accept(self, *symbols: str) -> str | None:
        """Passes the next token if it is one of `symbols`."""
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
