"""Tables, figures and a page from stored runs. No solver is run."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from uqdiff.metrics.table import METRICS, built_in_metrics, metrics_of
from uqdiff.options import ReportOptions
from uqdiff.reporting.figures import Place, patterns, save_figures
from uqdiff.reporting.page import PAGE, write_page
from uqdiff.reporting.publish import files_of, save_table
from uqdiff.reporting.results import Result, cautions, open_results, prior_notices
from uqdiff.reporting.tables import Choice, all_tables, extra_names
from uqdiff.support.errors import UqdiffError, choose
from uqdiff.support.files import claimed, digest
from uqdiff.support.stamp import Stamp
from uqdiff.support.user_code import is_import_path

log = logging.getLogger(__name__)

_TABLES = ["results.*", "settings.*", "calibration.*", "accuracy.*", "pairs.*", "table[2-6].*"]
_TABLES += ["tissues_*", "regions_*", "lesions_*", "spots_*"]


def run_report(options: ReportOptions) -> Path:
    results = open_results(options.runs)
    if options.solver:
        results = _with_solvers(results, options.solver)
    labels = {label: None for result in results for label in result.summary["solvers"]}
    choice = Choice(
        metrics=[_metric(results, name) for name in options.metric or ()],
        against=options.against and choose("solver", options.against, labels),
    )
    for caution in [*prior_notices(results), *cautions(results)]:
        log.warning(caution)
    selection = [options.solver, choice] if options.solver or choice != Choice() else []
    out = options.out or Path(
        "reports", digest([result.store.manifest.id for result in results], *selection)[:8]
    )
    with claimed(out):
        inputs = [(result.name, digest(result.summary)) for result in results]
        stamp = Stamp(out, "report", inputs, selection, options.tables_only)
        stamp.reserve([PAGE, *(f"tables/{name}" for name in _TABLES), *patterns(Place.REPORT)])
        if not stamp.holds:
            stamp.clear()
            tables = list(all_tables(results, choice))
            written = [path for table in tables for path in save_table(table, out / "tables")]
            if not options.tables_only:
                figures = save_figures(Place.REPORT, out, results)
                written += [*files_of(figures), write_page(out / PAGE, results, tables, figures)]
            stamp.write(written)
    for name in extra_names(results):
        if not metrics_of(*(result.summary for result in results))[name].best:
            log.info("%s has no arrow and no bold, since it has no attribute higher_is_better.", name)
    made = "tables/" if options.tables_only else f"{PAGE}, tables/ and figures/"
    log.info("The report is in %s: %s. The table for a paper is tables/results.tex.", out, made)
    return out


def _with_solvers(results: Sequence[Result], names: Sequence[str]) -> list[Result]:
    """Keep these solvers, in this order, and only the runs that have one of them."""
    known = {label: None for result in results for label in result.entries}
    labels, kept = [choose("solver", name, known) for name in names], []
    for result in results:
        if solvers := {label: result.entries[label] for label in labels if label in result.entries}:
            exact = result.summary["exact"] and result.summary["exact"] | {"sampler": solvers.get("exact")}
            result.store.labels = [label for label in solvers if label in result.store.labels]
            kept.append(replace(result, summary=result.summary | {"solvers": solvers, "exact": exact}))
    return kept


def _metric(results: Sequence[Result], name: str) -> str:
    """Return the key in the summaries of a metric, which may be given as `evaluate` takes it."""
    keys = {own: own for own in extra_names(results)}
    built_in = {short: metric.name for short, metric in built_in_metrics().items()}
    keys = {key: key for key, metric in METRICS.items() if metric.heading} | built_in | keys
    own = name.rpartition(":")[2] if is_import_path(name) else name
    if own not in keys and (own == "lpips" or is_import_path(name)):
        path = results[0].store.path
        raise UqdiffError(
            f"These runs have no {own} yet. Add it with: uqdiff evaluate --out {path} --metric {name}"
        )
    key = keys[choose("metric", own, keys)]
    if not any(entry.get(key) is not None for result in results for entry in result.entries.values()):
        raise UqdiffError(f"No solver of these runs has a value of {name}. Leave it out of --metric.")
    return key
