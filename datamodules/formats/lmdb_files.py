"""InverseBench's LMDB folders of raw arrays."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import lmdb
import numpy as np
from numpy.typing import NDArray

from uqdiff.support.errors import UqdiffError
from uqdiff.support.progress import progress

LMDB_FILE = "data.mdb"


def each_lmdb_item(path: Path, dtype: str) -> Iterator[NDArray[Any]]:
    """Read the items of the file `data.mdb` as flat arrays, in key order."""
    with _transaction(path) as items:
        for number in progress(range(items.stat()["entries"]), "Reading items", unit="item"):
            yield _get(items, path, number, dtype)


def read_lmdb_item(path: Path, number: int, dtype: str) -> NDArray[Any]:
    """Read one item as a flat array."""
    with _transaction(path) as items:
        return _get(items, path, number, dtype)


def square_side(values: NDArray[Any], path: Path) -> int:
    side = round(len(values) ** 0.5)
    if side**2 != len(values):
        raise UqdiffError(f"An item of {path} has {len(values)} {values.dtype} values: not a square image.")
    return int(side)


def _get(items: Any, path: Path, number: int, dtype: str) -> NDArray[Any]:
    raw: bytes | None = items.get(str(number).encode())
    if raw is None:
        raise UqdiffError(f'{path} has no item "{number}". Its keys must be "0", "1", ... without a gap.')
    if not raw or len(raw) % np.dtype(dtype).itemsize:
        raise UqdiffError(
            f"Item {number} of {path} has {len(raw)} bytes, so it is not raw {np.dtype(dtype)}."
        )
    return np.frombuffer(raw, dtype).copy()


@contextmanager
def _transaction(path: Path) -> Iterator[Any]:
    try:
        with lmdb.open(str(path), subdir=False, readonly=True, lock=False) as environment:
            # The file is mapped into memory, so reading past its end would kill the process.
            if path.stat().st_size < (environment.info()["last_pgno"] + 1) * environment.stat()["psize"]:
                raise lmdb.Error("it ends early")
            with environment.begin() as items:
                yield items
    except lmdb.Error:
        raise UqdiffError(f"{path} is truncated or not an LMDB file. Download it again.") from None
