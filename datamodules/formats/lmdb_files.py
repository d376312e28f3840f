"""InverseBench's LMDB folders: raw arrays under the keys "0", "1", ..."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import lmdb
import numpy as np
from numpy.typing import NDArray

from uqdiff.datamodules.scans import file_key
from uqdiff.support.errors import UqdiffError
from uqdiff.support.files import cache_path, digest, write_json
from uqdiff.support.progress import progress

DATA = "data.mdb"


def item_ids(path: Path) -> list[str]:
    """Hash each item of the file `data.mdb`, in key order. Items have no other identity."""
    index = cache_path("headers", f"{digest(file_key(path))}.json")
    with suppress(FileNotFoundError, ValueError):
        return list(json.loads(index.read_bytes()))
    with _transaction(path) as items:
        numbers = progress(range(items.stat()["entries"]), "Reading items", unit="item")
        ids = [digest(_get(items, path, number)) for number in numbers]
    write_json(index, ids)
    return ids


def read_item(path: Path, number: int, dtype: str) -> NDArray[Any]:
    """Read one item as a flat array."""
    with _transaction(path) as items:
        raw = _get(items, path, number)
    if not raw or len(raw) % np.dtype(dtype).itemsize:
        raise UqdiffError(
            f"Item {number} of {path} has {len(raw)} bytes, so it is not raw {np.dtype(dtype)}."
        )
    return np.frombuffer(raw, dtype).copy()


def square_side(values: NDArray[Any], path: Path) -> int:
    side = round(len(values) ** 0.5)
    if side**2 != len(values):
        raise UqdiffError(f"An item of {path} has {len(values)} {values.dtype} values: not a square image.")
    return int(side)


def _get(items: Any, path: Path, number: int) -> bytes:
    raw: bytes | None = items.get(str(number).encode())
    if raw is None:
        raise UqdiffError(f'{path} has no item "{number}". Its keys must be "0", "1", ... without a gap.')
    return raw


@contextmanager
def _transaction(path: Path) -> Iterator[Any]:
    try:
        with lmdb.open(str(path), subdir=False, readonly=True, lock=False) as environment:
            # The file is mapped into memory, so reading past its end would kill the process.
            if path.stat().st_size < (environment.info()["last_pgno"] + 1) * environment.stat()["psize"]:
                raise lmdb.Error("it ends early")
            with environment.begin() as items:
                yield items
    except lmdb.Error as error:
        raise UqdiffError(f"{path} is truncated or not an LMDB file ({error}). Download it again.") from None
