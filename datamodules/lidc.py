"""LIDC-IDRI: chest CT as DICOM series or `.npz` volumes, resampled to 1 mm slices."""

import math
import zipfile
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from uqdiff.datamodules.formats import dicom
from uqdiff.datamodules.formats.hounsfield import resample_z, resized, size_notes, windowed
from uqdiff.datamodules.patients import PatientDataModule
from uqdiff.datamodules.scans import PreparedScan, Scan, file_key, has_suffix, walk
from uqdiff.domains import CT
from uqdiff.support.arrays import MAX_BYTES, UNREADABLE
from uqdiff.support.errors import UqdiffError


class LIDCDataModule(PatientDataModule):
    """Chest CT, such as LIDC-IDRI, from DICOM series or `.npz` volumes."""

    default_task = "ct"
    domain: CT
    title = "CT slices in DICOM or .npz volumes"

    def find_scans(self) -> list[Scan]:
        files = list(walk(self.root))
        slices = dicom.find_slices(self.root, [path for path in files if not _is_npz(path)], self.skipped)
        scans = []
        for series in dicom.group_series(slices, self.skipped):
            source = [file_key(item.path) for item in series]
            scans.append(Scan(series[0].patient, series[0].series, source, partial(self._read_dicom, series)))
        for path in filter(_is_npz, files):
            if (uid := _series_uid(path)) is None:
                self.skipped.add(".npz files without `hu`")
            else:
                scans.append(Scan(path.stem, uid, file_key(path), partial(self._read_npz, path)))
        return scans

    def _read_dicom(self, series: Sequence[dicom.Header]) -> PreparedScan:
        return self._slices((dicom.read_hu(item.path) for item in series), np.array([s.z for s in series]))

    def _read_npz(self, path: Path) -> PreparedScan:
        try:
            with np.load(path, allow_pickle=False) as volume:
                hu, z = volume["hu"], volume["z_mm"].astype(np.float64)
        except UNREADABLE as error:
            raise UqdiffError(f"Cannot read {path}: {error}.") from None
        if hu.ndim != 3 or z.shape != hu.shape[:1] or not hu.size or hu.dtype.kind not in "iuf":
            raise UqdiffError(
                f"{path} must hold numbers `hu` [slices, rows, columns] and `z_mm` [slices], "
                f"but they are {hu.dtype} {list(hu.shape)} and {list(z.shape)}."
            )
        if not (np.isfinite(hu).all() and np.isfinite(z).all()):
            raise UqdiffError(f"{path} holds NaN or infinite values.")
        if hu.min() >= -1 and hu.max() <= 1 and hu.dtype.kind == "f":
            raise UqdiffError(f"`hu` in {path} lies within -1..1. It must be in Hounsfield units.")
        z, first = np.unique(z, return_index=True)
        return self._slices(hu[first], z)

    def _slices(self, hu: Iterable[NDArray[Any]], z: NDArray[np.float64]) -> PreparedScan:
        images, side = [], math.inf
        for image in hu:
            images.append(resized(image, self.size))
            side = min(side, *image.shape)
        volume, z, notes = resample_z(np.stack(images), z, self.domain.slice_mm)
        names = [f"z = {value:g} mm" for value in z]
        return PreparedScan(
            windowed(volume, self.domain), names, notes=notes + size_notes(int(side), self.size)
        )


def _is_npz(path: Path) -> bool:
    return has_suffix(path, ".npz")


def _series_uid(path: Path) -> str | None:
    """Return the series of a volume file, or None if the file is some other archive."""
    try:
        with zipfile.ZipFile(path) as archive:
            unpacked = sum(entry.file_size for entry in archive.infolist())
        with np.load(path, allow_pickle=False) as volume:
            if "hu" not in volume:
                return None
            if "z_mm" not in volume:
                raise UqdiffError(f"{path} has no `z_mm`. Add the position of each slice in millimetres.")
            if unpacked > MAX_BYTES:
                raise UqdiffError(f"{path} unpacks to more than the limit of {MAX_BYTES >> 30} GiB.")
            return str(volume.get("series_uid", ""))
    except UNREADABLE as error:
        raise UqdiffError(f"{path} is truncated or not a plain .npz file ({error}).") from None
