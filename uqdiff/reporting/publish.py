"""Write what a finished command shows: its tables, figures and page, and its record in W&B."""

import logging
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from uqdiff.metrics.table import pooled_by
from uqdiff.options import BenchmarkOptions
from uqdiff.reporting.figures import Place, Saved, patterns, save_figures
from uqdiff.reporting.latex import latex
from uqdiff.reporting.lesions import planning_table
from uqdiff.reporting.notebook import BenchmarkResults
from uqdiff.reporting.page import PAGE, render
from uqdiff.reporting.results import Result, open_results
from uqdiff.reporting.scorecard import FORMAT, Scorecard
from uqdiff.reporting.scorecard_views import as_records, as_tables
from uqdiff.reporting.table_formats import Table, comma_separated, markdown
from uqdiff.reporting.tables import FULL, extra_names, listing, notes, paired
from uqdiff.reporting.terminal import as_text
from uqdiff.reporting.wandb import Mode, Tracker, effective, say_how_to_sync
from uqdiff.runs.store import Store
from uqdiff.support import VERSION
from uqdiff.support.files import digest, write_json, write_text
from uqdiff.support.stamp import Stamp

log = logging.getLogger(__name__)

RESULTS = "benchmark.json"
_SWEEP_COLUMNS = [*FULL, "rmse", "variance_ratio", "spread_over_error", "crps"]
_SWEEP_COLUMNS += ["denoiser_calls", "network_passes", "verdict"]


def publish_run(
    store: Store, summary: dict[str, Any], labels: Iterable[str], mode: Mode | None
) -> list[Path] | None:
    """Plot the figures, and log each of `labels` as a W&B run. Returns the files, or None if W&B failed."""
    figures, logged = save_figures(Place.RUN, store.path, [Result(store, summary, summary["task"])]), []
    for label in labels:
        images = {one.key: one.files[0] for one in figures if one.solver in ("", label)}
        logged.append(_track(store, summary, label, images, mode))
    return files_of(figures) if all(logged) else None


def save_table(table: Table, folder: Path) -> list[Path]:
    texts = {"md": markdown(table), "csv": comma_separated(table), "tex": latex(table)}
    return [write_text(folder / f"{table.name}.{suffix}", text) for suffix, text in texts.items()]


def files_of(figures: Iterable[Saved]) -> list[Path]:
    return [path for figure in figures for path in figure.files]


def _track(
    store: Store, summary: dict[str, Any], label: str, images: dict[str, Path], mode: Mode | None
) -> bool:
    """Log one solver, and tell whether W&B took it. An offline record replaces the solver's earlier one."""
    entry, run_id = summary["solvers"][label], store.manifest.short_id + digest(label)[:8]
    common = {"task": summary["task"], "solver": label, "family": entry["family"]}
    common["synthetic"] = summary["synthetic"]
    config = common | {key: summary[key] for key in ("cases", "draws", "seed", "settings")}
    config |= {"data": store.manifest.anonymous_data, "prior": _anonymous_prior(store)}
    tracker = Tracker(
        mode,
        store.path,
        id=run_id,
        name=f"{summary['task']}-{label}",
        group=f"{summary['task']}-{store.manifest.short_id}",
        job_type="evaluate",
        tags=["synthetic"] if summary["synthetic"] else [],
        config=config | {"hyperparameters": entry["hyperparameters"]},
    )
    values = {metric.name: entry[metric.name] for metric in pooled_by("number", "rms", "run")}
    values |= {name: entry.get(name) for name in summary.get("metrics", ())}
    values["prior_fits"] = summary["prior_fits"]
    values |= {f"baseline_{name}": summary["baseline"][name] for name in ("psnr", "ssim")}
    values |= {f"tv_{name}": summary["tv"][name] for name in ("psnr", "ssim") if summary.get("tv")}
    earlier = list(store.path.glob(f"wandb/offline-run-*-{run_id}*"))
    tracker.start()
    tracker.log(values, images, tables={"results": [common | values]})
    tracker.finish()
    if len(list(store.path.glob(f"wandb/offline-run-*-{run_id}*"))) > len(earlier) and not tracker.failed:
        for outdated in earlier:
            shutil.rmtree(outdated)
    return not tracker.failed


