"""Draw a run's figures and log its results: one W&B run per solver, grouped by run folder."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from uqdiff.files import digest
from uqdiff.report.panel import Panel
from uqdiff.report.summary import FIGURES
from uqdiff.report.tracking import Mode, Tracker
from uqdiff.store.run import Store

MAX_PANELS = 8
_COLUMNS = (*FIGURES, "draws", "failed_draws", "denoiser_calls", "seconds")


def publish(store: Store, summary: dict[str, Any], labels: Iterable[str], mode: Mode | None) -> None:
    images = _draw_figures(store, summary)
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
        figures = {name: entry[name] for name in _COLUMNS} | baseline
        tracker.start()
        tracker.log(figures, images[label], tables={"results": [common | figures]})
        tracker.finish()


def _draw_figures(store: Store, summary: dict[str, Any]) -> dict[str, dict[str, Path]]:
    """The pictures for each solver's W&B run, by key."""
    images: dict[str, dict[str, Path]] = {label: {} for label in summary["solvers"]}
    for case in range(min(store.cases, MAX_PANELS)):
        panel = Panel(store, summary, case)
        path = panel.save()
        for label, pictures in images.items():
            pictures[f"panel/case{case}"] = path
            if label in panel.variance:
                pictures[f"variance_map/case{case}"] = panel.save_variance_map(label)
    return images
