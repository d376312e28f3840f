"""Start a run, or go on with a stored one."""

import logging
import shutil
import uuid
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from uqdiff.runs.chunks import chunk_grid
from uqdiff.runs.identity import Identity
from uqdiff.runs.manifest import SUMMARY, Manifest, is_run
from uqdiff.runs.record import CASES, CaseFile, Record
from uqdiff.runs.store import Store
from uqdiff.support.errors import UqdiffError
from uqdiff.support.files import LOCK, require_free

log = logging.getLogger(__name__)

SUPERSEDED = "superseded"
_OUTPUTS = (CASES, SUMMARY, "reference_maps.h5", "draws", "maps/*.h5")


def require_usable(path: Path, identity: Identity, figures: Iterable[str] = ()) -> None:
    """Refuse a folder that holds a run with other settings, or a user's files where a run would write.

    `figures` are the glob patterns of the figures that will be put there.
    """
    if not is_run(path):
        require_free(path, [*_OUTPUTS, *figures])
    elif conflicts := identity.conflicts(Store(path)):
        raise UqdiffError(
            f"{path} holds draws made with other settings ({'; '.join(conflicts[:3])}). "
            "To start afresh, change --out or delete that folder."
        )


def new_manifest(identity: Identity, case_counts: list[int], **fields: Any) -> Manifest:
    """Return the manifest that a command would give a new run. `fields` are the rest of `Manifest`'s."""
    return Manifest(
        identity=identity.of_run(case_counts[-1]),
        solvers=identity.solvers,
        case_counts=case_counts,
        id=uuid.uuid4().hex,
        chunk=chunk_grid(identity.settings["shape"]),
        **fields,
    )


def open_for_writing(
    path: Path, identity: Identity, manifest: Manifest, records: Callable[[int], Iterable[Record]]
) -> Store:
    """Return the run in `path`, with its cases written and the solvers of `manifest` entered.

    The caller must have claimed the folder. `records(first)` yields the cases from number `first` on.
    """
    require_usable(path, identity)
    if is_run(path):
        _set_aside_doubted(store := Store(path), identity)
        old = store.manifest
        from_start = {
            name: getattr(old, name) for name in ("id", "chunk", "data", "prior", "versions", "device")
        }
        asked = list(dict.fromkeys(old.asked + manifest.asked))
        manifest = replace(manifest, **from_start, solvers=old.solvers | manifest.solvers, asked=asked)
        if manifest.scoring != old.scoring:
            store.mark_outdated()
    _require_distinct_folders(path, list(manifest.solvers))
    cases = CaseFile(path, manifest.case_list)
    # The manifest appears just before the cases, so a folder with cases but no manifest is never our own.
    with cases.extended(records(len(cases))) if len(cases) < manifest.case_counts[-1] else nullcontext():
        manifest.write(path)
    return Store(path)


def _set_aside_doubted(store: Store, identity: Identity) -> None:
    shared = identity.doubts_about_all(store)
    if labels := list(store.manifest.solvers) if shared else identity.doubted_solvers(store):
        log.warning(
            "The code or state of %s is not known to be the same as when %s was drawn, so it is drawn again. "
            "The earlier draws are now in %s.",
            *(" and ".join(shared or labels), store.path, set_aside(store, labels, with_cases=bool(shared))),
        )


def set_aside(store: Store, labels: list[str], with_cases: bool = False) -> Path:
    """Move some solvers' draws to a run of their own below superseded/, so that nothing is lost."""
    aside = next(path for number in count(1) if not (path := store.path / SUPERSEDED / str(number)).exists())
    replace(store.manifest, asked=[label for label in store.labels if label in labels]).write(aside)
    own = [name for label in labels for name in (f"draws/{label}", f"maps/{label}.h5")]
    for name in (SUMMARY, *own, *([CASES] if with_cases else [])):
        if (store.path / name).exists():
            (aside / name).parent.mkdir(exist_ok=True)
            (store.path / name).rename(aside / name)
    if store.case_file.path.exists():
        shutil.copy(store.case_file.path, aside)
    return aside


def _require_distinct_folders(path: Path, labels: list[str]) -> None:
    """Labels name folders, and most file systems of macOS and Windows ignore case."""
    alike = [label for label in labels if [other.lower() for other in labels].count(label.lower()) > 1]
    if alike and (path / LOCK.upper()).exists():
        raise UqdiffError(f"The labels {' and '.join(alike)} would share a folder on this disk. Rename one.")
