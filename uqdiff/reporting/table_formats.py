"""A table and its forms as Markdown and CSV. Names from users stay text in each."""

import csv
import io
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

ARROWS = {"max": "↑", "min": "↓", "one": "→ 1"}
_BOLD = (
    "Bold marks the best solver of a run, and those that a paired test at the 5% level cannot tell from it."
)


@dataclass(frozen=True)
class Column:
    heading: str
    spec: str = ""  # the format of its numbers; empty for text
    group: str = ""  # a heading over neighbouring columns
    deviation: bool = False  # its estimates have a deviation over the draws
    interval: bool = False  # its estimates have a 95% interval
    best: str | None = None  # "max", "min" or "one"
    has_one_unit: bool = True  # or else each row has its own, and its own number of decimals

    @property
    def arrow(self) -> str:
        return ARROWS.get(self.best or "", "")

    @property
    def name(self) -> str:
        return f"{self.group}: {self.heading}" if self.group else self.heading


class Estimate(NamedTuple):
    """A number, with whatever is known of its spread."""

    value: float | None
    deviation: float | None = None
    low: float | None = None
    high: float | None = None


Value = str | float | Estimate | None


@dataclass(frozen=True)
class Table:
    name: str
    caption: str
    columns: Sequence[Column]
    rows: Sequence[Sequence[Value]]
    notes: Sequence[str] = ()
    bold: Collection[tuple[int, int]] = ()  # the cells, by row and column

    @property
    def texts(self) -> list[list[str]]:
        return [[text_of(*pair) for pair in zip(row, self.columns, strict=True)] for row in self.rows]

    @property
    def groups(self) -> list[tuple[str, int]]:
        """Each heading of the upper row, with the number of columns under it."""
        return [(group, len(list(run))) for group, run in groupby(c.group for c in self.columns)]

    @property
    def legend(self) -> list[str]:
        """Explain the marks that only LaTeX and HTML show."""
        return [_BOLD] * bool(self.bold)


def text_of(value: Value, column: Column) -> str:
    if isinstance(value, Estimate):
        mean, deviation, low, high = (None if part is None else format(part, column.spec) for part in value)
        return " ".join(
            filter(None, (mean or "-", deviation and f"± {deviation}", low and f"[{low}, {high}]"))
        )
    return "-" if value is None else " ".join(format(value, column.spec).split())


def markdown(table: Table) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"([\\`*\[\]<>|&$~]|(?<!\w)_|_(?!\w))", r"\\\1", " ".join(text.split()))

    lines = [[escaped(c.name) for c in table.columns], ["--:" if c.spec else "---" for c in table.columns]]
    lines += [list(map(escaped, row)) for row in table.texts]
    body = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    return "\n\n".join([escaped(table.caption), body, *map(escaped, table.notes)]) + "\n"


def comma_separated(table: Table) -> str:
    """Write the numbers at full precision. The notes are a last column, so that they travel with them."""

    def inert(value: object) -> object:
        """A spreadsheet would run text that starts like a formula."""
        return f"'{value}" if isinstance(value, str) and re.match(r"\s*[=+\-@]|[\t\r]", value) else value

    # The intervals come after all other columns, which so keep their places.
    plain = [(i, part) for i, c in enumerate(table.columns) for part in (0, 1)[: 1 + c.deviation]]
    parts = plain + [(i, part) for i, c in enumerate(table.columns) if c.interval for part in (2, 3)]
    lines: list[list[object]] = [
        [table.columns[i].name + ("", " std", " low", " high")[part] for i, part in parts]
    ]
    for row in table.rows:
        cells = [value if isinstance(value, Estimate) else (value, None, None, None) for value in row]
        lines.append([cells[i][part] for i, part in parts])
    if table.notes:
        lines = [[*line, " ".join(table.notes) if i else "notes"] for i, line in enumerate(lines)]
    csv.writer(buffer := io.StringIO()).writerows(map(inert, line) for line in lines)
    return buffer.getvalue()
