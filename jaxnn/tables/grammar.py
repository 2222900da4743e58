"""Parses the part of R's formula language that a network needs. A formula is never evaluated.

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
from collections.abc import Callable
from dataclasses import replace

from jaxnn.errors import FormulaError, LimitError
from jaxnn.tables.formula import FORMS, TOTAL, Expression, Formula, Variable
from jaxnn.tables.tokens import BACKTICKS, INSTEAD, Tokens

MAX_LENGTH = 1_000_000
MAX_DEPTH = 50

_FUNCTIONS = ("factor", "log", "sqrt")
_COMPARISONS = ("==", "!=", "<=", ">=", "<", ">")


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
            advice = "Add a column that holds those values, and name it. The functions are factor, log, sqrt, offset."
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
        if depth > MAX_DEPTH:
            raise LimitError(f"The formula nests parentheses more than {MAX_DEPTH} deep. Write it with fewer.")
        return self.tokens.accept("(") is not None
