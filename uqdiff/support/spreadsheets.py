"""Read a table of text as people, spreadsheets and pandas save it."""

import csv
import io
import json
import re
from pathlib import Path

from uqdiff.support.errors import UqdiffError

_DELIMITERS = ",;\t"


def read_rows(path: Path) -> list[dict[str, str]]:
    """Return each row that is not empty, by its columns' names. A column without a name is an index."""
    data = path.read_bytes()
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        raise UqdiffError(f'{path} is not text in UTF-8. In a spreadsheet, save it as "CSV UTF-8".') from None
    text = re.sub(r"\A\s*(sep=.\s*[\r\n])", "", text, flags=re.IGNORECASE)  # Excel's own first line
    delimiter = max(_DELIMITERS, key=next((line for line in text.splitlines() if line.strip()), "").count)
    try:
        lines = list(csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True))
    except csv.Error:
        raise UqdiffError(f"{path} is not a table of text. Save it as CSV.") from None
    header, *rows = [[cell.strip() for cell in line] for line in lines if "".join(line).strip()] or [[]]
    if twice := [name for name in header if name and [*map(str.lower, header)].count(name.lower()) > 1]:
        raise UqdiffError(f"{path} has the column {twice[0]} twice. Remove one of the two.")
    for number, row in enumerate(rows, start=1):
        if any(row[len(header) :]):
            raise UqdiffError(
                f"Row {number} of {path} has {len(row)} values, and there are {len(header)} columns."
            )
    return [
        {name: cell for name, cell in zip(header, [*row, *[""] * len(header)], strict=False) if name}
        for row in rows
    ]
