"""The end of `evaluate` and of `score`: score the draws, print the table, plot and log."""

import logging
from collections.abc import Callable

from uqdiff.metrics.ensemble import Ensemble
from uqdiff.metrics.table import Scores
from uqdiff.report.publish import publish
from uqdiff.report.stamp import Stamp
from uqdiff.report.terminal import format_error_bars, format_table
from uqdiff.report.tracking import Mode, effective
from uqdiff.runs.store import SUMMARY, Store
from uqdiff.runs.summary import entries_of, summarise
from uqdiff.tasks.scanner import Scanner

log = logging.getLogger(__name__)


def finish(
    store: Store,
    scanner: Scanner,
    labels: list[str] | None,
    mode: Mode | None,
    more: Callable[[Ensemble], Scores] | None = None,
) -> None:
    """Nothing is made again if it has been made from exactly these draws.

    `labels` are the solvers to log. With None the draws are only scored. `more` adds scores to each case.
    """
    stamp = Stamp(store.path, "evaluate", store.state(), labels, effective(mode), bool(more))
    summary = store.summary() if stamp.holds else summarise(store, scanner, more)
    if labels is not None:
        log.info("\n%s\n", format_table(summary))
        if error_bars := format_error_bars(store, summary):
            log.info("%s\n", error_bars)
    if (
        not stamp.holds
        and (figures := [] if labels is None else publish(store, summary, labels, mode)) is not None
    ):
        maps = [store.maps_path(label) for label in (None, *entries_of(summary))]
        stamp.write([store.path / SUMMARY, *maps, *figures])
    if labels is not None:
        log.info("Results are in %s: summary.json, figures/ and maps/.", store.path)
