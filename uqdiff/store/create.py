"""Start a run, or join one whose draws this command would not alter."""

import uuid
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import h5py
from numpy.typing import NDArray

from uqdiff.errors import UqdiffError
from uqdiff.files import atomic, write_json
from uqdiff.settings import differences
from uqdiff.store.chunks import chunk_grid
from uqdiff.store.run import CASES, FORMAT, MANIFEST, Store


def open_for_writing(
    path: Path,
    identity: dict[str, Any],
    about: dict[str, Any],
    solvers: dict[str, Any],
    draws: int,
    arrays: Callable[[], Mapping[str, NDArray[Any]]],
) -> Store:
    """The run in `path`, with `solvers` entered. The caller must have claimed the folder.

    `identity` is everything but the solver that decides a draw. `about` is kept for the record.
    """
    if (path / MANIFEST).exists():
        store = Store(path)
        manifest = store.manifest
        changes = list(differences(store.identity, identity))
        for label, entry in solvers.items():
            if label in manifest["solvers"] and not store.chunks(label).empty:
                changes += differences(manifest["solvers"][label], entry, f"solvers.{label}")
        if changes:
            raise UqdiffError(
                f"{path} holds draws made with other settings ({'; '.join(changes[:3])}). "
                "To start afresh, change --out or delete that folder."
            )
    elif (path / "draws").exists():
        raise UqdiffError(f"{path} holds draws but no {MANIFEST} to say how they were made. Change --out.")
    else:
        (path / CASES).unlink(missing_ok=True)
        manifest = {"format": FORMAT, "id": uuid.uuid4().hex, "identity": identity, "solvers": {}, **about}
        manifest["chunk"] = chunk_grid(identity["shape"])
    if not (path / CASES).exists():
        with atomic(path / CASES) as temporary, h5py.File(temporary, "w") as file:
            for name, array in arrays().items():
                file.create_dataset(name, data=array, chunks=(1, *array.shape[1:]), fletcher32=True)
    write_json(path / MANIFEST, manifest | {"draws": draws, "solvers": manifest["solvers"] | solvers})
    return Store(path)
