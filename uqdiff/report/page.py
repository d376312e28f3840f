"""One HTML page that needs no other file and no network."""

import base64
import io
from collections.abc import Iterator, Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex
from PIL import Image

from uqdiff import __version__
from uqdiff.report.panel import COLOUR_MAPS, SCALES, Cell, Panel, is_picture
from uqdiff.report.results import Result, cautions
from uqdiff.report.style import title
from uqdiff.report.table_formats import Table
from uqdiff.report.tables import listing
from uqdiff.support.files import atomic

MAX_CASES = 12  # of a run, in the viewer
_VERDICT = ("verdict", "psnr_mean", "variance_ratio", "spread_over_error", "held_out_ratio", "denoiser_calls")


def write_page(
    path: Path, results: Sequence[Result], tables: Sequence[Table], figures: Mapping[str, Path]
) -> Path:
    """Write the page as it is rendered, a case at a time. `figures` maps captions to PNG files."""
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    template = environment.from_string(files(__package__).joinpath("page.html").read_text("utf-8"))
    page = template.stream(
        version=__version__,
        cautions=cautions(results),
        verdicts=[(result, listing("", "", [result], _VERDICT)) for result in results],
        viewed=[_viewed(result) for result in results if is_picture(result.store)],
        tables=tables,
        figures=((caption, _address(file.read_bytes())) for caption, file in figures.items()),
    )
    with atomic(path) as temporary:
        page.dump(str(temporary), encoding="utf-8")
    return path


def _viewed(result: Result) -> dict[str, Any]:
    cases = range(min(result.store.cases, MAX_CASES))
    solvers = [title(label, entry) for label, entry in result.entries.items()]
    views = (_case(result, Panel(result.store, result.summary, case)) for case in cases)
    return {"name": result.heading, "solvers": solvers, "cases": views}


def _case(result: Result, panel: Panel) -> dict[str, Any]:
    height, width = result.store.identity["shape"][1:]

    def pictures(column: Mapping[str, Cell]) -> Iterator[dict[str, Any]]:
        return (
            {"title": cell.title, "address": _picture(panel, kind, cell)} for kind, cell in column.items()
        )

    scales = [
        {
            "name": SCALES[kind],
            "colours": [to_hex(colour) for colour in colormaps[COLOUR_MAPS[kind]](np.linspace(0, 1, 9))],
            "ticks": [f"{float(norm.inverse(at)):.2g}" for at in (0, 0.5, 1)],
        }
        for kind, norm in panel.norms.items()
        if any(kind in column for column in panel.solvers.values())
    ]
    return {
        "title": panel.title,
        "references": [picture for column in panel.references for picture in pictures(column)],
        "solvers": [(result.entries[k]["verdict"], pictures(column)) for k, column in panel.solvers.items()],
        "scales": scales,
        "boxes": [
            (100 * x0 / width, 100 * y0 / height, 100 * (x1 - x0) / width, 100 * (y1 - y0) / height)
            for x0, y0, x1, y1 in result.store.boxes(panel.case)
        ],
    }


def _picture(panel: Panel, kind: str, cell: Cell) -> str | None:
    if cell.values is None:
        return None
    Image.fromarray(panel.pixels(kind, cell.values)).save(buffer := io.BytesIO(), "png")
    return _address(buffer.getvalue())


def _address(png: bytes) -> str:
    return "data:image/png;base64," + base64.b64encode(png).decode()
