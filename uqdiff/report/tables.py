"""The paper's Tables 2 to 6, and tables of calibration and accuracy for any runs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from uqdiff.report.formats import Column, Table, Value
from uqdiff.report.results import Result, cautions
from uqdiff.report.style import title

Figures = Mapping[str, Any]
_COLUMNS = {
    "psnr": Column("PSNR (dB)", ".2f", deviation=True),
    "psnr_max": Column("max PSNR", ".2f"),
    "psnr_of_mean": Column("PSNR of mean", ".2f"),
    "ssim": Column("SSIM", ".3f", deviation=True),
    "ssim_max": Column("max SSIM", ".3f"),
    "rmse": Column("RMSE", ".3g"),
    "rmse_of_mean": Column("RMSE of mean", ".3g"),
    "pixel_variance": Column("pixel variance", ".2e"),
    "box_psnr": Column("box PSNR", ".2f"),
    "box_variance": Column("box variance", ".2e"),
    "var_observed": Column("observed variance", ".3g"),
    "var_null": Column("null variance", ".3g"),
    "verdict": Column("verdict"),
    "variance_ratio": Column("variance ratio", ".3g"),
    "variance_map_error": Column("map error", ".2f"),
    "spread_over_error": Column("spread / error", ".3g"),
    "coverage": Column("coverage", ".3f"),
    "interval_width": Column("interval width", ".3g"),
    "crps": Column("CRPS", ".3g"),
    "ause": Column("AUSE", ".2f"),
    "held_out_ratio": Column("held-out ratio", ".2f"),
    "calibration_p": Column("p", ".2g"),
    "denoiser_calls": Column("calls", "d"),
    "backward_passes": Column("backward passes", "d"),
    "failed_draws": Column("failed", "d"),
}
BRIEF = ("psnr", "ssim", "pixel_variance")
FULL = ("psnr", "psnr_max", "ssim", "ssim_max", "pixel_variance")
ACCURACY = (
    *FULL,
    "psnr_of_mean",
    "rmse",
    "rmse_of_mean",
    "box_psnr",
    "box_variance",
    "var_observed",
    "var_null",
)
CALIBRATION = (
    *("verdict", "variance_ratio", "variance_map_error", "spread_over_error", "coverage", "interval_width"),
    *("crps", "ause", "held_out_ratio", "calibration_p", "denoiser_calls", "backward_passes", "failed_draws"),
)
_PAPER = {
    "table2": ("CT in and out of distribution, and MRI.", ("ct", "ct_ood", "mri_x4"), BRIEF),
    "table3": ("Inverse scattering by number of receivers.", ("scatter_360", "scatter_180"), FULL),
    "table4": ("MRI by acceleration.", ("mri_x4", "mri_x8"), FULL),
    "table5": ("Sparse-view CT in and out of distribution.", ("ct", "ct_ood"), FULL),
}
_MEANING = "Mean ± deviation and maximum are over draws, then averaged over cases."


def all_tables(results: Sequence[Result]) -> Iterator[Table]:
    """A paper's table is made if any of its tasks is among the runs."""
    yield listing("calibration", "Is the uncertainty right?", results, CALIBRATION, _notes(results))
    yield listing("accuracy", f"Accuracy and variance. {_MEANING}", results, ACCURACY, _notes(results))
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
    """A row for each solver of each run."""
    lines = [((r.heading, title(label, entry)), entry) for r in results for label, entry in r.entries.items()]
    return _long(name, caption, (heading, "solver"), lines, keys, footnotes)


def _long(
    name: str,
    caption: str,
    headings: Sequence[str],
    lines: Sequence[tuple[Sequence[str], Figures]],
    keys: Sequence[str],
    footnotes: Sequence[str],
) -> Table:
    keys = [key for key in keys if any(_value(row, key) not in (None, (None, None)) for _, row in lines)]
    columns = [*map(Column, headings), *(_COLUMNS[key] for key in keys)]
    rows = [[*names, *(_value(figures, key) for key in keys)] for names, figures in lines]
    return Table(name, caption, columns, rows, footnotes)


def _side_by_side(name: str, caption: str, results: Sequence[Result], keys: Sequence[str]) -> Table:
    titles = {label: title(label, entry) for result in results for label, entry in result.entries.items()}
    columns = [Column("solver"), *(replace(_COLUMNS[k], group=r.heading) for r in results for k in keys)]
    rows = [
        [titles[label], *(_value(result.entries.get(label, {}), key) for result in results for key in keys)]
        for label in sorted(titles, key="exact".__eq__)
    ]
    return Table(name, caption, columns, rows, _notes(results))


def _value(figures: Figures, key: str) -> Value:
    if _COLUMNS[key].deviation:
        return figures.get(f"{key}_mean"), figures.get(f"{key}_std")
    return figures.get(key)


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
