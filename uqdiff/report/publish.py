"""Show a scored run: its figures on disk, and one W&B run for each solver, grouped by run folder."""

import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from uqdiff.metrics.table import pooled_by
from uqdiff.report.best_of import BestOfPanel
from uqdiff.report.charts import toy_charts
from uqdiff.report.lesions import reliability_figure
from uqdiff.report.panel import MAX_PANELS, is_picture
from uqdiff.report.pictures import save_figure
from uqdiff.report.spread import SpreadPanel
from uqdiff.report.tracking import Mode, Tracker
from uqdiff.report.windows import WindowPanel, calibrated_labels
from uqdiff.runs.store import Store
from uqdiff.support.files import digest

Images = dict[str, dict[str, Path]]  # by solver, then by W&B key


def publish(
    store: Store, summary: dict[str, Any], labels: Iterable[str], mode: Mode | None
) -> list[Path] | None:
    """Plot the figures and log the solvers `labels`. Returns the figures' files, or None if W&B failed."""
    images = _panels(store, summary) if is_picture(store) else _charts(store, summary)
    logged = [_track(store, summary, label, images[label], mode) for label in labels]
    return [path for own in images.values() for path in own.values()] if all(logged) else None


def _track(
    store: Store, summary: dict[str, Any], label: str, images: dict[str, Path], mode: Mode | None
) -> bool:
    """Log one solver, and tell whether W&B took it. An offline record replaces the solver's earlier one."""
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
    values = {metric.name: entry[metric.name] for metric in pooled_by("number", "rms", "run")}
    values["prior_fits"] = summary["prior_fits"]
    values |= {f"baseline_{name}": summary["baseline"][name] for name in ("psnr", "ssim")}
    earlier = list(store.path.glob(f"wandb/offline-run-*-{run_id}*"))
    tracker.start()
    tracker.log(values, images, tables={"results": [common | values]})
    tracker.finish()
    if len(list(store.path.glob(f"wandb/offline-run-*-{run_id}*"))) > len(earlier) and not tracker.failed:
        for outdated in earlier:
            shutil.rmtree(outdated)
    return not tracker.failed


def _panels(store: Store, summary: dict[str, Any]) -> Images:
    images: Images = {label: {} for label in summary["solvers"]}
    for case in range(min(store.cases, MAX_PANELS)):
        panel, path = BestOfPanel(store, summary, case), SpreadPanel(store, summary, case).save()
        for label, pictures in images.items():
            pictures[f"panel/case{case}"] = path
            if label in panel.maps:
                pictures[f"variance_map/case{case}"] = panel.save_map(label, "variance")
                pictures[f"mean_map/case{case}"] = panel.save_map(label, "mean")
        for label in calibrated_labels(summary, case):
            bounds = WindowPanel(store, summary, case).bounds_figure(label)
            images[label][f"bounds/case{case}"] = save_figure(
                bounds, path.with_name(f"bounds_{label}_case{case}.png")
            )
    if figure := reliability_figure([summary]):
        path = save_figure(figure, store.path / "figures" / "lesion_reliability.png")
        images = {label: pictures | {"figure/lesion_reliability": path} for label, pictures in images.items()}
    return images


def _charts(store: Store, summary: dict[str, Any]) -> Images:
    paths = {
        f"figure/{name}": save_figure(figure, store.path / "figures" / f"{name}.png")
        for name, figure in toy_charts(summary)
    }
    return dict.fromkeys(summary["solvers"], paths)
