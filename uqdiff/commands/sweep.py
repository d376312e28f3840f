"""Evaluate at each value of a setting, and plot the results against it."""

import logging
from dataclasses import replace
from pathlib import Path

from uqdiff.commands.evaluate import run_evaluation
from uqdiff.commands.sweep_options import SweepPlan
from uqdiff.lightning.cluster import joined
from uqdiff.report.panel import is_picture
from uqdiff.report.pictures import save_both
from uqdiff.report.results import open_results
from uqdiff.report.stamp import Stamp
from uqdiff.report.sweeps import sweep_figure, variance_maps
from uqdiff.report.tables import FULL, listing, notes
from uqdiff.support.files import write_json

log = logging.getLogger(__name__)

_OUTPUTS = [f"sweep.{end}" for end in ("md", "csv", "tex", "json", "png", "pdf")] + ["variance_maps.p??"]
_COLUMNS = (
    *FULL,
    "rmse",
    "variance_ratio",
    "spread_over_error",
    "crps",
    "denoiser_calls",
    "network_passes",
    "verdict",
)


def run_sweep(plan: SweepPlan) -> Path:
    for point in plan.points:
        for choice in point.plan.choices.values():
            choice.make()  # a bad last value is refused before the first is drawn
    with joined(plan.points[0].plan.options.device) as team, team.claim(plan.out):
        if team.leads:
            Stamp(plan.out, "sweep").reserve(_OUTPUTS)
        runs = []
        for point in plan.points:
            log.info("\n%s = %s", plan.axis, point.name)
            runs.append(run_evaluation(point.plan).path)
        if team.leads:
            _show(plan, runs)
    log.info("The sweep is in %s: sweep.png, with its table as sweep.md, .csv and .tex.", plan.out)
    return plan.out


def _show(plan: SweepPlan, runs: list[Path]) -> None:
    results = [replace(r, name=point.name) for r, point in zip(open_results(runs), plan.points, strict=True)]
    stamp = Stamp(plan.out, "sweep", plan.axis, [(result.name, result.summary) for result in results])
    if stamp.holds:
        return
    stamp.clear()
    values = [point.values for point in plan.points]
    caption = f"{' and '.join(dict.fromkeys(r.task for r in results))} against {plan.axis}."
    written = listing("sweep", caption, results, _COLUMNS, notes(results), plan.axis).save(plan.out)
    written += save_both(sweep_figure(results, plan.axis, values), plan.out / "sweep")
    if all(is_picture(result.store) for result in results):
        written += save_both(variance_maps(results, plan.axis), plan.out / "variance_maps")
    points = [{"value": result.name, "run": run.name} for result, run in zip(results, runs, strict=True)]
    stamp.write([*written, write_json(plan.out / "sweep.json", {"setting": plan.axis, "points": points})])
