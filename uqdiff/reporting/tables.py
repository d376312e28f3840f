"""The paper's Tables 2 to 6, and tables of calibration and accuracy for any runs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

from uqdiff.metrics.significance import compare
from uqdiff.metrics.table import METRICS, Shown, shown_in
from uqdiff.reporting.error_bars import region_table, tissue_table
from uqdiff.reporting.figures.style import BASELINES
from uqdiff.reporting.lesions import size_table, spot_table
from uqdiff.reporting.results import Result, baselines_of, cautions, prior_notices, title
from uqdiff.reporting.table_formats import Column, Estimate, Table, Value
from uqdiff.support.files import file_name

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
_BRACKETS = "Brackets hold 95% intervals over patients. That of the distance is over draws, on these cases."
_PAIRED = ("distance", "crps", "calibrated_interval_score", "psnr_of_mean")


def all_tables(results: Sequence[Result]) -> Iterator[Table]:
    """Yield the general tables, and each of the paper's tables that has a task among the runs."""
    yield listing(
        "calibration", "Is the uncertainty right?", results, shown_in(Shown.CALIBRATION), _notes(results)
    )
    yield listing(
        "accuracy", f"Accuracy and variance. {_MEANING}", results, shown_in(Shown.ACCURACY), _notes(results)
    )
    if with_tv := [result for result in results if result.summary.get("tv")]:
        rows = [
            ((r.heading, BASELINES.get(k, k)), v) for r in with_tv for k, v in baselines_of(r.summary).items()
        ]
        shown = ("psnr_mean", "ssim_mean", "rmse", "box_psnr")
        yield _long("baselines", "Reconstructions with no learned prior.", ("run", "method"), rows, shown, [])
    if (pairs := paired(results)).rows:
        yield pairs
    for number, result in enumerate(results):
        name, entries = f"{number}_{file_name(result.name)}", result.summary["solvers"]
        about = result.summary, result.store.region_settings
        own = [
            tissue_table(f"tissues_{name}", entries, result.store.domain),
            region_table(f"regions_{name}", entries),
        ]
        own += [
            size_table(f"lesions_{name}", *about),
            size_table(f"lesions_{name}_by_density", *about, by_density=True),
        ]
        yield from filter(None, [*own, spot_table(f"spots_{name}", *about)])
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


def paired(results: Sequence[Result], keys: Sequence[str] = _PAIRED) -> Table:
    """Compare every two solvers of each run on its cases. The exact sampler is no rival, and is left out."""
    rows: list[list[Value]] = []
    for result, key in product(results, keys):
        entries = {label: entry for label, entry in result.entries.items() if label != "exact"}
        values = {label: [case.get(key) for case in entry["per_case"]] for label, entry in entries.items()}
        for one in compare(values, result.store.patients):
            first, second = (title(label, entries[label]) for label in (one.first, one.second))
            better = first if (one.difference > 0) == (METRICS[key].best == "max") else second
            names = [result.heading, METRICS[key].heading, first, second]
            difference = Estimate(one.difference, None, one.low, one.high)
            rows.append([*names, difference, one.p, better if one.low > 0 or one.high < 0 else "cannot tell"])
    columns = [
        *map(Column, ("run", "metric", "first", "second")),
        Column("first - second", ".3g", interval=True),
    ]
    method = (
        "Each is a paired t-test over patients. The 95% intervals and the p-values are corrected for the "
        "number of pairs in one run and metric, by Bonferroni's rule."
    )
    caption = "Solvers compared in pairs, on the same cases."
    columns += [Column("p", ".2g"), Column("better")]
    return Table("pairs", caption, columns, rows, [*prior_notices(results), method])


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
    table = _long(name, caption, (heading, "solver"), lines, keys, footnotes)
    scales = {r.store.domain.physical_scale if r.store.domain.unit == "HU" else None for r in results}
    return _widths_in_hu(table, scale) if len(scales) == 1 and (scale := scales.pop()) else table


def _widths_in_hu(table: Table, scale: float) -> Table:
    """The rest of a page about CT is in HU, so a width must be too."""
    headings = {metric.heading for metric in METRICS.values() if metric.is_length}

    def converted(value: Value, column: Column) -> Value:
        if column.heading in headings and isinstance(value, Estimate):
            return Estimate(*(part and scale * part for part in value))
        return value

    columns = [
        replace(c, heading=f"{c.heading} (HU)", spec=".0f") if c.heading in headings else c
        for c in table.columns
    ]
    return replace(table, columns=columns, rows=[[*map(converted, row, table.columns)] for row in table.rows])


def _long(
    name: str,
    caption: str,
    headings: Sequence[str],
    lines: Sequence[tuple[Sequence[str], Entry]],
    keys: Sequence[str],
    footnotes: Sequence[str],
) -> Table:
    keys = [key for key in keys if any(row.get(key) is not None for _, row in lines)]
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
    has_interval = metric.pooling in ("number", "rms") or key == "distance"
    return Column(metric.heading, metric.format, group, metric.deviation is not None, has_interval)


def _value(entry: Entry, key: str) -> Value:
    deviation = METRICS[key].deviation
    if not _column(key).interval:
        return entry.get(key)
    return Estimate(entry.get(key), entry.get(deviation or ""), *entry.get("intervals", {}).get(key, ()))


def _notes(results: Sequence[Result]) -> list[str]:
    return [*prior_notices(results), *notes(results), *cautions(results)]


def notes(results: Sequence[Result]) -> list[str]:
    sizes = "; ".join(f"{r.name} N = {r.store.cases}, K = {r.store.draws}" for r in results)
    failed = [
        f"{entry['failed_draws']} of {label} in {result.name}"
        for result in results
        for label, entry in result.entries.items()
        if entry["failed_draws"]
    ]
    diverged = [f"Diverged draws are left out: {', '.join(failed)}."] if failed else []
    scans = [f"{r.name}: {' '.join(done)}" for r in results if (done := r.summary.get("scan_notes"))]
    return [f"Cases and draws: {sizes}.", _BRACKETS, *diverged, *scans]
