"""A table as LaTeX that goes into a paper as it is. It is ASCII, and needs booktabs and graphicx."""

import math
import re
import statistics
import unicodedata
from collections.abc import Sequence

from uqdiff.reporting.table_formats import Column, Estimate, Table, Value, text_of

_SYMBOLS = {char: f"\\{char}" for char in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\textasciigrave{}",
    "[": "{[}",  # after a line break it would open an argument
    "]": "{]}",
    "*": "{*}",
    "±": r"$\pm$",
    "×": r"$\times$",
    "²": r"$^2$",
    "°": r"$^\circ$",
    "↑": r"$\uparrow$",
    "↓": r"$\downarrow$",
    "→": r"$\rightarrow$",
    "ß": r"\ss{}",
    "ø": r"\o{}",
}
_GREEK = {  # the letters that LaTeX has a command for
    "SMALL": "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau "
    "upsilon phi chi psi omega",
    "CAPITAL": "Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega",
}
_SYMBOLS |= {
    unicodedata.lookup(f"GREEK {case} LETTER {name.replace('mbda', 'mda')}"): f"$\\{name}$"
    for case, names in _GREEK.items()
    for name in names.split()
}
_ACCENTS = {
    "\u0300": "`",
    "\u0301": "'",
    "\u0302": "^",
    "\u0303": "~",
    "\u0308": '"',
    "\u030a": "r",
    "\u030c": "v",
    "\u0327": "c",
}
_PLAIN_POWERS = range(-3, 5)  # a column of other sizes gets a power of ten in its heading


def escaped(text: str) -> str:
    """Keep text as text. A character that LaTeX's base fonts lack is written as its code point."""
    letters = map(_character, unicodedata.normalize("NFC", " ".join(text.split())))
    return re.sub("-(?=-)", "-{}", "".join(letters))


def _character(char: str) -> str:
    base, *accents = list(unicodedata.normalize("NFKD", char))
    if char in _SYMBOLS or (char.isascii() and char.isprintable()):
        return _SYMBOLS.get(char, char)
    if base.isascii() and base.isalpha() and len(accents) == 1 and accents[0] in _ACCENTS:
        return f"\\{_ACCENTS[accents[0]]}{{{base}}}"
    return _SYMBOLS[base] if base in _SYMBOLS and not accents else f"{{[}}U+{ord(char):04X}{{]}}"


def latex(table: Table) -> str:
    columns = [_column(column, [row[i] for row in table.rows]) for i, column in enumerate(table.columns)]
    rows = [
        [rf"\textbf{{{cell}}}" if (number - 1, i) in table.bold else cell for i, cell in enumerate(row)]
        for number, row in enumerate(zip(*columns, strict=True))
    ]
    lines = [" & ".join(row) + r" \\" for row in rows]
    lines.insert(1, r"\midrule")
    caption = " ".join([table.caption, *table.legend, *table.notes])
    opening = [
        r"% \usepackage{booktabs,graphicx}",
        r"\begin{table*}\centering",
        rf"\caption{{{escaped(caption)}}}",
        rf"\label{{tab:{re.sub('[^A-Za-z0-9]+', '-', table.name)}}}",
        r"\resizebox{\ifdim\width>\textwidth\textwidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{''.join('r' if c.spec else 'l' for c in table.columns)}}}",
        r"\toprule",
    ]
    closing = [r"\bottomrule", r"\end{tabular}}", r"\end{table*}"]
    return "\n".join([*opening, *_group_lines(table), *lines, *closing]) + "\n"


def _group_lines(table: Table) -> list[str]:
    cells, rules, start = [], [], 1
    for group, count in table.groups:
        cells.append(rf"\multicolumn{{{count}}}{{c}}{{{escaped(group)}}}")
        rules += [rf"\cmidrule(lr){{{start}-{start + count - 1}}}"] * bool(group)
        start += count
    return [" & ".join(cells) + r" \\", "".join(rules)] if rules else []


def _column(column: Column, values: Sequence[Value]) -> list[str]:
    """Return the heading and the cells. Numbers share their decimals, and are padded so that digits align."""
    heading, arrow = escaped(column.heading), escaped(column.arrow)
    if not (column.spec and column.has_one_unit):
        return [heading, *(escaped(text_of(value, column)) for value in values)]
    cells = [value if isinstance(value, Estimate) else Estimate(value) for value in values]  # type: ignore[arg-type]
    power, spec = _fixed_format(column.spec, [abs(cell.value) for cell in cells if cell.value])
    texts = [
        [None if x is None else format(x / 10**power if power else x, spec) for x in cell] for cell in cells
    ]
    widths = [max((len(own[part] or "") for own in texts), default=0) for part in range(4)]
    scale = rf"($\times 10^{{{power}}}$)" if power else ""
    return [" ".join(filter(None, (heading, scale, arrow))), *(_cell(own, widths) for own in texts)]


def _fixed_format(spec: str, sizes: Sequence[float]) -> tuple[int, str]:
    """Replace significant digits by a power of ten and by decimals that suit the column's typical number."""
    if not (digits := re.fullmatch(r"\.(\d)([ge])", spec)):
        return 0, spec
    typical = math.floor(math.log10(statistics.median_low(sizes))) if sizes else 0
    power = 0 if typical in _PLAIN_POWERS else typical
    return power, f"z.{max(int(digits[1]) - (digits[2] == 'g') - typical + power, 0)}f"


def _cell(texts: Sequence[str | None], widths: Sequence[int]) -> str:
    def number(part: int) -> str:
        text = texts[part] or ""
        blank = "0" * (widths[part] - len(text)) if part else ""
        blank = f"{blank[1:]}." if blank and not text else blank  # a missing number lacks its point too
        return (rf"\phantom{{{blank}}}" if blank else "") + escaped(text).replace("-", "$-$")

    parts = [number(0) if texts[0] else "--"]
    if widths[1]:
        parts.append(rf"$\pm$ {number(1)}" if texts[1] else rf"\phantom{{$\pm$}} {number(1)}")
    if widths[2]:
        ends = f"{number(2)}, {number(3)}"
        parts.append(f"{{[}}{ends}{{]}}" if texts[2] else rf"\phantom{{[{ends}]}}")
    return " ".join(parts)
