"""Prepared scans, one HDF5 file each, keyed by their source files and the settings."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from filelock import FileLock

from uqdiff.datamodules.scans import Array, Case, Scan, Slices
from uqdiff.errors import UqdiffError
from uqdiff.files import cache_path, digest, new_hdf5

log = logging.getLogger(__name__)

# Part of every cache key. Raise it when a reader or the file layout changes what a scan's file holds.
CACHE_REVISION = 2


@dataclass(frozen=True)
class CachedScan:
    patient: str
    path: Path
    length: int

    def image(self, index: int) -> Array:
        with _opened(self.path) as file:
            return _as_float(file["images"][index])

    def case(self, index: int) -> Case:
        with _opened(self.path) as file:
            boxes = [(x0, y0, x1, y1) for at, x0, y0, x1, y1 in file["boxes"][()].tolist() if at == index]
            arrays = {name: np.asarray(values[index]) for name, values in file["arrays"].items()}
            return Case(
                self.patient, file["names"].asstr()[index], _as_float(file["images"][index]), boxes, arrays
            )


def cached(scan: Scan, settings: object) -> CachedScan:
    """The scan's cache file, made now unless one exists for these very files and settings."""
    path = cache_path("scans", f"{digest(CACHE_REVISION, scan.source, settings)}.h5")
    with FileLock(path.with_suffix(".lock")):
        if not _is_whole(path):
            _write(path, scan.read())
    with _opened(path) as file:
        for note in file["notes"].asstr():
            log.warning("%s: %s", scan.patient, note)
        return CachedScan(scan.patient, path, len(file["images"]))


def _as_float(image: Any) -> Array:
    return np.asarray(image / 65535 if image.dtype == np.uint16 else image, dtype=np.float32)


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with h5py.File(path, locking=False) as file:
            yield file
    except (OSError, KeyError):  # a checksum failed
        path.unlink(missing_ok=True)
        raise UqdiffError(
            f"The cache file {path} was damaged and is removed. Run the command again."
        ) from None


def _is_whole(path: Path) -> bool:
    try:
        h5py.File(path, locking=False).close()
    except OSError:
        return False
    return True


def _write(path: Path, slices: Slices) -> None:
    with new_hdf5(path) as file:
        file.create_group("arrays")
        for name, values in {
            "images": slices.images,
            **{f"arrays/{k}": v for k, v in slices.arrays.items()},
        }.items():
            file.create_dataset(name, data=values, chunks=(1, *values.shape[1:]), fletcher32=True)
        file["boxes"] = np.array([(at, *box) for at, box in slices.boxes], dtype=np.int64).reshape(-1, 5)
        file["names"] = np.array(slices.names, dtype=h5py.string_dtype())
        file["notes"] = np.array(slices.notes, dtype=h5py.string_dtype())
