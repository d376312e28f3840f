"""A run's summary for the terminal: the full table, or for CT with a patch prior a short one in HU."""

import math
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any

from uqdiff.conformal.risk import patients_needed
from uqdiff.domains import CT
from uqdiff.metrics.pixels import expected_coverage
from uqdiff.metrics.table import Metric, Shown, mean_over, metrics_of, shown_in
from uqdiff.reporting.error_bars import region_sentences, tissue_table
from uqdiff.reporting.lesions import RESEARCH_ONLY, size_table, spot_table
from uqdiff.reporting.results import BASELINES, baselines_of, headline, title, warnings_of
from uqdiff.reporting.table_formats import Table
from uqdiff.runs.store import Store, entries_of
from uqdiff.support.errors import quoted

WIDTH = 100
_MOST_REGIONS = 6
_EXACT_ROWS = (
    "The row exact has K draws from the true posterior, and shows what chance alone leaves. The row analytic "
    "is what endless such draws would give."
)
_LEGEND = (
    "RMSE is the error of the image, which for a solver is the mean of its draws. The predicted RMSE comes "
    "from the spread of the draws alone, and variance / MSE is the square of their ratio: 1 is right. PSNR "
    "is taken after clipping to the prior's range of HU. χ²/m is the draws' mean squared misfit to the m "
    "measured values, over the noise's variance: 1 is right, and less means that they fit some of the noise. "
    "Network evaluations are those of one draw."
)
_HEADINGS = (
    ("", "RMSE", "predicted", "variance", "PSNR", "PSNR of one", "", "network"),
    ("", "(HU)", "RMSE (HU)", "/ MSE", "(dB)", "draw (dB)", "χ²/m", "evaluations"),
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


def is_brief(store: Store, summary: Mapping[str, Any]) -> bool:
    """Tell whether a run is of CT scans with a ground truth and a patch prior. Others get the full table."""
    has_errors = all(entry["spread_over_error"] is not None for entry in summary["solvers"].values())
    return store.manifest.has_patch_prior and isinstance(store.domain, CT) and has_errors


def format_brief(store: Store, summary: Mapping[str, Any]) -> str:
    hu, rows, verdicts = store.domain.physical_scale, [], []
    for one in filter(None, (summary["baseline"], summary["tv"])):
        if one["rmse"] is not None:
            error = hu * math.sqrt(sum(case["rmse"] ** 2 for case in one["per_case"]) / summary["cases"])
            name = BASELINES.get(one["name"], one["name"])
            rows.append([name, f"{error:.0f}", "", "", f"{one['psnr']:.1f}", "", "", ""])
    for label, entry in summary["solvers"].items():
        errors = (hu * math.sqrt(mean_over(entry["per_case"], key)) for key in ("squared_error", "spread"))
        forms = {"spread_over_error": ".2f", "psnr_of_mean": ".1f", "psnr_mean": ".1f", "misfit": ".3g"}
        forms |= {"network_passes": "d"}
        numbers = ("" if entry[key] is None else format(entry[key], form) for key, form in forms.items())
        rows.append([title(label, entry), *(f"{error:.0f}" for error in errors), *numbers])
        verdicts.append(f"{title(label, entry)}: {_verdict(entry)}")
    warnings = [f"WARNING: {text}" for text in (summary["prior_notice"], *summary["scan_warnings"]) if text]
    heading = f"{headline(summary)}, with --preset {store.manifest.options['preset']}"
    table = "\n".join([textwrap.fill(heading, WIDTH), *aligned([*_HEADINGS, *rows]), *_extra_lines(summary)])
    sentences = "\n".join(textwrap.fill(text, WIDTH, subsequent_indent="  ") for text in warnings + verdicts)
    return "\n\n".join([table, textwrap.fill(_LEGEND, WIDTH), sentences])


def _extra_lines(summary: Mapping[str, Any]) -> Iterator[str]:
    rows = {BASELINES.get(name, name): row for name, row in baselines_of(summary).items()}
    rows |= {title(label, entry): entry for label, entry in summary["solvers"].items()}
    for name, about in summary.get("metrics", {}).items():
        values = (f"{method} {row[name]:.3g}" for method, row in rows.items() if row.get(name) is not None)
        yield textwrap.fill(f"{about['heading']}: {', '.join(values)}", WIDTH, subsequent_indent="  ")


def _verdict(entry: Mapping[str, Any]) -> str:
    ratio = math.sqrt(entry["spread_over_error"])
    return f"{entry['verdict']}. In these images the predicted RMSE is {ratio:.2f} times the real one."


def next_step(store: Store, summary: Mapping[str, Any]) -> str:
    """Say where the picture is, and which command would tell the most now."""
    label, entry = next(iter(summary["solvers"].items()))
    run, needed = quoted(store.path), patients_needed(0.9)
    if summary["synthetic"]:
        step = (
            "Phantoms give other figures than patients. For your own scans, add --data with a DICOM folder."
        )
    elif entry["calibration"]:
        step = f"To open the bounds in a viewer: uqdiff export {run} --solver {quoted(label)}"
    elif summary["patients"] < needed:
        step = f"Intervals that hold 90% of the true values need calibrating on {needed} or more patients. "
        step += "Run on those with --data and --cases."
    else:
        step = (
            f"For intervals that hold 90% of the true values: uqdiff calibrate {run} --solver {quoted(label)}"
        )
    kind = (
        "lesions" if any(one.get("inserted") and not one["case"] for one in entry["regions"]) else "overview"
    )
    picture = store.path / "figures" / f"{kind}_{label}_case0.png"
    return f"Picture: {picture}\nAll metrics: uqdiff report {run}\nNext: {step}"
