"""What every data set is made of: scans, their slices, and the HDF5 cache that holds them."""

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from filelock import FileLock
from numpy.typing import NDArray

from uqdiff.errors import UqdiffError
from uqdiff.files import atomic, cache_path, digest

log = logging.getLogger(__name__)

# Part of every cache key. Raise it when a reader or the file layout changes what a scan's file holds.
CACHE_REVISION = 1
_LEVELS = 65535  # images in [0, 1] are kept as 16-bit integers, which halves the full LIDC cache

Array = NDArray[np.float32]
Box = tuple[int, int, int, int]  # xmin, ymin, xmax, ymax: the region [ymin:ymax, xmin:xmax]


@dataclass(frozen=True)
class Slices:
    """A prepared scan: `images` [S, C, H, W] in [0, 1], a name for each, and any tumour boxes."""

    images: Array
    names: Sequence[str]
    boxes: Sequence[tuple[int, Box]] = ()  # (slice, box)
    notes: Sequence[str] = ()  # what the user should know about this scan


@dataclass(frozen=True)
class Scan:
    """One series of one patient, not yet read. `source` changes whenever its files do."""

    patient: str
    series: str
    source: object
    read: Callable[[], Slices]


@dataclass(frozen=True)
class Case:
    """One truth [C, H, W] in the data's units, with where it came from."""

    patient: str
    name: str
    truth: Array
    boxes: list[Box] = field(default_factory=list)


@dataclass(frozen=True)
class CachedScan:
    patient: str
    path: Path
    length: int

    def image(self, index: int) -> Array:
        with h5py.File(self.path, locking=False) as file:
            return self._image(file, index)

    def case(self, index: int) -> Case:
        with h5py.File(self.path, locking=False) as file:
            boxes = [(x0, y0, x1, y1) for at, x0, y0, x1, y1 in file["boxes"][()].tolist() if at == index]
            return Case(self.patient, file["names"].asstr()[index], self._image(file, index), boxes)

    def _image(self, file: Any, index: int) -> Array:
        try:
            return np.asarray(file["images"][index] / _LEVELS, dtype=np.float32)
        except OSError:  # the checksum failed
            self.path.unlink()
            raise UqdiffError(f"The cache file {self.path} was damaged and is removed. Run again.") from None


def cached(scan: Scan, settings: object) -> CachedScan:
    """The scan's cache file, made now unless one exists for these very files and settings."""
    path = cache_path("scans", f"{digest(CACHE_REVISION, scan.source, settings)}.h5")
    with FileLock(path.with_suffix(".lock")):
        if not _is_whole(path):
            _write(path, scan.read())
    with h5py.File(path, locking=False) as file:
        for note in file["notes"].asstr():
            log.warning("%s: %s", scan.patient, note)
        return CachedScan(scan.patient, path, len(file["images"]))


def _is_whole(path: Path) -> bool:
    try:
        h5py.File(path, locking=False).close()
    except OSError:
        return False
    return True


def _write(path: Path, slices: Slices) -> None:
    with atomic(path) as temporary, h5py.File(temporary, "w") as file:
        images = np.rint(slices.images * _LEVELS).astype(np.uint16)
        file.create_dataset("images", data=images, chunks=(1, *images.shape[1:]), fletcher32=True)
        file["boxes"] = np.array([(at, *box) for at, box in slices.boxes], dtype=np.int64).reshape(-1, 5)
        file["names"] = np.array(slices.names, dtype=h5py.string_dtype())
        file["notes"] = np.array(slices.notes, dtype=h5py.string_dtype())


def walk(root: Path) -> Iterator[Path]:
    """Every file below `root`, in a fixed order. Linked folders are followed once."""
    if not root.is_dir():
        problem = "is a file" if root.exists() else "does not exist"
        raise UqdiffError(f"{root} {problem}. Give --data the folder that holds the data set.")

    def fail(error: OSError) -> None:
        raise error

    seen = set()
    for folder, folders, files in os.walk(root, followlinks=True, onerror=fail):
        real = Path(folder).resolve()
        if real in seen:
            folders.clear()
            continue
        seen.add(real)
        folders.sort()
        yield from (Path(folder, name) for name in sorted(files))


def fingerprint(path: Path) -> str:
    """Changes when the file does, without reading it."""
    stat = path.stat()
    return f"{path.absolute()}:{stat.st_size}:{stat.st_mtime_ns}:{stat.st_ctime_ns}"
