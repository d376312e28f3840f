"""The end of `evaluate` and of `score`: score the draws, print the table, plot and log."""

import logging

from uqdiff.metrics.context import Context
from uqdiff.reporting.brief import format_brief, is_brief, next_step
from uqdiff.reporting.publish import publish_run
from uqdiff.reporting.stamp import Stamp
from uqdiff.reporting.terminal import format_error_bars, format_table
from uqdiff.reporting.wandb import Mode, effective
from uqdiff.runs.manifest import SUMMARY
from uqdiff.runs.store import Store, entries_of
from uqdiff.scoring import summarise
from uqdiff.tasks.cases import CaseBuilder

log = logging.getLogger(__name__)


def finish(
    store: Store, builder: CaseBuilder, labels: list[str] | None, mode: Mode | None, context: Context
) -> None:
    """Nothing is made again if it has been made from exactly these draws.

    `labels` are the solvers to log. With None the draws are only scored.
    """
    stamp = Stamp(store.path, "evaluate", store.state(), labels, effective(mode))
    summary = store.summary() if stamp.holds else summarise(store, builder, context)
    if labels is not None:
        log.info(
            "\n%s\n", format_brief(store, summary) if is_brief(store, summary) else format_table(summary)
        )
        if error_bars := format_error_bars(store, summary):
            log.info("%s\n", error_bars)
    if not stamp.holds:
        figures = [] if labels is None else publish_run(store, summary, labels, mode)
        if figures is not None:
            maps = [store.maps_path(label) for label in (None, *entries_of(summary))]
            stamp.write([store.path / SUMMARY, *maps, *figures])
    if labels is not None:
        log.info("Results are in %s: summary.json, figures/ and maps/.", store.path)
        if is_brief(store, summary):
            log.info("%s", next_step(store, summary))
