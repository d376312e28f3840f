"""Start a run, or join one whose draws this command would not alter."""

import uuid
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from uqdiff.errors import UqdiffError
from uqdiff.files import new_hdf5, write_json
from uqdiff.settings import differences
from uqdiff.store.chunks import chunk_grid
from uqdiff.store.run import CASES, FORMAT, MANIFEST, Store


def open_for_writing(
    path: Path,
    identity: dict[str, Any],
    about: dict[str, Any],
    solvers: dict[str, Any],
    asked: list[str],
    draws: int,
    records: Callable[[], Iterable[Mapping[str, NDArray[Any]]]],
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
        manifest = {
            "format": FORMAT,
            "id": uuid.uuid4().hex,
            "identity": identity,
            "solvers": {},
            "asked": [],
            **about,
        }
        manifest["chunk"] = chunk_grid(identity["shape"])
    if not (path / CASES).exists():
        with new_hdf5(path / CASES) as file:
            for case, record in enumerate(records()):
                for name, array in record.items():
                    file.create_dataset(f"{case}/{name}", data=array, fletcher32=array.ndim > 0)
    manifest |= {"draws": draws, "solvers": manifest["solvers"] | solvers}
    write_json(path / MANIFEST, manifest | {"asked": list(dict.fromkeys(manifest["asked"] + asked))})
    return Store(path)
