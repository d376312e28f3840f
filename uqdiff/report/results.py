"""Stored runs as a report reads them, and the reasons why some cannot be compared."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Any

from uqdiff import configs
from uqdiff.errors import UqdiffError
from uqdiff.experiment import Experiment
from uqdiff.files import claimed
from uqdiff.modalities import MODALITIES
from uqdiff.report.summary import maps_path, rows, summarise
from uqdiff.store.run import MANIFEST, SUMMARY, Store
from uqdiff.tasks import MEASUREMENTS

log = logging.getLogger(__name__)

MAX_RUNS = 100


@dataclass(frozen=True)
class Result:
    store: Store
    summary: dict[str, Any]
    name: str  # the task's, with the folder's where a report has the task twice

    @property
    def task(self) -> str:
        return str(self.summary["task"])

    @property
    def modality(self) -> str:
        return str(self.store.identity["task"]["modality"])

    @property
    def heading(self) -> str:
        return self.name + (" (synthetic)" if self.summary["synthetic"] else "")

    @property
    def entries(self) -> dict[str, Any]:
        return rows(self.summary)


def open_results(paths: Sequence[Path]) -> list[Result]:
    """Each path is a run, or a folder with runs below it."""
    folders: dict[Path, Path] = {}
    for path in paths:
        found = [path] if (path / MANIFEST).exists() else sorted(p.parent for p in path.rglob(MANIFEST))
        if not found:
            raise UqdiffError(f"{path} {'holds no run' if path.exists() else 'does not exist'}.")
        folders |= {folder.resolve(): folder for folder in found}
    if len(folders) > MAX_RUNS:
        raise UqdiffError(f"That is {len(folders)} runs, and the limit for a report is {MAX_RUNS}.")
    stores = [Store(folder) for folder in folders.values()]
    tasks, seen = Counter(store.identity["task"]["name"] for store in stores), Counter[str]()
    results = []
    for store in stores:
        name, folder = store.identity["task"]["name"], store.path.resolve().name
        if tasks[name] > 1:
            name = folder if folder.startswith(name) else f"{name} [{folder}]"
        seen[name] += 1
        results.append(Result(store, _summary(store), name + (f" {seen[name]}" if seen[name] > 1 else "")))
    return results


def _summary(store: Store) -> dict[str, Any]:
    """The stored one. If the run was interrupted, or has lost its maps, its draws are scored first."""
    held = {label: store.chunks(label).complete(store.draws) for label in store.manifest["solvers"]}
    if not any(held[label] >= 2 for label in store.labels):
        raise UqdiffError(f"No solver has finished in {store.path}. Run its command again to resume.")
    if (store.path / SUMMARY).exists():
        summary = store.summary()
        scored = {label: entry["draws"] for label, entry in rows(summary).items()}
        whole = all(maps_path(store, label).exists() for label in (None, *scored))
        if whole and scored == {label: draws for label, draws in held.items() if draws >= 2}:
            return summary
    task = dict(store.identity["task"])
    _, modality = task.pop("name"), task.pop("modality")
    if modality not in MODALITIES or store.identity["own_operator"]:
        raise UqdiffError(f"{store.path} is unfinished and needs your operator. Run its command again.")
    log.info("Scoring the draws in %s.", store.path)
    shape = tuple(store.identity["shape"])
    with claimed(store.path):
        return summarise(store, Experiment(MODALITIES[modality], MEASUREMENTS[modality](**task), shape))


def cautions(results: Sequence[Result]) -> list[str]:
    """A sentence for each unfinished run, and for each pair of one modality that is not like for like."""
    found = []
    for result in results:
        held = {label: result.entries.get(label, {}).get("draws", 0) for label in result.store.labels}
        if short := [f"{label} has {draws}" for label, draws in held.items() if draws < result.store.draws]:
            found.append(f"{result.name} is unfinished: of {result.store.draws} draws, {', '.join(short)}.")
    for a, b in combinations(results, 2):
        if a.modality == b.modality and (reasons := list(_unlike(a, b))):
            found.append(f"{a.name} and {b.name} are not comparable: {', '.join(reasons)}.")
    return found


def _unlike(a: Result, b: Result) -> Iterator[str]:
    """Two tasks may differ in what their presets differ in, such as the acceleration or the data set."""
    first, second = a.store.identity, b.store.identity
    presets = [configs.load("tasks", r.task) if r.task in configs.names("tasks") else {} for r in (a, b)]
    if presets[0].get("dataset") == presets[1].get("dataset"):
        if first["data_hash"] != second["data_hash"] or first["cases"] != second["cases"]:
            yield "other cases"
    elif a.summary["synthetic"] != b.summary["synthetic"]:
        yield "synthetic against real cases"
    if first.get("prior_hash") != second.get("prior_hash"):
        yield "another prior"
    for key, value in first["task"].items():
        meant = [preset.get("task", {}).get(key) for preset in presets]
        other = second["task"].get(key)
        if key != "name" and value != other and [value, other] != meant:
            yield f"task.{key} {value} against {other}"
    if first["seed"] != second["seed"]:
        yield "another seed, so other measurement noise"
    if a.store.draws != b.store.draws:
        yield f"K = {a.store.draws} against {b.store.draws}, which moves maxima and coverage"
