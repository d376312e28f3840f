"""Show a run's results: the table, the figures, and one W&B run per solver, grouped by run folder."""

import logging
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from uqdiff.experiment import Experiment
from uqdiff.files import digest
from uqdiff.report.charts import toy_charts
from uqdiff.report.entry import NUMBERS
from uqdiff.report.panel import MAX_PANELS, Panel, is_picture
from uqdiff.report.pictures import save_figure
from uqdiff.report.stamp import Stamp
from uqdiff.report.summary import maps_path, rows, summarise
from uqdiff.report.terminal import format_table
from uqdiff.report.tracking import Mode, Tracker, effective
from uqdiff.store.run import SUMMARY, Store

log = logging.getLogger(__name__)

Images = dict[str, dict[str, Path]]  # by solver, then by W&B key


def publish(store: Store, experiment: Experiment, labels: Iterable[str], mode: Mode | None) -> None:
    """Score and show the run, unless that has been done for exactly these draws."""
    labels = list(labels)
    stamp = Stamp(store.path, "evaluate", store.fingerprint(), labels, effective(mode))
    summary = store.summary() if stamp.holds else summarise(store, experiment)
    log.info("\n%s\n", format_table(summary))
    if not stamp.holds:
        images = _panels(store, summary) if is_picture(store) else _charts(store, summary)
        if all([_track(store, summary, label, images[label], mode) for label in labels]):  # noqa: C419
            maps = [maps_path(store, label) for label in (None, *rows(summary))]
            stamp.write([store.path / SUMMARY, *maps, *(p for own in images.values() for p in own.values())])
    log.info("Results are in %s: summary.json, figures/ and maps/.", store.path)


def _track(
    store: Store, summary: dict[str, Any], label: str, images: dict[str, Path], mode: Mode | None
) -> bool:
    """Returns whether W&B took it. An offline record replaces the solver's earlier one."""
    entry, run_id = summary["solvers"][label], digest(store.manifest["id"], label)
    common = {"task": summary["task"], "solver": label, "family": entry["family"]}
    common["synthetic"] = summary["synthetic"]
    config = common | {key: summary[key] for key in ("cases", "draws", "seed", "data", "prior", "settings")}
    tracker = Tracker(
        mode,
        store.path,
        id=run_id,
        name=f"{summary['task']}-{label}",
        group=f"{summary['task']}-{store.manifest['id'][:8]}",
        job_type="evaluate",
        tags=["synthetic"] if summary["synthetic"] else [],
        config=config | {"hyperparameters": entry["hyperparameters"]},
    )
    figures = {name: entry[name] for name in (*NUMBERS, "verdict")}
    figures |= {f"baseline_{name}": summary["baseline"][name] for name in ("psnr", "ssim")}
    earlier = list(store.path.glob(f"wandb/offline-run-*-{run_id}*"))
    tracker.start()
    tracker.log(figures, images, tables={"results": [common | figures]})
    tracker.finish()
    if len(list(store.path.glob(f"wandb/offline-run-*-{run_id}*"))) > len(earlier) and not tracker.failed:
        for outdated in earlier:
            shutil.rmtree(outdated)
    return not tracker.failed


def _panels(store: Store, summary: dict[str, Any]) -> Images:
    images: Images = {label: {} for label in summary["solvers"]}
    for case in range(min(store.cases, MAX_PANELS)):
        panel = Panel(store, summary, case)
        path = panel.save()
        for label, pictures in images.items():
            pictures[f"panel/case{case}"] = path
            if label in panel.maps:
                pictures[f"variance_map/case{case}"] = panel.save_map(label, "variance")
                pictures[f"mean_map/case{case}"] = panel.save_map(label, "mean")
    return images


def _charts(store: Store, summary: dict[str, Any]) -> Images:
    paths = {
        f"figure/{name}": save_figure(figure, store.path / "figures" / f"{name}.png")
        for name, figure in toy_charts(summary)
    }
    return dict.fromkeys(summary["solvers"], paths)
