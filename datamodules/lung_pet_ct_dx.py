"""Lung-PET-CT-Dx: the acquired CT slices on which clinicians boxed a tumour."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from uqdiff.datamodules.formats import dicom
from uqdiff.datamodules.formats.hounsfield import resized, size_notes, windowed
from uqdiff.datamodules.formats.voc import read_annotations
from uqdiff.datamodules.patients import PatientDataModule
from uqdiff.datamodules.scans import PreparedScan, Scan, file_key, has_suffix, walk
from uqdiff.domains import CT
from uqdiff.support.errors import UqdiffError

LABELS = {"A", "B", "E", "G"}  # adenocarcinoma, small cell, large cell, squamous cell


class LungPETCTDxDataModule(PatientDataModule):
    """The CT slices of Lung-PET-CT-Dx that have a tumour box."""

    default_task = "ct_ood"
    domain: CT
    title = "CT slices with tumour boxes: both the images and the Annotation folder must lie below it"

    def find_scans(self) -> list[Scan]:
        files = list(walk(self.root))
        slices = dicom.find_slices(self.root, [path for path in files if not _is_xml(path)], self.skipped)
        uids = {item.uid for item in slices}
        box_files: dict[str, Path] = {}  # a file's name is the only link to its slice
        for path in filter(_is_xml, files):
            if path.stem not in uids:
                self.skipped.add("orphan box files")
            elif not (boxes := read_annotations(path)):
                self.skipped.add("box files without a box")
            elif boxes != read_annotations(first := box_files.setdefault(path.stem, path)):
                raise UqdiffError(f"{first} and {path} give one slice different boxes. Remove one of them.")
        annotated = [item for item in slices if item.uid in box_files]
        self.skipped.add("slices without a box", len(slices) - len(annotated))
        return [
            Scan(
                series[0].patient,
                series[0].series,
                [(file_key(item.path), file_key(box_files[item.uid])) for item in series],
                partial(self._read, series, {item.uid: box_files[item.uid] for item in series}),
            )
            for series in dicom.group_series(annotated, self.skipped)
        ]

    def _read(self, series: Sequence[dicom.Header], box_files: Mapping[str, Path]) -> PreparedScan:
        images, boxes, notes = [], [], set()
        for index, item in enumerate(series):
            hu = dicom.read_hu(item.path)
            images.append(resized(hu, self.size))
            notes.update(size_notes(min(hu.shape), self.size))
            for annotation in read_annotations(box_files[item.uid]):
                box = annotation.on_grid(self.size, hu.shape)
                if box is None:
                    raise UqdiffError(f"A box in {box_files[item.uid]} lies outside its image. Repair it.")
                boxes.append((index, box))
                if annotation.label.upper() not in LABELS:
                    notes.add(f"kept a box with the unknown label {annotation.label!r}")
        names = [f"z = {item.z:g} mm" for item in series]
        return PreparedScan(windowed(np.stack(images), self.domain), names, boxes, sorted(notes))


def _is_xml(path: Path) -> bool:
    return has_suffix(path, ".xml")
