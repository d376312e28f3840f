"""Show a run's results: the table, the figures, and one W&B run per solver, grouped by run folder."""

import logging
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from uqdiff.files import digest
from uqdiff.report.charts import accuracy_chart, coverage_chart, subspace_chart
from uqdiff.report.entry import NUMBERS
from uqdiff.report.panel import Panel
from uqdiff.report.pictures import save_figure
from uqdiff.report.summary import rows
from uqdiff.report.table import format_table
from uqdiff.report.tracking import Mode, Tracker
from uqdiff.store.run import Store

log = logging.getLogger(__name__)

MAX_PANELS = 8
MIN_PICTURE_SIDE = 8  # anything smaller is a vector, and gets charts in place of panels


def publish(store: Store, summary: dict[str, Any], labels: Iterable[str], mode: Mode | None) -> None:
    log.info("\n%s\n", format_table(summary))
    is_picture = min(store.identity["shape"][1:]) >= MIN_PICTURE_SIDE
    images = _panels(store, summary) if is_picture else _charts(store, summary)
    baseline = {f"baseline_{name}": summary["baseline"][name] for name in ("psnr", "ssim")}
    for label in labels:
        entry = summary["solvers"][label]
        common = {"task": summary["task"], "solver": label, "family": entry["family"]}
        common["synthetic"] = summary["synthetic"]
        config = common | {
            key: summary[key] for key in ("cases", "draws", "seed", "data", "prior", "settings")
        }
        tracker = Tracker(
            mode,
            store.path,
            id=digest(store.manifest["id"], label),
            name=f"{summary['task']}-{label}",
            group=store.path.resolve().name,
            job_type="evaluate",
            tags=["synthetic"] if summary["synthetic"] else [],
            config=config | {"hyperparameters": entry["hyperparameters"]},
        )
        figures = {name: entry[name] for name in (*NUMBERS, "verdict")} | baseline
        tracker.start()
        tracker.log(figures, images[label], tables={"results": [common | figures]})
        tracker.finish()
    log.info("Results are in %s: summary.json, figures/ and maps/.", store.path)


def _panels(store: Store, summary: dict[str, Any]) -> dict[str, dict[str, Path]]:
    """The pictures for each solver's W&B run, by key."""
    images: dict[str, dict[str, Path]] = {label: {} for label in summary["solvers"]}
    for case in range(min(store.cases, MAX_PANELS)):
        panel = Panel(store, summary, case)
        path = panel.save()
        for label, pictures in images.items():
            pictures[f"panel/case{case}"] = path
            if label in panel.maps:
                pictures[f"variance_map/case{case}"] = panel.save_map(label, "variance")
                pictures[f"mean_map/case{case}"] = panel.save_map(label, "mean")
    return images


def _charts(store: Store, summary: dict[str, Any]) -> dict[str, dict[str, Path]]:
    def has(key: str) -> bool:
        return any(entry[key] is not None for entry in rows(summary).values())

    charts = (
        {"coverage": coverage_chart, "accuracy_vs_uncertainty": accuracy_chart} if has("coverage") else {}
    )
    charts |= {"subspace_variance": subspace_chart} if has("null_over_observed") else {}
    paths = {
        name: save_figure(chart(summary), store.path / "figures" / f"{name}.png")
        for name, chart in charts.items()
    }
    return {label: {f"figure/{name}": path for name, path in paths.items()} for label in summary["solvers"]}
