"""Examine solvers against true posteriors, and set their scorecards beside the built-in solvers'."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from uqdiff import __version__
from uqdiff.commands.benchmark_options import BenchmarkPlan
from uqdiff.commands.evaluate import run_evaluation
from uqdiff.lightning.cluster import joined
from uqdiff.report.page import render
from uqdiff.report.pictures import save_both
from uqdiff.report.results import Result
from uqdiff.report.scorecard import FORMAT, Scorecard, stored_leaderboard
from uqdiff.report.scorecard_figures import scorecard_figures
from uqdiff.report.stamp import Stamp
from uqdiff.report.tables import paired
from uqdiff.report.tracking import Tracker, effective
from uqdiff.runs.store import Store
from uqdiff.support.files import digest, write_json

log = logging.getLogger(__name__)

RESULTS, PAGE = "benchmark.json", "index.html"
_OUTPUTS = (RESULTS, PAGE, "tables/*", "figures/*")


def run_benchmark(plan: BenchmarkPlan) -> dict[str, Any]:
    """Return the contents of benchmark.json. Processes other than a cluster job's first return nothing."""
    with joined(plan.options.device) as team, team.claim(plan.out):
        if team.leads:
            Stamp(plan.out, "benchmark").reserve(_OUTPUTS)
        folders: dict[str, dict[str, Path]] = {exam: {} for exam in plan.exams}
        for exam, parts in plan.exams.items():
            for name, evaluation in parts.items():
                log.info("\nThe exam %s", exam if name == exam else f"{exam}, {name}")
                folders[exam][name] = run_evaluation(evaluation, shown=False).path
        if not team.leads:
            return {}
        exams = {exam: [_result(*part) for part in parts.items()] for exam, parts in folders.items()}
        card = Scorecard(exams, stored_leaderboard())
        results = {"format": FORMAT, "suite": plan.suite, "seed": plan.options.seed, "version": __version__}
        results |= {"solvers": card.solvers, "built_in": card.built_in}
        log.info("\n%s\n", card.text())
        _write(plan, card, results)
    log.info("Results are in %s: %s, %s, tables/ and figures/.", plan.out, PAGE, RESULTS)
    return results


def _result(name: str, folder: Path) -> Result:
    store = Store(folder)
    return Result(store, store.summary(), name)


def _write(plan: BenchmarkPlan, card: Scorecard, results: Mapping[str, Any]) -> None:
    """Write the files and log to W&B, unless that has been done for these very results."""
    stamp = Stamp(plan.out, "benchmark", results, effective(plan.options.wandb))
    if stamp.holds:
        return
    stamp.clear()
    written = [write_json(plan.out / RESULTS, results)]
    tables = [*card.tables(), paired(card.results, ["distance"])]
    tables = [table for table in tables if table.rows]
    written += [path for table in tables for path in table.save(plan.out / "tables")]
    shown, logged = {}, {}
    for name, caption, figure in scorecard_figures(card):
        written += (paths := save_both(figure, plan.out / "figures" / name))
        shown[caption] = logged[f"figure/{name}"] = paths[0]
    about = f"The {plan.suite} suite, with seed {plan.options.seed}. Its images are synthetic."
    written.append(render("scorecard.html", plan.out / PAGE, shown, about=about, tables=tables))
    tracker = Tracker(
        plan.options.wandb,
        plan.out,
        id=digest([result.store.manifest["id"] for result in card.results], list(card.solvers)),
        name=f"benchmark-{plan.suite}",
        job_type="benchmark",
        tags=["synthetic"],
        config={"suite": plan.suite, "seed": plan.options.seed},
    )
    tracker.start()
    tracker.log({}, logged, tables={"scorecard": card.records()})
    tracker.finish()
    if not tracker.failed:
        stamp.write(written)