def _anonymous_prior(store: Store) -> dict[str, Any] | None:
    """A prior of the user's goes by its hash, since its source is a path."""
    if not (prior := store.manifest.prior) or prior["source"].startswith("built-in"):
        return prior
    return prior | {"source": store.manifest.identity["prior_hash"]}


def reserve_sweep(out: Path) -> None:
    tables = [f"{name}.{end}" for name in ("sweep", "planning") for end in ("md", "csv", "tex")]
    Stamp(out, "sweep").reserve([*tables, "sweep.json", *patterns(Place.SWEEP)])


def publish_sweep(out: Path, axis: str, points: Sequence[tuple[Path, str, tuple[Any, ...]]]) -> None:
    """`points` holds each run's folder, its name, and its values of the swept keys."""
    runs, names, values = zip(*points, strict=True)
    results = [replace(result, name=name) for result, name in zip(open_results(runs), names, strict=True)]
    if planning := planning_table(results, axis):
        log.info(
            "\n%s\n\nThis table is planning.md, .csv and .tex, and its chart planning.png.", as_text(planning)
        )
    stamp = Stamp(out, "sweep", axis, [(result.name, result.summary) for result in results])
    if stamp.holds:
        return
    stamp.clear()
    caption = f"{' and '.join(dict.fromkeys(r.task for r in results))} against {axis}."
    written = save_table(
        listing("sweep", caption, results, [*_SWEEP_COLUMNS, *extra_names(results)], notes(results), axis),
        out,
    )
    written += save_table(planning, out) if planning else []
    written += files_of(save_figures(Place.SWEEP, out, results, (axis, values)))
    listed = [{"value": name, "run": run.name} for name, run in zip(names, runs, strict=True)]
    stamp.write([*written, write_json(out / "sweep.json", {"setting": axis, "points": listed})])


def reserve_benchmark(out: Path) -> None:
    Stamp(out, "benchmark").reserve([RESULTS, PAGE, "tables/*", *patterns(Place.BENCHMARK)])


def publish_benchmark(out: Path, card: Scorecard, options: BenchmarkOptions) -> BenchmarkResults:
    """Return the contents of benchmark.json. Nothing is written again for the very same results."""
    about = {"suite": options.suite, "seed": options.seed}
    results = {"format": FORMAT, **about, "version": VERSION}
    results |= {"solvers": card.solvers, "built_in": card.built_in}
    run_id = digest([result.store.manifest.id for result in card.results], list(card.solvers))
    stamp = Stamp(out, "benchmark", results, effective(options.wandb))
    if not stamp.holds:
        stamp.clear()
        tables = [
            table for table in (*as_tables(card), paired(card.results, ["distance", "crps"])) if table.rows
        ]
        written = [
            write_json(out / RESULTS, results),
            *(path for t in tables for path in save_table(t, out / "tables")),
        ]
        sparse_first = sorted(card.results, key=lambda result: result.name != "sparse")
        figures = save_figures(Place.BENCHMARK, out, sparse_first, card)
        run = card.results[0]
        subject = f"The prior {run.summary['prior']['source']} on the task {run.task}"
        subject = f"The {options.suite} suite" if options.prior is None else subject
        opening = f"{subject}, with seed {options.seed}. The images are synthetic."
        written.append(render("scorecard.html", out / PAGE, figures, about=opening, tables=tables))

        tracker = Tracker(
            options.wandb,
            out,
            id=run_id,
            name=f"benchmark-{options.suite}",
            job_type="benchmark",
            tags=["synthetic"],
            config=about,
        )
        tracker.start()
        tracker.log({}, {one.key: one.files[0] for one in figures}, tables={"scorecard": as_records(card)})
        tracker.finish()
        if not tracker.failed:
            stamp.write([*written, *files_of(figures)])
    log.info("Results are in %s: %s, %s, tables/ and figures/.", out, PAGE, RESULTS)
    say_how_to_sync(out, run_id)
    return BenchmarkResults.of(results, card, out)
