"""Start a run, or go on with a stored one."""

import logging
import shutil
import uuid
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from itertools import count
from pathlib import Path
from typing import Any

from uqdiff.runs.chunks import chunk_grid
from uqdiff.runs.identity import Identity
from uqdiff.runs.manifest import FORMAT, MANIFEST, Manifest, is_run
from uqdiff.runs.record import CASES, CaseFile, Record
from uqdiff.runs.store import SUMMARY, Store
from uqdiff.support.errors import UqdiffError
from uqdiff.support.files import LOCK, require_free, write_json

log = logging.getLogger(__name__)

SUPERSEDED = "superseded"
_CHARTS = ("coverage", "subspace_variance", "accuracy_vs_uncertainty", "lesion_reliability")
_OUTPUTS = (CASES, SUMMARY, "reference_maps.h5", "draws", "maps/*.h5", "figures/*_case*.png")


def require_usable(path: Path, identity: Identity) -> None:
    """Refuse a folder that holds a run with other settings, or a user's files where a run would write."""
    if not is_run(path):
        require_free(path, [*_OUTPUTS, *(f"figures/{name}.png" for name in _CHARTS)])
    elif conflicts := identity.conflicts(Store(path)):
        raise UqdiffError(
            f"{path} holds draws made with other settings ({'; '.join(conflicts[:3])}). "
            "To start afresh, change --out or delete that folder."
        )


def open_for_writing(
    path: Path,
    identity: Identity,
    about: Manifest,
    request: Manifest,
    records: Callable[[int], Iterable[Record]],
) -> Store:
    """Return the run in `path`, with its cases written and the solvers of `identity` entered.

    The caller must have claimed the folder. `about` goes into the manifest of a new run. `request` holds the
    entries that this command sets, and `records(first)` yields the cases from number `first` on.
    """
    require_usable(path, identity)
    manifest = {"format": FORMAT, "id": uuid.uuid4().hex, "solvers": {}, "asked": [], "device": None, **about}
    manifest["chunk"] = chunk_grid(identity.settings["shape"])
    if is_run(path):
        manifest = (store := Store(path)).manifest
        _set_aside_doubted(store, identity)
    held = request["case_counts"][-1]
    merged = {"solvers": manifest["solvers"] | identity.solvers, "identity": identity.of_run(held)}
    manifest = (
        manifest | request | merged | {"asked": list(dict.fromkeys(manifest["asked"] + request["asked"]))}
    )
    _require_distinct_folders(path, list(manifest["solvers"]))
    cases = CaseFile(path, manifest["case_list"])
    # The manifest appears just before the cases, so a folder with cases but no manifest is never our own.
    with cases.extended(records(len(cases))) if len(cases) < held else nullcontext():
        write_json(path / MANIFEST, manifest)
    return Store(path)


def _set_aside_doubted(store: Store, identity: Identity) -> None:
    """Move the draws that are in doubt to a run of their own below superseded/, so that nothing is lost."""
    shared = identity.doubts_about_all(store)
    labels = list(store.manifest["solvers"]) if shared else identity.doubted_solvers(store)
    if not labels:
        return
    aside = next(path for number in count(1) if not (path := store.path / SUPERSEDED / str(number)).exists())
    log.warning(
        "The code or state of %s is not known to be the same as when %s was drawn, so it is drawn again. "
        "The earlier draws are now in %s.",
        *(" and ".join(shared or labels), store.path, aside),
    )
    (aside / "draws").mkdir(parents=True)
    kept: dict[str, Any] = {"asked": [label for label in store.labels if label in labels]}
    write_json(aside / MANIFEST, store.manifest | kept)
    for name in (SUMMARY, *(f"draws/{label}" for label in labels), *([CASES] if shared else [])):
        if (store.path / name).exists():
            (store.path / name).rename(aside / name)
    if store.case_file.path.exists():
        shutil.copy(store.case_file.path, aside)


def _require_distinct_folders(path: Path, labels: list[str]) -> None:
    """Labels name folders, and most file systems of macOS and Windows ignore case."""
    alike = [label for label in labels if [other.lower() for other in labels].count(label.lower()) > 1]
    if alike and (path / LOCK.upper()).exists():
        raise UqdiffError(f"The labels {' and '.join(alike)} would share a folder on this disk. Rename one.")
