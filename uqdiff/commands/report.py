"""Tables, figures and a page from stored runs. Nothing is drawn."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

from matplotlib.figure import Figure

from uqdiff.report.best_of import BestOfPanel
from uqdiff.report.calibration import calibration_figure
from uqdiff.report.charts import toy_charts
from uqdiff.report.closeups import convergence_figure, tumour_figure
from uqdiff.report.comparisons import accuracy_against_variance, calibration_against_cost, width_measure
from uqdiff.report.lesions import reliability_figure
from uqdiff.report.page import write_page
from uqdiff.report.panel import MAX_PANELS, is_picture
from uqdiff.report.pictures import save_both
from uqdiff.report.results import Result, cautions, open_results, prior_notices
from uqdiff.report.spread import SpreadPanel
from uqdiff.report.stamp import Stamp
from uqdiff.report.style import Palette
from uqdiff.report.tables import all_tables
from uqdiff.report.windows import WindowPanel, calibrated_labels
from uqdiff.support.files import claimed, digest
from uqdiff.support.names import file_name
from uqdiff.support.progress import progress

log = logging.getLogger(__name__)

PAGE = "index.html"
_OUTPUTS = (
    *(PAGE, "tables/calibration.*", "tables/accuracy.*", "tables/pairs.*", "tables/table[2-6].*"),
    *("tables/tissues_*", "tables/regions_*"),
    *(
        "figures/calibration_vs_cost.*",
        "figures/accuracy_vs_variance_*",
        "figures/*/*.png",
        "figures/*/*.pdf",
    ),
)
# The file's name, the caption if the page shows it (its viewer replaces the panels), and the figure.
Plots = Iterator[tuple[str, str | None, Figure | None]]


def run_report(runs: Sequence[Path], out: Path | None) -> Path:
    results = open_results(runs)
    for caution in [*prior_notices(results), *cautions(results)]:
        log.warning(caution)
    out = out or Path("reports", digest([result.store.manifest["id"] for result in results])[:8])
    with claimed(out):
        stamp = Stamp(out, "report", [(result.name, digest(result.summary)) for result in results])
        stamp.reserve(_OUTPUTS)
        if not stamp.holds:
            stamp.clear()
            tables = list(all_tables(results))
            written = [path for table in tables for path in table.save(out / "tables")]
            shown: dict[str, Path] = {}
            for name, caption, figure in progress(_figures(results), "Plotting figures", unit="figure"):
                if figure:
                    written += (paths := save_both(figure, out / "figures" / name))
                    shown |= {caption: paths[0]} if caption else {}
            stamp.write([*written, write_page(out / PAGE, results, tables, shown)])
    log.info("The report is in %s: %s, tables/ and figures/.", out, PAGE)
    return out


def _figures(results: Sequence[Result]) -> Plots:
    palette = Palette(result.entries for result in results)

    def has(result: Result, key: str) -> bool:
        return any(entry[key] for entry in result.entries.values())

    if costed := [r for r in results if has(r, "denoiser_calls") and width_measure([*r.entries.values()])]:
        yield "calibration_vs_cost", "Calibration against cost", calibration_against_cost(costed, palette)
    for domain in dict.fromkeys(result.domain for result in results):
        if alike := [r for r in results if r.domain == domain and has(r, "psnr_mean")]:
            figure = accuracy_against_variance(alike, palette)
            yield f"accuracy_vs_variance_{file_name(domain)}", f"{domain}: PSNR against variance", figure
    used: set[str] = set()
    for result in results:
        folder = file_name(result.name)
        while folder.lower() in used:
            folder += "_"
        used.add(folder.lower())
        for name, caption, one in _run_figures(result, palette):
            yield f"{folder}/{name}", caption and f"{result.heading}: {caption}", one


def _run_figures(result: Result, palette: Palette) -> Plots:
    yield "calibration", "calibration", calibration_figure(result, palette)
    yield "variance_vs_draws", "variance against K", convergence_figure(result, palette)
    yield "lesion_reliability", "lesions", reliability_figure([result.summary])
    if not is_picture(result.store):
        yield from ((name, name.replace("_", " "), figure) for name, figure in toy_charts(result.summary))
        return
    for case in range(min(result.store.cases, MAX_PANELS)):
        panel = BestOfPanel(result.store, result.summary, case)
        yield f"panel_case{case}", None, SpreadPanel(result.store, result.summary, case).figure()
        yield f"best_of_case{case}", None, panel.figure()
        if result.store.boxes(case):
            yield f"tumour_case{case}", f"the tumour of case {case}", tumour_figure(panel, result)
        for label in calibrated_labels(result.summary, case):
            bounds = WindowPanel(result.store, result.summary, case).bounds_figure(label)
            yield f"bounds_{file_name(label)}_case{case}", f"the bounds of {label} in case {case}", bounds
