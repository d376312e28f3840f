"""A table as Markdown, CSV and LaTeX. Names from users stay text in each."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from uqdiff.support.files import write_text

_LATEX = {char: f"\\{char}" for char in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # after a line break it would open an argument
    "]": "{]}",
    "*": "{*}",
    "±": r"$\pm$",
    "×": r"$\times$",
}


@dataclass(frozen=True)
class Column:
    heading: str
    spec: str = ""  # the format of its numbers; empty for text
    group: str = ""  # a heading over neighbouring columns
    deviation: bool = False  # its cells are (mean, deviation) pairs

    @property
    def name(self) -> str:
        return f"{self.group}: {self.heading}" if self.group else self.heading


Value = str | float | tuple[float | None, float | None] | None


@dataclass(frozen=True)
class Table:
    name: str
    caption: str
    columns: Sequence[Column]
    rows: Sequence[Sequence[Value]]
    notes: Sequence[str] = ()

    @property
    def texts(self) -> list[list[str]]:
        return [[_text(*pair) for pair in zip(row, self.columns, strict=True)] for row in self.rows]

    @property
    def groups(self) -> list[tuple[str, int]]:
        """Each heading of the upper row, with the number of columns under it."""
        return [(group, len(list(run))) for group, run in groupby(c.group for c in self.columns)]

    def save(self, folder: Path) -> list[Path]:
        texts = {"md": markdown(self), "csv": comma_separated(self), "tex": latex(self)}
        return [write_text(folder / f"{self.name}.{suffix}", text) for suffix, text in texts.items()]


def _text(value: Value, column: Column) -> str:
    if isinstance(value, tuple):
        return " ± ".join(format(part, column.spec) for part in value if part is not None) or "-"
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

    lines: list[list[object]] = [
        [n for c in table.columns for n in (c.name, f"{c.name} std")[: 1 + c.deviation]]
    ]
    for row in table.rows:
        lines.append([part for value in row for part in (value if isinstance(value, tuple) else (value,))])
    if table.notes:
        lines = [[*line, " ".join(table.notes) if i else "notes"] for i, line in enumerate(lines)]
    csv.writer(buffer := io.StringIO()).writerows(map(inert, line) for line in lines)
    return buffer.getvalue()


def latex(table: Table) -> str:
    """Write a table that needs the LaTeX packages booktabs and adjustbox."""

    def escaped(text: str) -> str:
        return "".join(_LATEX.get(char, char) for char in " ".join(text.split()))

    rows = [[escaped(c.heading) for c in table.columns], *([escaped(t) for t in row] for row in table.texts)]
    if any(group for group, _ in table.groups):
        rows.insert(0, [rf"\multicolumn{{{n}}}{{c}}{{{escaped(group)}}}" for group, n in table.groups])
    lines = [" & ".join(row) + r" \\" for row in rows]
    lines.insert(len(rows) - len(table.rows), r"\midrule")
    opening = [
        r"% \usepackage{booktabs,adjustbox}",
        r"\begin{table*}\centering",
        rf"\caption{{{escaped(' '.join([table.caption, *table.notes]))}}}",
        r"\begin{adjustbox}{max width=\textwidth}",
        rf"\begin{{tabular}}{{{''.join('r' if c.spec else 'l' for c in table.columns)}}}",
        r"\toprule",
    ]
    closing = [r"\bottomrule", r"\end{tabular}", r"\end{adjustbox}", r"\end{table*}"]
    return "\n".join([*opening, *lines, *closing]) + "\n"
