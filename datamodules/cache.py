"""Prepared scans, one HDF5 file each, keyed by their source files and the settings."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from filelock import FileLock

from uqdiff.datamodules.scans import CACHE_REVISION, Array, PreparedScan, Scan
from uqdiff.observation import Geometry
from uqdiff.places import Location, Region
from uqdiff.support.errors import UqdiffError
from uqdiff.support.files import cache_path, digest, is_whole_hdf5, new_hdf5
from uqdiff.tasks.base import Slice

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class CachedScan:
    patient: str
    path: Path
    positions: list[float]  # of each slice

    def image(self, index: int) -> Array:
        with _opened(self.path) as file:
            return _as_float(file["images"][index])

    def slice(self, index: int) -> Slice:
        with _opened(self.path) as file:
            boxes = [(x0, y0, x1, y1) for at, x0, y0, x1, y1 in file["boxes"][()].tolist() if at == index]
            name, image = file["names"].asstr()[index], _as_float(file["images"][index])
            raw = {key: np.asarray(values[index]) for key, values in file["arrays"].items()}
            places = json.loads(file["places"][index])
        return Slice(
            *(self.patient, name, image, boxes, Geometry(coil_maps=raw.get("coil_maps"))),
            kspace=raw.get("kspace"),
            noise=raw.get("noise"),
            location=places["location"] and Location.from_json(places["location"]),
            regions=[*map(Region.from_json, places["regions"])],
        )


def cached(scan: Scan, settings: object) -> CachedScan:
    """Return the scan's cache file, which is made now unless one exists for these very files and settings."""
    path = cache_path("scans", f"{digest(CACHE_REVISION, scan.source, settings)}.h5")
    with FileLock(path.with_suffix(".lock")):
        if not is_whole_hdf5(path):
            _write(path, scan.read())
    with _opened(path) as file:
        for note in file["notes"].asstr():
            log.warning("%s: %s", scan.patient, note)
        return CachedScan(scan.patient, path, file["positions"][()].tolist())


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


def _write(path: Path, scan: PreparedScan) -> None:
    with new_hdf5(path) as file:
        file.create_group("arrays")
        raw = {"arrays/kspace": scan.kspace, "arrays/coil_maps": scan.coil_maps, "arrays/noise": scan.noise}
        for name, values in {"images": scan.images, **raw}.items():
            if values is not None:
                file.create_dataset(name, data=values, chunks=(1, *values.shape[1:]), fletcher32=True)
        file["boxes"] = np.array([(at, *box) for at, box in scan.boxes], dtype=np.int64).reshape(-1, 5)
        file["positions"] = np.array(scan.positions or range(len(scan.images)), dtype=np.float64)
        file["names"] = np.array(scan.names, dtype=h5py.string_dtype())
        file["notes"] = np.array(scan.notes, dtype=h5py.string_dtype())
        file["places"] = np.array([*map(json.dumps, _places(scan))], dtype=h5py.string_dtype())


def _places(scan: PreparedScan) -> Iterator[dict[str, Any]]:
    for index, location in enumerate(scan.locations or [None] * len(scan.images)):
        regions = [region.as_json() for at, region in scan.regions if at == index]
        yield {"location": location and location.as_json(), "regions": regions}
