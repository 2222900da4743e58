"""Typing all columns of a file, so that what one of them proves settles what another leaves open."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

from jaxnn.errors import FileError
from jaxnn.files.cells import Kind, Parser
from jaxnn.files.conventions import OPEN, AmbiguousCell, Conventions
from jaxnn.files.grid import Grid
from jaxnn.files.names import fold_case
from jaxnn.files.numbers import readings, two_readings
from jaxnn.files.parsed import Parsed


@dataclass(frozen=True)
class Expected:
    """What is known about columns beforehand, by their folded names. `needed` is None if all of them are."""

    needed: Collection[str] | None = None
    kinds: Mapping[str, Kind] = field(default_factory=dict)
    trained: Mapping[str, Conventions] = field(default_factory=dict)


def type_columns(grid: Grid, parser: Parser, expected: Expected) -> dict[str, Parsed]:
    """Each column's values and conventions.

    A column that leaves a convention open follows its training, unless the other columns show that this file was
    written another way. Then, and without training, it follows them.
    """
    return _Typing(grid, parser, expected).run()


class _Typing:
    def __init__(self, grid: Grid, parser: Parser, expected: Expected) -> None:
        self.grid = grid
        self.parser = parser
        self.expected = expected
        self.folded = {name: fold_case(name) for name in grid.names}
        self.parsed: dict[str, Parsed] = {}
        self.doubts: dict[str, AmbiguousCell] = {}

    def run(self) -> dict[str, Parsed]:
        unconfirmed = []
        for name in self.grid.names:
            trained = self._trained(name)
            parsed = None if self._kind(name) == "text" else self.grid.typed(name, self._parser(trained))
            if parsed is None:
                self._parse(name, trained)
                continue
            self.parsed[name] = parsed
            if parsed.assumed and parsed.settled.decimal:
                unconfirmed.append(name)
        self._confirm(unconfirmed)

        marks = self._proofs("decimal")
        orders = self._proofs("order")
        has_year_first = "ymd" in orders.values()
        for name in self.grid.names:
            if name in self.doubts or self.parsed[name].assumed:
                self._settle(name, marks, orders)
            elif has_year_first and orders.get(name, "ymd") != "ymd":  # a few dates fit either end
                self._parse(name, Conventions(order="ymd").otherwise(self._trained(name)))
        for name, doubt in list(self.doubts.items()):
            self._give_up(name, doubt)
        return self._report(self.parser.decimal or _sole(marks))

    def _kind(self, name: str) -> Kind:
        return self.expected.kinds.get(self.folded[name])

    def _trained(self, name: str) -> Conventions:
        return self.expected.trained.get(self.folded[name], OPEN)

    def _parser(self, fallback: Conventions) -> Parser:
        return self.parser if fallback is OPEN else replace(self.parser, fallback=fallback)

    def _parse(self, name: str, fallback: Conventions) -> None:
        texts, exact = self.grid.texts(name)
        self.parsed.pop(name, None)
        self.doubts.pop(name, None)
        try:
            self.parsed[name] = self._parser(fallback).parse(texts, self._kind(name), exact)
        except AmbiguousCell as doubt:
            self.doubts[name] = doubt.with_traceback(None)

    def _proofs(self, convention: str) -> dict[str, str]:
        """What each column proves about the decimal mark, or about the order of dates."""
        shown = {
            name: getattr(parsed.settled, convention) for name, parsed in self.parsed.items() if not parsed.assumed
        }
        return {name: value for name, value in shown.items() if value is not None}

    def _confirm(self, names: list[str]) -> None:
        """Keep numbers that were read in bulk with a likely mark if nothing speaks against it, else read their text."""
        marks = set(self._proofs("decimal").values())
        if not marks and not self.doubts and self.grid.delimiter != ";":
            marks = {"."}
        for name in names:
            parsed = self.parsed[name]
            mark = parsed.settled.decimal
            if marks == {mark} and self._trained(name).decimal in (None, mark):
                self.parsed[name] = Parsed(parsed.values, parsed.settled)
            else:
                self._parse(name, self._trained(name))

    def _settle(self, name: str, marks: dict[str, str], orders: dict[str, str]) -> None:
        trained = self._trained(name)
        order = trained.order if self._follows_training(name, "order", orders) else _sole(orders)
        mark = None
        if cell := self._open_number(name):
            try:
                mark = self._mark(name, cell, marks)
            except AmbiguousCell as doubt:
                self.doubts[name] = doubt
                return
        self._parse(name, replace(trained, decimal=mark, order=order))

    def _follows_training(self, name: str, convention: str, proofs: dict[str, str]) -> bool:
        if getattr(self._trained(name), convention) is None:
            return False
        is_as_trained = any(getattr(self._trained(other), convention) == value for other, value in proofs.items())
        return is_as_trained or _sole(proofs) is None

    def _open_number(self, name: str) -> str | None:
        """The first cell that is another number under each decimal mark."""
        if name in self.parsed and self.parsed[name].settled.decimal is None:
            return None
        texts, exact = self.grid.texts(name)
        cells = (text.strip() for text in texts if isinstance(text, str) and text not in exact)
        return next((cell for cell in cells if len(set(readings(cell).values())) > 1), None)

    def _mark(self, name: str, cell: str, marks: dict[str, str]) -> str | None:
        """The decimal mark for a column with a cell such as 1.234. None leaves it to what is usual."""
        trained = self._trained(name)
        delimiter = self.grid.delimiter
        # Commas between cells go with decimal points, and semicolons with decimal commas.
        suggested = {",": ".", ";": ","}.get(delimiter or "")
        would_be_new = suggested not in (None, trained.decimal) and str(suggested) in cell and not trained.grouped
        if self._follows_training(name, "decimal", marks) and (marks or not would_be_new):
            return trained.decimal
        mark = _sole(marks)
        if "," in cell:
            return mark
        if mark == "," and delimiter == ",":  # "1,2" in quotes may be a list rather than a number
            raise two_readings(cell)
        if mark is None and delimiter in (";", None):  # there, and as text in a workbook, 1.234 is as often a thousand
            raise two_readings(cell)
        return mark

    def _give_up(self, name: str, doubt: AmbiguousCell) -> None:
        """An ambiguous column is an error if it is needed, and otherwise stays text."""
        texts, _ = self.grid.texts(name)
        if self.expected.needed is None or self.folded[name] in self.expected.needed:
            row = [str(text).strip() for text in texts].index(doubt.cell)
            raise FileError(f"column {name!r}, line {self.grid.lines[row]}: {doubt}")
        self.parsed[name] = self.parser.parse(texts, "text")

    def _report(self, mark: str | None) -> dict[str, Parsed]:
        """Whole numbers show no decimal mark, but new ones will have that of their file."""
        columns = {name: self.parsed[name] for name in self.grid.names}
        of_file = Conventions(decimal=mark)
        for name, parsed in columns.items():
            if parsed.settled.decimal is None and parsed.values.dtype.kind in "if":
                columns[name] = Parsed(parsed.values, of_file)
        return columns


def _sole(proofs: dict[str, str]) -> str | None:
    """What all proofs agree on."""
    values = set(proofs.values())
    return values.pop() if len(values) == 1 else None
