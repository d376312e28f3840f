"""The summary as a table for the terminal."""

import textwrap
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

from uqdiff.metrics.pixels import expected_coverage
from uqdiff.metrics.table import Metric, Shown, metrics_of, shown_in
from uqdiff.reporting.error_bars import region_sentences, tissue_table
from uqdiff.reporting.lesions import RESEARCH_ONLY, size_table, spot_table
from uqdiff.reporting.results import baselines_of, headline, warnings_of
from uqdiff.reporting.table_formats import Table
from uqdiff.runs.store import Store, entries_of

WIDTH = 100
_MOST_REGIONS = 6
_EXACT_ROWS = (
    "The row exact has K draws from the true posterior, and shows what chance alone leaves. The row analytic "
    "is what endless such draws would give."
)


def format_table(summary: Mapping[str, Any]) -> str:
    solvers = entries_of(summary)
    lines = [*baselines_of(summary).items(), *solvers.items()]
    if summary["exact"]:
        lines.append(("analytic", summary["exact"]["analytic"]))
    has_psnr = any(row.get("psnr_mean") is not None for _, row in lines)
    has_truth = any(row.get("rmse") is not None for _, row in lines)
    columns = shown_in(Shown.VECTORS if has_truth and not has_psnr else Shown.IMAGES, summary)
    if any(entry["draws"] != summary["draws"] for entry in solvers.values()):
        columns.append("draws")
    width = max(map(len, solvers), default=0) + 2
    texts = (label.ljust(width) + with_outcome(entry) for label, entry in solvers.items())
    verdicts = [textwrap.fill(text, WIDTH, subsequent_indent=" " * width) for text in texts]
    metrics = [
        metrics_of(summary)[name] for name in columns if any(row.get(name) is not None for _, row in lines)
    ]
    coverage = f"{expected_coverage(summary['draws']):.2f}"
    legend = [
        _filled(f"{m.heading}: {m.legend.replace('{coverage}', coverage)}", "  ") for m in metrics if m.legend
    ]
    if summary["exact"]:
        legend.append(_filled(_EXACT_ROWS, "  "))
    notice = [textwrap.fill(f"WARNING: {text}", WIDTH), ""] if (text := summary.get("prior_notice")) else []
    return "\n".join(
        [*notice, _filled(headline(summary)), *_rows(lines, metrics), "", *legend, "", *verdicts]
    )


def format_error_bars(store: Store, summary: Mapping[str, Any]) -> str:
    """Describe the inserted lesions, the calibrated intervals, and the regions that were asked about."""
    entries, rules = summary["solvers"], store.region_settings
    tables = [make("", summary, rules) for make in (size_table, spot_table)]
    tables.append(tissue_table("", entries, store.domain))
    parts = [as_text(table) for table in tables if table]
    shown = [label for label, entry in entries.items() if entry.get("calibration") or store.manifest.roi]
    regions = [(k, region) for k in shown for region in entries[k]["regions"] if not region.get("inserted")]
    for label, region in regions[:_MOST_REGIONS]:
        sentences = (_filled(text, "  ") for text in region_sentences(region))
        parts.append("\n".join([f"Case {region['case']}, {region['name']}, by {label}:", *sentences]))
    if len(regions) > _MOST_REGIONS:
        parts.append(f"summary.json and `uqdiff report` have all {len(regions)} readings of regions.")
    parts += [RESEARCH_ONLY] * bool(regions)
    return "\n\n".join([*parts, *(_filled(f"WARNING: {text}") for text in warnings_of(entries))])


def as_text(table: Table) -> str:
    """Lay out a table between its caption and its notes, with each heading under its group."""
    headings = [[column.group for column in table.columns], [column.heading for column in table.columns]]
    rows = aligned([*filter(any, headings), *table.texts])
    return "\n".join([_filled(table.caption), *map(str.rstrip, rows), *map(_filled, table.notes)])


def _filled(text: str, indent: str = "") -> str:
    return textwrap.fill(text, WIDTH, initial_indent=indent, subsequent_indent=2 * indent)


def with_outcome(entry: Mapping[str, Any]) -> str:
    """Return a solver's verdict, after the word "differs" if that is what it comes to."""
    return f"{'differs: ' * (entry.get('matches_reference') is False)}{entry['verdict']}"


def aligned(cells: Sequence[Sequence[str]]) -> list[str]:
    """Lay out rows of texts in columns. The first is flush left, and the others flush right.

    Columns that do not fit in `WIDTH` go into a further block, which repeats the first.
    """
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    count = max(sum(end - 2 <= WIDTH for end in accumulate(width + 2 for width in widths)), 2)
    lines = [
        "  ".join([line[0].ljust(widths[0]), *map(str.rjust, line[1:count], widths[1:])]) for line in cells
    ]
    if count >= len(widths):
        return lines
    rest = [[line[0], *line[count:]] for line in cells]
    return [*lines, "", *aligned([line for line in rest if set(line[1:]) - {"", "-"}])]


def _rows(lines: Sequence[tuple[str, Mapping[str, Any]]], metrics: Sequence[Metric]) -> list[str]:
    cells = [["", *(metric.heading for metric in metrics)]]
    for label, row in lines:
        cells.append(
            [label, *("-" if row.get(m.name) is None else format(row[m.name], m.format) for m in metrics)]
        )
    return aligned(cells)
