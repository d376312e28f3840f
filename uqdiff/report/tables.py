"""The paper's Tables 2 to 6, and tables of calibration and accuracy for any runs."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from uqdiff.metrics.table import METRICS, Shown, shown_in
from uqdiff.report.results import Result, cautions
from uqdiff.report.style import title
from uqdiff.report.table_formats import Column, Table, Value

Entry = Mapping[str, Any]  # a solver's metrics, over a run or on one case
BRIEF = ("psnr_mean", "ssim_mean", "pixel_variance")
FULL = ("psnr_mean", "psnr_max", "ssim_mean", "ssim_max", "pixel_variance")
_PAPER = {
    "table2": ("CT in and out of distribution, and MRI.", ("ct", "ct_ood", "mri_x4"), BRIEF),
    "table3": ("Inverse scattering by number of receivers.", ("scatter_360", "scatter_180"), FULL),
    "table4": ("MRI by acceleration.", ("mri_x4", "mri_x8"), FULL),
    "table5": ("Sparse-view CT in and out of distribution.", ("ct", "ct_ood"), FULL),
}
_MEANING = "Mean ± deviation and maximum are over draws, then averaged over cases."


def all_tables(results: Sequence[Result]) -> Iterator[Table]:
    """Yield the two general tables, and each of the paper's tables that has a task among the runs."""
    yield listing(
        "calibration", "Is the uncertainty right?", results, shown_in(Shown.CALIBRATION), _notes(results)
    )
    yield listing(
        "accuracy", f"Accuracy and variance. {_MEANING}", results, shown_in(Shown.ACCURACY), _notes(results)
    )
    for name, (caption, tasks, keys) in _PAPER.items():
        if chosen := [result for task in tasks for result in results if result.task == task]:
            yield _side_by_side(name, f"{caption} {_MEANING}", chosen, keys)
    if chosen := [result for result in results if result.task == "mri_x4"]:
        lines = [
            ((result.heading, str(case), title(label, entry)), entry["per_case"][case])
            for result in chosen
            for case in range(result.store.cases)
            for label, entry in result.entries.items()
        ]
        caption = "MRI at acceleration 4, case by case. Mean ± deviation and maximum are over draws."
        yield _long("table6", caption, ("run", "case", "solver"), lines, FULL, _notes(chosen))


def listing(
    name: str,
    caption: str,
    results: Sequence[Result],
    keys: Sequence[str],
    footnotes: Sequence[str] = (),
    heading: str = "run",
) -> Table:
    """Make a table of the metrics `keys`, with a row for each solver of each run."""
    lines = [((r.heading, title(label, entry)), entry) for r in results for label, entry in r.entries.items()]
    return _long(name, caption, (heading, "solver"), lines, keys, footnotes)


def _long(
    name: str,
    caption: str,
    headings: Sequence[str],
    lines: Sequence[tuple[Sequence[str], Entry]],
    keys: Sequence[str],
    footnotes: Sequence[str],
) -> Table:
    keys = [key for key in keys if any(_value(row, key) not in (None, (None, None)) for _, row in lines)]
    columns = [*map(Column, headings), *map(_column, keys)]
    rows = [[*names, *(_value(entry, key) for key in keys)] for names, entry in lines]
    return Table(name, caption, columns, rows, footnotes)


def _side_by_side(name: str, caption: str, results: Sequence[Result], keys: Sequence[str]) -> Table:
    titles = {label: title(label, entry) for result in results for label, entry in result.entries.items()}
    columns = [Column("solver"), *(_column(k, r.heading) for r in results for k in keys)]
    rows = [
        [titles[label], *(_value(result.entries.get(label, {}), key) for result in results for key in keys)]
        for label in sorted(titles, key="exact".__eq__)
    ]
    return Table(name, caption, columns, rows, _notes(results))


def _column(key: str, group: str = "") -> Column:
    metric = METRICS[key]
    return Column(metric.heading, metric.format, group, deviation=metric.deviation is not None)


def _value(entry: Entry, key: str) -> Value:
    deviation = METRICS[key].deviation
    return (entry.get(key), entry.get(deviation)) if deviation else entry.get(key)


def _notes(results: Sequence[Result]) -> list[str]:
    return [*notes(results), *cautions(results)]


def notes(results: Sequence[Result]) -> list[str]:
    sizes = "; ".join(f"{r.name} N = {r.store.cases}, K = {r.store.draws}" for r in results)
    failed = [
        f"{entry['failed_draws']} of {label} in {result.name}"
        for result in results
        for label, entry in result.entries.items()
        if entry["failed_draws"]
    ]
    diverged = [f"Diverged draws are left out: {', '.join(failed)}."] if failed else []
    return [f"Cases and draws: {sizes}.", *diverged]
