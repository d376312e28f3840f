"""LIDC-IDRI: chest CT as DICOM series or `.npz` volumes, resampled to 1 mm slices."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from uqdiff.datamodules.formats import dicom, volumes
from uqdiff.datamodules.formats.hounsfield import air_notes, resample_z, size_notes, windowed
from uqdiff.datamodules.patients import PatientDataModule
from uqdiff.datamodules.scans import Array, PreparedScan, Scan, file_key, has_suffix, remembered, walk
from uqdiff.domains import CT
from uqdiff.support.progress import progress


class LIDCDataModule(PatientDataModule):
    """Chest CT, such as LIDC-IDRI, from DICOM series or `.npz` volumes."""

    default_task = "ct"
    domain: CT
    title = "CT slices in DICOM or .npz volumes"

    def find_scans(self) -> list[Scan]:
        files = list(walk(self.root))
        slices = dicom.find_slices(self.root, [path for path in files if not _is_npz(path)], self.skipped)
        scans = [
            series.scan(
                [file_key(item.path) for item in series.slices], partial(self._read_dicom, series.slices)
            )
            for series in progress(dicom.group_series(slices, self.skipped), "Reading series", unit="series")
        ]
        originals = {scan.series: scan.content for scan in scans}
        for path in progress([*filter(_is_npz, files)], "Reading volumes", unit="file"):
            if (about := remembered(path, "volume", partial(volumes.describe, path))) is None:
                self.skipped.add(".npz files without `hu`", example=path)
                continue
            scans.append(
                Scan(
                    about["patient"] or path.stem,
                    about["series"],
                    file_key(path),
                    partial(self._read_npz, path),
                    folders=[path.parent],
                    content=originals.get(about["series"], about["content"]),  # a converted series is a copy
                    marks=[about["content"], *about["marks"]],
                    has_id=bool(about["patient"]),
                )
            )
        return scans

    def _read_dicom(self, series: Sequence[dicom.Header]) -> PreparedScan:
        images = [item.frame.image(dicom.read_hu(item.path), self.size) for item in series]
        notes = size_notes(min(max(item.shape) for item in series), self.size)
        return self._resampled(np.stack(images), np.array([item.z for item in series]), notes)

    def _read_npz(self, path: Path) -> PreparedScan:
        volume = volumes.read_volume(path)
        assert volume
        images = np.stack([volume.frame.image(hu, self.size) for hu in volume.hu])
        return self._resampled(
            images, volume.z, volume.notes + size_notes(max(volume.hu.shape[1:]), self.size)
        )

    def _resampled(self, hu: Array, z: NDArray[np.float64], notes: list[str]) -> PreparedScan:
        hu, z, gaps = resample_z(hu, z, self.domain.slice_mm)
        names, notes = [f"z = {value:g} mm" for value in z], gaps + notes + air_notes(hu, self.domain)
        return PreparedScan(windowed(hu, self.domain), names, notes=notes, positions=z.tolist())


def _is_npz(path: Path) -> bool:
    return has_suffix(path, ".npz")
