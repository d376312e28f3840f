"""Tables, figures and a page from stored runs. No solver is run."""

import logging
from collections.abc import Sequence
from pathlib import Path

from uqdiff.reporting.figures import Place, patterns, save_figures
from uqdiff.reporting.page import PAGE, write_page
from uqdiff.reporting.publish import files_of
from uqdiff.reporting.results import cautions, open_results, prior_notices
from uqdiff.reporting.stamp import Stamp
from uqdiff.reporting.tables import all_tables
from uqdiff.support.files import claimed, digest

log = logging.getLogger(__name__)

_TABLES: tuple[str, ...] = (
    "calibration.*",
    "accuracy.*",
    "pairs.*",
    "table[2-6].*",
    "tissues_*",
    "regions_*",
)
_TABLES += ("lesions_*", "spots_*")


def run_report(runs: Sequence[Path], out: Path | None) -> Path:
    results = open_results(runs)
    for caution in [*prior_notices(results), *cautions(results)]:
        log.warning(caution)
    out = out or Path("reports", digest([result.store.manifest.id for result in results])[:8])
    with claimed(out):
        stamp = Stamp(out, "report", [(result.name, digest(result.summary)) for result in results])
        stamp.reserve([PAGE, *(f"tables/{name}" for name in _TABLES), *patterns(Place.REPORT)])
        if not stamp.holds:
            stamp.clear()
            tables = list(all_tables(results))
            written = [path for table in tables for path in table.save(out / "tables")]
            figures = save_figures(Place.REPORT, out, results)
            stamp.write([*written, *files_of(figures), write_page(out / PAGE, results, tables, figures)])
    log.info("The report is in %s: %s, tables/ and figures/.", out, PAGE)
    return out
